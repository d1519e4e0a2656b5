"""Scenarios in which what a person confirms must be what happens."""

import json
import re

from playwright.sync_api import Route, expect

from visit import GATED_ROLL, ROLL, Visit, until

SYNC = """
    kind: enrollment-sync
    members: {run: cat wanted}
    key: "dns-{{ member.id }}"
    target:
      commands: {list: dns list, create: 'dns add "dns-$MEMBER_ID"', destroy: dns remove}
    every: 200ms
"""

SAY = "kind: workflow\nname: say\nsteps: [{run: act hello}]"


def entries(visit: Visit) -> list[str]:
    return sorted(it.name for it in (visit.bed / "dns").glob("*"))


def a_brake_names_and_marks_every_member_whose_entry_would_go(visit: Visit) -> None:
    hosts = [f"host-{number:02}" for number in range(14)]
    visit.write("wanted", "\n".join(hosts))
    visit.submit("job", SYNC)
    until("the entries", lambda: len(entries(visit)) == 14)
    visit.write("wanted", "\n".join(hosts[:2]))
    visit.open("/runs/job")
    expect(visit.part("Waits for")).to_contain_text("a brake blocks the removal of 12")
    assert visit.api("runs/job")["waits"][0]["members"] == hosts[2:]
    expect(visit.page.locator(".cells [data-state=waiting] strong")).to_have_text(hosts[2:])
    visit.look("brake")

    visit.button("Approve").click()
    expect(visit.dialog.get_by_role("listitem")).to_have_text(hosts[2:])
    expect(visit.dialog).to_contain_text("The entries of these members are removed.")
    visit.confirm("Approve")
    expect(visit.page.locator(".cells strong")).to_have_text(hosts[:2])
    until("the entries to go", lambda: entries(visit) == ["dns-host-00", "dns-host-01"])


def a_member_that_someone_else_has_retried_is_not_skipped(visit: Visit) -> None:
    visit.switch("broken", "patch a", True)
    visit.submit("job", ROLL, "waiting")
    for attempt, (place, refusal) in enumerate([("Waits for", "may have been answered"), ("", "but is now running")]):
        visit.open("/runs/job?member=a", "operate")
        (visit.part(place) if place else visit.details).get_by_role("button", name="Skip member").click()
        visit.switch("stalled", "patch a", True)
        visit.api("runs/job/retry", {})
        until("the retry", lambda: visit.ledger().count("patch a") == attempt + 2)
        visit.dialog.get_by_role("button", name="Skip member").click()
        expect(visit.dialog.get_by_role("alert")).to_contain_text(refusal)
        visit.button("Back").click()
        visit.sees_members(a="running")
        visit.switch("stalled", "patch a", False)
        visit.sees_members(a="failed")
    assert visit.events("job", "member_skipped") == visit.events("job", "step_cancelled") == []


def a_member_that_has_failed_in_one_rollout_is_not_skipped_while_it_runs_in_another(visit: Visit) -> None:
    def rollout(name: str, failures: int) -> dict[str, object]:
        each = [{"run": f"act {name}"}]
        budget = {"max_failures": failures}
        return {"use": {"kind": "rolling-update", "name": name, "members": ["a"], "budget": budget, "each": each}}

    for line in ("look a", "patch a"):
        visit.switch("broken", line, True)
    visit.submit("job", json.dumps({"kind": "workflow", "steps": [rollout("look", 1), rollout("patch", 0)]}), "waiting")
    visit.open("/runs/job?member=a")
    visit.details.get_by_role("button", name="Skip member").last.click()
    visit.switch("stalled", "patch a", True)
    visit.api("runs/job/retry", {})
    until("the retry", lambda: visit.ledger().count("patch a") == 2)
    visit.dialog.get_by_role("button", name="Skip member").click()
    expect(visit.dialog.get_by_role("alert")).to_contain_text("but is now running")
    visit.switch("stalled", "patch a", False)


def retry_all_is_for_the_failures_that_it_has_listed(visit: Visit) -> None:
    for line in ("one", "two", "three"):
        visit.switch("broken", line, True)
    visit.switch("stalled", "three", True)
    steps = ", ".join(f"{name}: {{run: act {name}}}" for name in ("one", "two", "three"))
    visit.submit("job", f"kind: workflow\nsteps: {{{steps}}}")
    visit.open("/runs/job", "operate")
    visit.button("Retry all").click()
    expect(visit.dialog.get_by_role("listitem")).to_have_text([re.compile("step one"), re.compile("step two")])
    visit.switch("stalled", "three", False)
    until("the third failure", lambda: len(visit.api("runs/job")["waits"]) == 3)
    visit.confirm("Retry all")
    assert sorted(event["step"] for event in visit.events("job", "step_retried")) == ["one", "two"]


def the_cancel_of_a_sync_says_whether_its_entries_go(visit: Visit) -> None:
    visit.write("wanted", "a\nb")
    visit.submit("job", SYNC)
    until("the entries", lambda: len(entries(visit)) == 2)
    visit.open("/runs/job")
    visit.button("Cancel run").click()
    expect(visit.dialog).to_contain_text("nothing is undone")
    visit.submit("job", SYNC + "    destroy_on_terminate: true")
    visit.dialog.get_by_role("button", name="Cancel run").click()
    expect(visit.dialog.get_by_role("alert")).to_contain_text("no longer does what you were shown")
    assert len(entries(visit)) == 2

    visit.page.reload()
    visit.button("Cancel run").click()
    expect(visit.dialog).to_contain_text("every entry that it has added to its target goes")
    expect(visit.dialog).not_to_contain_text("nothing is undone")
    visit.confirm("Cancel run")
    until("the entries to go", lambda: not entries(visit))


def a_rollback_asks_again_if_the_run_has_gone_on_since_its_list_was_read(visit: Visit) -> None:
    visit.switch("stalled", "patch a", True)
    visit.switch("stalled", "patch c", True)
    visit.submit("job", ROLL)
    until("the first patch", lambda: "patch a" in visit.ledger())
    visit.open("/runs/job", "operate")
    visit.button("Roll back").click()
    undone = visit.dialog.locator(".listing").first.get_by_role("listitem")
    expect(undone).to_have_text(["patch on a"])
    visit.switch("stalled", "patch a", False)
    until("the last patch", lambda: "patch c" in visit.ledger())

    visit.dialog.get_by_role("button", name="Roll back").click()
    expect(visit.dialog.get_by_role("alert")).to_contain_text("nothing was rolled back")
    expect(undone).to_have_text(["patch on c", "patch on b", "patch on a"])
    assert visit.events("job", "run_rolling_back") == []
    visit.look("rollback")
    visit.confirm("Roll back")
    visit.switch("stalled", "patch c", False)
    visit.sees_run("rolled-back")
    assert [line for line in visit.ledger() if "revert" in line] == ["revert c", "revert b", "revert a"]


def a_plan_tells_of_a_supersede_and_the_next_form_is_clean(visit: Visit) -> None:
    page = visit.page
    visit.submit("job", GATED_ROLL, "waiting")
    visit.draft(ROLL)
    page.get_by_text("More options").click()
    page.get_by_label("Only these members").fill("b")
    page.get_by_label("Cancel a run that has locked the fleet").check()
    visit.button("Plan").click()
    expect(visit.part("Plan for rolling-update patch")).to_contain_text("it would cancel run job")
    visit.look("plan")
    visit.api("runs/job/cancel", {})
    until("the first run to end", lambda: not visit.api("runs?unfinished=true")["runs"])
    visit.submit("next", GATED_ROLL, "waiting")
    visit.button("Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("has changed since the plan")
    assert visit.api("runs/next")["state"] == "waiting"
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="New run").click()
    expect(page.get_by_label("Only these members")).to_be_visible()
    visit.button("Submit").click()
    visit.sees_run("succeeded")

    page.get_by_role("link", name="New run").click()
    expect(page.get_by_label("Definition")).to_have_value("")
    expect(page.get_by_label("Only these members")).to_have_value("")
    expect(page.get_by_label("Cancel a run that has locked the fleet")).not_to_be_checked()


def a_submission_whose_answer_is_slow_makes_one_run_after_a_reload_or_a_look_elsewhere(visit: Visit) -> None:
    page = visit.page
    held: list[Route] = []
    page.route("**/api/v1/runs", lambda route: held.append(route), times=2)

    def submit_unanswered() -> None:
        held.clear()
        visit.draft(SAY)
        with page.expect_request("**/api/v1/runs"):
            visit.button("Submit").click()
        expect(visit.button("Submit")).to_be_disabled()
        until("the request", lambda: page.evaluate("true") and held)

    submit_unanswered()
    assert held[0].fetch().ok
    page.reload()
    visit.draft(SAY)
    visit.button("Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("it did arrive")
    assert len(visit.api("runs")["runs"]) == 1

    # This time the first request reaches the server only after the second.
    submit_unanswered()
    late = held[0].request
    visit.button("Stop waiting").click()
    expect(page.get_by_role("alert")).to_contain_text("It is safe to submit the same again")
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="New run").click()
    visit.button("Submit").click()
    visit.sees_run("succeeded")
    assert page.request.fetch(late).status == 200
    assert len(visit.api("runs")["runs"]) == 2
    assert visit.ledger() == ["hello", "hello"]


def a_second_schedule_without_a_name_replaces_the_first_only_once_confirmed(visit: Visit) -> None:
    def cron() -> str:
        return str(visit.api("runs/definition-schedule")["schedule"]["cron"])

    for hour in (3, 4):
        visit.draft(f"kind: workflow\nschedule: 0 {hour} 1 1 *\nsteps: [{{run: act}}]")
        visit.button("Submit").click()
        if hour == 3:
            expect(visit.part("Schedule")).to_contain_text("0 3 1 1 *")
    expect(visit.page.get_by_role("alert")).to_contain_text("and another definition. Nothing has changed.")
    assert cron() == "0 3 1 1 *"
    visit.button("Replace its definition").click()
    expect(visit.part("Schedule")).to_contain_text("0 4 1 1 *")


def an_attached_file_is_read_or_refused_as_on_the_command_line(visit: Visit) -> None:
    page = visit.page
    visit.draft("kind: rolling-update\nmembers: {file: hosts.csv}\neach: [{run: act patch}]")
    page.get_by_text("More options").click()
    for encoding in ("cp1252", "utf-16"):
        (visit.bed / encoding).mkdir()
        (visit.bed / encoding / "hosts.csv").write_bytes("id\r\ntromsø\r\n".encode(encoding))
        page.get_by_label("Files that it includes").set_input_files(visit.bed / encoding / "hosts.csv")
        visit.button("Submit" if encoding == "cp1252" else "Plan").click()
        if encoding == "cp1252":
            expect(page.get_by_role("alert")).to_contain_text(re.compile("hosts.csv.*UTF-8"))
    expect(visit.part("Fleet definition").get_by_role("listitem")).to_have_text(["tromsø"])
    assert visit.api("runs")["runs"] == []


def a_plan_goes_when_the_form_is_edited(visit: Visit) -> None:
    page = visit.page
    visit.draft(ROLL)
    plan = visit.part("Plan for rolling-update patch")
    for label, text in (("Definition", GATED_ROLL), ("Folder", "/")):
        visit.button("Plan").click()
        expect(plan).to_be_visible()
        page.get_by_label(label).fill(text)
        expect(plan).to_have_count(0)


def signing_out_leaves_no_token_and_no_draft_in_any_tab(visit: Visit) -> None:
    page = visit.page
    page.goto(visit.url)
    page.get_by_label("Token").fill(visit.tokens["read"])
    page.get_by_label("Keep it in this browser").check()
    visit.button("Sign in").click()
    other = Visit(page.context.new_page())
    for tab in (other, visit):
        tab.draft("a draft with a secret")

    visit.button("Sign out").click()
    for tab in (other, visit):
        expect(tab.page.get_by_label("Token")).to_be_visible()
        assert tab.page.evaluate("localStorage.length + sessionStorage.length") == 0
    for tab in (other, visit):
        tab.page.get_by_label("Token").fill(visit.tokens["submit"])
        tab.button("Sign in").click()
        expect(tab.page.get_by_label("Definition")).to_have_value("")

    page.get_by_label("Definition").fill("another draft")
    visit.open("/new", "operate")
    expect(page.get_by_text("needs a token with the role submit")).to_be_visible()
    visit.open("/new")
    expect(page.get_by_label("Definition")).to_have_value("")
