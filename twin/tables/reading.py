"""Reading a path as a table, whether it is a user's file or one of magtwin's own recordings."""

from pathlib import Path

from twin.schema.files import PathLike
from twin.tables.formats import is_recording, read_file
from twin.tables.options import DEFAULTS, TableOptions
from twin.tables.readings import Readings, to_readings
from twin.tables.selection import with_options
from twin.tables.sensors import Sensors, to_sensors
from twin.tables.table import Table


def read_table(path: PathLike, options: TableOptions = DEFAULTS) -> Table:
    """Read a user's table, in whichever form it was saved; warn of lines that were skipped."""
    if not is_recording(path):
        return read_file(path, options)
    # These import xarray, which a plain table does without.
    from twin.tables.flatten import to_table
    from twin.tables.recordings import load_recording

    return with_options(to_table(load_recording(path), str(Path(path))), options)


def read_readings(path: PathLike, options: TableOptions = DEFAULTS) -> Readings:
    """Read the field columns of a user's table; warn of rows that lack a reading."""
    return to_readings(read_table(path, options))


def read_sensors(path: PathLike, options: TableOptions = DEFAULTS) -> Sensors:
    """Read a table such as `sensor,x_mm,y_mm,z_mm`. Unnamed sensors are numbered from 1.

    Of `options`, which commands share with their readings, only the unit of length and the
    decimal mark apply. One of magtwin's own recordings gives the sensors that made it.
    """
    if is_recording(path):
        from twin.tables.recordings import load_recording, sensors_of

        return sensors_of(load_recording(path), str(path))
    own = TableOptions(length_unit=options.length_unit, decimal=options.decimal)
    return to_sensors(read_file(path, own))
