"""A line that updates in place on a terminal, and a line now and then in a log."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from grapple import progress
from grapple.cli.output import harmless, say

_QUIET_SECONDS, _REFRESH_SECONDS, _LOG_SECONDS = 0.5, 0.1, 10


@contextmanager
def showing_progress(first: str) -> Iterator[None]:
    """Quick work shows nothing."""
    latest, done = [first], threading.Event()

    def keep(text: str) -> None:
        latest[0] = text

    show = _on_terminal if sys.stderr.isatty() else _in_log
    thread = threading.Thread(target=show, args=(lambda: latest[0], done), daemon=True)
    thread.start()
    try:
        with progress.listening(keep):
            yield
    finally:
        done.set()
        thread.join()


def _in_log(latest: Callable[[], str], done: threading.Event) -> None:
    while not done.wait(_LOG_SECONDS):
        say(latest())


def _on_terminal(latest: Callable[[], str], done: threading.Event) -> None:
    if done.wait(_QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(harmless(latest()))) as status:
        while not done.wait(_REFRESH_SECONDS):
            status.update(Text(harmless(latest())))
