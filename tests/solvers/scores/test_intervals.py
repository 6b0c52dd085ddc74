import numpy as np
import pytest
import xarray as xr
from scipy import stats

from solvers.scores import SCORES, change, score
from solvers.scores.statistics import Quantile, Rms, Share


def outcomes(per_unit=1, per_setup=1, per_placement=1, **columns):
    run = np.arange(len(next(iter(columns.values()))))
    levels = {"unit": per_unit, "setup": min(per_setup, per_unit), "placement": per_placement}
    coords = {name: ("run", run // size) for name, size in levels.items()}
    return xr.Dataset({name: ("run", 1.0 * it) for name, it in columns.items()}, coords)


@pytest.mark.parametrize(("groups", "size"), [(100, 1), (15, 20)])
@pytest.mark.parametrize(
    ("statistic", "truth"),
    [
        (Rms(), np.exp(0.25)),
        (Quantile(0.5), 1.0),
        (Quantile(0.95), stats.lognorm(0.5).ppf(0.95)),
        (Share(), stats.lognorm(0.5).cdf(2)),
    ],
)
def test_intervals_cover_95_percent(statistic, truth, groups, size):
    """Log-normal errors, with half of their variance shared within a group."""
    generator, group, hits = np.random.default_rng(0), np.repeat(np.arange(groups), size), 0
    for _ in range(300):
        values = np.exp(
            (generator.normal(size=groups)[group] + generator.normal(size=len(group))) / 8**0.5
        )
        values = 1.0 * (values < 2) if isinstance(statistic, Share) else values
        order = np.argsort(values)
        low, high = statistic.interval(values[order], group[order])
        hits += low <= truth <= high
    assert 0.915 <= hits / 300 <= 0.995


@pytest.mark.parametrize("hits", [0, 37, 50])
def test_independent_trials_get_the_exact_binomial_interval(hits):
    found = score(outcomes(correct=np.arange(50) < hits)).intervals["accuracy"]
    assert found == pytest.approx(tuple(stats.binomtest(hits, 50).proportion_ci()))


def test_the_detection_rates_interval_allows_for_a_doubtful_threshold():
    generator, holds = np.random.default_rng(0), np.arange(300) >= 100
    truth, hits = stats.norm.sf(stats.norm.isf(0.01) - 3), 0
    for _ in range(200):
        found = score(outcomes(true_class=holds, evidence=generator.normal(3 * holds)))
        low, high = found.intervals["pass_detection_rate"]
        hits += low <= truth <= high
    assert hits >= 184


@pytest.mark.parametrize(
    ("nesting", "level", "groups"),
    [
        ((10, 10, 1), "unit", 10),
        ((50, 5, 1), "setup", 20),
        ((50, 50, 2), "placement", 50),
        ((100, 100, 100), "run", 100),
    ],
)
def test_the_highest_level_with_enough_draws_is_resampled(nesting, level, groups):
    found = score(outcomes(*nesting, field_error=np.arange(100)))
    assert (found.resampled, found.groups) == (level, groups)
    assert f"resample {groups} {level}s" in str(found)


def test_one_run_gives_no_false_certainty():
    assert score(outcomes(field_error=np.ones(1))).intervals["field_error_rms_T"] == (0, np.inf)


def test_a_change_is_paired():
    errors = np.random.default_rng(0).lognormal(size=200)
    found = change(outcomes(position_error=errors), outcomes(position_error=errors + 0.01))
    assert found.intervals["position_error_median_m"] == pytest.approx((0.01, 0.01))


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("position_error_rms_m", 4.213e-4, "0.421 mm"),
        ("position_error_rms_m", 6e-6, "6.00 µm"),
        ("field_error_rms_T", 2.8e-7, "0.280 µT"),
        ("angle_error_median_rad", np.pi / 2, "90.0°"),
        ("accuracy", 1, "100.0%"),
        ("map_ssim", 0.99612, "0.996"),
    ],
)
def test_scores_read_in_units(name, value, text):
    assert SCORES[name].text(value) == text
