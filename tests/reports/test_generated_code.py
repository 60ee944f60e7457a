import ast
import runpy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis.vendor.pretty import pretty

import grapple
from grapple.expr import assemble, const, function, item, op, placeholder, tensor
from grapple.model import dtypes
from grapple.reports import reproducers
from grapple.reports.code import item_expression
from grapple.reports.reproducers import regression_test
from grapple.targets.protocol import Script
from grapple.verifier.verdict import Verdict
from grapple.yielders.workloads.trivial import TrivialTestGraphInputYielder

HOSTILE = "\"\"\"''' \\ \n\r\x00\u2028 </script> {{ 1 }} größe\nraise SystemExit(9) # \\"
VALUE = Verdict("value", "an output differs")


def rebuilt(original, form="assemble"):
    source = item_expression(original)
    assert source.startswith(f"grapple.expr.{form}(")
    assert eval(source, {"grapple": grapple}) == original
    return source


def staged():
    return next(iter(TrivialTestGraphInputYielder(2, 2, 3, True, ["/CPU:0", "/CPU:1"])))


def stateful():
    a = placeholder("a", None)
    handle = op.VarHandleOp(dtype="float32", shape=[2], shared_name="v", name="v")
    old = op.VariableV2(dtype="float32", shape=[], name="old")
    queue = op.FIFOQueueV2(component_types=["float32"], name="queue")
    noise = op.RandomUniform([2], dtype="float32")
    doubled = op.PartitionedCall([noise * old], f=function("double", [a], [a + a]))
    update = op.AssignAddVariableOp(handle, doubled)
    read = op.ReadVariableOp(handle, dtype="float32").after(update)
    made = item(
        read, op.QueueEnqueueV2(queue, [read]), init=[op.Assign(old, 3.0)], keep=[op.NoOp()]
    )
    made.variables = {"v": np.array([10, 20], np.float32)}
    return made


def test_an_expression_has_a_line_per_node_and_no_default_attrs():
    x = placeholder("x", [1, 1], value=[[0.1]])
    source = rebuilt(item(op.MatMul(x, x, transpose_b=True, name="y")))
    assert source.splitlines()[1:4] == [
        "    ('x', 'Placeholder', [], {'dtype': 'float32', 'shape': [1, 1]}),",
        "    ('y', 'MatMul', ['x', 'x'], {'T': 'float32', 'transpose_b': True}),",
        "    feed={'x': ('float32', [[0.1]])},",
    ]


@pytest.mark.parametrize("dtype", dtypes.NUMBERS, ids=dtypes.name)
def test_values_are_exact(dtype):
    noise = np.frombuffer(np.random.default_rng(0).bytes(600 * dtype.itemsize), dtype)
    values = [noise, noise[:3], noise[0], np.zeros((0, 3), dtype), np.ones((9, 9), dtype)]
    if dtypes.is_inexact(dtype):
        values.append(np.array([-0.0, np.nan, -np.nan, np.inf, -np.inf, 0.1, 1e-40]).astype(dtype))
    feeds = [placeholder(f"x{i}", value=value) for i, value in enumerate(values)]
    source = rebuilt(item(*feeds, *map(const, values)))
    assert dtype not in dtypes.FLOATS or "[-0.0, 'nan', '-nan', 'inf', '-inf', 0.1" in source


def test_state_functions_runners_and_loops_come_back():
    rebuilt(stateful())
    rebuilt(staged())
    merge = op.Merge([op.Enter(0.0, frame_name="loop"), tensor("next")])
    switch = op.Switch(merge, op.LoopCond(merge < 3))
    rebuilt(item(op.Exit(switch[0]), extra=[op.NextIteration(switch[1] + 1, name="next")]))


def test_invalid_graphs_unknown_ops_and_hostile_text_come_back():
    odd = item(const([b"\xff\x00", HOSTILE.encode()]), const(True), id=HOSTILE + "\udcff")
    node = odd.graph.node.add(name=HOSTILE, op=HOSTILE, input=["^a", HOSTILE], device=HOSTILE)
    node.attr[HOSTILE].s = b"\xff'"
    node.attr["type"].type = 1
    node.attr["unset"].SetInParent()
    odd.graph.node.add(name=HOSTILE, op="MatMul").attr["T"].i = 3
    odd.graph.node.add(name="noted").experimental_debug_info.original_node_names.append("a")
    odd.graph.versions.producer = 21
    odd.meta.meta_info_def.tags.append("serve")
    rebuilt(odd)


def test_a_large_item_is_packed_and_a_huge_one_is_only_named():
    rebuilt(assemble(*[(f"n{i}", "NoOp") for i in range(3000)]), "unpack")
    foreign = item(const(1.0))
    foreign.graph.node[0].MergeFromString(b"\xf8\x07\x01")  # a field of a later TensorFlow
    rebuilt(foreign, "unpack")
    huge = item(const(np.random.default_rng(0).random(200_000)))
    assert item_expression(huge).startswith(f"{huge!r}  # too large")


def test_hypothesis_prints_the_expression():
    assert eval(pretty(staged()), {"grapple": grapple}) == staged()


def test_a_regression_test_passes_its_arguments_on_unharmed(tmp_path, monkeypatch):
    calls = []
    recorder = SimpleNamespace(
        find_target=lambda name, test, root: (name, root),
        assert_preserves=lambda *args, **named: calls.append((args, named)),
    )
    monkeypatch.setitem(vars(grapple), "testing", recorder)
    options = {"engine": "tensorflow", "tolerate": "exact", "environment": {HOSTILE: HOSTILE}}
    grapple.save(staged(), tmp_path / "before.pbtxt")
    source = regression_test(HOSTILE, HOSTILE, Verdict("value", HOSTILE + "\udcff"), **options)
    (tmp_path / "test_it.py").write_text(source, encoding="utf-8")
    runpy.run_path(str(tmp_path / "test_it.py"))["test_the_pass_preserves_the_graph"]()
    assert calls == [(((HOSTILE, HOSTILE), staged()), options)]


def test_a_regression_test_fails_until_the_pass_is_fixed(tmp_path):
    grapple.save(item(-placeholder("x", [2])), tmp_path / "before.pbtxt")

    def run(op_name):
        source = tmp_path / f"pass_{op_name}.py"
        source.write_text(
            "def rewrite(item):\n"
            "    item = item.copy()\n"
            f"    item.graph.node[1].op = {op_name!r}\n"
            "    return item\n"
        )
        options = {"engine": "reference", "tolerate": "rounding", "environment": {}}
        (tmp_path / "test_it.py").write_text(
            regression_test(f"{source}:rewrite", ".", VALUE, **options)
        )
        runpy.run_path(str(tmp_path / "test_it.py"))["test_the_pass_preserves_the_graph"]()

    with pytest.raises(AssertionError, match="value"):
        run("Abs")
    run("Neg")


def tensorflow_script(subject, verdict, optimizers, environment):
    kind = Script("tensorflow_script", {"optimizers": optimizers, "config": "", "libraries": []})
    return reproducers.script(kind, subject, verdict, environment)


def script(*arguments):
    namespace = {"__name__": "script"}
    exec(tensorflow_script(*arguments, {}), namespace)
    return namespace


def test_a_script_shows_a_real_fault_with_tensorflow_alone(tf, tmp_path):
    x = placeholder("x", value=[1.0, 2.0])
    underflow = Verdict("nonfinite", "differs", feed={"x": np.array([-200, 0], np.float32)})
    source = tensorflow_script(
        item(op.Log(op.Softmax(x))), underflow, ["arithmetic"], {"TF_ENABLE_ONEDNN_OPTS": "0"}
    )
    assert "grapple" not in source.replace("grappler", "")
    (tmp_path / "show.py").write_text(source)
    done = subprocess.run([sys.executable, "show.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "out: DIFFERS" in done.stdout) == (1, True), done.stderr


@pytest.mark.parametrize("make", [staged, stateful])
def test_a_script_passes_a_sound_rewrite(tf, make, capsys):
    assert script(make(), VALUE, [])["main"]() == 0
    assert "in step 3: agrees" in capsys.readouterr().out


def test_a_script_keeps_grappler_from_folding_a_fed_constant(tf):
    c = const([0.0, 0.0])
    made = script(item(c + 1, feed={c: [np.nan, 5]}), VALUE, ["constfold"])
    assert made["main"]() == 0


def test_a_script_fails_on_a_lost_update_a_broken_graph_and_an_error(tf, capsys):
    made = script(stateful(), Verdict("effect", "the read no longer waits"), [])

    def drop_controls(graph):
        result = type(graph).FromString(graph.SerializeToString())
        for node in result.node:
            node.input[:] = [name for name in node.input if name[0] != "^"]
        return result

    for optimize, sign in [
        (drop_controls, "variable v: DIFFERS"),
        (lambda graph: type(graph)(node=graph.node[1:]), "after Grappler fails"),
        (lambda graph: 1 / 0, "Grappler fails: ZeroDivisionError"),
    ]:
        made["optimize"] = optimize
        assert made["main"]() == 1
        assert sign in capsys.readouterr().out


def test_a_script_holds_hostile_text_and_exact_feeds(tf):
    feed = {
        "a": np.array([-0.0, np.nan, 0.1]).astype(dtypes.bfloat16),
        "b": np.array([b"\xff\x00", HOSTILE.encode()], object),
        "c": np.array([complex(-0.0, np.inf)], np.complex64),
        "d": np.zeros((0, 2), np.uint64),
    }
    odd = item(*(placeholder(name, value=value) for name, value in feed.items()))
    odd.graph.node.add(name=HOSTILE, op="NoOp", device=HOSTILE).attr["_s"].s = b"\xff'''\\"
    verdict = Verdict("effect", HOSTILE + "\udcff")
    made = script(odd, verdict, [HOSTILE])
    assert made["text_format"].Parse(made["GRAPH"], grapple.protos.GraphDef()) == odd.graph
    assert made["OPTIMIZERS"] == [HOSTILE]
    assert item(feed=made["FEEDS"]) == item(feed={f"{k}:0": v for k, v in feed.items()})
    tree = ast.parse(tensorflow_script(odd, verdict, [], {HOSTILE: HOSTILE}).encode())
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(tree))


def test_a_script_shows_a_lost_order_although_the_values_agree(tf):
    variable = op.VarHandleOp(dtype="float32", shape=[], name="v")
    write = op.AssignAddVariableOp(variable, 0.0, name="write")
    read = op.ReadVariableOp(variable, dtype="float32", name="read").after(write)
    before = item(read, write, init=[op.AssignVariableOp(variable, 1.0)])
    after = before.copy()
    del next(node for node in after.graph.node if node.name == "read").input[1]
    made = script(before, grapple.verify(before, after), [])
    for graph, status in (before.graph, 0), (after.graph, 1):
        made["optimize"] = lambda original, g=graph: type(original).FromString(
            g.SerializeToString()
        )
        assert made["main"]() == status


def test_a_script_shows_a_subtle_fault(tf):
    x = placeholder("x", [4])
    before, after = item(x * 2), item(x * 2.00004)
    made = script(before, grapple.verify(before, after), [])
    made["optimize"] = lambda original: type(original).FromString(after.graph.SerializeToString())
    assert made["main"]() == 1
