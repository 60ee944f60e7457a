"""bfloat16 loads on first use, so each way to meet it first needs a process of its own."""

import subprocess
import sys

import pytest

PREAMBLE = """
import sys
import numpy as np
from grapple.model import dtypes, tensors
from grapple.protos import DataType, TensorProto

assert "ml_dtypes" not in sys.modules

def theirs():
    import ml_dtypes
    return np.dtype(ml_dtypes.bfloat16)
"""


@pytest.mark.parametrize(
    "claim",
    [
        "dtypes.bfloat16 == theirs()",
        "tuple(dtypes.FLOATS) == (np.float32, np.float64, np.float16, theirs())",
        "theirs() in dtypes.HALVES and theirs() not in dtypes.Group(dtypes.INTEGERS)",
        "np.float32 in dtypes.FLOATS and dtypes.int8 in dtypes.FLOATS + dtypes.SIGNED",
        "dtypes.as_dtype('bfloat16') == theirs()",
        "dtypes.as_dtype(theirs().type) == theirs()",
        "dtypes.is_inexact(theirs()) and dtypes.is_data(theirs())",
        "dtypes.NUMBER_OF[theirs()] == DataType.DT_BFLOAT16",
        "tensors.decode_tensor(TensorProto(dtype='DT_BFLOAT16', half_val=[0x3FC0])) == 1.5",
        "not dtypes.is_data(np.dtype('V2')) and 'ml_dtypes' not in sys.modules",
    ],
)
def test_the_first_use(claim):
    subprocess.run([sys.executable, "-c", f"{PREAMBLE}\nassert {claim}"], check=True)


def test_a_float32_graph_is_optimized_verified_and_reduced_without_it():
    program = """
import grapple
from grapple.expr import item, op, placeholder
x = op.MatMul(placeholder("x", [2, 2]), np.ones((2, 2), np.float32))
assert grapple.check("default", item(op.Relu(op.BiasAdd(x * 1.1, [1.0, 2.0])) * 1.0)).verdict.ok
from grapple.fuzzing.findings import reduce_item
from grapple.rules import rule, variables
from grapple.targets.checking import Runner
from grapple.targets.running import check_of
(y,) = variables("y")
assert reduce_item(Runner(check_of(rule("wrong", op.Relu(y), y))), item(op.Relu(x)))[1]
assert "ml_dtypes" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", PREAMBLE + program], check=True)
