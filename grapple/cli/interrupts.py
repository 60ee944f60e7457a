"""Makes Ctrl-C end as a KeyboardInterrupt, whatever the code that it lands in does with it.

An extension module that is being imported turns it into an ImportError. In a finalizer, such as
those of the import system's locks, Python prints it and goes on.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def noting_interrupts() -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # A background job ignores Ctrl-C, and a program that calls us has its own plans.
        return
    interrupted, usual_hook = False, sys.unraisablehook

    def interrupt(number: int, frame: Any) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def unraisable(event: Any) -> None:
        if event.exc_type is not KeyboardInterrupt:
            usual_hook(event)
            return
        again = threading.Timer(0.01, signal.raise_signal, [signal.SIGINT])
        again.daemon = True
        again.start()

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = unraisable
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = usual_hook
        if interrupted:
            raise KeyboardInterrupt
