"""The numba decorators that all compiled code uses.

numba's own disk cache notices changes to a function's file, but not to its callees in other files,
and it cannot tell apart closures over different kernels. Ours is keyed on all of them.
"""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.cpython import hashing  # noqa: F401  Cached code may link to its symbols.
from numba.extending import is_jitted

F = TypeVar("F", bound=Callable[..., Any])

# `nnan` and `ninf` would drop the checks for singular places. `reassoc` would undo the forms that
# avoid cancellation, and make the last bits depend on where a point falls in a vector.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nsz"}}


def compiled(function: F, **options: Any) -> F:
    """Compile on first use and keep the machine code on disk. For functions that Python calls."""
    if closure := [cell.cell_contents for cell in function.__closure__ or ()]:
        # The name picks the cache file and the linker symbol, so each closure needs its own.
        function.__qualname__ += "_" + _digest([_name(value) for value in closure])[:12]
    dispatcher = numba.njit(function, **(_OPTIONS | options))
    if is_jitted(dispatcher) and Path(function.__code__.co_filename).is_file():
        try:
            dispatcher._cache = _SourceKeyedCache(function, options.get("_nrt", True))
        except RuntimeError:  # numba found no folder that it may write in
            _warn_of_no_cache()
    return cast(F, dispatcher)


def bare(function: F, **options: Any) -> F:
    """As `compiled`, for functions that allocate nothing and so need none of numba's runtime.

    They count no references to arrays, which costs more than a small fit does.
    """
    return compiled(function, _nrt=False, **options)


def inlined(function: F, **options: Any) -> F:
    """Compile into each caller, so that the caller's loop can vectorise. For scalar kernels."""
    return cast(F, numba.njit(function, **(_OPTIONS | {"forceinline": True} | options)))


@cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "compiled code cannot be kept, so each start is slow; "
        "set NUMBA_CACHE_DIR to a folder that you may write in",
        stacklevel=2,
    )


class _SourceKeyedCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], allocates: bool) -> None:
        super().__init__(function)
        self._allocates = allocates

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Without the compiler's registries, whose import is a quarter of a short command."""
        if self._allocates:
            rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:  # as on a full disk
            _warn_of_no_cache()

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        files = sorted({__file__, *_source_files(self._py_func, set())})
        return signature, codegen.magic_tuple(), _digest([_file_digest(file) for file in files])


def _source_files(function: FunctionType, seen: set[FunctionType]) -> Iterator[str]:
    """The files of `function`, of the modules it names and of all that it calls."""
    seen.add(function)
    yield function.__code__.co_filename
    names = function.__code__.co_names
    used = [function.__globals__.get(name) for name in names]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    modules = [value for value in used if isinstance(value, ModuleType)]
    yield from (file for module in modules if (file := getattr(module, "__file__", None)))
    used += [vars(module).get(name) for module in modules for name in names]
    for value in used:
        # An intrinsic keeps its Python definition in `_defn`.
        held = getattr(value, "__dict__", {})
        callee = held.get("py_func", held.get("_defn"))
        if isinstance(callee, FunctionType) and callee not in seen:
            yield from _source_files(callee, seen)


def _name(value: Any) -> str:
    function = getattr(value, "py_func", value)
    if not isinstance(function, FunctionType):
        return repr(value)
    closure = [_name(cell.cell_contents) for cell in function.__closure__ or ()]
    return f"{function.__module__}.{function.__qualname__}{closure}"


@cache
def _file_digest(file: str) -> str:
    path = Path(file)
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else file


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()
