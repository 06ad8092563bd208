"""The page, in headless Chromium."""

import json
import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tests.history.chromium import chromium
from tests.history.scenes import HOSTILE, afternoon, cluster, crowd, node_type
from tidegate.daemon.core.view import View
from tidegate.daemon.history import series
from tidegate.daemon.history.timeline import page as draw
from tidegate.daemon.simulation import World
from tidegate.events import LaunchRequested

PAINTED = """([id, tone]) => {
  const canvas = document.getElementById(id);
  const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const hex = getComputedStyle(canvas).getPropertyValue("--" + tone).slice(1).match(/../g).reverse().join("");
  return new Uint32Array(pixels.data.buffer).filter((pixel) => pixel === parseInt("ff" + hex, 16)).length;
}"""


@pytest.fixture(scope="module")
def logs():
    """Made first: the simulator cannot run beside Playwright's event loop."""

    def played(world, resources, count):
        async def script():
            world.ray.submit(resources, count=count, duration_s=300)
            await world.sleep(700)

        world.run(script)
        return world

    hostile = World(cluster({HOSTILE: node_type(4, resources={HOSTILE: 1})}, name=HOSTILE))
    plain = World(cluster({"small": node_type(4, 3.6)}))
    afternoon()
    return SimpleNamespace(
        crowd=crowd(2000), hostile=played(hostile, {HOSTILE: 1}, 1), plain=played(plain, {"CPU": 1}, 12)
    )


@pytest.fixture(scope="module")
def browser(logs):
    with chromium() as browser:
        yield browser


@contextmanager
def opened(browser, events, folder, scheme="light"):
    """The page must raise no error, open no dialog and load nothing."""
    (path := folder / "page.html").write_text(draw(View(), events))
    page, trouble = browser.new_page(viewport={"width": 1440, "height": 900}, color_scheme=scheme), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message))
    for kind in ("pageerror", "dialog", "request"):
        page.on(kind, lambda what: trouble.append(getattr(what, "url", what)))
    page.goto(path.as_uri())
    yield page
    page.close()
    assert trouble == [path.as_uri()]


def data_of(events):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', draw(View(), events))[1])


def test_the_plots_agree_with_what_the_cloud_did(logs):
    world = logs.plain
    data = data_of(world.log.events)
    rows = data["resources"][0]["rows"]
    assert [max(column) for column in zip(*rows, strict=True)][2:] == [12, 12, 12]
    assert rows[1][1:3] == [12, 0] and rows[-1][1:] == [0, 0, 0, 0]
    assert data["spend"][-1][1:] == [0, pytest.approx(world.cloud.bill(), rel=0.01)]
    for lane in data["lanes"]:
        states = [data["states"][state] for _, state in lane["spans"]]
        assert states[:2] + states[-3:] == ["requested", "booting", "busy", "idle", "leaving"]


def test_a_long_series_stays_small_and_keeps_its_peak_and_its_end():
    values = series.Series((0, 0))
    for t in range(1, 50_000):
        values.add((t * 100, 1000 if t == 1234 else t % 7))
    assert len(values.rows) <= series.MAX_ROWS and values.rows == sorted(values.rows)
    assert (123_400, 1000) in values.rows and values.rows[-1] == (4_999_900, 5)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_paints_phases_and_failures_with_readable_text(browser, tmp_path, scheme):
    def luminance(colour):
        red, green, blue = ((int(part) / 255) ** 2.2 for part in re.findall(r"\d+", colour))
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05

    with opened(browser, afternoon(), tmp_path, scheme) as page:
        for tone in ("booting", "busy", "idle", "failure"):
            assert page.evaluate(PAINTED, ["lanes", tone]) > 10
        back = luminance(page.eval_on_selector("aside", "e => getComputedStyle(e).backgroundColor"))
        faint = luminance(page.eval_on_selector(".hint", "e => getComputedStyle(e).color"))
        assert (back / faint if scheme == "light" else faint / back) > 4.5


def test_a_click_gives_the_reason_and_a_drag_zooms(browser, tmp_path):
    launch = next(event for event in afternoon() if isinstance(event, LaunchRequested))
    with opened(browser, afternoon(), tmp_path) as page:
        page.click("#marks", position={"x": 151, "y": 8})
        assert f"event {launch.seq}" in page.inner_text("#detail") and "cpu costs more" in page.inner_text(
            "#detail"
        )
        page.click("#lanes", position={"x": 400, "y": 3})
        assert page.inner_text("#detail h3") == launch.nodes[0] and "It is kept because" in page.inner_text(
            "#detail"
        )
        page.drag_and_drop(
            "#demand", "#demand", source_position={"x": 160, "y": 50}, target_position={"x": 230, "y": 50}
        )
        assert " of " in page.inner_text("#shown")
        page.click("#reset")
        assert " of " not in page.inner_text("#shown")


def test_it_stays_usable_with_2000_nodes(browser, logs, tmp_path):
    events = logs.crowd
    last = [event for event in events if isinstance(event, LaunchRequested)][-1].nodes[-1]
    with opened(browser, events, tmp_path) as page:
        assert page.inner_text("#shown") == "Nodes (2,000)" and page.locator("*").count() < 2000
        assert page.evaluate(PAINTED, ["lanes", "busy"]) > 50_000
        page.click("#rows")
        page.eval_on_selector("#scroller", "e => e.scrollTop = e.scrollHeight")
        page.click("#lanes", position={"x": 400, "y": page.locator("#lanes").bounding_box()["height"] - 8})
        assert page.inner_text("#detail h3") == last
        page.fill("#filter", last)
        assert page.inner_text("#shown") == "Nodes (1 of 2,000)"


def test_hostile_names_stay_text(browser, logs, tmp_path):
    with opened(browser, logs.hostile.log.events, tmp_path) as page:
        page.click("#lanes", position={"x": 400, "y": 3})
        for part in ("h1", "#resources", "#detail", "#list"):
            assert "</script><script>alert(1)</script><!--" in page.inner_text(part)
        assert page.locator("script").count() == 2


def test_a_log_without_nodes_has_a_page_too(browser, tmp_path):
    with opened(browser, afternoon()[:1], tmp_path) as page:
        page.hover("#demand")
        assert page.inner_text("#shown") == "Nodes (0)" and "0 of 0 CPU in use" in page.inner_text("#tip")
