"""Run every plausible preprocessing pipeline, and correct for having tried them all."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from prepsig.errors import InputError
from prepsig.options import option

if TYPE_CHECKING:
    from prepsig.multiverse import MultiverseResult, multiverse_test
    from prepsig.report.figures import figures
    from prepsig.results.load import load_group

__version__ = "0.2.0"
__all__ = ["InputError", "MultiverseResult", "figures", "load_group", "multiverse_test", "option"]
_HOMES = {"figures": "report.figures", "load_group": "results.load"}


def __getattr__(name: str) -> Any:
    """Load the rest on first use, so that the commands start quickly."""
    if name in __all__:
        return getattr(import_module(f"prepsig.{_HOMES.get(name, 'multiverse')}"), name)
    raise AttributeError(f"module 'prepsig' has no attribute '{name}'")
