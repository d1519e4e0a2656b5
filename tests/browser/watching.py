"""Scenarios in which a person mostly looks."""

import json
import re

from playwright.sync_api import expect

from visit import GATED_ROLL, ROLL, Visit, until


def runs_that_wait_for_a_person_come_first_and_filters_narrow_the_list(visit: Visit) -> None:
    page = visit.page
    visit.submit("gated", GATED_ROLL, "waiting")
    visit.submit("napping", "kind: workflow\nname: nap\nsteps: [{sleep: 1h}]", "running")
    visit.open()
    rows = page.locator(".runs strong")
    expect(rows).to_have_text(["patch", "nap"])
    visit.submit("done", "kind: workflow\nname: quick\nsteps: [{run: 'true'}]", "succeeded")
    expect(rows).to_have_text(["patch", "nap", "quick"])
    expect(visit.part("Waiting for a person")).to_contain_text("the canary has passed")

    page.get_by_label("Kind").select_option("workflow")
    expect(rows).to_have_text(["nap", "quick"])
    page.get_by_label("State").select_option("succeeded")
    expect(rows).to_have_text(["quick"])
    page.reload()
    expect(rows).to_have_text(["quick"])
    page.get_by_label("State").select_option("")
    page.get_by_label("Name or id").fill("NAPP")
    expect(rows).to_have_text(["nap"])


def the_slider_shows_the_run_as_it_stood_at_an_event(visit: Visit) -> None:
    page = visit.page
    visit.submit("job", ROLL, "succeeded")
    seq = next(it["seq"] for it in visit.events("job", "step_started") if (it["member"], it["step"]) == ("b", "patch"))
    visit.open("/runs/job")
    visit.sees_run("succeeded")
    page.get_by_role("slider").fill(str(seq))

    for _ in ("as moved", "as linked"):
        visit.sees_run("running")
        visit.sees_members(a="succeeded", b="running", c="pending")
        expect(visit.part("Holds in force")).to_contain_text("drain on b")
        expect(visit.part("History").get_by_role("listitem").last).to_contain_text("b patch started")
        expect(page.locator(".track > span")).to_have_text(["a", "b"])
        expect(visit.button("Cancel run")).to_have_count(0)
        page.reload()

    visit.member("b").click()
    expect(visit.details).to_contain_text("patch started")
    expect(visit.details).not_to_contain_text("patching b")
    visit.button("Event after").click()
    expect(visit.details).to_contain_text("patching b")
    visit.part("History").get_by_role("button", name="1", exact=True).click()
    visit.sees_run("pending")
    visit.button("Back to now").click()
    visit.sees_members(b="succeeded", c="succeeded")


def steps_are_drawn_after_those_that_they_need(visit: Visit) -> None:
    definition = """
        kind: workflow
        steps:
          build: {run: 'echo built'}
          docs: {needs: [build], approve: 'Read them?'}
          child: {needs: [build], use: {kind: workflow, steps: [{name: inner, run: 'true'}]}}
          ship: {needs: [docs, child], run: 'true'}
    """
    visit.submit("job", definition, "waiting")
    visit.open("/runs/job")
    states = {**dict.fromkeys(["build", "child", "child/inner"], "succeeded"), "docs": "waiting", "ship": "pending"}
    left = {}
    for name, state in states.items():
        node = visit.page.locator(f'.node[title^="{name}\\a "]')
        expect(node).to_have_attribute("data-state", state)
        left[name] = node.evaluate("it => it.offsetLeft")
    assert left["build"] < left["docs"] == left["child"] < left["child/inner"] < left["ship"], left
    visit.step("build").click()
    expect(visit.details.locator("pre")).to_have_text("built")


def markup_in_names_questions_output_and_reasons_stays_text(visit: Visit) -> None:
    page = visit.page
    markup = '"><img src=x onerror=window.ran=1><marquee>'
    definition = {
        "kind": "rolling-update",
        "name": markup,
        "members": [{"id": markup, "zone": markup}],
        "each": [{"name": "say", "run": 'echo "$MEMBER_ID"', "undo": "true"}, {"name": "ask", "approve": markup}],
    }

    def stays_text(*places: str) -> None:
        for place in places:
            expect(page.locator(place).filter(has_text=markup).first).to_be_visible()
        expect(page.locator("marquee, img:not(.brand img)")).to_have_count(0)
        assert page.evaluate("window.ran") is None

    visit.open("/new")
    page.get_by_label("Definition").fill(json.dumps({**definition, markup: 1}))
    visit.button("Validate").click()
    stays_text("[role=alert]")
    page.get_by_label("Definition").fill(json.dumps(definition))
    visit.button("Plan").click()
    stays_text("h2", ".names li")
    visit.button("Submit").click()
    visit.member(markup).click()
    stays_text("h1", ".reason", ".zone h3", ".cells", ".track", ".log", ".details h2", ".details pre")
    visit.button("Roll back").click()
    stays_text("dialog blockquote", "dialog li")
    visit.button("Back").click()
    visit.act("Pause", markup)
    stays_text(".log em")
    page.get_by_role("link", name="Runs").click()
    stays_text(".who")
    visit.open(f"/runs/no{markup}")
    stays_text(".alert")


def ten_thousand_members_are_drawn_once_and_read_far_less_often_than_they_change(visit: Visit) -> None:
    page = visit.page
    definition = {
        "kind": "rolling-update",
        "members": [{"id": f"m{number}", "zone": f"z{number // 2500}"} for number in range(10_000)],
        "budget": {"max_unavailable": 100, "canary": 1, "approve_after_canary": True},
        "each": [
            {"name": "rest", "sleep": "1ms"},
            {"name": "patch", "if": "member.id in ['m0', 'm1500']", "run": "act patch"},
        ],
    }
    visit.switch("broken", "patch m1500", True)
    visit.submit("job", json.dumps(definition), "waiting")
    reads: list[str] = []
    page.on("request", lambda request: reads.append(request.url) if request.url.endswith("/runs/job") else None)
    visit.open("/runs/job")
    cells = page.locator(".cells button")
    expect(cells).to_have_count(10_000)
    expect(page.locator(".zone h3")).to_have_text(["z0 1/2,500", "z1 0/2,500", "z2 0/2,500", "z3 0/2,500"])
    page.evaluate(
        """() => {
            window.touched = new Set();
            const note = (changes) => changes.forEach(({ target }) => window.touched.add(target.value ?? "a list"));
            for (const cells of document.querySelectorAll(".cells")) {
                new MutationObserver(note).observe(cells, { subtree: true, attributes: true, childList: true });
            }
        }"""
    )

    page.locator(".items button", has_text="Approve").click()
    page.keyboard.press("Enter")
    visit.sees_members(m1500="failed")
    visit.sees_run("waiting")
    status = visit.api("runs/job")
    expect(page.locator(".slider strong")).to_have_text(f"Now, event {status['seq']:,}")
    changed = {member["id"] for member in status["members"] if member["state"] != "pending"}
    assert set(page.evaluate("[...window.touched]")) == changed - {"m0"}
    assert len(reads) < status["seq"] / 10, (len(reads), status["seq"])
    assert page.locator(".log li").count() <= 100 and page.locator(".track").count() <= 24

    page.locator(".legend button", has_text="1 failed").click()
    expect(cells).to_have_text([re.compile("m1500")])
    page.locator("[aria-label='Search the history']").fill("m7 ")
    expect(page.locator(".log li").first).to_contain_text("m7 started")
