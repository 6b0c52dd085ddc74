from .backends import Block as Block
from .backends import Health as Health
from .emulators.faults import Faults as Faults
from .errors import DeviceError as DeviceError
