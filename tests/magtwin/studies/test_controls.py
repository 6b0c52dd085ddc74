from contextlib import nullcontext

import numpy as np
import pytest

import magtwin
import twin
from magtwin.studies.report import summary_text
from magtwin.studies.study import Study
from magtwin.studies.trials import Control, Trial, measurements, side_by_side, simulated


@pytest.mark.parametrize("name", ["iron-balls", "plates"])
def test_switching_the_field_off_takes_the_target_away_and_nothing_else(name):
    bench = twin.load_bench(name)
    on, off = (measurements(simulated(bench, np.arange(16), 1, it)) for it in (True, False))
    assert on.drop_vars("B").identical(off.drop_vars("B"))
    gap, holds = abs(on["B"] - off["B"]).max(["sample", "channel"]), on["true_class"] > 0
    assert 0 < holds.sum() < 16
    assert gap[~holds].max() < 1e-15
    assert gap[holds].min() > 5e-9


def test_the_guess_on_the_fixed_protocol_is_the_best_that_the_arms_position_allows():
    bench = twin.load_bench("plates-fixed", {"levels.placements_per_setup": 4})
    recording = twin.simulate(bench, 20)
    scores = magtwin.validate(bench, "blind", on=recording).scores
    # Marked lengths are 1 m and the side, of 4 m. Guessing the median one errs by their difference.
    sides = np.array([0.05, 0.1, 0.3, 0.5, 0.7])
    assert scores["detection_accuracy"] == pytest.approx(1 - abs(sides - 0.3).mean() / 4, abs=0.01)
    # Where every plate is marked, any one class is right a fifth of the time.
    unmarked = 1 - (1 + sides).mean() / 4
    assert scores["class_accuracy"] == pytest.approx(unmarked + 1.05 / 4 / 5, abs=0.01)


def test_a_method_that_recognises_the_setup_is_named_as_a_leak():
    bench = twin.load_bench("plates-fixed", {"levels.placements_per_setup": 8})
    recording = measurements(simulated(bench, np.arange(40), 0, field_on=False))

    def by_setup(bench, calibration):
        return lambda runs: recording["true_label"].sel(run=runs["run"]).values

    methods = {"honest": "blind", "leaky": by_setup, "guess": "blind"}
    results = side_by_side(bench, methods, recording, lambda title: nullcontext())
    shown = ("class_accuracy",)
    control = Control(note="", shown=shown, results=results)
    assert control.leaks == ["leaky"]
    trial = Trial(key="fixed", title="", note="", shown=shown, results=results, control=control)
    study = Study(name="plates", size="paper", seed=0, trials=[trial], cuts=[])
    assert "the guess is still beaten by leaky." in summary_text(study)
    assert study.methods["leaky (fixed, field off)"]["class_accuracy"] == 1
