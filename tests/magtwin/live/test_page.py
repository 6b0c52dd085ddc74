"""The live view, driven in headless Chromium."""

import os
import queue
import re
import shutil
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import hil
import magtwin
import twin
from magtwin.reports.page import Page

PATIENCE_MS = 120_000
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
MODEL = "window.Bokeh?.documents[0]?.get_model_by_name"
TRACES = f"{MODEL}('traces')?.data"
PLACE_ON_MAP = """([x, y]) => {
    const view = Bokeh.index.find_one(Bokeh.documents[0].get_model_by_name('map'));
    const corner = view.el.getBoundingClientRect();
    return [corner.x + view.frame.x_scale.compute(x), corner.y + view.frame.y_scale.compute(y)];
}"""
QUICK_PASS = {"procedure.steps.1.speed_m_s": 1.5, "procedure.calibration.runs": 10}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_MS)
    return expect


@pytest.fixture
def page(browser):
    """It must ask nothing of any server but the one that it was opened on."""
    addresses, errors = [], []
    with browser.new_page(viewport={"width": 1280, "height": 800}) as page:
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: addresses.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert len({it.split("/")[2] for it in addresses if it.startswith("http")}) <= 1
    assert not errors


@contextmanager
def running(*arguments, **options):
    with magtwin.view(*arguments, **options) as live:
        runner = threading.Thread(target=live.run)
        runner.start()
        try:
            yield live
        finally:
            live.stop()
            runner.join()


@contextmanager
def opened(page, *arguments, **options):
    with running(*arguments, **options) as live:
        assert page.goto(live.url).ok
        yield live


def await_new_samples(page):
    page.wait_for_function(f"{TRACES}?.time.length > 1", polling=100)
    latest = page.evaluate(f"{TRACES}.time.at(-1)")
    page.wait_for_function(f"{TRACES}.time.at(-1) > {latest + 0.5}", polling=100)


def await_estimate(page, wanted):
    for _ in range(PATIENCE_MS // 200):
        text = page.locator(".estimate table").inner_text()
        found = np.array(re.findall(r"(-?[\d.]+)\s±\s[\d.]+", text), float)
        if len(found) == 3 and np.linalg.norm(found - wanted) < 2:
            return
        page.wait_for_timeout(200)
    pytest.fail(f"the estimate did not come to {wanted} mm: {text}")


def type_in(page, axis, text):
    box = page.locator(".bk-TextInput", has_text=f"Target {axis}").locator("input")
    box.fill(text)
    box.press("Enter")
    return box


def mark(page, name):
    """The (point, 2) that the map draws under this name."""
    data = f"{MODEL}({name!r}).data_source.data"
    return np.transpose(page.evaluate(f"[[...{data}.x], [...{data}.y]]"))


def key(page, name):
    return page.evaluate(f"{MODEL}('{name} key').items.map(item => item.label.value)")


def test_traces_advance_and_the_estimate_follows_the_target(page, expect):
    bench = twin.load_bench("magnet-array", {"name": "<i>$$a$$</i>"})
    with opened(page, bench) as live:
        await_new_samples(page)
        expect(page.locator("h1")).to_have_text(bench.name)
        read, expected = (page.evaluate(f"{TRACES}.{key}.at(-1)") for key in ("read2", "twin2"))
        assert read == pytest.approx(expected, rel=0.2)
        await_estimate(page, live.monitor.scenery().targets[0] * 1e3)
        for axis, text, meant in [("x", "1,5", "1.5"), ("y", "−12", "-12"), ("z", "-3 cm", "-30")]:
            box = type_in(page, axis, text)
            expect(box).to_have_value(meant)
        await_estimate(page, (1.5, -12, -30))
        page.mouse.click(*page.evaluate(PLACE_ON_MAP, [-5, -3]))
        await_estimate(page, (-5, -3, -30))
        expect(type_in(page, "x", "2 cm")).to_have_value("20")
        for text, cause in [("500", "off the map"), ("abc", "not a length"), ("1e12", "off the")]:
            box = type_in(page, "x", text)
            expect(page.locator(".hint")).to_have_text(re.compile(f"“{text}” is {cause}.* mm"))
            expect(box).to_have_value("20")
        page.get_by_text("Next placement").click()
        await_estimate(page, twin.simulate(bench, [1])["true_position"].values[0] * 1e3)
        expect(page.locator(".problem")).to_have_count(0)


def test_the_columns_stack_and_the_page_outlives_its_server(page, expect):
    bench = twin.load_bench("magnet-array", {"task": "off"})
    with opened(page, bench) as live:
        expect(page.locator(".health")).to_contain_text("working")
        for width, stacked in [(1280, False), (1099, True), (600, True)]:
            page.set_viewport_size({"width": width, "height": 800})
            left, right = (page.locator(it).bounding_box() for it in ("#readings", "#bench"))
            assert (right["y"] >= left["y"] + left["height"]) == stacked
            assert (right["x"] >= left["x"] + left["width"]) != stacked
            page.wait_for_function(f"document.documentElement.scrollWidth <= {width}")
        expect(page.locator("#stopped")).to_be_hidden()
    expect(page.locator("#stopped")).to_be_visible()
    expect(page.locator(".health")).not_to_contain_text("working")
    with running(bench) as again:
        assert again.url == live.url
        expect(page.locator(".health")).to_contain_text("working")
        expect(page.locator("#stopped")).to_be_hidden()
        await_new_samples(page)


def test_a_pass_has_a_region_and_goes_old(page, expect):
    devices = {"others": "virtual", "devices": {"laser": {"backing": "emulated"}}}
    with opened(page, twin.load_bench("iron-balls", QUICK_PASS), devices) as live:
        estimate, trust = page.locator(".estimate"), page.locator(".estimate .trust")
        expect(trust).to_have_text("Trusted: yes.")
        expect(estimate).to_contain_text(re.compile(r"67.5 mm, (over )?\d+% likely.*±"))
        region, ellipse = mark(page, "target's region"), mark(page, "95% region")
        np.testing.assert_allclose(abs(region), 0.2, atol=0.005)
        assert np.linalg.norm(ellipse - mark(page, "truth"), axis=1).max() < 0.1
        assert {"95% region", "target's region", "truth"} <= {*key(page, "map")}

        page.mouse.click(*page.evaluate(PLACE_ON_MAP, [0, 1.3]))
        expect(estimate).to_contain_text("since then, the target has been moved")
        expect(trust).to_have_text(re.compile(r"Trusted: no: \w+ \w+"))

        page.get_by_text("Next placement").click()
        expect(estimate).to_contain_text("since then, there is a new placement")
        assert not re.search("Trusted|Truth", estimate.locator("table").inner_text())
        expect(trust).to_be_visible()

        live.devices.emulators["laser"].unplug()
        expect(page.locator(".health tr", has_text="laser")).to_contain_text("not answering")
        expect(page.locator(".status .problem")).to_contain_text("laser")
        expect(estimate).to_contain_text("since then, a run has failed")
        expect(trust).to_have_count(0)
        assert "estimate" not in key(page, "map")
        expect(page.locator(".health tr", has_text="cube")).to_contain_text("working")
        await_new_samples(page)
        assert not live.devices["stage"].motion().moving


def test_a_long_run_shows_its_work_and_keeps_its_answer(page, expect):
    changes = {f"procedure.steps.{it}.times": 6 for it in (1, 4)} | {"sensors.angle.rate_Hz": 8}
    with opened(page, twin.load_bench("galvanometer", changes)):
        expect(page.locator(".status")).to_contain_text(re.compile(r"\d+%.*step \d+ of 51: \w+"))
        expect(page.locator(".settings")).to_contain_text(re.compile(r"coil50-?[\d.]+ mA"))
        expect(page.locator(".so-far")).to_contain_text("µT")
        runs = page.locator(".runs tr")
        expect(runs.nth(2)).to_contain_text("95%")
        for text in runs.all_inner_texts()[1:]:
            value, low, high, truth = map(float, re.findall(r"\d+\.\d+|\d\d(?= [µt(])", text)[-4:])
            assert low < value < high and value == pytest.approx(truth, rel=0.15)


def test_a_class_is_explained_and_none_has_no_place(page, expect):
    answers = {"class": 5, "ok": True, "reason": "", "blamed": ""}

    def method(bench, calibration):
        def predict(run):
            shares = 0.02 + 0.88 * np.eye(6)[np.full((1, run.sizes["sample"]), answers["class"])]
            given = {name: [it] for name, it in answers.items()}
            return given | {"probabilities": shares, "position": [[0, 0, -0.3]]}

        return predict

    changes = {"procedure.steps.1.speed_m_s": 5, "procedure.calibration.runs": 0}
    with opened(page, twin.load_bench("plates", changes), method=method):
        row, plate = page.locator(".estimate tr", has_text="Class"), "E (size 700 × 700 × 2 mm)"
        expect(row.locator("td")).to_have_text(["Class", f"{plate}, 90% likely", plate, "none"])
        assert "estimate" in key(page, "map") and "95% region" not in key(page, "map")
        answers |= {"class": 0, "ok": False, "reason": "clipped", "blamed": "mean"}
        expect(page.locator(".trust")).to_contain_text("no: the readings of sensor mean clip")
        expect(row).to_contain_text("none (no plate), 90% likely")
        expect(page.locator(".estimate")).not_to_contain_text("Position")
        assert not len(mark(page, "estimate"))


def test_a_run_on_real_devices_waits_for_the_button_and_the_operator(page, expect):
    bench = twin.load_bench(
        "coil-map", {"sensors.array.rate_Hz": 200, "sensors.drive.rate_Hz": 200}
    )
    replies, seen = queue.Queue(), []

    def method(bench, calibration):
        return lambda run: seen.append(run) or {"position": [[0.01, 0.02, 0.005]]}

    with hil.emulate(bench, transport="socket") as served:
        devices = served.devices_file()
        devices["devices"]["operator"] = {}
        options = {"method": method, "ask": lambda prompt: replies.get(timeout=PATIENCE_MS / 1000)}
        with opened(page, bench, devices, **options):
            await_new_samples(page)
            expect(page.locator(".status")).to_contain_text("waits for the button")
            expect(page.locator(".health tr", has_text="array")).to_contain_text("real")
            page.get_by_text("Perform a run").click()
            for prompt in ("Place coil at", "Turn each sensor about z to 90°"):
                expect(page.locator(".prompt")).to_contain_text(prompt)
                expect(page.get_by_role("button", name="Perform a run")).to_be_disabled()
                replies.put("")
            expect(page.locator(".estimate")).to_contain_text("10.00, 20.00, 5.00 mm")
            expect(page.locator(".estimate")).not_to_contain_text("Truth")
            expect(page.get_by_role("button", name="Perform a run")).to_be_enabled()
            assert key(page, "traces")[:2] == ["Bx", "By"]
    assert len(seen) == 1 and len(np.unique(seen[0]["turn"])) == 2


def test_a_reports_figure_keeps_its_size_in_a_narrow_window(page):
    report = Page("A report")
    with report.figure("A wide figure.", width=9) as figure:
        figure.add_subplot()
    page.set_viewport_size({"width": 400, "height": 800})
    page.set_content(report.html())
    assert page.locator("img").bounding_box()["width"] >= 9 * 72  # A point is a pixel or more.
    assert page.evaluate("document.documentElement.scrollWidth") == 400
