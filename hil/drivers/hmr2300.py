"""The driver of the Honeywell HMR2300 three-axis magnetometer.

In binary, a flipped data bit goes unseen. So does a slip of the framing while a data byte stays at
0D, as the high byte does for a field of 22.2 to 23.9 µT. The driver therefore uses ASCII up to 30
Hz (50 Hz at 19200 baud). The reply to `A` and the padding of ASCII numbers are not documented in
the sources we had, so it accepts any reply, and both blanks and zeros.

It turns automatic set/reset on, and expects replies that end in `OFF` and `ON`, which those sources
do not confirm.
"""

import re
import struct
from collections.abc import Sequence
from contextlib import suppress

from hil.drivers.streaming import TIMEOUT, CountedDriver
from hil.errors import DeviceError
from hil.transport.links import Link, Splitter

STEP = 1e-4 / 15000  # T per count
FULL_SCALE = 30000  # counts
RATES = (10, 20, 25, 30, 40, 50, 60, 100, 123, 154)
BINARY_FRAME = struct.Struct(">3hc")
STOP = b"\x1b"
# It keeps these from its last user: readings less a stored zero, averaged, or without set/reset.
MODES = {"ZF": b"OFF\r", "VF": b"OFF\r", "TN": b"ON\r"}

_TOP_RATES = {9600: (30, 100), 19200: (50, 154)}  # as ASCII, as binary
_ASCII_SIZE = 28
_ASCII_AXIS = re.compile(rb"([-+ ])([ \d]{2})[, ]([ \d]{2}\d)  ")


def parse_ascii(line: bytes) -> list[int] | None:
    """The three counts of an ASCII frame, given without its CR."""
    axes = [_ASCII_AXIS.fullmatch(line[at : at + 9]) for at in (0, 9, 18)]
    if len(line) != _ASCII_SIZE - 1 or not all(axes):
        return None
    return [int(b"".join(axis.groups()).replace(b" ", b"")) for axis in axes if axis]


class Hmr2300Driver(CountedDriver):
    """Streams ASCII frames where the rate allows, as they show more kinds of damage."""

    expected = "HMR2300 frame"

    def __init__(
        self, link: Link, rate: float, baud: int = 9600, address: int = 99, timeout: float = TIMEOUT
    ) -> None:
        top_ascii, top_binary = _TOP_RATES[baud]
        if rate not in RATES or rate > top_binary:
            offered = ", ".join(str(each) for each in RATES if each <= top_binary)
            raise link.error(f"an HMR2300 at {baud} baud runs at {offered} Hz, not at {rate:g}")
        self.link, self.rate = link, rate
        self._binary = rate > top_ascii
        self._address = address
        self._wake(timeout)
        super().__init__(link, rate, 3, timeout)

    def close(self) -> None:
        with suppress(DeviceError):
            self.link.write(STOP)
        super().close()

    def _wake(self, timeout: float = 0.5) -> None:
        self._set("B" if self._binary else "A", b"ON\r" if self._binary else b"\r", timeout)
        for mode, reply in MODES.items():
            self._set(mode, reply, timeout)
        self._set(f"R={self.rate:g}", b"OK\r", timeout)
        self._buffer = b""
        self._splitter = Splitter(b"\r", 4 * _ASCII_SIZE)
        self._aligned = True
        self._send("C")

    def _set(self, code: str, reply: bytes, timeout: float) -> None:
        before = self.link.received
        for _ in range(3):
            self.link.write(STOP)
            if self._ask("WE", b"OK\r", timeout / 3) and self._ask(code, reply, timeout / 3):
                return
        raise self.link.unanswered(f"reply to the command {code}", timeout, before)

    def _ask(self, code: str, reply: bytes, timeout: float) -> bool:
        self._send(code)
        return self.link.hears(reply, timeout)

    def _send(self, code: str) -> None:
        self.link.write(f"*{self._address:02d}{code}\r".encode())

    def decode(self, data: bytes) -> list[Sequence[float] | None]:
        frames = self._binary_frames(data) if self._binary else self._ascii_frames(data)
        return [None if counts is None else [STEP * count for count in counts] for counts in frames]

    def _ascii_frames(self, data: bytes) -> list[Sequence[int] | None]:
        frames: list[Sequence[int] | None] = []
        for line in self._splitter.feed(data):
            if (counts := parse_ascii(line)) and max(map(abs, counts)) <= 0x8000:
                frames.append(counts)
            else:
                self.health.damaged += 1
                frames += [None] * min(round(len(line) / _ASCII_SIZE), 2)
        return frames

    def _binary_frames(self, data: bytes) -> list[Sequence[int] | None]:
        """Frames have no header and may hold CR, so only a fresh start realigns them for sure.

        After damage, nothing is delivered until the silence that follows has restarted the stream.
        """
        buffer = self._buffer + data if self._aligned else b""
        whole = len(buffer) - len(buffer) % BINARY_FRAME.size
        self._buffer = buffer[whole:]
        frames: list[Sequence[int] | None] = []
        for *counts, end in BINARY_FRAME.iter_unpack(buffer[:whole]):
            if end != b"\r":
                self.health.damaged += 1
                self._aligned = False
                break
            frames.append(counts)
        return frames
