"""Kinds of part by name: ours, and those that users' packages add."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar, cast

from twin.errors import InputError, suggestion

T = TypeVar("T")


class Registry(Generic[T]):
    """Maps a kind to its class, given as "module:name" and imported on first use.

    A package adds a kind with an entry point in the group `magtwin.<group>`, and a script with
    `register`. A file can only name a kind, so opening one never imports code of its choosing.
    """

    def __init__(self, group: str, built_in: dict[str, str]) -> None:
        self._group = f"magtwin.{group}"
        self.built_in = tuple(built_in)
        self._kinds: dict[str, str | T] = dict(built_in)

    def register(self, kind: str, value: T) -> None:
        self._kinds[kind] = value

    def names(self) -> list[str]:
        return sorted({*self._kinds, *entry_points(group=self._group).names})

    def named_in(self, table: dict[str, Any], key: str = "kind") -> T:
        if not isinstance(table.get(key), str):
            raise InputError(f"needs {key} = one of {', '.join(self.names())}")
        return self[table[key]]

    def __getitem__(self, kind: str) -> T:
        if kind not in self._kinds:
            if kind not in self.names():
                raise InputError(f"unknown kind {kind!r}; {suggestion(kind, self.names())}")
            self._kinds[kind] = entry_points(group=self._group)[kind].value
        value = self._kinds[kind]
        return cast(T, resolve_name(value)) if isinstance(value, str) else value
