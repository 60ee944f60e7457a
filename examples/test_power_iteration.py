import re
import subprocess
import sys
from collections import defaultdict
from importlib.util import module_from_spec, spec_from_file_location
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import typer

# By its path, as the reported mistakes in ../shared have a module called `examples` too.
SPEC = spec_from_file_location("power_iteration", Path(__file__).with_name("power_iteration.py"))
power_iteration = module_from_spec(SPEC)
SPEC.loader.exec_module(power_iteration)

ROUND = re.compile(r"(\d{6})/(\d{6}) lambda = (\S+) x = \[(\S+) (\S+)\] y = \[(\S+) (\S+)\]")


def rounds_by_thread(output):
    """By Session and step, one row of lambda, x and y for each round."""
    rounds = defaultdict(list)
    for line in output.splitlines():
        session, step, *numbers = ROUND.fullmatch(line).groups()
        rounds[int(session), int(step)].append(list(map(float, numbers)))
    return {thread: np.array(rows) for thread, rows in rounds.items()}


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow", reason="TensorFlow is not installed")


def test_every_thread_reaches_the_eigenvalue():
    output = subprocess.check_output([sys.executable, power_iteration.__file__], text=True)
    threads = rounds_by_thread(output)
    assert set(threads) == set(product(range(10), range(10)))
    assert len({tuple(rows[0]) for rows in threads.values()}) == 100, "two threads start alike"
    for rows in threads.values():
        x, y = rows[:, 1:3], rows[:, 3:]
        assert len(rows) == 100
        assert rows[-1, 0] == pytest.approx(2, abs=1e-5)
        np.testing.assert_allclose(y, x @ [[3, -1], [2, 0]], atol=1e-5)
        np.testing.assert_allclose(x[1:], (y / np.hypot(*y.T)[:, None])[:-1], atol=1e-5)


def test_the_reference_engine_computes_a_gpu_graph_on_the_cpu(capsys):
    power_iteration.main(1, 1, 40, use_gpu=True)
    assert rounds_by_thread(capsys.readouterr().out)[0, 0][-1, 0] == pytest.approx(2, abs=1e-5)


def test_tensorflow_gives_the_same_rounds(tf, capsys):
    power_iteration.main(2, 3, 40)
    ours = rounds_by_thread(capsys.readouterr().out)
    power_iteration.main(2, 3, 40, engine="tensorflow")
    theirs = rounds_by_thread(capsys.readouterr().out)
    assert set(theirs) == set(product(range(2), range(3)))
    for thread, rows in theirs.items():
        np.testing.assert_allclose(rows, ours[thread], rtol=1e-5, atol=1e-5)


def test_tensorflow_obeys_the_placement(tf, capsys):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("it needs a machine without a GPU")
    with pytest.raises(typer.Exit) as stop:
        power_iteration.main(1, 1, 1, use_gpu=True, engine="tensorflow")
    assert stop.value.exit_code == 2
    assert "GPU:0" in capsys.readouterr().err
