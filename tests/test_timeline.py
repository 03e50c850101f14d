"""The timeline in a real browser: Chromium from the PATH, or else the one that Playwright installed."""

import os
import shutil

import pytest
from playwright.sync_api import Error, sync_playwright

from clsched._profile.timeline import MAX_COMMANDS, save_timeline
from tests.test_profile import made_up

HOSTILE = """</script><img src=x onerror="window.hacked=1"> 'q' __DATA__"""


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=path)
        except Error:
            if os.environ.get("CI"):
                raise
            pytest.skip("no Chromium is installed")
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    page, problems = browser.new_page(offline=True, viewport={"width": 1264, "height": 700}), []
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.endswith("timeline.html") or problems.append(request.url))

    def show(profile):
        save_timeline(profile, tmp_path / "timeline.html")
        page.goto((tmp_path / "timeline.html").as_uri())
        return page

    yield show
    page.close()
    assert problems == []


def pixels(page):
    return page.evaluate("new Promise(done => requestAnimationFrame(() => done(canvas.toDataURL())))")


def test_select_search_zoom_pan_and_the_critical_path(show):
    page = show(made_up((0, 1, [], [1], {"name": "first"}), (1, 3, [1], [2], {"name": HOSTILE}), (0, 1, [], [3], {})))
    box, seen = page.locator("canvas").bounding_box(), {pixels(page)}

    def changed():
        count = len(seen)
        seen.add(pixels(page))
        return len(seen) > count

    page.mouse.click(box["x"] + 900, box["y"] + 24 + 26 + 13)
    details = page.inner_text("#details")
    assert details.startswith(f"1 {HOSTILE} (on the critical path)") and "after 0 first: RAW on buffer 1" in details
    assert changed()
    page.check("#critical")
    assert changed()
    page.fill("#search", "FIRST")
    assert page.inner_text("#matches") == "1 found" and changed()
    page.press("#search", "Enter")
    assert page.inner_text("#details").startswith("0 first")
    page.click("#fit")
    page.mouse.move(box["x"] + 600, box["y"] + 30)
    page.mouse.wheel(0, -400)
    page.wait_for_function("view.span < 2e6")
    before = page.evaluate("view.from")
    page.mouse.down(), page.mouse.move(box["x"] + 400, box["y"] + 30), page.mouse.up()
    assert page.evaluate("view.from") > before and changed()
    assert HOSTILE in page.inner_text("#summary") and page.evaluate("window.hacked") is None
    assert page.is_hidden("#notice")


def test_beyond_its_limit_it_points_to_perfetto(show):
    page = show(made_up(*((n, n + 1, [], [1 + n % 4], {}) for n in range(MAX_COMMANDS + 1))))
    assert "first 20000 of 20001" in page.inner_text("#notice") and "Perfetto" in page.inner_text("#notice")


def test_an_empty_profile_shows(show):
    assert "0 commands" in show(made_up()).inner_text("#summary")
