"""The driver of the Benewake TFmini Plus LiDAR.

No frame says whether it is in cm or mm, so the driver sets the unit.
"""

import math
import struct
from collections.abc import Sequence

from hil.drivers.streaming import TIMEOUT, CountedDriver
from hil.transport.links import Link

FRAME = struct.Struct("<2sHHHB")  # header, distance, strength, temperature, sum
HEADER = b"\x59\x59"
VERSION, RESET, RATE, TRIGGER, FORMAT, BAUD, OUTPUT = range(1, 8)
DEFAULTS, SAVE = 0x10, 0x11
FORMATS = {"cm": (1, 1e-2), "mm": (6, 1e-3)}  # code, metres per count


def summed(data: bytes) -> bytes:
    return data + bytes([sum(data) & 0xFF])


def command(code: int, payload: bytes = b"") -> bytes:
    """A command, or a reply: they have the same form."""
    return summed(bytes([0x5A, len(payload) + 4, code]) + payload)


def possible_rate(rate: float) -> bool:
    return 1 <= rate <= 1000 and rate == int(rate) and 1000 % rate == 0


class TfminiDriver(CountedDriver):
    """Sets the unit and the rate, as no frame says which are in force, and reads distances."""

    expected = "TFmini frame"

    def __init__(
        self, link: Link, rate: float = 100, unit: str = "cm", timeout: float = TIMEOUT
    ) -> None:
        if not possible_rate(rate):
            raise link.error(f"a TFmini runs at 1000/n Hz for a whole n, not at {rate:g} Hz")
        code, self._step = FORMATS[unit]
        self.link = link
        self._settings = [
            command(FORMAT, bytes([code])),
            command(RATE, struct.pack("<H", int(rate))),
            command(OUTPUT, b"\1"),
        ]
        self._buffer = b""
        self._skipped = 0
        for setting in self._settings:
            self._ask(setting, setting, timeout)
        self._ask(command(SAVE), command(SAVE, b"\0"), timeout)
        super().__init__(link, rate, 1, timeout)

    def _ask(self, request: bytes, reply: bytes, timeout: float) -> None:
        before = self.link.received
        for _ in range(3):
            self.link.write(request)
            if self.link.hears(reply, timeout / 3):
                return
        raise self.link.unanswered(f"reply to {request.hex(' ')}", timeout, before)

    def _wake(self) -> None:
        self.link.write(b"".join(self._settings))

    def decode(self, data: bytes) -> list[Sequence[float] | None]:
        buffer, at = self._buffer + data, 0
        rows: list[Sequence[float] | None] = []
        while at + FRAME.size <= len(buffer):
            header, distance, strength, _, total = FRAME.unpack_from(buffer, at)
            if header != HEADER or sum(buffer[at : at + 8]) & 0xFF != total:
                echo = next((it for it in self._settings if buffer.startswith(it, at)), b"")
                at += len(echo) or 1  # not nine: the header can recur within a frame
                self._skipped += not echo
                continue
            rows += self._damaged()
            good = 0 < distance < 0x8000 and 100 <= strength < 0xFFFF
            rows.append([distance * self._step if good else math.nan])
            at += FRAME.size
        self._buffer = buffer[at:]
        return rows

    def _damaged(self) -> list[None]:
        """The frames that the skipped bytes stood for. Arrival times measure a long burst."""
        count, skipped, self._skipped = round(self._skipped / FRAME.size), self._skipped, 0
        if not skipped or not self.health.samples:
            return []
        self.health.damaged += max(count, 1)
        return [None] * count if count <= 3 else []
