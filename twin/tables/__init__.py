"""Users' tables: reading them in the forms that loggers and spreadsheets write, and export.

A cut inside a file's last cell is seen only when the line has no end and that cell is shorter than
in each of 8 or more rows before.

A line such as `Fs,50` or `# Units: uT` above the header gives the rate or the unit. Dates with
points are day-first. A second header with other columns, or a quote that is never closed, is
refused, as is a sheet of over 50 million cells. Warnings are `TableWarning`s.
"""

import lazy_loader

# The public names are in __init__.pyi. Each loads on first use, so that commands start fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
