"""Long work shows what it is at."""

import io
import sys
import threading

import pytest

from grapple import progress, verify
from grapple.cli import progress as shown
from grapple.targets.worker import Worker
from grapple.yielders import TrivialTestGraphInputYielder


class Stderr(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.has_shown = lambda: is_terminal, threading.Event()

    def write(self, text):
        if "half way" in text:
            self.has_shown.set()
        return super().write(text)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_latest_note_is_shown(monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stderr := Stderr(is_terminal))
    monkeypatch.setattr(shown, "_LOG_SECONDS", 0.05)
    with shown.showing_progress("starting"):
        progress.note("half way \x1b[2J")
        assert stderr.has_shown.wait(60)
    assert "\x1b[2J" not in stderr.getvalue()


def test_a_large_check_says_how_far_it_is_also_from_a_worker():
    large = next(iter(TrivialTestGraphInputYielder(num_stages=30, width=8)))
    notes, worker = [], Worker(int)
    with progress.listening(notes.append):
        assert worker.call(verify, large, large, seconds=60).ok
    worker.close()
    assert notes == ["verifying: 0 sets of feeds agree; next, the item's own"]
