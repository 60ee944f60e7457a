"""What a worker says as it dies."""

import os
from contextlib import closing

import pytest

from grapple.targets.worker import Died, Sandbox


def test_earlier_output_does_not_garble_the_last_words():
    with closing(Sandbox(os.getpid)) as sandbox:
        sandbox.call(os.write, 2, b"chatter\n", seconds=60)
        dying = "import os; os.write(2, b'F0000 file.cc:1] Check failed\\ntrace'); os.abort()"
        with pytest.raises(Died, match=r"SIGABRT: Check failed$"):
            sandbox.call(exec, dying, {}, seconds=60)
