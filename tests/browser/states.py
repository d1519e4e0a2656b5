"""Scenarios in which what the page says of a run must be true, and easy to find."""

import json
import re
import time

from playwright.sync_api import expect

from visit import GATED_ROLL, ROLL, Visit, until

TWO_ROLLOUTS = """
    kind: workflow
    steps:
      - name: first
        use: {kind: rolling-update, name: first, members: [a], each: [{name: look, run: act look}]}
      - name: second
        use:
          kind: rolling-update
          name: second
          members: [a]
          each: [{name: drain, run: act drain, release: act enable}, {name: patch, run: act patch}]
"""


def details_give_each_step_of_a_member_its_own_state(visit: Visit) -> None:
    visit.switch("broken", "patch a", True)
    visit.submit("job", TWO_ROLLOUTS, "waiting")
    for step, state in (("first/look", "succeeded"), ("second/drain", "succeeded"), ("second/patch", "failed")):
        visit.open(f"/runs/job?member=a&step={step}")
        expect(visit.details.locator("h2")).to_have_text(f"{step} on a")
        expect(visit.details.locator(".badge")).to_have_text([state])
    visit.button("All its steps").click()
    steps = visit.details.get_by_role("list", name="Its steps").get_by_role("listitem")
    expect(steps).to_have_text(["succeededfirst/look", "succeededsecond/drain", "failedsecond/patch"])
    visit.look("details")

    began = visit.events("job", "step_started")[-1]["seq"]
    visit.open(f"/runs/job?member=a&step=second/patch&at={began}")
    expect(visit.details.locator(".badge")).to_have_text(["running"])


def a_link_is_followed_although_the_view_that_it_leaves_draws_once_more(visit: Visit) -> None:
    visit.submit("job", ROLL, "succeeded")
    visit.open("/runs/job?member=a&step=drain")
    # The browser tells of a new address a moment after it has it. The click makes the old view draw in between.
    follow_and_click = "button => { location.hash = '#/runs/job?member=b&step=patch'; button.click() }"
    visit.button("All its steps").evaluate(follow_and_click)
    expect(visit.details.locator("h2")).to_have_text("patch on b")


def a_run_with_failed_members_does_not_read_as_a_full_success(visit: Visit) -> None:
    hosts = [f"web-frontend-prod-eu-west-1a-{number:02}.example.internal" for number in range(18)]
    for host in hosts[-3:]:
        visit.switch("broken", f"patch {host}", True)
    steps = [{"name": "patch", "run": "act patch"}]
    budget = {"max_unavailable": 6, "max_failures": 3}
    definition = {"kind": "rolling-update", "members": hosts, "budget": budget, "each": steps}
    visit.submit("job", json.dumps(definition), "succeeded")
    visit.open()
    expect(visit.part("Ended").get_by_role("link")).to_contain_text(re.compile("succeeded in part.*3 failed"))
    visit.part("Ended").get_by_role("link").click()
    expect(visit.page.locator(".title")).to_contain_text("succeeded in part3 failed15 of 18 members succeeded")
    visit.look("in-part")

    for width in (1280, 360):
        visit.page.set_viewport_size({"width": width, "height": 900})
        names = visit.page.locator(".cells strong")
        expect(names).to_have_text(hosts)
        assert names.evaluate_all("all => all.every((it) => it.scrollWidth <= it.clientWidth)")


def a_rollback_that_is_cancelled_shows_who_is_still_changed(visit: Visit) -> None:
    visit.submit("job", ROLL, "succeeded")
    visit.switch("stalled", "revert b", True)
    visit.api("runs/job/rollback", {})
    until("the second undo", lambda: "revert b" in visit.ledger())
    visit.open("/runs/job")
    expect(visit.page.locator(".title")).to_contain_text("rolling back")
    visit.button("Cancel run").click()
    expect(visit.dialog).to_contain_text("The rollback stops half-way")
    visit.confirm("Cancel run")
    visit.sees_run("cancelled")
    expect(visit.page.locator(".title")).to_contain_text("1 member rolled back, 1 still changed, 1 left half-way")
    expect(visit.member("a")).to_contain_text("still changed")
    expect(visit.step("patch")).not_to_have_attribute("data-state", "rolled-back")
    expect(visit.part("Holds in force")).to_contain_text("drain on b")
    visit.look("cancelled-rollback")


def a_failed_step_leads_to_its_failures(visit: Visit) -> None:
    definition = {
        "kind": "rolling-update",
        "members": [f"m{number}" for number in range(70)],
        "budget": {"max_unavailable": 10},
        "each": [{"name": "patch", "run": "act patch"}],
    }
    visit.switch("broken", "patch m69", True)
    visit.submit("job", json.dumps(definition), "waiting")
    visit.open("/runs/job")
    visit.step("patch").click()
    expect(visit.details.locator(".attempts li")).to_have_text([re.compile("m69 failed.*patch m69 is broken")])
    visit.details.get_by_role("button", name="Show all events").click()
    expect(visit.details.locator(".attempts li").first).to_contain_text("m0 started")


def a_schedule_shows_its_times_and_how_its_runs_have_ended(visit: Visit) -> None:
    visit.switch("broken", "tick", True)
    definition = "kind: workflow\nname: tick\non_failure: fail\nschedule: '* * * * * *'\nsteps: [{run: act tick}]"
    visit.submit("tick-schedule", definition)
    until("two runs", lambda: len(visit.api("runs?state=failed")["runs"]) >= 2)
    visit.open("/runs/tick-schedule")
    expect(visit.page.locator(".title")).to_contain_text(re.compile(r"\d+ runs started"))
    expect(visit.part("Schedule")).to_contain_text("Starts tick at * * * * * * in UTC")
    visit.api("runs/tick-schedule/pause", {})
    visit.look("schedule")
    visit.part("Schedule").locator("a:has([data-state=failed])").last.click()
    visit.sees_run("failed")
    visit.open()
    expect(visit.part("Waiting for a person")).to_contain_text("its latest run: failed")
    expect(visit.page.locator("main")).not_to_contain_text("member")


def the_instances_of_a_group_have_versions_events_and_a_cell_while_they_are_new(visit: Visit) -> None:
    def group(image: str) -> str:
        provider = {"commands": {"list": "cloud list", "create": "cloud create", "destroy": "cloud destroy"}}
        return json.dumps(
            {
                "kind": "rolling-update",
                "name": "web",
                "group": {"size": 2, "spec": {"image": image}, "provider": {**provider, "settle": "500ms"}},
                "budget": {"max_surge": 1, "max_unavailable": 0},
                "health": {"run": f'{image} || test -e "$BED/gate"', "interval": "50ms"},
            }
        )

    visit.submit("first", group("true"), "succeeded")
    old = visit.api("runs/first")["groups"][0]
    visit.open("/runs/first")
    for instance in old["instances"]:
        visit.member(instance["id"]).click()
        expect(visit.details).to_contain_text(f"version {old['version'][:7]}, current")
        expect(visit.details.locator(".attempts").last).to_contain_text(re.compile(f"create.*{instance['id']}"))

    visit.submit("second", group("false"))
    visit.open("/runs/second")
    until("a new instance", lambda: [len(it["instances"]) for it in visit.api("runs/second").get("groups", [])] == [3])
    (new,) = (it for it in visit.api("runs/second")["groups"][0]["instances"] if it["is_current"])
    expect(visit.member(new["id"])).to_have_attribute("data-state", "running")
    expect(visit.page.locator(".cells .version", has_text=f"old version {old['version'][:7]}")).to_have_count(2)
    visit.member(new["id"]).click()
    expect(visit.details.locator(".attempts").last).to_contain_text("health started")
    visit.look("group")
    (visit.bed / "gate").touch()
    visit.sees_run("succeeded")
    expect(visit.part("Fleet")).to_contain_text(f"version {new['version'][:7]} is on 2 of 2 instances")


def a_wait_keeps_its_age_across_a_restart(visit: Visit) -> None:
    visit.switch("broken", "well c", True)
    visit.switch("broken", "well b", True)
    visit.submit("blocked", ROLL + "health: {run: act well, interval: 100ms}")
    visit.submit("lacking", "kind: workflow\nsecrets: [NO_SUCH_SECRET]\nsteps: [{run: act}]", "waiting")
    visit.submit("locked", ROLL.replace("act patch", "act other"))
    runs = ("blocked", "lacking", "locked")

    def ages() -> list[list[str]]:
        return [[wait["since"] for wait in visit.api(f"runs/{run}")["waits"]] for run in runs]

    until("the waits", lambda: all(ages()))
    before = ages()
    for restarts in (1, 2):
        visit.server("restart")
        until("the server to resume them", lambda: all(len(visit.events(it, "run_resumed")) == restarts for it in runs))
        until("the same waits", lambda: ages() == before)
    visit.open("/runs/lacking")
    expect(visit.part("Waits for").locator("time")).to_have_attribute("datetime", before[1][0])


def a_server_that_hangs_is_noticed_within_seconds(visit: Visit) -> None:
    visit.submit("job", GATED_ROLL, "waiting")
    visit.open("/runs/job")
    visit.sees_run("waiting")
    visit.server("suspend")
    began = time.monotonic()
    expect(visit.page.locator(".banner")).to_contain_text("The server has not answered")
    assert time.monotonic() - began < 45, "it has waited for a read's own timeout"
    visit.server("continue")
    expect(visit.page.locator(".banner")).to_be_hidden()


def an_old_run_is_found_by_its_id_and_links_keep_the_filters(visit: Visit) -> None:
    page = visit.page
    visit.open()
    expect(page.get_by_role("link", name="Start a runbook")).to_be_visible()
    visit.look("empty")
    visit.submit("release-7", ROLL, "succeeded")
    for number in range(101):
        visit.submit(f"nap-{number}", "kind: workflow\nsteps: [{sleep: 1ms}]")
    page.get_by_label("Name or id").fill("release-7")
    page.get_by_role("link", name=re.compile("release-7")).click()

    page.get_by_label("Find a member").fill("b")
    page.locator(".legend button", has_text="succeeded").click()
    page.get_by_label("Search the history").fill("patching b")
    expect(page).to_have_url(re.compile("show=succeeded&find=b&search=patching"))
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_label("Name or id")).to_have_value("release-7")
    page.go_back()
    page.reload()
    expect(page.locator(".cells strong")).to_have_text(["b"])
    expect(page.locator(".legend [aria-pressed=true]")).to_have_text("3 succeeded")
    expect(page.locator(".log li")).to_have_text([re.compile("b patch")])

    visit.open("/?name=nothing")
    visit.button("Clear them").click()
    expect(page.get_by_role("link", name=re.compile("nap-100"))).to_be_visible()


def an_error_names_the_fields_of_the_form_and_its_line_is_scrolled_to(visit: Visit) -> None:
    page, alert = visit.page, visit.page.get_by_role("alert").filter(has=visit.page.locator("pre"))
    visit.draft("kind: workflow\nparams: {word: ~}\nsteps: [{run: act}]")
    visit.button("Submit").click()
    expect(alert).to_contain_text("word=VALUE under “Parameters”")

    visit.submit("job", GATED_ROLL, "waiting")
    page.get_by_label("Definition").fill(GATED_ROLL)
    visit.button("Submit").click()
    expect(alert).to_contain_text("“Cancel a run that has locked the fleet” starts afresh")
    expect(alert.get_by_role("link")).to_have_attribute("href", "#/runs/job")
    expect(alert).not_to_contain_text(re.compile("--|rollbook "))
    visit.look("error")

    definition = page.get_by_label("Definition")
    definition.fill("kind: workflow\n" + "#\n" * 100 + "stepz: []\n" + "#\n" * 100)
    visit.button("Validate").click()
    visit.button("Go to line 102").click()
    in_view = "it => [it.scrollTop, it.scrollTop + it.clientHeight].map((y) => y / it.scrollHeight)"
    top, bottom = definition.evaluate(in_view)
    assert top < 102 / 203 < bottom, (top, bottom)
