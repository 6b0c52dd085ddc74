"""The exit status of a command whose fit may not be trusted."""

from magtwin.console import note


def verdict(source: object, reason: str) -> int:
    """0 if the result is ok; otherwise say the `reason`, and give 1."""
    if reason:
        note(f"magtwin: {source}: not ok: {reason}")
    return int(bool(reason))
