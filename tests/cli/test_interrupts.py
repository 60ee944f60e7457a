"""Ctrl-C is quiet, even while the command is still being imported."""

import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import grapple

_SCRIPT = """
import runpy, signal, sys, time

def plainly():
    signal.raise_signal(signal.SIGINT)

def in_an_extension_module():
    try:
        plainly()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None

def in_a_finalizer():
    type("Lock", (), {{"__del__": lambda self: plainly()}})()
    for _ in range(1000):
        time.sleep(0.01)

sys.addaudithook(lambda event, args: event == "import" and args[0] == {module!r} and {how}())
{start}
"""
_COMMAND = "from grapple.cli import main; main(['yield'])"


@pytest.mark.parametrize(
    ("start", "module", "how"),
    [
        ("runpy.run_module('grapple', run_name='__main__')", "typer", "plainly"),
        ("runpy.run_module('grapple.yield', run_name='__main__')", "typer", "plainly"),
        (_COMMAND, "numpy", "plainly"),
        (_COMMAND, "numpy", "in_an_extension_module"),
        (_COMMAND, "numpy", "in_a_finalizer"),
    ],
)
def test_an_interrupted_import(start, module, how):
    done = subprocess.run(
        [sys.executable, "-c", _SCRIPT.format(start=start, module=module, how=how)],
        cwd=Path(grapple.__file__).parents[1],
        capture_output=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"")
