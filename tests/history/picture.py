"""Draws docs/timeline.png again: python -m tests.history.picture"""

from tests.history.chromium import chromium
from tests.history.scenes import afternoon
from tests.support.data import REPO
from tidegate.daemon.core.view import View
from tidegate.daemon.history.timeline import page

if __name__ == "__main__":
    html = page(View(), afternoon())
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 1400, "height": 920}, device_scale_factor=1.5)
        tab.set_content(html)
        tab.locator("#list .launch", has_text="x cpu at").first.click()
        tab.click("#detail button")
        tab.mouse.move(0, 0)
        tab.screenshot(path=REPO / "docs/timeline.png")
