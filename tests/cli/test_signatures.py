"""A model's other signatures are kept and judged along with its first."""

from pathlib import Path

import pytest

import grapple
from grapple.expr import const, graph, op, placeholder
from grapple.protos import MetaGraphDef, SavedModel


def save_model(nodes, main_op=None, **signatures):
    meta = MetaGraphDef(graph_def=graph(*nodes))
    for key, (given, result) in signatures.items():
        signature = meta.signature_def[key]
        signature.inputs["in"].name, signature.outputs["out"].name = f"{given}:0", f"{result}:0"
    if main_op:
        meta.collection_def["saved_model_main_op"].node_list.value.append(main_op)
    Path("model").mkdir()
    Path("model/saved_model.pb").write_bytes(SavedModel(meta_graphs=[meta]).SerializeToString())


@pytest.fixture
def model():
    """`other` has an input of its own, and reads a variable that the main op sets."""
    handle = op.VarHandleOp(dtype="float32", shape=[], shared_name="v")
    setup = op.AssignVariableOp(handle, const(3.0), name="setup")
    z = op.Mul(op.Sin(placeholder("w", [2])), op.ReadVariableOp(handle, dtype="float32"), name="z")
    y = op.Neg(op.Identity(placeholder("x", [2])), name="y")
    save_model([y, z, setup], "setup", serving_default=("x", "y"), other=("w", "z"))


def sin_to_cos(item):
    for node in item.graph.node:
        node.op = "Cos" if node.op == "Sin" else node.op
    return item


def forget_signatures(item):
    item.meta.ClearField("signature_def")
    return item


@pytest.mark.parametrize("passes", ["default", "freeze,default", "grappler"])
def test_every_signature_is_kept(cli, model, passes, request):
    if passes == "grappler":
        request.getfixturevalue("tf")
    report = cli(f"optimize model --passes {passes} -o out.pb")
    assert "signatures checked: other, serving_default" in report.err
    assert cli("run out.pb --signature other").out == cli("run model --signature other").out
    assert cli("verify model out.pb --signature other --json").json["ok"]


def test_python_keeps_them_too(model):
    after = grapple.optimize(grapple.load("model"))
    assert set(after.meta.signature_def) == {"serving_default", "other"}
    assert {"z", "setup"} <= {node.name for node in after.graph.node}


def test_a_fault_in_another_signature_is_found(cli, model):
    wrong = f"--passes {__file__}:sin_to_cos"
    assert "value: signature 'other'" in cli(f"optimize model {wrong} -o out.pb", status=1).err
    assert not Path("out.pb").exists()
    assert "signature 'other'" in cli(f"yield model --check {wrong}", status=1).out
    cli(f"optimize model {wrong} --no-verify -o out.pb")
    assert "signature 'other'" in cli("verify model out.pb", status=1).out
    lost = cli(f"optimize model --passes {__file__}:forget_signatures -o out.pb", status=1)
    assert "lacks the signature 'other'" in lost.err


@pytest.mark.parametrize(("flag", "left"), [("--signature other", ["other"]), ("--fetch z", [])])
def test_naming_what_is_wanted_leaves_out_the_rest(cli, model, flag, left):
    cli(f"optimize model {flag} -o out.pb")
    after = grapple.load("out.pb")
    assert list(after.meta.signature_def) == left
    assert "y" not in {node.name for node in after.graph.node}


def test_a_signature_that_can_not_run_is_not_passed(cli):
    x = placeholder("x", [2])
    unset = op.ReadVariableOp(op.VarHandleOp(dtype="float32", shape=[]), dtype="float32")
    nodes = [op.Neg(x, name="y"), op.Mul(x, unset, name="z")]
    save_model(nodes, serving_default=("x", "y"), other=("x", "z"))
    assert "inconclusive: signature 'other'" in cli("optimize model -o out.pb", status=3).err
    assert not Path("out.pb").exists()
    cli("optimize model --signature serving_default -o out.pb")


def test_a_main_op_that_no_signature_needs_is_judged(cli):
    handle = op.VarHandleOp(dtype="float32", shape=[], shared_name="v")
    setup = op.AssignVariableOp(handle, op.Sin(const(3.0)), name="setup")
    save_model([op.Neg(placeholder("x", [2]), name="y"), setup], "setup", only=("x", "y"))
    cli("optimize model -o out.pb")
    line = f"optimize model --passes {__file__}:sin_to_cos -o out.pb"
    assert "main op 'setup'" in cli(line, status=1).err


@pytest.mark.parametrize("passes", ["default", "grappler"])
def test_what_another_signature_feeds_is_not_folded(cli, passes, request):
    if passes == "grappler":
        request.getfixturevalue("tf")
    y = op.Mul(placeholder("x", []), op.Neg(op.Abs(const(2.0), name="scale")), name="y")
    z = op.Neg(op.Exp(op.Sin(const(1.0), name="angle")), name="z")
    save_model([y, z], serving_default=("x", "y"), other=("angle", "z"))
    cli(f"optimize model --passes {passes} -o out.pb")
    after = grapple.load("out.pb", signature="other", feed={"angle": 0.0})
    assert grapple.evaluate(after) == [-1]


def test_a_variable_that_another_signature_writes_is_not_frozen(cli):
    x, count = placeholder("x", []), op.VariableV2(dtype="float32", shape=[], name="count")
    setup = op.Assign(count, const(0.0), name="setup")
    nodes = [op.Mul(x, count, name="y"), op.AssignAdd(count, x, name="z"), setup]
    save_model(nodes, "setup", serving_default=("x", "y"), other=("x", "z"))
    cli("optimize model --passes freeze -o out.pb")
    assert "count" in next(n for n in grapple.load("out.pb").graph.node if n.name == "y").input


def test_grappler_takes_a_model_whose_saver_calls_functions(tf, cli):
    stored = Path(__file__).parents[1] / "stored" / "model"
    assert cli("optimize --passes grappler -o out.pb --json", stored).json["ok"]
