"""Where a campaign's jobs run: in threads here, or on a Dask cluster."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from grapple.errors import GrappleError
from grapple.fuzzing import jobs


class Pool(NamedTuple):
    executor: Executor
    slots: Callable[[], int]  # how many jobs it can run at the moment


@contextmanager
def local_pool(workers: int | None) -> Iterator[Pool]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    size = workers or cores or 1
    executor = ThreadPoolExecutor(size, "grapple-job")
    try:
        yield Pool(executor, lambda: size)
    finally:
        jobs.interrupt_jobs()
        executor.shutdown(cancel_futures=True)
        jobs.close_workers()


@contextmanager
def dask_pool(workers: int | None, scheduler: str) -> Iterator[Pool]:
    """Dask runs a lost worker's job again elsewhere, and delivers each result once."""
    try:
        from distributed import Client
        from distributed.comm import get_address_host
    except ImportError:
        raise GrappleError("--scheduler needs Dask; install grapple's `dask` extra") from None
    for name in "distributed", "distributed.client":  # We say what went wrong.
        logging.getLogger(name).handlers = [logging.NullHandler()]
    try:
        get_address_host(scheduler)  # A Client would wait out its time on a malformed address.
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GrappleError(f"can't reach the Dask scheduler at {scheduler}: {error}") from None

    def slots() -> int:
        if client.status != "running":
            raise ConnectionError
        return workers or max(sum(client.nthreads().values()), 1)

    try:
        yield Pool(client.get_executor(pure=False), slots)
    except GrappleError:
        raise
    except Exception as error:
        if client.status != "running" or isinstance(error, OSError | CancelledError):
            message = f"lost the Dask scheduler at {scheduler}; the same command goes on from here"
            raise GrappleError(message) from None
        raise GrappleError(f"a Dask worker failed; has it the same grapple? {error!r}") from None
    finally:
        with suppress(TimeoutError):  # It may be trying to reconnect.
            client.close(timeout=1)
