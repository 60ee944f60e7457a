"""The validator refuses what TensorFlow refuses, and names the node at fault."""

import numpy as np
import pytest

from grapple import GrappleError, validate
from grapple.errors import FeedError, InvalidGraphError, InvalidNameError, LimitError
from grapple.expr import assemble

FLOAT = {"T": "float32"}
COMPONENTS = {"component_types": ["float32"]}
SOURCES = [
    ("x", "Placeholder", [], {"dtype": "float32", "shape": [2]}),
    ("i", "Placeholder", [], {"dtype": "int32", "shape": []}),
    ("u", "Placeholder", [], {"dtype": "uint8", "shape": []}),
    ("halves", "Unpack", ["x"], {"num": 2, **FLOAT}),
    ("nothing", "NoOp"),
    ("queue", "FIFOQueueV2", [], COMPONENTS),
]
IDENTITY = """
    signature { name: "f" input_arg { name: "a" type: DT_FLOAT }
                          output_arg { name: "b" type: DT_FLOAT } }
    ret { key: "b" value: "a" }
"""


def with_nodes(*nodes, **fields):
    return assemble(*SOURCES, *nodes, functions=[[IDENTITY]], **fields)


def text(value):
    return {"text": value}


def call(callee, source, given, taken):
    return "PartitionedCall", [source], {"f": callee, "Tin": [given], "Tout": [taken]}


# The op, inputs and attrs of a node `bad`, and what its error says.
REFUSED = {
    "no-op-name": (("", [], {}), "it has no op"),
    "missing-input": (("Neg", ["gone"], FLOAT), "input 'gone' is not in the graph"),
    "missing-control": (("Neg", ["x", "^gone"], FLOAT), "input 'gone' is not in the graph"),
    "empty-input": (("Neg", [""], FLOAT), "input '' is not in the graph"),
    "missing-input-of-unknown-op": (("Mystery", ["gone"], {}), "input 'gone' is not in the graph"),
    "control-before-data": (("Neg", ["^nothing", "x"], FLOAT), "'x' comes after a control input"),
    "port-past-the-end": (("Neg", ["x:1"], FLOAT), "reads 'x:1', of 1 outputs"),
    "port-past-a-list": (("Neg", ["halves:2"], FLOAT), "reads 'halves:2', of 2 outputs"),
    "port-of-no-output": (("Neg", ["nothing"], FLOAT), "reads 'nothing', of 0 outputs"),
    "negative-port": (("Neg", ["x:-1"], FLOAT), "'x:-1' is not in the graph"),
    "too-few-inputs": (("Mul", ["x"], FLOAT), "takes 2 inputs, but has 1"),
    "too-many-inputs": (("Neg", ["x", "x"], FLOAT), "takes 1 inputs, but has 2"),
    "control-for-data": (("Neg", ["^x"], FLOAT), "takes 1 inputs, but has 0"),
    "list-of-another-length": (("AddN", ["x"], {"N": 2, **FLOAT}), "takes 2 inputs, but has 1"),
    "missing-attr": (("Neg", ["x"], {}), "attr 'T' is missing"),
    "attr-of-another-kind": (("Neg", ["x"], {"T": text("i: 1")}), "'T' is 1, but must be a type"),
    "bool-for-int": (("AddN", ["x"], {"N": text("b: true"), **FLOAT}), "'N' .* must be a int"),
    "scalar-for-list": (
        ("Squeeze", ["x"], {"squeeze_dims": text("i: 0"), **FLOAT}),
        r"'squeeze_dims' .* must be a list\(int\)",
    ),
    "attr-under-its-minimum": (("AddN", [], {"N": 0, **FLOAT}), "'N' is 0, but must be at least 1"),
    "list-under-its-minimum": (
        ("FIFOQueueV2", [], {"component_types": []}),
        "length of at least 1",
    ),
    "attr-not-among-its-choices": (
        ("BiasAdd", ["x", "x"], {"data_format": "HWCN", **FLOAT}),
        "'data_format' .*HWCN.* must be one of",
    ),
    "dtype-without-a-kernel": (("Neg", ["u"], {"T": "uint8"}), "'T' is uint8, but must be one of"),
    "input-of-another-dtype": (("Mul", ["x", "i"], FLOAT), "'i' is int32, but must be float32"),
    "input-of-a-fixed-dtype": (("Switch", ["x", "i"], FLOAT), "'i' is int32, but must be bool"),
    "constant-of-another-dtype": (
        ("Const", [], {"dtype": "int32", "value": ("float32", 1)}),
        "value is float32, but its dtype is int32",
    ),
    "value-for-a-reference": (("Assign", ["x", "x"], FLOAT), "'x' must be a variable reference"),
    "queue-of-other-components": (
        ("QueueDequeueV2", ["queue"], {"component_types": ["int32"]}),
        "queue 'queue' holds",
    ),
    "missing-function": (call("g", "x", "float32", "float32"), "function 'g' is not in"),
    "function-of-other-arguments": (call("f", "i", "int32", "float32"), "function 'f' maps"),
    "function-of-other-results": (call("f", "x", "float32", "int32"), "function 'f' maps"),
    "own-input": (("Neg", ["bad"], FLOAT), "is on a cycle"),
    "own-control": (("NoOp", ["^bad"], {}), "is on a cycle"),
}

ACCEPTED = {
    "ports-and-controls": [("y", "Mul", ["halves:0", "halves:1", "^nothing", "^x"], FLOAT)],
    "out-of-order": [("y", "Neg", ["later"], FLOAT), ("later", "Neg", ["x"], FLOAT)],
    "odd-names": [("0a/b.c-d>e_", "NoOp"), (".dot", "NoOp")],
    "default-attr-left-out": [("y", "Sum", ["x", "i"], {"keep_dims": ..., "Tidx": ..., **FLOAT})],
    "private-attr": [("y", "Neg", ["x"], {"_note": "anything", **FLOAT})],
    "unknown-op": [("m", "Mystery", ["x", "i"], {"k": 1}), ("y", "Neg", ["m:5"], FLOAT)],
    "function": [("y", *call("f", "x", "float32", "float32"))],
    "reference": [
        ("v", "VariableV2", [], {"dtype": "float32", "shape": [2]}),
        ("y", "Assign", ["v", "x"], FLOAT),
    ],
    "loop": [
        ("enter", "Enter", ["x"], {"frame_name": "loop", **FLOAT}),
        ("merge", "Merge", ["enter", "next"], {"N": 2, **FLOAT}),
        ("next", "NextIteration", ["merge"], FLOAT),
    ],
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_faulty_node_is_named(case):
    node, message = REFUSED[case]
    with pytest.raises(InvalidGraphError, match=f"^node 'bad' .*{message}"):
        validate(with_nodes(("bad", *node), ("last", "NoOp", ["^bad"])).graph)


@pytest.mark.parametrize("case", REFUSED)
def test_tensorflow_refuses_it_too(tf, case):
    graph = with_nodes(("bad", *REFUSED[case][0])).graph
    feed = {"x:0": [1, 2], "i:0": 0, "u:0": 0}
    with pytest.raises((ValueError, tf.errors.OpError)), tf.Graph().as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph.SerializeToString()), name="")
        with tf.compat.v1.Session() as session:
            session.run("bad", feed)


@pytest.mark.parametrize("case", ACCEPTED)
def test_a_valid_graph_is_accepted_and_left_unchanged(case):
    item = with_nodes(*ACCEPTED[case])
    validate(item)
    assert item == with_nodes(*ACCEPTED[case])


@pytest.mark.parametrize("name", ["", "a b", "a:1", "^a", "/a", "-a", "é", "a\n"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(InvalidNameError) as refusal:
        validate(with_nodes((name, "NoOp")))
    assert str(refusal.value).startswith(f"node {name!r} (NoOp): a name may hold only")


def test_two_nodes_of_one_name_are_refused():
    with pytest.raises(InvalidGraphError, match="two nodes are named 'x'"):
        validate(with_nodes(("x", "NoOp")))


def test_a_vast_number_of_ports_is_refused_before_they_are_listed():
    with pytest.raises(LimitError, match=r"node 'bad' .*'num' is over the limit"):
        validate(with_nodes(("bad", "Unpack", ["x"], {"num": 2**50, **FLOAT})))


def test_a_node_that_was_valid_in_one_graph_is_checked_again_in_the_next():
    reader = "y", "Neg", ["source"], FLOAT
    validate(assemble(("source", "Placeholder", [], {"dtype": "float32"}), reader))
    with pytest.raises(InvalidGraphError, match=r"node 'y' .*'source' is int32"):
        validate(assemble(("source", "Placeholder", [], {"dtype": "int32"}), reader))


@pytest.mark.parametrize(
    "closing",
    [
        ("b", "Neg", ["a"], FLOAT),
        ("b", "Neg", ["x", "^a"], FLOAT),
        ("b", "Mystery", ["a"]),
    ],
)
@pytest.mark.parametrize(
    "opening", [("a", "Mul", ["x", "b"], FLOAT), ("a", "Merge", ["x", "b"], {"N": 2, **FLOAT})]
)
def test_a_cycle_that_is_no_loop_is_spelled_out(opening, closing):
    downstream = "y", "Neg", ["a"], FLOAT
    with pytest.raises(InvalidGraphError, match=r"^node 'a' is on a cycle: 'a' <- 'b' <- 'a'$"):
        validate(with_nodes(downstream, opening, closing))


def test_next_iteration_closes_a_loop_only_at_a_merge():
    with pytest.raises(InvalidGraphError, match="node 'a' is on a cycle"):
        validate(with_nodes(("a", "Neg", ["b"], FLOAT), ("b", "NextIteration", ["a"], FLOAT)))


def test_a_long_cycle_needs_no_recursion_and_is_cut_short():
    ring = [(f"n{i}", "NoOp", [f"^n{(i + 1) % 5000}"]) for i in range(5000)]
    with pytest.raises(InvalidGraphError, match=r"^node 'n0' is on a cycle: .* 'n7' <- \.\.\.$"):
        validate(assemble(*ring))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fetch": ["gone"]}, "fetch 'gone' is not in the graph"),
        ({"fetch": ["^gone"]}, "fetch 'gone' is not in the graph"),
        ({"fetch": ["halves:2"]}, r"fetch 'halves:2': node 'halves' \(Unpack\) has 2 outputs"),
        ({"feed": {"gone": ("float32", 1)}}, "feed 'gone' is not in the graph"),
        ({"feed": {"nothing": ("float32", 1)}}, "feed 'nothing': .* has 0 outputs"),
        ({"init": ["gone"]}, "init op 'gone' is not in the graph"),
        ({"keep": ["gone"]}, "keep op 'gone' is not in the graph"),
        ({"runners": [{"queue_name": "gone"}]}, "runner op 'gone'"),
        ({"runners": [{"queue_name": "queue", "enqueue_op_name": ["gone"]}]}, "runner op 'gone'"),
        ({"runners": [{"queue_name": "queue", "close_op_name": "gone"}]}, "runner op 'gone'"),
        ({"runners": [{"queue_name": "queue", "cancel_op_name": "gone"}]}, "runner op 'gone'"),
    ],
)
def test_an_item_may_name_only_what_its_graph_has(fields, message):
    with pytest.raises(InvalidGraphError, match=message):
        validate(with_nodes(**fields))


@pytest.mark.parametrize(
    ("name", "value"),
    [("x", np.zeros(3, np.float32)), ("x", np.array([b"a", b"b"], object)), ("i", np.array(0.5))],
)
def test_a_feed_must_fit_its_tensor(name, value):
    item = with_nodes()
    item.feed[name] = value
    with pytest.raises(FeedError, match=f"feed '{name}:0'"):
        validate(item)


def test_what_is_no_graph_is_refused():
    with pytest.raises(GrappleError, match="GraphDef"):
        validate("model.pb")
