"""The live page: one for each browser that connects, all showing the same monitor."""

from collections.abc import Callable
from importlib.resources import files
from itertools import count
from typing import Any

import numpy as np
from bokeh.document import Document
from bokeh.events import ConnectionLost, DocumentReady
from bokeh.layouts import column, row
from bokeh.models import Button, CustomJS  # type: ignore[attr-defined]

from magtwin.live import texts
from magtwin.live.close_up import CloseUp
from magtwin.live.field_map import FieldMap
from magtwin.live.monitor import Monitor
from magtwin.live.position_boxes import PositionBoxes
from magtwin.live.progress import Prompts
from magtwin.live.targets import found_targets
from magtwin.live.traces import Traces
from magtwin.live.widgets import new_text
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError

_REFRESH_MS = 200
_CONFIRM_PAINT = "requestAnimationFrame(() => setTimeout(() => { painted.tags = cb_obj.tags }))"
_SHOW_STOPPED = """awaitServer();
status.text = status.text.split("<p")[0];
hint.text = "";
health.text = "The devices are not being read.";"""
_TEXTS = ("status", "estimate", "so-far", "runs", "hint", "settings", "health")


class LivePage:
    def __init__(self, monitor: Monitor, prompts: Prompts, method: str, document: Document) -> None:
        self._monitor, self._prompts, self._method = monitor, prompts, method
        self._document, self._refusal = document, ""
        self._traces, self._map = Traces(monitor), FieldMap(monitor, self._point)
        self._close_up = CloseUp()
        self._texts = text = {name: new_text(name) for name in _TEXTS}
        self._boxes = PositionBoxes(self._map.unit, self._limits(), self._move)
        self._again = Button(label="Perform a run", align="center", visible=False)
        self._again.on_click(monitor.ask_for_a_run)
        placing = Button(label="Next placement", align="end", visible=monitor.devices.simulated)
        placing.on_click(self._next_placement)
        controls = row(*self._boxes.boxes * monitor.placement.can_move, placing)
        controls.styles = {"flex-wrap": "wrap"}
        wide: Any = {"sizing_mode": "stretch_width"}
        top = row(text["status"], self._again, name="top", **wide)
        answers = text["estimate"], text["so-far"], self._close_up.layout, text["runs"]
        readings = column(self._traces.layout, *answers, name="readings", **wide)
        below = controls, text["hint"], text["settings"], text["health"]
        bench = column(self._map.layout, *below, name="bench", **wide)
        for root in top, readings, bench:
            document.add_root(root)
        document.title = f"{monitor.bench.name} · magtwin"
        template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        document.template = template  # type: ignore[assignment]
        # bokeh's own attempts would send the token to whoever has the port by then.
        document.config.update(reconnect_session=False, notify_connection_status=False)
        stale = {name: text[name] for name in ("status", "hint", "health")}
        document.js_on_event(ConnectionLost, CustomJS(args=stale, code=_SHOW_STOPPED))
        self._refresh()
        self._pace_by(readings, bench)

    def _pace_by(self, sent: Any, painted: Any) -> None:
        """Refresh only once the browser has drawn the last state, so that it cannot fall behind.

        The tags of these two models carry a count there and back.
        """
        counts = count()

        def refresh() -> None:
            try:
                self._refresh()
            finally:
                sent.tags = [next(counts)]

        def soon() -> None:
            self._document.add_timeout_callback(refresh, _REFRESH_MS)

        sent.js_on_change("tags", CustomJS(args={"painted": painted}, code=_CONFIRM_PAINT))
        painted.on_change("tags", lambda attr, old, new: soon())
        self._document.on_event(DocumentReady, lambda event: soon())

    def _refresh(self) -> None:
        monitor = self._monitor
        # These come first, so that an estimate which they call old is never still on the map.
        shown = {
            "status": texts.status(monitor, self._prompts.waiting),
            "estimate": texts.latest_estimate(monitor, self._method),
            "so-far": texts.run_so_far(monitor),
            "runs": texts.finished_runs(monitor),
            "settings": texts.commands(monitor),
            "health": texts.health(monitor),
        }
        scenery, estimate = monitor.scenery(), monitor.estimate
        estimate = None if estimate and monitor.why_old(estimate) else estimate
        hint = "Click or drag on the map to move the target." * monitor.placement.can_move
        with self._document.models.freeze():
            self._traces.update()
            self._close_up.update(found_targets(monitor.question, estimate) if estimate else [])
            if monitor.placement.can_move:
                self._boxes.follow(monitor.placement.position(scenery.draw))
            try:
                self._map.update(scenery, estimate)
            except InputError as error:  # An estimate may lie where the model does not hold.
                hint = texts.problem(f"The field cannot be drawn: {error}")
            shown["hint"] = texts.problem(self._refusal) if self._refusal else hint
            for name, html in shown.items():
                self._texts[name].update(text=html, visible=bool(html))
            self._again.visible = bool(monitor.problem) or not monitor.automatic
            self._again.disabled = not monitor.waits

    def _limits(self) -> Floats:
        """The map's square, and as much in height about the middle of the bench."""
        bounds = self._monitor.scenery().bounds
        heights = bounds[:, 2].mean() + np.array([-0.5, 0.5]) * np.ptp(bounds, axis=0).max()
        return np.column_stack([self._map.area, heights])

    def _next_placement(self) -> None:
        self._refusal = ""
        self._monitor.next_placement()

    def _point(self, place: Floats) -> None:
        self._move(slice(2), lambda: place)

    def _move(self, axes: int | slice, wanted: Callable[[], Any]) -> None:
        position = self._monitor.placement.position(self._monitor.scenery().draw)
        try:
            position[axes] = wanted()
            self._monitor.move_target(position)
            self._refusal = ""
        except InputError as error:
            self._refusal = f"The target was not moved: {error}."
