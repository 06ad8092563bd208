"""Draws docs/timeline.png again: python -m tests.history.picture"""

import shutil

from playwright.sync_api import sync_playwright

from tests.history.scenes import afternoon
from tests.support.data import REPO
from tidegate.daemon.core.view import View
from tidegate.daemon.history.timeline import page

if __name__ == "__main__":
    html = page(View(), afternoon())
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1400, "height": 920}, device_scale_factor=1.5)
        tab.set_content(html)
        tab.locator("#list .launch", has_text="x cpu at").first.click()
        tab.click("#detail button")
        tab.mouse.move(0, 0)
        tab.screenshot(path=REPO / "docs/timeline.png")
