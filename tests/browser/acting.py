"""Scenarios in which a person changes something."""

import re

from playwright.sync_api import Route, expect

from visit import GATED_ROLL, ROLL, Visit, until


def a_rollout_is_submitted_watched_and_approved_across_a_kill_of_the_server(visit: Visit) -> None:
    page = visit.page
    visit.switch("stalled", "patch a", True)
    page.goto(visit.url)
    page.get_by_label("Token").fill(visit.tokens["submit"])
    visit.button("Sign in").click()
    page.get_by_role("link", name="New run").click()
    page.get_by_label("Definition").fill(GATED_ROLL)
    page.get_by_label("Folder").fill(str(visit.bed))
    visit.button("Plan").click()
    expect(visit.part("Fleet patch").get_by_role("listitem")).to_have_text(["a", "b", "c"])
    assert visit.ledger() == []

    visit.button("Submit").click()
    visit.sees_members(a="running", b="pending", c="pending")
    expect(visit.step("patch")).to_have_attribute("data-state", "running")
    expect(page.locator(".zone h3")).to_have_text(["east 0/2", "west 0/1"])
    visit.member("a").click()
    expect(visit.details.locator("pre")).to_have_text("patching a")
    page.evaluate("window.isSameLoad = true")

    visit.server("kill")
    expect(page.locator(".banner")).to_contain_text("The server has not answered")
    visit.switch("stalled", "patch a", False)
    visit.server("restart")
    expect(page.locator(".banner")).to_be_hidden()
    expect(visit.part("Waits for")).to_contain_text("the canary has passed; go on with the other 2?")
    visit.sees_members(a="succeeded", b="pending")

    visit.act("Approve", "graphs are flat")
    visit.sees_run("succeeded")
    visit.sees_members(a="succeeded", b="succeeded", c="succeeded")
    assert visit.ledger() == [f"{act} {member}" for member in "abc" for act in ("drain", "patch", "enable")]
    expect(visit.part("Timeline").get_by_role("button", name=re.compile("^patch on . · succeeded"))).to_have_count(3)

    run = visit.api("runs")["runs"][0]["id"]
    until("the run's last event", lambda: not visit.api("runs?unfinished=true")["runs"])
    history = visit.part("History")
    seqs = range(1, visit.api(f"runs/{run}")["seq"] + 1)
    expect(history.locator("li button")).to_have_text([str(seq) for seq in seqs])
    history.get_by_role("searchbox").fill("GRAPHS")
    expect(history.get_by_role("listitem")).to_have_text([re.compile("canary approved by .+: graphs are flat")])
    assert page.evaluate("window.isSameLoad")


def failures_are_retried_and_skipped_and_a_hold_is_released(visit: Visit) -> None:
    for line in ("patch a", "patch b", "patch c"):
        visit.switch("broken", line, True)
    visit.submit("job", ROLL)
    visit.open("/runs/job", "operate")
    expect(visit.part("Waits for")).to_contain_text("step patch on a failed")
    visit.button("Details").click()
    expect(visit.details.locator("pre")).to_have_text(["patching a", "patch a is broken"])
    visit.button("Close").click()

    visit.switch("broken", "patch a", False)
    visit.act("Retry")
    expect(visit.part("Waits for")).to_contain_text("step patch on b failed")
    visit.act("Skip step")
    expect(visit.part("Waits for")).to_contain_text("step patch on c failed")
    visit.act("Skip member")
    visit.sees_run("succeeded")
    visit.sees_members(a="succeeded", b="succeeded", c="skipped")

    expect(visit.part("Holds in force")).to_contain_text("drain on c")
    assert "enable c" not in visit.ledger()
    visit.act("Release")
    expect(visit.part("Holds in force")).to_be_hidden()
    assert visit.ledger()[-1] == "enable c"


def a_run_is_paused_resumed_cancelled_and_rolled_back_only_once_confirmed(visit: Visit) -> None:
    visit.submit("job", GATED_ROLL, "waiting")
    visit.open("/runs/job", "operate")
    visit.act("Pause", "lunch")
    visit.sees_run("paused")
    assert [event["reason"] for event in visit.events("job", "run_paused")] == ["lunch"]
    visit.act("Resume")
    visit.sees_run("waiting")

    visit.button("Cancel run").click()
    visit.button("Back").click()
    assert visit.events("job", "run_cancelling") == []
    visit.act("Cancel run")
    visit.sees_run("cancelled")

    visit.button("Roll back").click()
    expect(visit.page.get_by_role("dialog")).to_contain_text(re.compile("Will be undone, in this order.*patch on a"))
    assert "revert a" not in visit.ledger()
    visit.switch("stalled", "revert a", True)
    visit.confirm("Roll back")
    expect(visit.part("Under way")).to_have_text(re.compile("Rolling back.*undo of patch running on a"))
    visit.switch("stalled", "revert a", False)
    visit.sees_run("rolled-back")
    assert visit.ledger()[-3:] == ["drain a", "revert a", "enable a"]


def an_answer_to_a_wait_that_has_gone_is_refused_and_misses_the_next(visit: Visit) -> None:
    visit.submit("job", "kind: workflow\non_failure: fail\nsteps: [{approve: First?}, {approve: Second?}]", "waiting")
    visit.open("/runs/job", "operate")
    visit.button("Approve").click()
    visit.api("runs/job/approve", {})
    expect(visit.page.locator(".items .reason")).to_contain_text("Second?")
    dialog = visit.page.get_by_role("dialog")
    dialog.get_by_role("button", name="Approve").click()
    expect(dialog.get_by_role("alert")).to_contain_text("it may have been answered")
    assert len(visit.events("job", "step_approved")) == 1

    visit.button("Back").click()
    visit.act("Reject")
    visit.sees_run("failed")


def a_wrong_token_is_asked_for_again_and_a_reader_can_only_look(visit: Visit) -> None:
    page = visit.page
    visit.submit("job", GATED_ROLL, "waiting")
    page.goto(f"{visit.url}/#token=wrong")
    expect(page.locator(".sign-in")).to_contain_text("The server does not know this token.")

    visit.open("/runs/job", "read")
    for action in ("Approve", "Reject", "Pause", "Cancel run", "Roll back"):
        expect(visit.button(action)).to_be_disabled()
    expect(page.get_by_role("link", name="New run")).to_have_count(0)
    assert page.url == f"{visit.url}/#/runs/job"

    visit.button("Sign out").click()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()


def a_faulty_definition_is_pointed_at_and_a_lost_reply_makes_no_second_run(visit: Visit) -> None:
    page = visit.page
    visit.open("/new")
    definition = page.get_by_label("Definition")
    definition.fill("kind: workflow\nparams: {word: ~}\nstepz: [{run: act $PARAM_WORD}]")
    visit.button("Validate").click()
    expect(page.get_by_role("alert")).to_contain_text("stepz")
    visit.button("Go to line 3").click()
    assert definition.evaluate("it => it.value.slice(it.selectionStart, it.selectionEnd)").startswith("stepz")

    definition.fill(definition.input_value().replace("stepz", "steps"))
    page.get_by_label("Parameters").fill("word=hello")
    visit.button("Validate").click()
    expect(page.get_by_text("It is valid")).to_be_visible()

    def lose_reply(route: Route) -> None:
        assert route.fetch().ok
        route.abort()

    page.route("**/api/v1/runs", lose_reply, times=1)
    visit.button("Submit").click()
    expect(page.get_by_text("It is safe to submit the same again")).to_be_visible()
    visit.button("Submit").click()
    page.get_by_role("alert").get_by_role("link").click()
    visit.sees_run("succeeded")
    assert len(visit.api("runs")["runs"]) == 1
    assert visit.ledger() == ["hello"]


def the_keyboard_alone_opens_a_run_reads_a_member_and_approves(visit: Visit) -> None:
    page, press = visit.page, visit.page.keyboard.press

    visit.submit("job", GATED_ROLL, "waiting")
    visit.open()
    expect(visit.part("Waiting for a person")).to_be_visible()
    visit.tab_to(page.get_by_role("group", name="Runs"))
    press("ArrowDown")
    press("Enter")

    visit.tab_to(page.get_by_role("group", name="Members"))
    for key in ("ArrowRight", "ArrowRight", "ArrowLeft", "Enter"):
        press(key)
    expect(visit.details).to_contain_text("patching a")
    press("Escape")
    expect(visit.details).to_be_hidden()
    expect(visit.member("a")).to_be_focused()

    press("[")
    expect(visit.part("Time")).to_contain_text("At event")
    press("l")
    expect(visit.part("Time")).to_contain_text("Now")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    press("t")
    expect(page.locator("body")).not_to_have_css("background-color", light)

    visit.tab_to(visit.button("Approve"))
    press("Enter")
    page.keyboard.type("all is well, try it")
    press("Enter")
    visit.sees_run("succeeded")
    assert [event["reason"] for event in visit.events("job", "canary_approved")] == ["all is well, try it"]
    press("/")
    expect(page.get_by_label("Search the history")).to_be_focused()
