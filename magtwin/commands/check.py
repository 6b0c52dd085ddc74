"""`magtwin check`."""

from dataclasses import asdict

import hil
import twin
from magtwin.console import Json, Overrides, emit


def check(
    bench: str,
    /,
    *,
    devices: str = "virtual",
    seconds: float = 1.0,
    seed: int | None = None,
    changes: Overrides = (),
    as_json: Json = False,
) -> int:
    """Say whether each of a bench's devices works.

    Nothing is powered, and nothing moves but a stage that has `home = true`.

    Parameters
    ----------
    bench
        A built-in bench, or a bench file.
    devices
        virtual, emulated, a devices file, or a recording to replay.
    seconds
        How long to read each sensor.
    seed
        Draws the world of virtual and emulated devices.
    """
    findings = hil.check(twin.load_bench(bench, changes), devices, seed, seconds)
    ok = all(finding.ok for finding in findings)
    rows = [asdict(finding) | {"ok": finding.ok} for finding in findings]
    width = max(len(finding.name) for finding in findings)
    text = "\n".join(_described(finding, width) for finding in findings)
    emit({"devices": rows, "ok": ok}, text, as_json)
    return 0 if ok else 1


def _described(finding: "hil.Finding", width: int) -> str:
    facts = [" ".join(filter(None, [finding.backing, finding.protocol]))]
    facts += [] if finding.answers else ["no answer"]
    facts += [] if finding.rate_Hz is None else [f"{finding.rate_Hz:.5g} Hz"]
    facts += [finding.reading] if finding.reading else []
    head = f"{'ok  ' if finding.ok else 'FAIL'}  {finding.name:{width}}  {', '.join(facts)}"
    return "\n".join([head, *(f"      - {problem}" for problem in finding.problems)])
