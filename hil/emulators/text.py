"""A sketch that prints one sample a line."""

import numpy as np

from hil.backends import Block, Source
from hil.drivers.text import MOTIONCAL_UNIT, units_like
from hil.emulators.base import SensorEmulator


class TextEmulator(SensorEmulator):
    def __init__(self, source: Source, unit: str = "uT", motioncal: bool = False) -> None:
        super().__init__(source)
        unit = MOTIONCAL_UNIT if motioncal else unit
        self._scale = units_like(unit)[unit]
        self._motioncal = motioncal

    def receive(self, data: bytes) -> bytes:
        return b""

    def reset(self) -> bytes:
        return self.greeting()

    def greeting(self) -> bytes:
        return b"\r\n"

    def encode(self, block: Block) -> bytes:
        if self._motioncal:
            counts = np.round(block.values[block.valid.all(axis=1)] / self._scale)
            lines = [
                "Raw:0,0,8192,0,0,0," + ",".join(map(str, row))
                for row in counts.clip(-0x8000, 0x7FFF).astype(int).tolist()
            ]
        else:
            values = np.where(block.valid, block.values / self._scale, np.nan)
            lines = [",".join(f"{value:.9g}" for value in row) for row in values.tolist()]
        return "".join(f"{line}\r\n" for line in lines).encode()
