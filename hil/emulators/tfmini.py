"""A Benewake TFmini Plus."""

import struct

import numpy as np

from hil.backends import Block, Source
from hil.drivers import tfmini
from hil.drivers.tfmini import FORMATS, HEADER, command, summed
from hil.emulators.base import SensorEmulator

_TEXT = 2
_TEMPERATURE = (40 + 256) * 8
_STRONG, _WEAK = 1000, 50


class TfminiEmulator(SensorEmulator):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._factory = self._saved = (FORMATS["cm"][0], source.rate, True)
        self.reset()

    def reset(self) -> bytes:
        self._buffer = b""
        self._format, self.rate, self.streaming = self._saved
        return b""

    def receive(self, data: bytes) -> bytes:
        buffer, reply = self._buffer + data, b""
        while len(buffer) >= 2:
            size = buffer[1]
            plausible = buffer[0] == 0x5A and 4 <= size <= 8
            if plausible and len(buffer) < size:
                break
            if plausible and summed(buffer[: size - 1]) == buffer[:size]:
                reply += self._obey(buffer[2], buffer[3 : size - 1])
                buffer = buffer[size:]
            else:
                buffer = buffer[1:]
        self._buffer = buffer
        return reply

    def _obey(self, code: int, payload: bytes) -> bytes:
        number = int.from_bytes(payload, "little")
        match code:
            case tfmini.VERSION:
                return command(code, bytes([0, 0, 2]))
            case tfmini.TRIGGER:
                return self.encode(self.latest)
            case tfmini.RATE if number == 0 or tfmini.possible_rate(number):
                self.rate = number
            case tfmini.FORMAT if number in (1, _TEXT, 6):
                self._format = number
            case tfmini.OUTPUT:
                self.streaming = bool(number)
            case tfmini.BAUD:
                pass
            case tfmini.SAVE:
                self._saved = (self._format, self.rate, self.streaming)
                return command(code, b"\0")
            case tfmini.RESET | tfmini.DEFAULTS:
                self._saved = self._factory if code == tfmini.DEFAULTS else self._saved
                self.reset()
                return command(code, b"\0")
            case _:
                return b""
        return command(code, payload)

    def encode(self, block: Block) -> bytes:
        metres = np.where(block.valid[:, 0], block.values[:, 0], 0.0).clip(0, 12)
        if self._format == _TEXT:
            return "".join(f"{distance:.2f}\r\n" for distance in metres).encode()
        counts = np.round(metres / dict(FORMATS.values())[self._format]).astype(int).tolist()
        return b"".join(
            summed(HEADER + struct.pack("<3H", count, _STRONG if count else _WEAK, _TEMPERATURE))
            for count in counts
        )
