"""Users' tables: reading them in the forms that loggers and spreadsheets write, and export."""

import lazy_loader

# The public names are in __init__.pyi. Each loads on first use, so that commands start fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
