"""What a graph pass can see and do."""

import dataclasses
import gc

import networkx as nx
import numpy as np
import pytest

import grapple
from grapple import ops
from grapple.expr import item, op, placeholder
from grapple.ops.signature import Signature
from grapple.rules import Rewriter, graph_pass
from grapple.testing import assert_graphs_equal, assert_op_counts, assert_preserves
from grapple.yielders import TrivialTestGraphInputYielder
from tests.passes.structures import counter, loop_item

x = placeholder("x", [2])


def on(op_name, edit):
    @graph_pass("edit")
    def sweep(graph):
        for node in graph:
            if node.op == op_name and not graph.log and graph.permit("edit", node):
                edit(graph, node)

    return sweep


@pytest.mark.parametrize(
    "edit",
    [
        lambda g, n: g.replace(dataclasses.replace(n, attrs=n.attrs | {"alpha": 0.5})),
        lambda g, n: g.replace(n, op.LeakyRelu(n.inputs[0], alpha=0.5)),
    ],
)
def test_an_edit_takes_effect(edit):
    after = on("LeakyRelu", edit)(item(op.LeakyRelu(x)))
    assert_graphs_equal(after, item(op.LeakyRelu(x, alpha=0.5)))


def test_a_node_with_another_op_takes_effect():
    to_abs = on("Neg", lambda g, n: g.replace(dataclasses.replace(n, op="Abs")))
    assert_op_counts(to_abs(item(-x)), Abs=1, Neg=0)


@pytest.mark.parametrize(
    "statement",
    [
        "n.op = 'Abs'",
        "n.device = '/CPU:1'",
        "n.inputs = n.inputs[::-1]",
        "n.attrs['T'] = None",
        "n.attrs.update(T=None)",
        "g.constant(n.inputs[1])[...] = 7",
        "g.nodes[n.name] = n",
        "g.digraph.remove_node(n.name)",
        "g.dag.remove_node(n.name)",
        "g.rewire(n, controls=['out'])",
        "g.replace(n, op.Abs(n))",
    ],
)
def test_any_other_edit_raises(statement):
    edit = on("Sub", lambda g, n: exec(statement, {"g": g, "n": n, "op": op}))
    with pytest.raises(grapple.GrappleError, match="pass 'edit' raised"):
        edit(item(x - [1.0, 2.0]))


def test_a_replacement_waits_for_what_the_node_did():
    variable, init = counter()
    write = op.AssignAddVariableOp(variable, 1.0)
    before = item(op.ZerosLike(op.Neg(x).after(write)), init=[init])
    assert_op_counts(
        assert_preserves(on("ZerosLike", lambda g, n: g.replace(n, op.Fill([2], 0.0))), before),
        Fill=1,
    )


@pytest.mark.parametrize(
    "edit",
    [
        lambda g, n: g.replace(n, g.tensor(n.inputs[0]) * -1),
        lambda g, n: g.rewire(n, [op.Mul(n.inputs[0], 1)]),
        lambda g, n: g.rewire(n, [g.add(op.Mul(n.inputs[0], 1))]),
    ],
)
def test_expressions_work_inside_a_loop(edit):
    before = loop_item(x, lambda value, *_: -op.Sin(value))
    assert_op_counts(assert_preserves(on("Neg", edit), before), Mul=1)


def test_the_view_is_acyclic_and_has_ports():
    assert nx.is_directed_acyclic_graph(Rewriter(loop_item(x, lambda value, *_: -value)).dag)
    halves = op.Split(0, x, num_split=2, name="s")
    dag = Rewriter(item(op.Sub(halves[1], halves[0], name="y").after(x))).dag
    assert [(a, e["port"], e["index"], e["control"]) for a, _, e in dag.in_edges("y", True)] == [
        ("s", 1, 0, False),
        ("s", 0, 1, False),
        ("x", None, None, True),
    ]
    assert nx.immediate_dominators(dag, "x")["y"] == "x"


def test_a_users_pass_runs_under_the_users_collector():
    seen, staged = [], next(iter(TrivialTestGraphInputYielder(2500, 1)))
    grapple.optimize(staged, ["cse", graph_pass("look")(lambda _: seen.append(gc.get_threshold()))])
    assert set(seen) == {gc.get_threshold()}


@pytest.mark.parametrize("name", ["PlaceholderScale", "QueueTick", "RandomSwitchPrint"])
def test_an_ops_name_decides_nothing(name, monkeypatch):
    signature = Signature(
        "-> y: float32" if name == "QueueTick" else "x: float32 -> y: float32", {}
    )
    traits = ops.Trait.STATEFUL if name == "QueueTick" else ops.Trait.NONE
    record = ops.Op(name, signature, lambda *x: np.float32(sum(x) * 2), traits)
    monkeypatch.setitem(ops.all_ops(), name, record)
    after = assert_preserves("default", item(op[name](*[1.5] * len(signature.inputs)) + x))
    assert_op_counts(after, **{name: int(name == "QueueTick")})
