"""Each score: what it is a statistic of, and how it reads."""

import math
from dataclasses import dataclass

from solvers.scores.statistics import Mean, Quantile, Rms, Share, Statistic

FALSE_ALARM_RATE = 0.01

_UNITS: dict[str, dict[str, float]] = {
    "m": {"mm": 1e-3, "µm": 1e-6, "nm": 1e-9},
    "T": {"µT": 1e-6, "nT": 1e-9, "pT": 1e-12},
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

    def unit(self, value: float) -> tuple[str, float]:
        """The name and size of the unit to show `value` in."""
        units = [*_UNITS[self.dimension].items()]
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


SCORES = {
    "accuracy": Definition("accuracy", "correct", Share()),
    "detection_accuracy": Definition("detection accuracy", "detection", Share()),
    "class_accuracy": Definition("class accuracy", "correct_share", Share()),
    "pass_detection_rate": Definition("passes found at 1% false alarms", "evidence", Share()),
    "false_alarm_share": Definition("false alarms in empty runs", "false_alarms", Share()),
    "position_error_rms_m": Definition("RMS position error", "position_error", Rms(), "m"),
    "position_error_median_m": Definition(
        "median position error", "position_error", Quantile(0.5), "m"
    ),
    "position_error_p95_m": Definition(
        "95th percentile of position error", "position_error", Quantile(0.95), "m"
    ),
    "angle_error_median_rad": Definition("median angle error", "angle_error", Quantile(0.5), "rad"),
    "moment_error_median": Definition("median moment error", "moment_error", Quantile(0.5)),
    "map_ssim": Definition("map similarity (SSIM)", "map_ssim", Mean(-1, 1), ""),
    "position_coverage": Definition("truth in the 95% ellipsoid", "position_covered", Share()),
    "field_error_rms_T": Definition("RMS field error", "field_error", Rms(), "T"),
    "interval_coverage": Definition("truth in the 95% interval", "covered", Share()),
    "ok_share": Definition("marked ok", "ok", Share()),
    "answered_share": Definition("answered", "answered", Share()),
}
