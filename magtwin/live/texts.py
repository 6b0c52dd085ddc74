"""The live page's status line and tables, as HTML."""

from html import escape

from magtwin.live.estimator import Estimate
from magtwin.live.findings import findings, trust
from magtwin.live.monitor import Monitor
from magtwin.wording import measured
from twin.bench.display import html_table


def status(monitor: Monitor, prompt: str) -> str:
    progress = monitor.progress
    if monitor.problem:
        line = problem(monitor.problem)
    elif prompt:
        line = f'<p class="prompt">Answer in the terminal: {escape(prompt)}</p>'
    elif not monitor.running:
        line = "<p>Nothing is being run.</p>"
    elif monitor.listens:
        line = "<p>Listening to the sensors.</p>"
    elif progress is not None:
        bar = f'<progress value="{progress.share:.3f}"></progress> {progress.share:.0%}'
        line = f"<p>{bar} &nbsp; {escape(str(progress))}.</p>"
    elif not monitor.waits:
        line = "<p>Setting up the next run.</p>"
    else:
        line = "<p>Listening. A run moves and powers real devices, so it waits for the button.</p>"
    return f"<h1>{escape(monitor.bench.name)}</h1>{line}"


def problem(text: str) -> str:
    return f'<p class="problem">{escape(text)}</p>'


def commands(monitor: Monitor) -> str:
    """What the procedure has set, if it sets anything."""
    with monitor.devices.world.reading() as world:
        settings, travel, draw = world.settings, world.travel(), world.draw
    currents = {name: settings.coil_current(name) for name, it in draw.sources.items() if it.supply}
    rows = [(f"Current in {name}", measured(it, "A")) for name, it in currents.items()]
    if (played := monitor.played) is not None:
        rows.append(("Field to play", measured(played, "T")))
    if draw.rig.moves:
        along = f"{travel.item():.2f} of {draw.rig.path_length().item():.2f} m"
        moving = abs(travel - settings.move.target).item() > 1e-6
        rows.append(("Stage", along + f", at {measured(settings.move.speed, 'm/s')}" * moving))
    if draw.turns_sensors:
        rows.append(("Sensors turned by", measured(settings.turn, "rad")))
    return html_table("Settings", [], rows) if rows else ""


def latest_estimate(monitor: Monitor, method: str) -> str:
    estimator, estimate = monitor.estimator, monitor.estimate
    if estimator is None:
        return "<p>The bench has no task, so there is nothing to estimate.</p>"
    caption = f"Estimate by {method}"
    failure = problem(f"{method} failed: {estimator.problem}") * bool(estimator.problem)
    if estimate is None:
        waiting = f"{method} is working" if estimator.busy else "waiting for the end of a run"
        return failure or html_table(caption, [], [("None yet", waiting)])
    caption += f", from run {estimate.run.number}" * (not monitor.listens)
    caption += ", at the end of its track" * monitor.question.per_sample
    if why := monitor.why_old(estimate):
        rows = [it[:2] for it in findings(monitor.bench, estimate) if it.estimate]
        table = html_table(caption, [], [("Old", f"since then, {why}"), *rows])
        return f'{failure}<div class="old">{table}</div>'
    return _table(monitor, caption, estimate)


def run_so_far(monitor: Monitor) -> str:
    partial, progress = monitor.estimator and monitor.estimator.partial, monitor.progress
    if not partial or progress is None or partial.run.number != progress.run:
        return ""
    return _table(monitor, f"So far in run {progress.run}", partial)


def finished_runs(monitor: Monitor) -> str:
    finished = monitor.estimator.finished if monitor.estimator and not monitor.listens else ()
    if len(finished) < 2:
        return ""
    rows, columns = [], 2 + monitor.devices.simulated
    for estimate in reversed(finished):
        answer = findings(monitor.bench, estimate)[0]
        rows.append((estimate.run.number, *answer[1:columns], trust(monitor.bench, estimate)))
    return html_table("Finished runs", [*("Run", "Answer", "Truth")[:columns], "Trusted"], rows)


def health(monitor: Monitor) -> str:
    devices, rows = monitor.devices, []
    for name, it in devices.health().items():
        backing = devices[name].backing if name in devices else ""
        state = f"✖ not answering: {it.error}" if it.error else "✔\N{NO-BREAK SPACE}working"
        counts = (it.samples, it.lost, it.damaged, it.resets)
        shown = (f"{number:,}" if name in monitor.histories else "" for number in counts)
        rows.append((name, backing, *shown, state))
    header = ["Name", "Backing", "Samples", "Lost", "Damaged", "Resets", "State"]
    return html_table("Devices", header, rows)


def _table(monitor: Monitor, caption: str, estimate: Estimate) -> str:
    rows = findings(monitor.bench, estimate)
    header = ["", "Estimate", "Truth", "Error"] if estimate.truth else []
    table = html_table(caption, header, [it[: len(header) or 2] for it in rows])
    table = table.replace(" ± ", "&nbsp;±&nbsp;")
    margins = " The margins after ± are 95% intervals." * any("±" in it.estimate for it in rows)
    verdict = escape(trust(monitor.bench, estimate))
    return f'{table}<p><b class="trust">Trusted: {verdict}.</b>{margins}</p>'
