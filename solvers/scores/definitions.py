"""Each score: what it is a statistic of, and how it reads.

SSIM uses an 11-pixel Gaussian window, with the range from 0 to the true peak. A method with no map
gets that of the typical target at its pose. `classify` has no RMS position error, which its rare
misses would set.
"""

import math
import re
from dataclasses import dataclass

from solvers.scores.statistics import Mean, Quantile, Rms, Share, Statistic

FALSE_ALARM_RATE = 0.01

_UNITS: dict[str, dict[str, float]] = {
    "m": {"mm": 1e-3, "µm": 1e-6, "nm": 1e-9},
    "T": {"µT": 1e-6, "nT": 1e-9, "pT": 1e-12},
    "A": {"A": 1, "mA": 1e-3, "µA": 1e-6},
    "Am2": {"A·m²": 1, "mA·m²": 1e-3, "µA·m²": 1e-6, "nA·m²": 1e-9},
    "rad": {"°": math.pi / 180},
    "share": {"%": 0.01},
    "": {"": 1},
}


@dataclass(frozen=True)
class Definition:
    title: str
    column: str
    """The outcome that it is made of. A score is given if that is there."""
    statistic: Statistic
    dimension: str = "share"
    of: str = ""
    """The answer that it judges, or "uncertainty"."""
    worst_of_unit: bool = False
    """Whether it takes only each unit's largest outcome."""

    def unit(self, value: float) -> tuple[str, float]:
        """The name and size of the unit to show `value` in."""
        units = [*_UNITS.get(self.dimension, {self.dimension: 1}).items()]
        return next((it for it in units if not 0 < abs(value) < 0.01 * it[1]), units[-1])

    def text(self, *values: float, like: float = 0, unit: bool = True) -> str:
        """A value or a range, in the unit and to the three figures that suit it or `like`."""
        like = abs(like or values[0])
        name, size = self.unit(like)
        decimals = min(max(2 - math.floor(math.log10(like / size)), 0), 6) if like else 0
        if self.dimension == "share":
            decimals = min(max(decimals, 1), 2)
        numbers = (
            f"{it / size:z.{decimals}f}" if abs(it) < 1e9 else f"{it / size:.3g}" for it in values
        )
        return " to ".join(numbers).replace("inf", "∞") + unit * f"{' ' * (name not in '°%')}{name}"


def number_scores(column: str, unit: str) -> list[str]:
    """The names of the scores of a number's error, as in `angle_error_rms_rad`."""
    suffix = re.sub(r"\W", "", unit.replace("/", "_").replace("²", "2"), flags=re.ASCII)
    return [f"{column}_{kind}_{suffix}".rstrip("_") for kind in ("rms", "worst")]


class _Definitions(dict[str, Definition]):
    """Those of the numbers that a bench asks for follow from their names."""

    def __missing__(self, name: str) -> Definition:
        if not (parts := re.fullmatch(r"(.+)_error_(rms|worst)(?:_(\w+))?", name)):
            raise KeyError(name)
        number, kind, unit = parts.groups("")
        column, unit = f"{number}_error", unit.replace("_", "/")
        if kind == "rms":
            return Definition(f"RMS {number} error", column, Rms(), unit, number)
        return Definition(f"a unit's worst {number} error", column, Mean(0), unit, number, True)


def _share(title: str, column: str, of: str = "") -> Definition:
    return Definition(title, column, Share(), of=of)


def _position(title: str, statistic: Statistic) -> Definition:
    return Definition(title, "position_error", statistic, "m", "position")


SCORES = _Definitions(
    accuracy=_share("accuracy", "correct", "class"),
    detection_accuracy=_share("detection accuracy", "detection", "label"),
    class_accuracy=_share("class accuracy", "correct_share", "label"),
    pass_detection_rate=_share("passes found at 1% false alarms", "evidence", "label"),
    false_alarm_share=_share("false alarms in empty runs", "false_alarms", "label"),
    precision=_share("answers that are a target", "claim_right"),
    recall=_share("targets found", "target_found"),
    position_error_rms_m=_position("RMS position error", Rms()),
    position_error_median_m=_position("median position error", Quantile(0.5)),
    position_error_p95_m=_position("95th percentile of position error", Quantile(0.95)),
    angle_error_median_rad=Definition(
        "median angle error", "angle_error", Quantile(0.5), "rad", "axis"
    ),
    moment_error_median=Definition(
        "median moment error", "moment_error", Quantile(0.5), of="moment"
    ),
    name_swap_share=_share("runs in which targets swap names", "swapped", "position"),
    map_ssim=Definition("map similarity (SSIM)", "map_ssim", Mean(-1, 1), "", "map"),
    position_coverage=_share("truth in the 95% ellipsoid", "position_covered", "uncertainty"),
    field_error_rms_T=Definition("RMS field error", "field_error", Rms(), "T", "field"),
    interval_coverage=_share("truth in the 95% interval", "covered", "uncertainty"),
    ok_coverage=_share("the same, of the ok answers", "ok_covered", "uncertainty"),
    ok_wrong_share=_share("ok, yet over 6σ off", "ok_wrong", "uncertainty"),
    ok_share=_share("marked ok", "ok"),
    answered_share=_share("answered", "answered"),
)
