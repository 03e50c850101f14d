"""The timeline in a real browser: Chromium from the PATH, or else the one that Playwright installed."""

import base64
import io
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import Error, expect, sync_playwright

import clsched
from clsched._profile.profile import Profile
from clsched._profile.timeline import MAX_COMMANDS
from clsched._profile.trace import BLOCKS, FAILED, WAITS, WaitRecord
from tests.test_profile import made_up

HOSTILE = """</script><img src=x onerror="window.hacked=1"> 'q' __DATA__"""
HERE = Path(__file__).parent
US = 1e-6
UPLOAD = {"name": "upload", "is_kernel": False, "size": 4096}
DOWNLOAD = {**UPLOAD, "name": "download"}


def launch(playwright, **options):
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    try:
        return playwright.chromium.launch(executable_path=path, **options)
    except Error:
        if os.environ.get("CI"):
            raise
        pytest.skip("no Chromium is installed")


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def browser(playwright):
    browser = launch(playwright, ignore_default_args=["--hide-scrollbars"])
    yield browser
    browser.close()


@pytest.fixture
def page(browser, tmp_path):
    """It fails the test on any script error, and on any request but for the test's own pages."""
    page, problems = browser.new_page(offline=True, viewport={"width": 1264, "height": 700}), []
    own = re.compile(re.escape(tmp_path.as_uri()) + r"/\w+\.html")
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("request", lambda request: own.match(request.url) or problems.append(request.url))
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def show(page, tmp_path):
    def show(profile, size=None):
        if size:
            page.set_viewport_size({"width": size[0], "height": size[1]})
        profile.save(tmp_path / "timeline.html")
        page.goto((tmp_path / "timeline.html").as_uri())
        return page

    return show


def changed(profile, **fields):
    return Profile(profile._trace._replace(**fields))


def on_32_lanes():
    """A chain that goes down the lanes."""
    profile = made_up(*((n, n + 1, [], [1], {"lane": n, "name": f"k{n % 2}"}) for n in range(32)))
    return changed(profile, queues=[profile._trace.queues[0]._replace(lanes=32)])


def pixels(page):
    page.evaluate("new Promise(requestAnimationFrame)")  # a scroll asks for its drawing only as this frame begins
    return page.evaluate("new Promise(done => requestAnimationFrame(() => done(canvas.toDataURL())))")


def picture(page):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(pixels(page).split(",")[1]))).convert("RGB"))


def legend(page):
    """Each name's colour."""
    entries = page.eval_on_selector_all(
        "#legend button:has(.name)",
        "all => all.map(entry => [entry.querySelector('.name').textContent, entry.firstChild.style.backgroundColor])",
    )
    return {name: tuple(map(int, re.findall(r"\d+", colour))) for name, colour in entries}


def marks(page, name):
    """How many separate patches of the chart have this name's colour."""
    has = (picture(page) == legend(page)[name]).all(axis=2)
    tops, down = page.evaluate("[rows.map(topOf), rowHeight]")
    columns = (has[max(top, 0) : max(top + down, 0)].any(axis=0).astype(int) for top in tops)
    return sum(int((np.diff(row, prepend=0) == 1).sum()) for row in columns)


def unpainted(page):
    """The commands whose own colour is nowhere in their place on the chart."""
    image, colours = picture(page), legend(page)
    places = page.evaluate("commands.map(c => [c.name, x(c.start), x(c.end), topOf(c.row), rowHeight])")
    return [
        number
        for number, (name, left, right, top, down) in enumerate(places)
        if left < 0 or not (image[top : top + down, int(left) : int(right) + 3] == colours[name]).all(axis=2).any()
    ]


def spot(page, item):
    """Where in the window the middle of an item is."""
    return page.evaluate(
        f"""() => {{
            const item = {item}, box = canvas.getBoundingClientRect();
            return [box.x + x(item.start + item.length / 2) + 1, box.y + topOf(item.row) + rowHeight / 2];
        }}"""
    )


def is_wholly_in_view(page, number):
    return page.evaluate(
        """number => {
            const {start, end, row} = commands[number];
            return x(start) >= LEFT && x(end) <= width && topOf(row) >= lanesTop() && topOf(row) + rowHeight <= height;
        }""",
        number,
    )


def selected(page):
    return int(page.inner_text("#details h2").split()[0])


def test_select_search_zoom_pan_and_the_critical_path(show):
    page = show(made_up((0, 1, [], [1], {"name": "first"}), (1, 3, [1], [2], {"name": HOSTILE}), (0, 1, [], [3], {})))
    box, seen = page.locator("canvas").bounding_box(), {pixels(page)}

    def changed():
        count = len(seen)
        seen.add(pixels(page))
        return len(seen) > count

    page.mouse.click(*spot(page, "commands[1]"))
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
    assert "critical path goes on for 1 more" in page.inner_text("#notice")
    page.keyboard.press("Shift+C")
    assert selected(page) == MAX_COMMANDS - 4
    assert "Children beyond the page's last command: 1" in page.inner_text("#details")


def test_host_waits_have_the_same_limit(show):
    waits = [WaitRecord(0, 1, WAITS, n, n + 0.5, "app.py:2") for n in range(MAX_COMMANDS + 1)]
    page = show(made_up((0, 1, [], [1], {}), waits=waits))
    assert "first 20000 of 20001 waits" in page.inner_text("#notice") and "Perfetto" in page.inner_text("#notice")


def test_an_empty_profile_shows(show):
    page = show(made_up())
    assert "0 commands" in page.inner_text("#summary")
    for key in "cnzfb+-":
        page.keyboard.press(key)
    assert page.inner_text("#details") == "None selected." and page.is_disabled("#next-step")


def test_parents_come_once_each_with_the_last_to_end_first_and_none_is_lost(show):
    writers = [(0, 9 if n == 3 else 1 + n / 100, [], [1 + n], {}) for n in range(150)]
    everything = range(1, 151)
    page = show(made_up(*writers, (9, 10, everything, everything, {"name": "join", "after": (3,)})))
    page.mouse.click(*spot(page, "commands[150]"))
    links = page.locator("#details a")
    assert links.all_inner_texts()[:3] == ["3 k", "149 k", "148 k"]
    first = page.inner_text("#details p:has(a)")
    assert "RAW on buffer 4" in first and "WAW on buffer 4" in first and "event in wait_for" in first
    assert "150 parents, last to end first (arrows for the first 100)" in page.inner_text("#details")
    page.click(f"text=and {150 - links.count()} more")
    assert sorted(links.all_inner_texts()) == sorted(f"{n} k" for n in range(150))


def test_parents_and_children_are_links(show):
    page = show(on_32_lanes(), (1366, 500))
    page.goto(f"{page.url}#30")
    expect(page.locator("#details h2")).to_contain_text("30 k0")
    page.keyboard.press("Home"), page.keyboard.press("z"), page.keyboard.press("Home")
    assert not is_wholly_in_view(page, 31)
    page.click("#details a:text-is('31 k1')")
    assert selected(page) == 31 and is_wholly_in_view(page, 31)
    page.click("#details a:text-is('30 k0')")
    assert selected(page) == 30 and "x: write (source)" in page.inner_text("#details")


def test_names_that_share_a_pixel_all_show(show):
    steps = [UPLOAD, {"name": "blur"}, {"name": "threshold"}, DOWNLOAD]
    starts = [(frame * 0.03 + n * 20 * US, frame, step) for frame in range(12) for n, step in enumerate(steps)]
    page = show(made_up(*((at, at + 15 * US, [], [1], {**step, "lane": frame % 3}) for at, frame, step in starts)))
    assert [marks(page, step["name"]) for step in steps] == [12] * 4
    page.mouse.move(*spot(page, "commands[5]"))
    assert all(f"{step['name']} ×1" in page.inner_text("#tooltip") for step in steps)
    picked = []
    for _ in range(5):
        page.mouse.click(*spot(page, "commands[5]"))
        picked.append(selected(page))
    assert picked == [4, 5, 6, 7, 4]


def test_each_sort_shows_in_a_pixel_with_more_names_than_it_has_room_for(show):
    crowd = [{"name": f"k{n}"} for n in range(200)] + [UPLOAD, {"name": "marker", "is_kernel": False, "size": 0}]
    commands = [(n * US, (n + 1) * US, [], [1], {**fields, "lane": 0}) for n, fields in enumerate(crowd)]
    page = show(made_up(*commands, (0, 10, [], [2], {"name": "long", "lane": 1})))
    page.click("#legend .more")
    assert [marks(page, name) for name in ("k0", "upload", "marker")] == [1, 1, 1]


def test_a_match_shows_among_the_faded(show):
    page = show(made_up(*((n, n + 1, [], [1], {"name": "rare" if n == 2500 else "k", "lane": 0}) for n in range(5000))))
    page.click("#legend button:has-text('rare')")
    assert page.input_value("#search") == '"rare"' and (marks(page, "rare"), marks(page, "k")) == (1, 0)
    page.click("#legend button:has-text('rare')")
    assert marks(page, "k") == 1


def test_the_legend_counts_names_and_finds_exactly_one(show):
    names = ["blur", "blur", *(f"blur{n}" for n in range(50))]
    page = show(made_up(*((n, n + 1, [], [1], {"name": name}) for n, name in enumerate(names))))
    assert page.inner_text("#legend button").split() == ["blur", "2"]
    page.click("#legend button")
    assert page.inner_text("#matches") == "2 found"
    page.click("#legend >> text=and 11 more")
    assert len(set(legend(page).values())) == 51


def test_transfers_are_hatched_and_kernels_plain(show):
    page = show(made_up((0, 1, [], [1], UPLOAD), (0, 1, [], [2], {})))
    image, tops = picture(page), page.evaluate("rows.map(topOf)")
    assert [len(np.unique(image[top + 5, 600:612], axis=0)) for top in tops] == [2, 1]
    page.mouse.move(*spot(page, "commands[0]"))
    assert all(words in page.inner_text("#tooltip") for words in ("0 upload", "for 1 s", "app.py:1"))
    page.mouse.move(5, 5)
    assert page.is_hidden("#tooltip")


def test_host_waits_have_a_row(show):
    waits = [WaitRecord(0, 1, WAITS, 0.5, 1, "lib.py:7", "app.py:4"), WaitRecord(0, 2, BLOCKS, 3, 3, "app.py:5")]
    page = show(made_up((0, 1, [], [1], {}), (2, 3, [], [1], {}), waits=waits))
    assert (marks(page, "host waits"), marks(page, f"host {BLOCKS}")) == (1, 1)
    page.mouse.click(*spot(page, "waits[0]"))
    assert all(words in page.inner_text("#details") for words in ("for 500 ms", "lib.py:7, called from app.py:4"))


def test_commands_without_times_are_drawn_found_and_explained(show):
    lost = {"name": "broken", "submitted": 1.5, "lost": FAILED}
    profile = made_up((0, 1, [], [1], {}), (None, None, [1], [2], lost), (2, 3, [2], [3], {}))
    queues = [profile._trace.queues[0]._replace(unseen=5)]
    page = show(changed(profile, queues=queues, skipped=6, beyond_limit=7))
    notice = page.inner_text("#notice")
    assert all(words in notice for words in (f"1 because {FAILED}", "5 that went round", "6 before", "7 beyond"))
    assert marks(page, "broken (no times)") == 1
    page.fill("#search", "broken"), page.press("#search", "Enter")
    assert all(words in page.inner_text("#details") for words in ("called at 1.5 s", FAILED, "after 0 k", "before 2 k"))


def test_a_run_with_no_times_at_all_shows(show):
    page = show(made_up(*((None, None, [], [1], {"submitted": float(n)}) for n in range(3))))
    assert marks(page, "k (no times)") == 3


def test_it_opens_on_the_busy_part_and_fit_shows_all(show):
    set_up = [(at, at + 50 * US, [], [1], UPLOAD) for at in (0, 0.4, 0.8)] + [(1.2, 1.2 + 50 * US, [], [1], {})]
    work = [(2 + n * 100 * US, 2 + (n + 0.5) * 100 * US, [], [1], {}) for n in range(100)]
    page = show(made_up(*set_up, *work, (3, 3 + 50 * US, [], [1], DOWNLOAD)))
    assert unpainted(page) == [0, 1, 2, 3, 104] and marks(page, "k") == 100
    assert page.inner_text("#outside") == "Out of view: 4 earlier, 1 later"
    page.click("#fit")
    assert unpainted(page) == [] and page.inner_text("#outside") == ""
    page.click("#busy")
    assert marks(page, "k") == 100


@pytest.mark.parametrize("starts", [[0, 1], [0, 1, 2], [0, 1, 2, 3.5], [0, 1, 2, *range(50, 59)]])
def test_pauses_within_the_work_are_part_of_it(show, starts):
    assert marks(show(made_up(*((at, at + US, [], [1], {}) for at in starts))), "k") == len(starts)


def test_32_lanes_scroll_in_a_low_window_and_all_else_stays(show):
    page = show(on_32_lanes(), (1366, 650))
    box, axis, span = page.locator("#lanes").bounding_box(), picture(page)[:20], page.evaluate("view.span")
    middle = box["y"] + box["height"] / 2

    def wheel(at):
        page.mouse.move(at, middle), page.mouse.wheel(0, 600)

    def drag(at, down):
        page.mouse.move(at, middle), page.mouse.down(), page.mouse.move(at, middle + down, steps=3), page.mouse.up()

    for scroll in (
        lambda: wheel(20),
        lambda: (page.keyboard.down("Shift"), wheel(600), page.keyboard.up("Shift")),
        lambda: drag(600, -200),
        lambda: drag(box["width"] - 7, 200),  # the scrollbar
        lambda: [page.keyboard.press("ArrowDown") for _ in range(8)],
        lambda: page.keyboard.press("PageDown"),
    ):
        page.keyboard.press("Home")
        assert 31 in unpainted(page)
        scroll()
        page.wait_for_function("scroller.scrollTop + scroller.clientHeight >= scroller.scrollHeight - 1")
        assert 31 not in unpainted(page) and page.evaluate("view.span") == span and (picture(page)[:20] == axis).all()
    page.mouse.click(*spot(page, "commands[31]"))
    assert selected(page) == 31
    for part in ("#verdict", "#search", "#fit", "#legend", "canvas", "#details"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)


def test_32_lanes_fit_once_the_window_is_high_enough(show):
    page = show(on_32_lanes(), (1366, 650))
    page.set_viewport_size({"width": 1366, "height": 900})
    page.wait_for_function("height > 32 * 14")
    assert unpainted(page) == []


def test_it_steps_both_ways_along_the_critical_path_and_through_matches(show):
    page = show(on_32_lanes(), (1366, 650))
    for _ in range(12):
        page.keyboard.press("+")  # until no command fits

    def at(counter):
        assert is_wholly_in_view(page, selected(page))
        return selected(page), page.inner_text(counter)

    for button, expected in (
        ("#previous-step", (31, "32 of 32")),
        ("#next-step", (0, "1 of 32")),
        ("#next-step", (1, "2 of 32")),
    ):
        page.click(button)
        assert at("#steps") == expected
    for key, expected in ("c", (2, "3 of 32")), ("Shift+C", (1, "2 of 32")):
        page.keyboard.press(key)
        assert at("#steps") == expected
    page.keyboard.press("/"), page.keyboard.type("k0")
    assert page.inner_text("#matches") == "16 found"
    for key, expected in (
        ("Enter", (0, "1 of 16")),
        ("Shift+Enter", (30, "16 of 16")),
        ("Escape", (30, "16 of 16")),
        ("Shift+N", (28, "15 of 16")),
        ("n", (30, "16 of 16")),
    ):
        page.keyboard.press(key)
        assert at("#matches") == expected
    for button, expected in ("#next-match", (0, "1 of 16")), ("#previous-match", (30, "16 of 16")):
        page.click(button)
        assert at("#matches") == expected


def test_the_keyboard_zooms_and_pans_but_not_from_the_search_box(show):
    page = show(on_32_lanes())

    def after(key):
        page.keyboard.press(key)
        return page.evaluate("[view.from, view.span]")

    opening, closer = after("f"), after("+")
    assert closer[1] < opening[1] and after("ArrowRight")[0] > closer[0]
    assert after("ArrowLeft") == pytest.approx(closer) and after("-") == pytest.approx(opening)
    page.keyboard.press("c")
    assert after("z")[1] == 3e6 and after("f") == opening
    page.keyboard.press("/")
    assert after("+") == after("ArrowLeft") == opening and page.input_value("#search") == "+"


@pytest.fixture
def site(tmp_path):
    """The test's folder over HTTP, since Chromium keeps no file: page in its back-forward cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("keeps_pages", [False, True])
def test_after_back_the_chart_agrees_with_the_controls(playwright, tmp_path, site, keeps_pages):
    commands = (0, 1, [], [1], {"name": "ab"}), (1, 3, [1], [], {"name": "b"}), (0, 1, [], [2], {"name": "ac"})
    made_up(*commands).save(tmp_path / "timeline.html")
    (tmp_path / "other.html").write_text("<p>elsewhere")
    with launch(playwright, ignore_default_args=["--disable-back-forward-cache"] * keeps_pages) as browser:
        page = browser.new_page()
        page.goto(f"{site}/timeline.html")
        page.fill("#search", "a"), page.check("#critical"), page.evaluate("window.isKept = true")
        page.goto(f"{site}/other.html")
        page.go_back(wait_until="commit")
        expect(page.locator("#matches")).to_have_text("2 found")
        assert page.evaluate("'isKept' in window") == keeps_pages
        assert page.input_value("#search") == "a" and page.is_checked("#critical")
        assert unpainted(page) == [1, 2]


def test_controls_refilled_without_an_event_are_followed(show):
    page = show(on_32_lanes())
    page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true})); $('search').value = 'k1'")
    expect(page.locator("#matches")).to_have_text("16 found")
    assert marks(page, "k0") == 0 < marks(page, "k1")


def test_the_title_names_the_program_and_the_verdict_heads_the_page(show):
    program = "</title>" + HOSTILE + "{{data}}&amp;"
    profile = changed(made_up((0, 1, [], [1], {"name": HOSTILE, "line": HOSTILE + "\udc80"})), program=program)
    page = show(profile)
    assert page.title() == f"{program} – clsched timeline" and page.text_content("h1") == program
    assert page.text_content("#verdict") == str(profile.summary()).splitlines()[0]
    page.mouse.move(*spot(page, "commands[0]"))
    assert page.inner_text("#tooltip").count(HOSTILE) == 2 and HOSTILE in legend(page)
    assert page.locator("img").count() == 0
    assert show(made_up()).title() == "clsched timeline"


def test_kernels_that_share_a_name_are_told_apart(show):
    page = show(made_up((0, 1, [], [1], {"kernel": 1}), (1, 2, [], [1], {"kernel": 2})))
    assert (marks(page, "k #1"), marks(page, "k #2")) == (1, 1)


@pytest.mark.parametrize("name", ["x.html", "X.HTM", "x.json.Html"])
@pytest.mark.parametrize("kind", [str, Path])
def test_save_writes_the_timeline_for_an_html_name(page, tmp_path, name, kind):
    on_32_lanes().save(kind(tmp_path / name))
    page.set_content((tmp_path / name).read_text("utf-8"))
    assert page.inner_text("#steps") == "32 on it"


def test_save_writes_a_trace_for_any_other_name_and_says_what_it_cannot_write(tmp_path):
    on_32_lanes().save(tmp_path / "x.html.json")
    assert len(clsched.load_profile(tmp_path / "x.html.json").graph()) == 32
    with pytest.raises(clsched.Error, match=r"cannot write .*x\.html"):
        on_32_lanes().save(tmp_path / "missing" / "x.html")
    with pytest.raises(clsched.Error, match="`with` block"):
        Profile().save(tmp_path / "x.html")


def test_report_writes_the_timeline_of_a_version_1_trace_under_any_name(page, tmp_path):
    command = [sys.executable, "-m", "clsched", "report", HERE / "trace-v1.json", "--html", tmp_path / "f"]
    subprocess.run(command, check=True, capture_output=True)
    page.set_content((tmp_path / "f").read_text("utf-8"))
    page.click("#fit")
    assert {"put", "add", "download", "marker", "host waits"} == set(legend(page)) and unpainted(page) == []


def test_several_profiles_share_a_notebook(page, tmp_path):
    program = '"></iframe>' + HOSTILE + "&quot;"
    profiles = changed(made_up((0, 1, [], [1], {"name": HOSTILE})), program=program), on_32_lanes()
    cells = "".join(profile._repr_html_() for profile in profiles)
    (tmp_path / "notebook.html").write_text(f"<!doctype html><meta charset=utf-8>{cells}", "utf-8")
    page.set_viewport_size({"width": 900, "height": 1500})
    page.goto((tmp_path / "notebook.html").as_uri())
    first, second = page.main_frame.child_frames
    assert first.text_content("h1") == program and marks(first, HOSTILE) == 1
    second.click("#previous-step"), second.click("#details a")
    assert selected(second) == 30 and first.inner_text("#details") == "None selected."
    assert all(frame.locator("img").count() == 0 for frame in page.frames)


def test_a_profile_has_a_plain_repr_and_only_that_while_it_records():
    with clsched.profile() as profile:
        assert profile._repr_html_() is None and "recording" in repr(profile)
    assert profile._repr_html_().startswith("<iframe") and "0 commands" in repr(profile)
    assert repr(changed(on_32_lanes(), program="a\x1b.py")) == r"<clsched.Profile of a\x1b.py: 32 commands on a GPU>"


def test_the_image_pipeline_from_a_gpu_opens_with_every_command_drawn(show):
    page = show(clsched.load_profile(HERE / "trace-gpu-pipeline.json"), (1366, 650))
    assert [marks(page, name) for name in ("upload", "blur", "threshold", "download")] == [12] * 4
    assert unpainted(page) == [] and page.title().startswith("image_pipeline.py")
    page.click("#fit")
    assert marks(page, "host waits") == 12
    page.fill("#search", "download")
    for count in range(1, 13):
        page.press("#search", "Enter")
        assert page.inner_text("#matches") == f"{count} of 12" and is_wholly_in_view(page, selected(page))
    assert page.inner_text("#details a").endswith("threshold")


def test_the_demo_from_a_gpu_fits_a_high_window(show):
    page = show(clsched.load_profile(HERE / "trace-gpu-demo.json"), (1366, 900))
    assert page.evaluate("lanes.length") == 32 and unpainted(page) == []
    assert page.evaluate("scroller.scrollHeight == scroller.clientHeight")


def test_the_critical_path_of_the_demo_can_be_walked_in_a_low_window(show):
    profile = clsched.load_profile(HERE / "trace-gpu-demo.json")
    page, path = show(profile, (1366, 650)), profile._dependencies.path
    for count, number in enumerate(path, 1):
        page.keyboard.press("c")
        assert (selected(page), page.inner_text("#steps")) == (number, f"{count} of {len(path)}")
        assert is_wholly_in_view(page, number)
    assert page.evaluate("scroller.scrollTop") > 0
    for part in ("#next-step", "#details h2", "#details a"):
        expect(page.locator(part).first).to_be_in_viewport(ratio=0.99)
