"""`grapple optimize` and `grapple verify`."""

from pathlib import Path

import numpy as np
import pytest

import grapple
from grapple.expr import const, item, op, placeholder
from tests.cli import samples
from tests.cli.samples import Y, named, y_of


def ops_of(path):
    return sorted(node.op for node in grapple.load(path).graph.node)


def test_optimize_talks_on_stderr(cli, saved):
    result = cli("optimize a.pb -o b.pbtxt")
    assert result.out == ""
    assert result.err.startswith("5 -> 3 nodes\n  constfold: ")
    assert result.err.splitlines()[-1].startswith("identical: ")
    assert Path("b.pbtxt").read_text().startswith("graph_def {")
    assert ops_of("b.pbtxt") == ["Const", "Mul", "Placeholder"]


def test_optimize_in_a_pipe_and_in_place(cli, saved):
    piped = cli("optimize - -o -", stdin=saved.read_bytes()).data
    assert y_of(cli("run - --json", stdin=piped)) == Y
    cli("optimize a.pb -o a.pb")
    assert cli("yield a.pb").data == piped


def test_optimize_as_json(cli, saved):
    result = cli("optimize a.pb --passes pruning,constfold -o b.pb --json")
    report = result.json
    assert (report["kind"], report["written"], result.err) == ("identical", "b.pb", "")
    assert (report["nodes_before"], report["nodes_after"]) == (5, 3)
    assert list(report["rewrites"]) == ["constfold"]


@pytest.mark.parametrize(
    ("faulty", "flags", "kind"),
    [
        (samples.make_wrong, "", "value"),
        (samples.make_close, "--tolerate exact", "rounding"),
        (samples.lose_fetch, "", "error"),
        (samples.throw, "", "crash"),
        (samples.throw, "--no-verify", "crash"),
        (samples.hang, "--timeout 0.5", "crash"),
    ],
)
def test_optimize_writes_only_what_passed(cli, saved, faulty, flags, kind):
    Path("b.pb").write_text("old")
    report = cli(f"optimize a.pb --passes {named(faulty)} {flags} -o b.pb --json", status=1).json
    assert (report["kind"], report["ok"], report["written"]) == (kind, False, None)
    assert Path("b.pb").read_text() == "old"


def test_no_verify(cli, saved):
    line = f"optimize a.pb --passes {named(samples.make_wrong)} -o b.pb"
    assert cli(line, status=1).err.endswith("nothing was written\n")
    assert cli(f"{line} --no-verify").err.endswith("not verified\n")
    assert y_of(cli("run b.pb --json")) == [6, -12]


def test_verify_each_sees_a_fault_that_a_later_pass_undoes(cli, saved):
    line = f"optimize a.pb --passes {named(samples.make_wrong)},{named(samples.make_right)} -o b.pb"
    cli(line)
    assert cli(f"{line} --verify-each --json", status=1).json["blame"]["pass"] == "make_wrong"


def test_fast_math(cli):
    x = placeholder("x", value=[1, np.inf], dtype="float32")
    grapple.save(item(op.Mul(x, const([0.0, 0.0]))), "a.pb")
    cli("optimize a.pb -o strict.pb")
    assert cli("optimize a.pb --fast-math -o fast.pb --json").json["tolerate"] == "fast-math"
    assert ("Mul" in ops_of("strict.pb"), "Mul" in ops_of("fast.pb")) == (True, False)
    assert cli("verify a.pb fast.pb --json", status=1).json["kind"] == "nonfinite"
    cli("verify a.pb fast.pb --tolerate fast-math")


def test_a_pass_in_a_file_may_print(cli, saved):
    Path("my pass.py").write_text("def keep(item):\n    print('noise')\n    return item.graph")
    assert cli("optimize a.pb -o - --passes", "my pass.py:keep").data == cli("yield a.pb").data


def test_a_tool_as_a_pass(cli, saved):
    cli("optimize a.pb -o b.pb --passes", "constfold,exec:cp {in} {out}")
    assert ops_of("b.pb") == ["Const", "Mul", "Placeholder"]
    failing = samples.python_tool("import sys; sys.exit('it broke')")
    assert "status 1: it broke" in cli("optimize a.pb -o b.pb --passes", failing, status=1).err


def test_grappler_and_the_tensorflow_engine(tf, cli, saved):
    cli("optimize a.pb --passes grappler:constfold,dependency -o b.pb")
    assert "AddV2" not in ops_of("b.pb")
    cli("optimize a.pb --engine tensorflow -o c.pb")
    cli("verify a.pb b.pb --engine tensorflow")
    assert cli("verify a.pb wrong.pb --engine tensorflow", status=1).out.startswith("value: ")


@pytest.mark.parametrize(
    ("rest", "status", "kind"),
    [
        ("a.pb", 0, "identical"),
        ("close.pb", 0, "rounding"),
        ("close.pb --tolerate exact", 1, "rounding"),
        ("wrong.pb", 1, "value"),
        ("wrong.pb --fetch one", 0, "identical"),
        ("close.pb --fetch factor", 1, "error"),
    ],
)
def test_verify(cli, saved, rest, status, kind):
    result = cli(f"verify a.pb {rest}", status=status)
    assert (result.out.split(":")[0], result.err) == (kind, "")
    assert cli(f"verify a.pb {rest} --json", status=status).json["kind"] == kind


def test_either_graph_may_be_bare_and_come_from_stdin(cli, saved):
    bare = samples.scaled(5.0).graph.SerializeToString()
    for line in "verify a.pb -", "verify - a.pb":
        assert cli(f"{line} --json", stdin=bare, status=1).json["diverges_at"] == "addend"


def test_an_invalid_rewrite_is_a_fault_and_not_bad_input(cli, saved):
    broken = samples.scaled().graph
    broken.node[-1].input[0] = "gone"
    samples.save_graph(broken, "b.pb")
    assert "'gone'" in cli("verify a.pb b.pb", status=1).out


def test_an_original_that_fails_is_inconclusive(cli):
    grapple.save(item(op.Reshape(placeholder("x", None, value=[1.0, 2.0]), [97])), "a.pb")
    assert cli("verify a.pb a.pb", status=3).out.startswith("inconclusive: the original fails")
    cli("optimize a.pb -o b.pb", status=3)
    assert not Path("b.pb").exists()


def test_the_feeds_that_failed_can_be_replayed(cli):
    x = placeholder("x", [4], value=np.float32([1, 2, 3, 4]))
    grapple.save(item(op.Identity(x, name="y")), "a.pb")
    grapple.save(item(op.Abs(x, name="y")), "b.pb")
    cli("verify a.pb a.pb --save-feed feed.npz")
    assert not Path("feed.npz").exists()
    cli("verify a.pb b.pb --save-feed feed.npz", status=1)
    before, after = (y_of(cli(f"run {name}.pb --feed feed.npz --json")) for name in "ab")
    assert before != after
    feeds = [cli(f"verify a.pb b.pb --seed {s} --json", status=1).json["feed"] for s in (1, 1, 2)]
    assert feeds[0] == feeds[1] != feeds[2]


def test_a_saved_model_is_frozen_and_verified(cli):
    cli("optimize --passes freeze,default -o frozen.pb", samples.MODEL)
    assert "w/frozen" in [node.name for node in grapple.load("frozen.pb").graph.node]
    assert cli("verify --json", samples.MODEL, "frozen.pb").json["ok"]
    assert cli("verify --json", samples.MODEL, samples.MODEL).json["ok"]
