"""The ops. Each folder holds a few families, and each op is one record: see `record.py`."""

from functools import cache
from importlib import import_module

from grapple import plugins
from grapple.ops.record import REGISTRY, Op, Trait, op

__all__ = ["Op", "Trait", "all_ops", "find", "op"]


def find(name: str) -> Op | None:
    """The record of an op, or None if neither grapple nor an installed package has one."""
    return REGISTRY.get(name) or all_ops().get(name)


@cache
def all_ops() -> dict[str, Op]:
    from pkgutil import walk_packages

    for module in walk_packages(__path__, f"{__name__}."):
        import_module(module.name)
    for name in plugins.names("ops"):
        plugins.load("ops", name)
    return REGISTRY
