"""A person at the page, with the bed and the server that `tests/cli/page.rs` has set up."""

import json
import os
import textwrap
import time
from pathlib import Path
from typing import Any, Callable

from playwright.sync_api import Locator, Page, expect

PATIENCE_S = int(os.environ.get("PATIENCE_S", 120))

# Each member is drained, patched and enabled. `act` writes in the ledger, and can be stalled or broken.
ROLL = """\
kind: rolling-update
name: patch
members: [{id: a, zone: east}, {id: b, zone: east}, {id: c, zone: west}]
each:
  - {name: drain, run: act drain, release: act enable}
  - {name: patch, run: 'echo "patching $MEMBER_ID"; act patch', undo: act revert}
"""

GATED_ROLL = ROLL + "budget: {canary: 1, approve_after_canary: true}\n"


def until(what: str, check: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not check():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


class Visit:
    def __init__(self, page: Page) -> None:
        self.page = page
        self.url = os.environ["SERVER_URL"]
        self.bed = Path(os.environ["BED"])
        self.tokens: dict[str, str] = json.loads(os.environ["TOKENS"])

    def server(self, order: str) -> None:
        """Has the harness `kill`, `restart`, `suspend` or `continue` the server, and waits until it has."""
        print(order, flush=True)
        input()

    def api(self, path: str, body: dict[str, Any] | None = None) -> Any:
        headers = {"Authorization": f"Bearer {self.tokens['submit']}"}
        method = "GET" if body is None else "POST"
        response = self.page.request.fetch(f"{self.url}/api/v1/{path}", method=method, headers=headers, data=body)
        assert response.ok, response.text()
        return response.json()

    def submit(self, run: str, definition: str, state: str | None = None) -> None:
        files = {"job.yaml": textwrap.dedent(definition)}
        self.api("runs", {"id": run, "file": "job.yaml", "files": files, "folder": str(self.bed)})
        if state:
            until(f"{run} to be {state}", lambda: self.api(f"runs/{run}")["state"] == state)

    def events(self, run: str, kind: str) -> list[Any]:
        events = self.api(f"runs/{run}/history?limit=1000")["events"]
        return [event for event in events if event["type"] == kind]

    def ledger(self) -> list[str]:
        ledger = self.bed / "ledger"
        return ledger.read_text().splitlines() if ledger.exists() else []

    def switch(self, folder: str, line: str, is_on: bool) -> None:
        """Makes the act that writes `line` `stalled` or `broken`, or ends that."""
        if is_on:
            (self.bed / folder / line).touch()
        else:
            (self.bed / folder / line).unlink()

    def open(self, place: str = "/", role: str = "submit") -> None:
        joint = "&" if "?" in place else "?"
        self.page.goto(f"{self.url}/#{place}{joint}token={self.tokens[role]}")

    def write(self, name: str, text: str) -> None:
        (self.bed / "half-written").write_text(text + "\n")
        (self.bed / "half-written").replace(self.bed / name)

    def draft(self, definition: str) -> None:
        self.open("/new")
        self.page.get_by_label("Definition").fill(definition)
        self.page.get_by_label("Folder").fill(str(self.bed))

    def look(self, name: str) -> None:
        """Asserts that the view fits a phone. If SCREENSHOTS names a folder, it gets pictures of the view."""
        folder = os.environ.get("SCREENSHOTS")
        for width, theme in ((360, "light"), (1280, "dark"), (1280, "light")):
            self.page.set_viewport_size({"width": width, "height": 900})
            self.page.emulate_media(color_scheme="dark" if theme == "dark" else "light")
            assert self.page.evaluate("document.documentElement.scrollWidth") <= width, f"{name} is too wide"
            if folder:
                self.page.screenshot(path=f"{folder}/{name}-{theme}-{width}.png", full_page=width == 360)

    def tab_to(self, control: Locator) -> None:
        expect(control).to_be_visible()
        for _ in range(60):
            self.page.keyboard.press("Tab")
            if control.evaluate("it => it === document.activeElement"):
                return
        raise AssertionError(f"Tab does not reach {control}")

    @property
    def dialog(self) -> Locator:
        return self.page.get_by_role("dialog")

    def part(self, name: str) -> Locator:
        return self.page.get_by_role("region", name=name, exact=True)

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    @property
    def details(self) -> Locator:
        return self.page.get_by_role("complementary", name="Details")

    def member(self, member: str) -> Locator:
        return self.page.locator(f".cells button[value={json.dumps(member)}]")

    def step(self, name: str) -> Locator:
        return self.page.locator(".node").filter(has=self.page.get_by_text(name, exact=True))

    def sees_run(self, state: str) -> None:
        expect(self.page.locator(".title .badge").first).to_have_attribute("data-state", state)

    def sees_members(self, **states: str) -> None:
        for member, state in states.items():
            expect(self.member(member)).to_have_attribute("data-state", state)

    def confirm(self, action: str, reason: str = "") -> None:
        dialog = self.page.get_by_role("dialog")
        dialog.get_by_label("Reason").fill(reason)
        dialog.get_by_role("button", name=action, exact=True).click()
        expect(dialog).to_have_count(0)

    def act(self, action: str, reason: str = "") -> None:
        self.button(action).click()
        self.confirm(action, reason)
