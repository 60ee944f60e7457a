"""Keeps NumPy's BLAS to one thread.

A check is thousands of small products. Threads that spin between them cost several times the work,
and far more once another process wants the cores.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_limits: list[Any] = []  # The setting is the process's, so the last check to end undoes it.


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _lock:
        _limits.append(None if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()
