"""The options of every command that reads a user's table."""

from typing import Annotated

from cyclopts import Parameter

from twin.tables.options import DEFAULTS, TableOptions

__all__ = ["DEFAULTS", "TableFlags"]

TableFlags = Annotated[TableOptions, Parameter(name="*", group="Reading tables", negative="")]
