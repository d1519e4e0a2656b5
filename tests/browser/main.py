"""Plays the scenario that is named in headless Chromium. `tests/cli/page.rs` runs this.

Whatever the scenario, the page must send no request elsewhere, break no rule of its own policy, and throw nothing.
"""

import shutil
import sys
from typing import Callable

from playwright.sync_api import ConsoleMessage, expect, sync_playwright

import acting
import confirming
import fleets
import states
import watching
from visit import PATIENCE_S, Visit

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def play(scenario: Callable[[Visit], None]) -> None:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    expect.set_options(timeout=PATIENCE_S * 1000)
    faults: list[str] = []
    requests: list[str] = []

    def note(message: ConsoleMessage) -> None:
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_context(viewport={"width": 1280, "height": 900}).new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("console", note)
        page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        page.on("request", lambda request: requests.append(request.url))
        visit = Visit(page)
        try:
            scenario(visit)
        except Exception:
            print(*faults, page.inner_text("body")[:5000], sep="\n", file=sys.stderr)
            raise
        browser.close()

    assert not faults, faults
    assert requests
    for url in (url.partition("#")[0] for url in requests):
        assert url.startswith(visit.url + "/"), url
        assert not any(token in url for token in visit.tokens.values()), url


if __name__ == "__main__":
    play({**vars(acting), **vars(confirming), **vars(fleets), **vars(states), **vars(watching)}[sys.argv[1]])
