"""One emulator per protocol: the instrument's side of the bytes, on a virtual device."""
