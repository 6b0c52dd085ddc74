"""How much memory work may take, and keeping it from one batch to the next."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from twin.schema.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD. The pad is what keeps a thread's heaps.
_MALLOC_OPTIONS = {-1: 2**28, -2: 2**26, -3: 2**25}
_M_MMAP_MAX, _USUAL_MMAP_MAX = -4, 2**16


def free_memory() -> float:
    """The bytes that this process can still have: of the machine, its container and its limit."""
    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free.append(int(Path(path).read_text()) - used.rss)
    if psutil.LINUX and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(limit - used.vms)
    return float(max(min(free), 0))


@cache
def keep_freed_memory() -> None:
    """Or glibc hands each batch's memory back, and the next batch waits for new pages."""
    for option, size in _MALLOC_OPTIONS.items():
        _set_malloc(option, size)


@contextmanager
def keeping_large_blocks() -> Iterator[None]:
    """Also keep blocks of over 32 MB, which glibc's threshold cannot cover.

    This suits a loop that asks for the same sizes each time. Other work would fragment the heap.
    """
    keep_freed_memory()
    _set_malloc(_M_MMAP_MAX, 0)
    try:
        yield
    finally:
        _set_malloc(_M_MMAP_MAX, _USUAL_MMAP_MAX)


def check_fits(size: float, what: str, advice: str) -> None:
    """Refuse to hold over half of the free memory, as nothing could then be computed from it."""
    if size > (free := free_memory()) / 2:
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB, which is over half of the "
            f"{free / 1e9:,.1f} GB of memory that is free; {advice}"
        )


def _set_malloc(option: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(option, value)
