"""Each fault that the manual lists shows on real TensorFlow, and not in our own passes."""

import re
from pathlib import Path

import pytest

import grapple
from grapple.model.nodes import count_nodes
from grapple.testing import assert_preserves

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "reproducers" / "grappler"
ROWS = re.findall(
    r"^\| \[([\w-]+)\]\S+ \| [^|]+ \| `(\w+)` \| (\d+) \| (?:(off)|on) \|",
    (ROOT / "docs" / "grappler-faults.md").read_text(),
    re.M,
)


def reproducer(name):
    return grapple.load(FOLDER / f"{name}.pbtxt")


def onednn_has(dtype):
    from tensorflow.python.util import _pywrap_utils

    return _pywrap_utils.IsDataTypeSupportedByOneDNNOnThisCPU(dtype.as_datatype_enum)


def test_every_reproducer_has_a_row():
    stored = [path.stem for path in FOLDER.iterdir()]
    assert sorted(stored) == sorted(name for name, *_ in ROWS)


@pytest.mark.parametrize(("name", "kind", "nodes", "off"), ROWS, ids=[row[0] for row in ROWS])
def test_grappler_has_the_fault(name, kind, nodes, off, tf):
    if tf.__version__ != "2.22.1":
        pytest.skip("the page is about TensorFlow 2.22.1")
    if "bfloat16" in name and not off and not onednn_has(tf.bfloat16):
        pytest.skip("Grappler fuses bfloat16 only on a CPU for which oneDNN has such kernels")
    item, environment = reproducer(name), {"TF_ENABLE_ONEDNN_OPTS": "0" if off else "1"}
    assert count_nodes(item.graph) == int(nodes)
    with pytest.raises(AssertionError, match=f"^{kind}: "):
        assert_preserves("grappler", item, engine="tensorflow", environment=environment)


@pytest.mark.parametrize("name", [row[0] for row in ROWS])
def test_the_default_pipeline_does_not(name):
    assert_preserves("default", reproducer(name))


@pytest.mark.parametrize("name", [row[0] for row in ROWS])
def test_tensorflow_runs_the_original(name, tf):
    item = reproducer(name)
    assert len(grapple.evaluate(item, "tensorflow")) == len(item.fetch)
