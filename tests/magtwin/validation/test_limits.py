"""The error budget, the report and the demo."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import magtwin
import twin
from twin.bench.parsing import parse_bench

FIELD = "field_error_rms_T"
PROBE = """
ambient.field_uT = [0, 0, 40]
task = { kind = "estimate-field", component = "vertical" }
[sensors.probe]
kind = "magnetometer"
rate_Hz = 10
axes = "z"
offset_nT = 300
gain_percent = 1
range_uT = 100
noise_nT = 1
"""


def reading(bench, calibration):
    return lambda runs: runs.B.values[:, 0, 0]


reading.across_units = True


def test_the_budget_ranks_effects_by_what_they_cost():
    budget = magtwin.error_budget(parse_bench(PROBE), reading, runs=20)
    left = {key.split(".")[-1]: it.scores[FIELD] * 1e9 for key, it in budget.without.items()}
    assert list(left) == ["gain", "offset", "noise", "all of them"]  # The range is never reached.
    assert list(left.values()) == pytest.approx([300, 400, 700, 0], abs=1)
    gain = budget.changes["sensors.probe.gain"]
    assert gain.intervals[FIELD] == pytest.approx((-400e-9, -400e-9), abs=1e-11)
    assert "-0.400 µT" in str(budget) and "-0.400 µT" in budget._repr_html_()


def test_clipping_is_an_effect_and_a_failure_costs_only_its_own_row():
    def needs_noise(bench, calibration):
        if bench.sensors["probe"].noise is None:
            raise twin.InputError("no noise")
        return reading(bench, calibration)

    bench = parse_bench(PROBE).changed({"sensors.probe.range_uT": 30})
    budget = magtwin.error_budget(bench, needs_noise, runs=3)
    assert list(budget.without) == ["sensors.probe.range"]
    assert "No scores without all of them: no noise" in str(budget)


def test_a_coils_scatter_is_held_at_its_middle():
    flaws = [it for it in twin.load_bench("galvanometer").effects() if it != "sensors.angle.noise"]
    changes = {f"procedure.steps.{step}.times": 3 for step in (1, 4)} | dict.fromkeys(flaws, "off")
    bench = twin.load_bench("galvanometer", changes)
    budget = magtwin.error_budget(bench, "tangent-law", runs=5)
    assert {"sources.coil50.radius", "ambient.declination"} < set(budget.without)
    assert (
        budget.without["all of them"].scores[FIELD] < 1e-13 < 1e-8 < budget.baseline.scores[FIELD]
    )


def test_out_writes_a_report_with_the_bound_and_the_budget(cli):
    done = cli(
        "validate",
        "galvanometer",
        "--runs",
        3,
        "--out",
        "r.html",
        "--json",
        "--set",
        "name=<b>x",
        "--set",
        "procedure.steps.1.times=6",
        "--set",
        "procedure.steps.4.times=6",
    ).json
    page = Path("r.html").read_text("utf-8")
    alone, together = (done["bound"][it]["scores"][FIELD] for it in ("noise_alone", "with_errors"))
    assert 0 < alone < together and "sensors.angle.friction" in done["budget"]["changes"]
    assert page.count("<img") == 2 and "Cramér–Rao" in page and "sensors.angle.friction" in page
    assert "<b>" not in page and "://" not in page


def test_a_bench_with_no_bound_still_gets_its_budget():
    bench = parse_bench(PROBE).changed({"sensors.probe.noise": "off"})
    found = magtwin.validate(bench, reading, runs=3, limits=True)
    assert found.bound is None and "the bound needs white noise" in found.page().html()
    assert len(found.budget.without) == 3


@pytest.mark.parametrize(
    ("bench", "shape", "words"),
    [
        ("iron-balls", lambda it: it.sizes["run"], "56.5 mm"),
        ("plates", lambda it: it.time.shape, "by speed"),
    ],
)
def test_classes_get_a_confusion_matrix(bench, shape, words):
    loaded = twin.load_bench(bench, {"procedure.calibration.runs": 0})
    found = magtwin.validate(loaded, lambda b, c: lambda runs: np.zeros(shape(runs)), runs=8)
    assert found.confusion[:, 0].sum() == found.confusion.sum() >= 8
    page = found.page().html()
    assert page.count("<img") == 1 and "specificity" in page and words in page


def test_the_demo_runs_twice_without_torch_and_replaces_nothing(cli):
    Path("magtwin-demo.html").write_text("mine")
    script = "import sys, magtwin; magtwin.demo(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    done = cli("demo", "--json").json
    assert sorted(it.name for it in Path().iterdir()) == [done["out"], "magtwin-demo.html"]
    assert Path("magtwin-demo.html").read_text() == "mine"
    assert Path(done["out"]).read_text("utf-8").count("<img") == 10
    low, high = done["intervals"]["position_error_rms_m"]
    assert low < done["bound"]["with_errors"]["scores"]["position_error_rms_m"] < high < 1e-3
    assert cli("demo", "--out", "magtwin-demo.html").status == 2
