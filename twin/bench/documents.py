"""Editing a bench file's tables before they are checked: variants, presets and `--set`."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from twin.parts import PlacedError, within
from twin.schema.errors import InputError, suggestion
from twin.schema.units import UNITS

Table = dict[str, Any]

OFF = "off"  # TOML has no null: this value removes a key.
_SUFFIXES = {f"_{unit}" for units in UNITS.values() for unit in units if unit}


def merged(base: Table, changes: Table) -> Table:
    """`changes` laid over `base`, table by table. A key replaces the same key in any unit."""
    if "preset" in changes:
        with within("preset"):
            base = merged(base, _preset(changes["preset"]))
    result = dict(base)
    for key, value in changes.items():
        if key == "preset":
            continue
        old_key = _find(base, key)
        if old_key is not None and old_key not in changes:
            result.pop(old_key, None)
        if isinstance(value, str) and value == OFF:
            if old_key is None:
                raise PlacedError(key, f"is not there to switch off; {suggestion(key, base)}")
            result.pop(old_key, None)
        elif _is_section(value):
            old = base[key] if _is_section(base.get(key)) else {}
            same_kind = value.get("kind", old.get("kind")) == old.get("kind")
            with within(key):
                result[key] = merged(old if same_kind else {}, value)
        else:
            result[key] = value
    return result


def overridden(document: Table, changes: Mapping[str, Any] | Iterable[str]) -> Table:
    """`document` with dotted keys set, from a mapping or from "key=value" texts."""
    if isinstance(changes, str):
        changes = [changes]
    pairs = changes.items() if isinstance(changes, Mapping) else map(_parse_setting, changes)
    for dotted, value in pairs:
        document = _with_key(document, dotted.split("."), _plain(value))
    return document


def holds(document: Table, dotted: str) -> bool:
    """Whether a dotted key is there, in any unit."""
    table: Any = document
    for key in dotted.split("."):
        if not isinstance(table, dict) or (found := _find(table, key)) is None:
            return False
        table = table[found]
    return True


def places_of(table: Table, key: str) -> Iterator[str]:
    """The dotted places at which a key stands, in any unit."""
    if _find(table, key):
        yield key
    for name, value in table.items():
        if _is_section(value):
            yield from (f"{name}.{place}" for place in places_of(value, key))


@cache
def presets() -> dict[str, Table]:
    return tomllib.loads(files("twin.sensors").joinpath("presets.toml").read_text(encoding="utf-8"))


def _preset(name: Any) -> Table:
    if not isinstance(name, str) or name not in presets():
        raise InputError(f"unknown preset {name!r}; {suggestion(str(name), presets())}")
    return presets()[name]


def _with_key(container: Any, path: list[str], value: Any) -> Any:
    key, *deeper = path
    if isinstance(container, list):
        if not key.isdecimal() or int(key) >= len(container):
            raise PlacedError(key, f"needs a place in the list, from 0 to {len(container) - 1}")
        with within(key):
            entry = _with_key(container[int(key)], deeper, value) if deeper else value
        kept = [] if isinstance(entry, str) and entry == OFF else [entry]
        return [*container[: int(key)], *kept, *container[int(key) + 1 :]]
    if not isinstance(container, dict):
        raise InputError(f"is a value, and has no key {key!r}")
    if not deeper:
        return merged(container, {key: value})
    with within(key):
        return container | {key: _with_key(container.get(key, {}), deeper, value)}


def parse_choices(setting: str) -> tuple[str, list[Any]]:
    """The key and the values of a text like "key=1,2,off"."""
    key, text = _key_and_text(setting, "--vary")
    values = _value(f"[{text}]")
    if isinstance(values, str):  # Some are bare words.
        pieces: list[str] = []
        for piece in text.rstrip(",").split(","):
            in_list = pieces and pieces[-1].count("[") > pieces[-1].count("]")
            pieces.append(f"{pieces.pop()},{piece}" if in_list else piece)
        values = [_value(it.strip()) for it in pieces]
    return key, values


def _parse_setting(setting: str) -> tuple[str, Any]:
    key, text = _key_and_text(setting)
    return key, _value(text)


def _key_and_text(setting: str, option: str = "--set") -> tuple[str, str]:
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not key or not equals:
        raise InputError(f"{option} needs key=value, got {setting!r}")
    return key, text


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text  # A bare word, whose quotes the shell has taken.


def _plain(value: Any) -> Any:
    """`value` in the types that TOML has."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _is_section(value: Any) -> bool:
    """A distribution is a table too, but is replaced whole."""
    return isinstance(value, dict) and "per" not in value


def _find(table: Table, key: str) -> str | None:
    """The key of `table` that names the same field as `key`."""
    if key in table:
        return key
    stems = {_stem(name): name for name, value in table.items() if not _is_section(value)}
    return stems.get(_stem(key))


def _stem(key: str) -> str:
    key = key.replace("µ", "u").replace("μ", "u")
    return key.removesuffix(max((s for s in _SUFFIXES if key.endswith(s)), key=len, default=""))


def compact(toml: str) -> str:
    """Each innermost list of numbers on one line, where the TOML writer takes one to a number."""
    numbers = re.compile(r"\[\n((?: +[-+.\de]+,\n)+) *\]")
    return numbers.sub(lambda match: f"[{' '.join(match[1].split()).rstrip(',')}]", toml)
