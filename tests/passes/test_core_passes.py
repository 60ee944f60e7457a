"""Pruning, constant folding, common subgraph elimination and the dependency pass."""

import numpy as np
import pytest

import grapple
from grapple.expr import const, function, item, op, placeholder
from grapple.passes import BUILT_IN, Pipeline
from grapple.testing import assert_op_counts, assert_preserves
from grapple.yielders import PowerIterationYielder, TrivialTestGraphInputYielder
from tests.passes.structures import counter

x, y = placeholder("x", [2, 3]), placeholder("y", [2, 3])
variable, init = counter()
write = op.AssignAddVariableOp(variable, 3.0, name="write")


def names(subject):
    return {node.name for node in subject.graph.node}


def is_left_alone(name, subject):
    return Pipeline([BUILT_IN[name]]).run(subject).log == []


def test_pruning_keeps_all_that_is_preserved_and_nothing_else():
    marked = op.Abs(y, name="marked", _grappler_do_not_remove=True)
    before = item(-x, init=[init], keep=[op.Exp(x, name="kept")], extra=[op.Sin(x), marked])
    assert names(before) - names(assert_preserves("pruning", before)) == {"Sin"}


def test_pruning_keeps_a_runners_ops():
    before = next(iter(TrivialTestGraphInputYielder(2, 4, insert_queue=True)))
    assert {"enqueue", "cancel", "queue"} <= names(assert_preserves("pruning", before))


def test_folding_computes_constants():
    after = assert_preserves("constfold", item(x + op.Sqrt(const(4.0) * 4)))
    assert_op_counts(after, Sqrt=0, Mul=0, Const=1)


def test_folding_goes_through_no_feed():
    before = next(iter(PowerIterationYielder()))
    assert_op_counts(assert_preserves("constfold", before), MatMul=1)
    inner = op.Neg(const([1.0, 2.0]), name="inner")
    after = assert_preserves("constfold", item(op.Exp(inner), feed={inner: [5.0, 6.0]}))
    assert_op_counts(after, Exp=1)


@pytest.mark.parametrize(
    "before",
    [
        item(op.RandomUniform([2], dtype="float32", seed=1)),
        item(op.Neg(const(1.0), name="fetched")),
        item(op.Fill([1000, 1000], 1.5)),
        item(op.Tile(const([1.0, 2.0]), [100_000])),
        item(op.FloorDiv(const(1), const(0))),
        item(op.Reshape(const(1.0), [1] * 33)),
    ],
    ids=["random", "preserved", "large fill", "large tile", "an error", "past the rank limit"],
)
def test_folding_leaves_alone(before):
    assert is_left_alone("constfold", before)


def test_folding_keeps_a_control_dependency():
    after = assert_preserves("constfold", item(op.Neg(const(2.0).after(write)), init=[init]))
    assert_op_counts(after, Neg=0, AssignAddVariableOp=1)


def test_folding_knows_shapes_but_not_unknown_dimensions():
    assert_op_counts(assert_preserves("constfold", item(op.Shape(x))), Shape=0)
    rows = placeholder("rows", [None, 3])
    assert_op_counts(assert_preserves("constfold", item(op.Shape(rows))), Shape=1)


def test_folding_trusts_no_declared_shape_of_a_default():
    passed = op.PlaceholderWithDefault(placeholder("rows", [None]), shape=[2])
    assert_op_counts(BUILT_IN["constfold"](item(op.Shape(passed))), Shape=1)


def test_cse_merges_equal_and_commuted_nodes():
    after = assert_preserves("cse", item(op.Exp(x * y), op.Exp(y * x)))
    assert_op_counts(after, Mul=1, Exp=1)


def test_cse_merges_the_inputs_of_a_duplicate_that_has_to_stay():
    before = item(op.Exp(-x), op.Neg(op.Exp(-x), name="opaque"))
    before.graph.node[-1].op = "SomeoneElsesOp"
    assert_op_counts(grapple.optimize(before, "cse"), Neg=1, Exp=2)


def random_numbers():
    return op.RandomUniform(SHAPE, dtype="float32")


SHAPE = const([2])
halves = op.Split(0, x, num_split=2)
words = placeholder("a", value=np.array([b"a"], object)), placeholder("b", value=[b"b"])
LOOKALIKES = {
    "operand order": (x - y, y - x),
    "joined strings": (op.Add(*words), op.Add(*words[::-1])),
    "attr": (op.LeakyRelu(x, alpha=0.1), op.LeakyRelu(x, alpha=0.2)),
    "port": (-halves[0], -halves[1]),
    "sign of zero": (x / const(0.0), x / const(-0.0)),
    "device": (op.Neg(x).on("/device:CPU:0"), op.Neg(x).on("/device:CPU:1")),
    "control input": (op.Neg(x), op.Neg(x).after(write)),
    "random": (random_numbers(), random_numbers()),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_cse_tells_apart(name):
    assert is_left_alone("cse", item(*LOOKALIKES[name], init=[init]))


def test_dependency_bypasses_relays_and_keeps_the_order():
    relay = op.NoOp().after(op.NoOp().after(write))
    read = op.ReadVariableOp(op.Identity(variable), dtype="float32", name="read").after(relay)
    after = assert_preserves("dependency", item(-read, init=[init]))
    assert_op_counts(after, NoOp=0, Identity=1)
    assert list(next(n for n in after.graph.node if n.name == "read").input) == ["v", "^write"]


def test_dependency_drops_an_implied_edge():
    first = op.Neg(x).after(write)
    after = assert_preserves("dependency", item(op.Exp(first).after(write), init=[init]))
    assert sum("^write" in node.input for node in after.graph.node) == 1


def test_a_deep_graph_needs_no_recursion():
    before = next(iter(TrivialTestGraphInputYielder(3000, 2, unary_op="Sign")))
    assert len(grapple.optimize(before).graph.node) < len(before.graph.node)


def test_a_call_keeps_a_control_edge_that_only_its_data_implies():
    handle = op.VarHandleOp(dtype="float32", shape=[], name="v")
    read = op.ReadVariableOp(handle, dtype="float32", name="read")
    resource, unused = placeholder("r", dtype="resource"), placeholder("u", [])
    one = op.Identity(const(1.0)).after(op.AssignVariableOp(resource, 5.0))
    body = function("write", [resource, unused], [one])
    call = op.StatefulPartitionedCall([handle, -read], f=body, Tout=["float32"]).after(read)
    before = item(call + read, init=[op.AssignVariableOp(handle, 1.0)])
    after = assert_preserves("dependency", before)
    assert "^read" in next(n for n in after.graph.node if n.op == "StatefulPartitionedCall").input


def test_folding_leaves_a_bad_axis_on_a_dead_branch_unseen():
    ports = op.Switch(const(1.0), placeholder("p", value=False))
    before = item(op.Merge([op.Identity(ports[0]), op.Sum(ports[1], op.Fill([1], 4))])[0])
    assert_op_counts(assert_preserves("constfold", before), Fill=1)
