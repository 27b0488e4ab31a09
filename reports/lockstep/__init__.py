"""The Python side of Lockstep: the exact engine, traces, reports, and recording PyTorch models."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lockstep.model import Model
    from lockstep.pytorch.batches import sweep
    from lockstep.pytorch.recorder import record

__all__ = ["Model", "record", "sweep"]

_HOMES = {
    "Model": "lockstep.model",
    "record": "lockstep.pytorch.recorder",
    "sweep": "lockstep.pytorch.batches",
}


def __getattr__(name: str) -> object:
    """torch is optional and slow to load, so it waits until it is needed."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(_HOMES[name]), name)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ImportError(f"lockstep.{name} needs torch: pip install 'lockstep[torch]'") from error


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
