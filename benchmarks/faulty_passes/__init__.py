"""Passes with one deliberate mistake each, and legal passes in the same style.

They were written without sight of the generator or of the built-in rules. The generator is tuned
with them in view, so new passes are caught less often than these: see `docs/figures.md`.
Never change or drop a pass because it is missed.
"""

from importlib import import_module

from benchmarks.faulty_passes.catalog import FAULTY, LEGAL

__all__ = ["FAULTY", "LEGAL"]

for _theme in (
    "algebra",
    "precision",
    "layouts",
    "layers",
    "shapes",
    "duplicates",
    "folding",
    "dependencies",
    "control_flow",
    "crashes",
    "constants",
    "functions",
    "division",
    "comparisons",
    "reductions",
    "wiring",
    "legal",
):
    import_module(f"{__name__}.{_theme}")
