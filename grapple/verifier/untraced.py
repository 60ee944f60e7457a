"""Keeps grapple's own work from Hypothesis's tracer."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def untraced() -> Iterator[None]:
    """After a failure, Hypothesis traces each line to explain it, which is slow and would only
    point at ours. A debugger's tracer, or coverage's, stays."""
    tracer = sys.gettrace()
    if not getattr(tracer, "__module__", "").startswith("hypothesis."):
        yield
        return
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)
