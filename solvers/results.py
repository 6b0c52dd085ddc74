"""What the results of fits have in common."""

import re

from twin.bench.display import fit_html

_HEADINGS = {
    "position": "position (m)",
    "position_error": "standard error (m)",
    "moment": "moment (A·m²)",
    "depth": "depth (m)",
    "depth_interval": "its 95% interval (m)",
    **{name: name for name in ("offset", "matrix", "scatter", "misfit", "reason")},
}


class Explained:
    """One result, whose `reason` says why it is not `ok`, or is empty."""

    reason: str

    @property
    def ok(self) -> bool:
        return not self.reason


class Shown:
    """A result with `ok`, whose main values a notebook shows as a table."""

    def _repr_html_(self) -> str:
        caption = re.sub(r"Fit$", " fit", type(self).__name__)
        columns = {
            text: getattr(self, key) for key, text in _HEADINGS.items() if hasattr(self, key)
        }
        return fit_html(caption, self.ok, columns)  # type: ignore[attr-defined]
