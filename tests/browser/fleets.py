"""Scenarios for the views of members, guards, runbooks and a cluster's groups."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from visit import ROLL, Visit, until


def members_show_who_has_them_out_and_a_freeze_shows_on_every_view(visit: Visit) -> None:
    page, press = visit.page, visit.page.keyboard.press
    visit.open("/members", "read")
    expect(page.get_by_text("No run has changed a member yet")).to_be_visible()
    visit.submit("web-budget", "kind: budget\nname: web\nmembers: [a, b, c, d]\nmax_unavailable: 3", "in-force")
    visit.switch("stalled", "patch b", True)
    visit.submit("job", ROLL + "params: {version: '2.4'}")
    permit = visit.api("permits", {"members": ["d"], "reason": "a new disk"})["id"]
    until("the second member", lambda: "patch b" in visit.ledger())

    rows = visit.part("Machines").locator("tbody tr")
    words = ["^bjob for.*drain$", f"^d{permit} for.*a new disk$", "^asucceeded job .* agoversion=2.4$", "^c$"]
    expect(rows).to_have_text([re.compile(it) for it in words])
    expect(visit.part("Standing budgets")).to_contain_text("room for 1 more")
    expect(visit.part("Permits").get_by_role("listitem")).to_have_text([re.compile("^job has b"), re.compile("has d")])

    visit.api("freeze", {"reason": "the holidays"})
    banner = page.get_by_role("list", name="Freezes")
    for key, title in (("r", "Runs"), ("b", "Runbooks"), ("f", "Members")):
        press(key)
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(banner).to_contain_text("Everything is frozen: the holidays")
    expect(rows).to_have_count(4)
    visit.look("members")

    press("/")
    page.keyboard.type("b")
    expect(rows).to_have_count(1)
    visit.tab_to(page.get_by_role("group", name="Machines"))
    press("ArrowDown")
    press("Enter")
    expect(visit.details).to_contain_text("patching b")
    expect(banner).to_be_visible()
    visit.api("unfreeze", {})
    expect(banner).to_be_hidden()
    visit.switch("stalled", "patch b", False)
    visit.sees_run("succeeded")


def the_room_of_a_budget_counts_its_limits_for_each_field(visit: Visit) -> None:
    members = [{"id": f"db-{number}", "shard": f"s{number // 2}"} for number in range(4)]
    budget = {"kind": "budget", "name": "db", "members": members, "max_per": {"shard": 1}}
    visit.submit("db-budget", json.dumps(budget), "in-force")
    visit.open("/members")
    for member, room in (("db-0", "room for 1 more.*No room in 1shard s0"), ("db-2", "no room")):
        assert visit.api("permits", {"members": [member]})["state"] == "in-force"
        expect(visit.part("Standing budgets")).to_contain_text(re.compile(room))
    assert visit.api("permits", {"members": ["db-3"]})["state"] == "failed"

    visit.part("Permits").get_by_role("link").first.click()
    visit.button("End").click()
    expect(visit.dialog).to_contain_text(re.compile("db-0.*count as back in service"))


def only_the_role_submit_can_end_a_standing_budget(visit: Visit) -> None:
    visit.submit("db-budget", json.dumps({"kind": "budget", "name": "db", "members": ["a", "b"]}), "in-force")
    visit.open("/runs/db-budget", "operate")
    expect(visit.button("End")).to_be_disabled()
    expect(visit.button("End")).to_have_attribute("title", "This needs a token with the role submit.")


def ten_thousand_members_are_listed_a_page_at_a_time(visit: Visit) -> None:
    members = [f"m{number}" for number in range(10_000)]
    visit.submit("all-budget", json.dumps({"kind": "budget", "name": "all", "members": members}), "in-force")
    visit.api("permits", {"members": ["m9876"]})
    visit.open("/members")
    names = visit.part("Machines").locator("tbody th")
    expect(names).to_have_text(["m9876", *members[:99]])
    expect(visit.part("Machines")).to_contain_text("10,000; 1 out")
    visit.button("Show more").click()
    expect(names).to_have_count(200)
    visit.page.get_by_label("Member", exact=True).fill("m777")
    expect(names).to_have_text(["m777", *members[7770:7780]])


def a_guard_is_plotted_over_the_waves_with_its_threshold_and_its_trip(visit: Visit) -> None:
    hosts = list("abcdef")

    class Prometheus(BaseHTTPRequestHandler):
        """Gives each host an error rate, which rises with every host that is patched."""

        def do_GET(self) -> None:
            patched = [line[-1] for line in visit.ledger() if line.startswith("patch")]
            rate = {host: 0.2 * len(patched) if host in patched else 0.1 for host in hosts}
            series = [{"metric": {"host": host}, "value": [0, str(rate[host])]} for host in hosts]
            data = {"resultType": "vector", "result": series if "errors" in self.path else []}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"status": "success", "data": data}).encode())

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Prometheus)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    source = {"url": f"http://127.0.0.1:{server.server_port}", "query": "errors", "member_label": "host"}
    guards = {
        "errors": {"prometheus": source, "warm_up": "100ms", "max": 0.5, "interval": "200ms"},
        "smoke": {"run": "true", "interval": "200ms"},
    }
    definition = {
        "kind": "rolling-update",
        "members": hosts,
        "budget": {"waves": [1, 2, 4], "bake": "1s"},
        "guards": guards,
        "each": [{"name": "patch", "run": "act patch", "undo": "act revert"}],
    }
    visit.submit("job", json.dumps(definition))
    visit.open("/runs/job", "operate")
    expect(visit.part("Waits for")).to_contain_text("guard errors has tripped")
    card = visit.part("Waves and guards")
    expect(card).to_contain_text(re.compile("Wave 3 of 4 · [34] updated, [32] not updated"))
    plot = card.get_by_role("group", name="Polls of errors")
    expect(plot.locator(".moment")).to_have_text(["wave 1 passed", "wave 2 passed", re.compile("^tripped")])
    expect(plot.locator(".bound")).to_have_text("max 0.5")
    heights = "all => all.map((it) => it.getBoundingClientRect().bottom)"
    (bound,) = plot.locator(".bound").evaluate_all(heights)
    good, bad = (plot.locator(f"button[data-state={it}]").evaluate_all(heights) for it in ("succeeded", "failed"))
    assert len(bad) == 2 and max(bad) < bound < min(good), (bad, bound, good)
    expect(plot.get_by_role("button", name=re.compile(r"a is 0\.2; the rest: 0\.1")).first).to_be_visible()
    visit.look("guards")

    visit.tab_to(plot)
    visit.page.keyboard.press("Home")
    visit.page.keyboard.press("Enter")
    expect(visit.part("Time")).to_contain_text("At event")
    expect(plot.locator(".moment")).to_have_count(0)
    visit.page.keyboard.press("l")
    visit.button("Waive guard").click()
    expect(visit.dialog).to_contain_text("the members that are not yet updated get the change")
    visit.confirm("Waive guard")
    visit.sees_run("succeeded")


def a_runbook_is_planned_and_started_by_keyboard_and_two_others_approve_it(visit: Visit) -> None:
    page, press = visit.page, visit.page.keyboard.press
    visit.open("/runbooks", "run")
    visit.tab_to(page.get_by_role("group", name="Runbooks"))
    visit.look("runbooks")
    press("ArrowDown")
    press("Enter")
    version = page.get_by_label(re.compile("^version"))
    visit.tab_to(version)
    press("Enter")
    expect(page.get_by_role("alert").last).to_contain_text("The param version needs a value")
    page.keyboard.type("2; reboot")
    press("Enter")
    expect(page.get_by_role("alert").last).to_contain_text("must match the pattern")
    version.fill("2.3")
    press("Enter")
    expect(visit.button("Start")).to_be_visible()
    version.fill("2.4")
    expect(visit.button("Start")).to_have_count(0)
    page.get_by_label(re.compile("^env")).select_option("prod")
    version.press("Enter")
    expect(visit.part("Fleet web-prod").get_by_role("listitem")).to_have_text(["a", "b"])
    visit.look("runbook")
    visit.tab_to(visit.button("Start"))
    press("Enter")

    facts = ["2 approvals, not from the submitter", "may-run", "env = prodversion = 2.4", "install (run)"]
    expect(visit.part("Waits for").locator("dd")).to_have_text(facts)
    expect(visit.button("Approve")).to_be_disabled()
    run = visit.api("runs")["runs"][0]["id"]
    visit.open(f"/runs/{run}", "operate")
    visit.button("Approve").click()
    expect(visit.dialog.locator("dd")).to_have_text(facts)
    expect(visit.dialog).to_contain_text("the run still waits for 1 more approval.")
    visit.look("approval")
    visit.confirm("Approve")
    expect(visit.part("Waits for")).to_contain_text("Approved bymay-operate")
    expect(visit.button("Approve")).to_have_attribute("title", "You have approved this already.")
    assert visit.ledger() == []
    visit.open(f"/runs/{run}")
    visit.act("Approve")
    visit.sees_run("succeeded")
    assert visit.ledger() == ["install 2.4 a", "install 2.4 b"]


def a_node_group_shows_its_nodes_and_those_that_wait(visit: Visit) -> None:
    visit.open("/runs/shown-nodegroup")
    card = visit.part("Node group shown")
    expect(card).to_contain_text("3 nodes, 3 ready")
    expect(card.get_by_role("listitem")).to_have_text(["shown-1", "shown-2", "shown-3", "shown-1"])
    visit.look("node-group")


def an_instance_group_shows_its_account_and_what_it_has_left_out(visit: Visit) -> None:
    visit.open(f"/runs/{visit.api('runs')['runs'][0]['id']}")
    card = visit.page.get_by_role("region", name=re.compile("^InstanceGroup .*web"))
    expect(card).to_contain_text(re.compile(r"Ready.*account \d{12}.*prod-shop-web"))
    expect(card).to_contain_text("is not mapped in aws-auth")
    visit.look("instance-group")
