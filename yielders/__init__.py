"""Yielders: iterables of items. Each loads on first use, as `grapple yield` must start fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from grapple.yielders.files import FileInputYielder
    from grapple.yielders.random_graphs import RandomGraphYielder
    from grapple.yielders.workloads.power_iteration import PowerIterationYielder
    from grapple.yielders.workloads.sdca import SdcaYielder
    from grapple.yielders.workloads.training import TrainingYielder
    from grapple.yielders.workloads.trivial import TrivialTestGraphInputYielder

_HOMES = {
    "FileInputYielder": "files",
    "PowerIterationYielder": "workloads.power_iteration",
    "RandomGraphYielder": "random_graphs",
    "SdcaYielder": "workloads.sdca",
    "TrainingYielder": "workloads.training",
    "TrivialTestGraphInputYielder": "workloads.trivial",
}

__all__ = [
    "FileInputYielder",
    "PowerIterationYielder",
    "RandomGraphYielder",
    "SdcaYielder",
    "TrainingYielder",
    "TrivialTestGraphInputYielder",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'grapple.yielders' has no attribute {name!r}")
    return getattr(import_module(f"grapple.yielders.{_HOMES[name]}"), name)
