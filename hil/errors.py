"""The error that a failing instrument raises."""


class DeviceError(RuntimeError):
    """A device did not do what was asked. The message names the device and the cause."""

    def __init__(self, device: str, cause: str) -> None:
        super().__init__(device, cause)
        self.device = device
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.device}: {self.cause}"


def cause_of(error: Exception) -> str:
    """Why a driver failed. A user's own may raise anything."""
    return error.cause if isinstance(error, DeviceError) else repr(error)
