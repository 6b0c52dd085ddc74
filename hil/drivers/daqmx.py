"""The driver of NI-DAQmx analogue inputs.

A PXIe-4309 averages over each period and multiplexes inputs beyond the eighth. The driver corrects
neither; `delay_ms` shifts a device's times.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from hil.backends import Block, Clock, Health
from hil.errors import DeviceError
from hil.transport.timing import StampedTimes

_CAUSES = {
    -200279: "samples were overwritten before they were read",
    -200361: "the card's memory overflowed",
    -200010: "the card's memory overflowed",
    -200284: "no samples came in time",
    -200220: "there is no such card",
    -200170: "there is no such input",
    -200077: "the card cannot take this rate, range or wiring",
    -50103: "another program has reserved the card",
}
_BUFFER = 30.0  # s
_PAUSE = 0.02  # s between reads


class DaqmxDriver:
    """Reads volts from `inputs`, such as "PXI1Slot2/ai0:23", as one continuous task."""

    def __init__(
        self,
        name: str,
        clock: Clock,
        inputs: Sequence[str],
        rate: float,
        volts: float = 10.0,
        terminals: str = "DIFF",
        timeout: float = 3.0,
    ) -> None:
        self._name, self._clock, self._volts = name, clock, volts
        self._timeout = max(timeout, 5 / rate)
        try:
            import nidaqmx
            from nidaqmx.constants import AcquisitionType, TerminalConfiguration
            from nidaqmx.stream_readers import AnalogMultiChannelReader
            from nidaqmx.utils import unflatten_channel_string
        except ImportError:
            raise DeviceError(name, "NI cards need: pip install 'magtwin[ni]'") from None
        self._errors = nidaqmx.errors.Error  # also covers a missing driver, which DaqError does not
        with self._naming_errors():
            self._task = nidaqmx.Task()
        try:
            with self._naming_errors():
                self.width, self.columns = 0, list[list[int]]()  # those of each of the inputs
                for names in inputs:
                    self._task.ai_channels.add_ai_voltage_chan(
                        names,
                        terminal_config=TerminalConfiguration[terminals],
                        min_val=-volts,
                        max_val=volts,
                    )
                    # Reading any property of the task would have DAQmx verify it, and a card that
                    # needs a sample clock, as delta-sigma ones do, fails that until it has one.
                    before, self.width = (
                        self.width,
                        self.width + len(unflatten_channel_string(names)),
                    )
                    self.columns.append(list(range(before, self.width)))
                self._task.timing.cfg_samp_clk_timing(
                    rate,
                    sample_mode=AcquisitionType.CONTINUOUS,
                    samps_per_chan=max(int(_BUFFER * rate), 2),
                )
                self.rate = float(self._task.timing.samp_clk_rate)
                self._reader = AnalogMultiChannelReader(self._task.in_stream)
                self._task.start()
        except DeviceError:
            self.close()
            raise
        self.health = Health()
        self._times = StampedTimes()
        self._heard = clock.now()

    def poll(self, wait: bool) -> Iterator[Block]:
        if wait:
            self._clock.sleep(_PAUSE)
        asked = self._clock.now()
        with self._naming_errors():
            count = int(self._task.in_stream.avail_samp_per_chan)
            arrived = self._clock.now()
            volts = np.empty((self.width, count))
            if count:
                self._reader.read_many_sample(volts, count, timeout=self._timeout)
        if not count:
            if asked - self._heard > self._timeout:
                raise DeviceError(self._name, f"no samples from the card in {self._timeout:g} s")
            return
        self._heard = arrived
        stamps = ((self.health.samples + np.arange(count)) / self.rate).tolist()
        self.health.samples += count
        self._times.observe(stamps[-1], arrived)
        volts[np.abs(volts) >= self._volts] = np.nan  # clipped
        yield Block.of(self._times.host_times(stamps), volts.T)

    def close(self) -> None:
        with suppress(self._errors):
            self._task.close()

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            code = getattr(error, "error_code", None)
            cause = _CAUSES.get(code or 0, " ".join(str(error).split()))
            raise DeviceError(self._name, f"{cause} (DAQmx {code})" if code else cause) from error
