"""What `identify` found, key by key, and the bench file that says so."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from solvers.identification.estimate import Estimate
from solvers.results import Explained
from twin.bench.bench import Bench
from twin.bench.documents import OFF, compact, holds, overridden
from twin.numerics.arrays import Floats
from twin.schema.files import PathLike, writing
from twin.schema.units import UNITS

_SIZES = {unit: size for units in UNITS.values() for unit, size in units.items()}


@dataclass(frozen=True)
class FittedValue(Estimate):
    """An estimate in SI, and the `unit` in which the bench file writes it."""

    unit: str

    @property
    def shown(self) -> bool:
        """Whether the data show the effect at all."""
        return bool(np.any(self.value))

    def in_unit(self, values: Floats) -> Floats:
        return values / _SIZES[self.unit]

    def summary(self) -> str:
        value, low, high = map(self.in_unit, (self.value, self.low, self.high))
        if not self.shown:
            limit = np.max(np.maximum(high, -low))
            return f"not seen; under {_short(limit)} {self.unit}" if limit < np.inf else "not seen"
        known = np.isfinite(high - low) & (value != 0)
        margin = np.median((high - low)[known]) / 2
        if value.size <= 4:
            shown = ", ".join(f"{each + 0.0:.5g}" for each in value.ravel())
        else:
            shown = f"{value.min():.4g} to {value.max():.4g}"
        is_exact = margin < 1e-8 * abs(value).max()
        return f"{shown}{'' if is_exact else f' ± {_short(margin)}'} {self.unit}".strip()


def _short(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"


@dataclass(frozen=True)
class Identification(Explained):
    """A bench that behaves like the recorded hardware."""

    bench: Bench
    findings: dict[str, FittedValue]
    """By the bench's dotted key, without its unit."""
    undetermined: dict[str, str]
    """The keys on which the data are silent, each with what would determine it."""
    notes: list[str]
    reason: str
    """Why it is not `ok`, or empty."""
    change_rate: float | None
    """How often each second the readings change, if they are held between updates."""

    def to_toml(self) -> str:
        """The bench file, with each finding's interval and all that is open as comments."""
        unseen = {key: it.summary() for key, it in self.findings.items() if not it.shown}
        head = ["Fitted by magtwin identify. ± gives 95% intervals.", *self.notes]
        head += [f"NOT TO BE TRUSTED: {self.reason}"] if self.reason else []
        head += ["", "Not determined:"] if unseen or self.undetermined else []
        head += [f"  {key}: {why}" for key, why in (unseen | self.undetermined).items()]
        lines = [f"# {''.join(filter(str.isprintable, line))}".rstrip() for line in head] + [""]
        remarks = {f"{key}_{it.unit}".rstrip("_"): it for key, it in self.findings.items()}
        section = ""
        for line in compact(self.bench.to_toml()).splitlines():
            is_section = re.fullmatch(r"\[[\w.-]+\]", line)
            section = line.strip("[]") if is_section else section
            finding = remarks.get(section if is_section else f"{section}.{line.split(' = ')[0]}")
            lines.append(f"{line} # {finding.summary()}" if finding and finding.shown else line)
        return "\n".join(lines) + "\n"

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        with writing(path, overwrite) as partial:
            partial.write_text(self.to_toml(), encoding="utf-8")
        return Path(path)


def written(values: Any) -> Any:
    """Numbers as a bench file holds them."""
    return np.vectorize(lambda value: float(f"{value:.7g}") + 0.0)(values).tolist()


@dataclass
class Draft:
    """A bench's document, while findings are put into it."""

    document: dict[str, Any]
    findings: dict[str, FittedValue] = field(default_factory=dict)
    undetermined: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    reason: str = ""
    change_rate: float | None = None

    def set(self, key: str, value: Any) -> None:
        self.document = overridden(self.document, {key: value})

    def remove(self, *keys: str) -> None:
        for key in keys:
            if holds(self.document, key):
                self.set(key, OFF)

    def found(self, key: str, estimate: Estimate, unit: str, assumed: Floats | None = None) -> None:
        """Write a finding. One that is not shown leaves an `assumed` value that it allows."""
        value, low, high = map(np.asarray, (estimate.value, estimate.low, estimate.high))
        finding = FittedValue(value, low, high, unit)
        self.findings[key] = finding
        if finding.shown:
            self.set(f"{key}_{unit}".rstrip("_"), written(finding.in_unit(finding.value)))
        elif assumed is None or abs(assumed).max() > np.maximum(finding.high, -finding.low).max():
            self.remove(key)

    def open(self, key: str, why: str) -> None:
        if key not in self.findings:
            kept = "; the file's value is assumed" if holds(self.document, key) else ""
            self.undetermined[key] = why + kept

    def finished(self) -> Identification:
        bench = Bench.from_document(self.document)
        return Identification(
            bench, self.findings, self.undetermined, self.notes, self.reason, self.change_rate
        )
