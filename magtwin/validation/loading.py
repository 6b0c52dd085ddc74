"""A method from what a user types: a name, `module:function`, or a saved network."""

import importlib
import inspect
import os
import runpy
import sys
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

from solvers.methods import METHODS, Method
from twin.errors import InputError, suggestion
from twin.files import PathLike

MethodLike: TypeAlias = Method | PathLike


def load_method(method: MethodLike) -> Method:
    """`module:function` may also be `file.py:function`, and the module may be in this folder."""
    found = _named(os.fspath(method)) if isinstance(method, str | os.PathLike) else method
    try:
        inspect.signature(found).bind("bench", "calibration")
    except TypeError:
        raise InputError(
            f"{method_name(method)}: a method takes (bench, calibration), and returns a function "
            "that takes a recording"
        ) from None
    except ValueError:
        pass  # Compiled callables have no signature to check.
    return found


def method_name(method: MethodLike) -> str:
    if isinstance(method, str | os.PathLike):
        return os.fspath(method)
    return str(getattr(method, "__name__", type(method).__name__))


def _named(name: str) -> Any:
    if name in METHODS.names():
        return METHODS[name]
    if Path(name).exists() and not name.endswith(".py"):
        import learn

        return learn.load_model(name)
    place, colon, attribute = name.rpartition(":")
    if not colon or not all(part.isidentifier() for part in attribute.split(".")):
        if name.endswith(".py"):
            raise InputError(f"{name}: name the function too, as in {name}:method")
        hint = suggestion(name, METHODS.names())
        raise InputError(f"{name}: is no method's name, module:function or saved network; {hint}")
    names = _names_in(place)
    first, *deeper = attribute.split(".")
    try:
        return reduce(getattr, deeper, names[first])
    except (KeyError, AttributeError):
        functions = [key for key, value in names.items() if inspect.isfunction(value)]
        raise InputError(
            f"{place} has no {attribute}; {suggestion(attribute, functions)}"
        ) from None


def _names_in(place: str) -> dict[str, Any]:
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise InputError(f"{place}: no such file")
    # As `python -m` and `python file.py` would, but last, so that it hides no installed package.
    folder = str(Path(place).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    if is_file:
        return runpy.run_path(place, run_name=Path(place).stem)
    if not all(part.isidentifier() for part in place.split(".")):
        raise InputError(f"{place!r} is no module's name; write module:function")
    try:
        importlib.invalidate_caches()
        return vars(importlib.import_module(place))
    except ModuleNotFoundError as error:
        raise InputError(f"cannot import {place}: there is no module {error.name}") from None
