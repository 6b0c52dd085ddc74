"""Networks trained on the twin.

Each network first treats the readings by known physics, such as lock-in detection or matched
filters, and learns only the rest. Its uncertainty is learnt for each input, then scaled to the
errors on held-out runs. Training keeps the best epoch, and on a CPU uses one thread.
"""

import lazy_loader

from twin.schema.errors import InputError as _InputError

# The public names are in __init__.pyi. Each loads on first use, so that commands start fast.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _MissingExtraError(_InputError, ImportError):
    pass


def __getattr__(name: str) -> object:
    try:
        return _load(name)
    except ModuleNotFoundError as error:
        missing = str(error.name).partition(".")[0]
        if missing not in ("torch", "safetensors"):
            raise
        raise _MissingExtraError(
            f'networks need {missing}: in your clone of magtwin, run pip install ".[learn]"'
        ) from None
