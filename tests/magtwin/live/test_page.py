"""The live view, driven in headless Chromium."""

import os
import re
import shutil
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import magtwin
import twin

PATIENCE_MS = 120_000
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
TRACES = "window.Bokeh?.documents[0]?.get_model_by_name('traces')?.data"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@contextmanager
def opened(browser, *arguments, **options):
    """A running view and its page, which must ask nothing of any other server."""
    addresses, errors = [], []
    with magtwin.view(*arguments, **options) as live, browser.new_page() as page:
        runner = threading.Thread(target=live.run)
        runner.start()
        try:
            page.set_default_timeout(PATIENCE_MS)
            page.set_viewport_size({"width": 1280, "height": 800})
            page.on("request", lambda request: addresses.append(request.url))
            page.on("pageerror", lambda error: errors.append(error))
            assert page.goto(live.url).ok
            yield live, page
        finally:
            live.stop()
            runner.join()
    assert all(address.startswith((live.url, "data:", "blob:")) for address in addresses)
    assert not errors


def await_new_samples(page):
    page.wait_for_function(f"{TRACES}?.time.length > 1", polling=100)
    latest = page.evaluate(f"{TRACES}.time.at(-1)")
    page.wait_for_function(f"{TRACES}.time.at(-1) > {latest + 0.5}", polling=100)


def await_estimate(page, wanted):
    for _ in range(PATIENCE_MS // 200):
        text = page.locator(".estimate table").inner_text()
        found = np.array(re.findall(r"(-?[\d.]+) ± [\d.]+", text), float)
        if len(found) == 3 and np.linalg.norm(found - wanted) < 2:
            return
        page.wait_for_timeout(200)
    pytest.fail(f"the estimate did not come to {wanted} mm: {text}")


def test_traces_advance_and_the_estimate_follows_the_target(browser):
    from playwright.sync_api import expect

    bench = twin.load_bench("magnet-array", {"name": "<i>$$a$$</i>"})
    with opened(browser, bench) as (live, page):
        await_new_samples(page)
        expect(page.locator("h1")).to_have_text(bench.name)
        read, expected = (page.evaluate(f"{TRACES}.{key}.at(-1)") for key in ("read2", "twin2"))
        assert read == pytest.approx(expected, rel=0.2)
        await_estimate(page, live.monitor.scenery().sources["magnet"].position[0] * 1e3)
        for axis, value in zip("xyz", (15, 5, -28), strict=True):
            box = page.locator(".bk-Spinner", has_text=f"Target {axis}").locator("input")
            box.fill(str(value))
            box.press("Enter")
        await_estimate(page, (15, 5, -28))
        page.mouse.click(*page.evaluate(PLACE_ON_MAP, [-5, -3]))
        await_estimate(page, (-5, -3, -28))
        page.get_by_text("Next placement").click()
        await_estimate(page, twin.simulate(bench, [1])["true_position"].values[0] * 1e3)


PLACE_ON_MAP = """([x, y]) => {
    const view = Bokeh.index.find_one(Bokeh.documents[0].get_model_by_name('map'));
    const corner = view.el.getBoundingClientRect();
    return [corner.x + view.frame.x_scale.compute(x), corner.y + view.frame.y_scale.compute(y)];
}"""


def test_an_unplugged_device_is_shown_and_the_others_go_on(browser):
    from playwright.sync_api import expect

    bench = twin.load_bench("plates", {"task": "off"})
    devices = {"others": "virtual", "devices": {"lidar_ahead": {"backing": "emulated"}}}
    with opened(browser, bench, devices) as (live, page):
        lidar = page.locator(".health tr", has_text="lidar_ahead")
        expect(lidar).to_contain_text("working")
        live.devices.emulators["lidar_ahead"].unplug()
        expect(lidar).to_contain_text("not answering")
        expect(page.locator(".problem")).to_contain_text("lidar_ahead")
        expect(page.locator(".health tr", has_text="array")).to_contain_text("working")
        await_new_samples(page)
        assert not live.devices["stage"].motion().moving
