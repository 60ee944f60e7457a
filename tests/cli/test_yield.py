"""`grapple yield`."""

from pathlib import Path

import pytest

import grapple
from grapple import yielders
from grapple.files.writing import serialize
from tests.cli import samples

Trivial, Random = yielders.TrivialTestGraphInputYielder, yielders.RandomGraphYielder


def test_the_item_goes_to_stdout_as_text(cli):
    result = cli("yield --stages 3 --width 4")
    assert (result.data, result.err) == (serialize(next(iter(Trivial(3, 4))), text=True), "")


def test_the_module_is_the_same_command_and_loads_no_layer_that_it_does_not_need(cli):
    process = samples.start("grapple.yield", environment={"PYTHONPROFILEIMPORTTIME": "1"})
    out, err = process.communicate()
    assert (process.returncode, out) == (0, cli("yield").data)
    loaded = {line.rpartition("|")[2].strip() for line in err.decode().splitlines()}
    assert "numpy" in loaded
    heavy = {"grapple.ops", "networkx", "scipy", "rich", "hypothesis", "jinja2", "tensorflow"}
    assert loaded.isdisjoint({*heavy, "ml_dtypes"})


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--stages 0 --width 1 --tensor-size -1", lambda: Trivial(0, 1, -1)),
        ("--queue --seed 4", lambda: Trivial(3, 4, insert_queue=True, seed=4)),
        ("--devices /a,/b --devices /c", lambda: Trivial(3, 4, device_names=["/a", "/b", "/c"])),
        ("--unary-op Sign", lambda: Trivial(3, 4, unary_op="Sign")),
        ("--yielder random --seed 2 --num-ops 4", lambda: Random(2, 4)),
        (
            "--yielder random --ops Neg,Mul --dtypes float64 --features devices",
            lambda: Random(ops=["Neg", "Mul"], dtypes=["float64"], features=["devices"]),
        ),
        ("--yielder random --pattern p.py:P", lambda: Random(patterns=[samples.scaled()])),
        ("--yielder random --model a.pb", lambda: Random(model=samples.scaled())),
        ("--yielder power-iteration --use-gpu", lambda: yielders.PowerIterationYielder(True)),
        ("--yielder adam --size 5 --seed 1", lambda: yielders.TrainingYielder("adam", 5, 1)),
        ("--yielder sdca --preset small --examples 3", lambda: yielders.SdcaYielder("small", 3)),
        ("--yielder files a.pb", lambda: [samples.scaled()]),
        ("a.pb", lambda: [samples.scaled()]),
    ],
)
def test_each_flag_reaches_its_yielder(cli, saved, flags, expected):
    Path("p.py").write_text("from tests.cli.samples import scaled\nP = scaled()")
    assert cli(f"yield {flags} -o out.pb")[1:] == (b"", "")
    assert grapple.load("out.pb") == next(iter(expected()))


def test_several_items_go_into_a_folder(cli):
    rows = cli("yield --yielder random --count 3 -o new/items --json").json["items"]
    assert [row["path"] for row in rows] == [f"new/items/item_0000{i}.pb" for i in range(3)]
    assert [grapple.load(row["path"]) for row in rows] == [Random()[i] for i in range(3)]
    assert cli("yield -o one/ --json").json["path"] == "one/item_00000.pb"


def test_several_items_on_stdout_are_told_apart(cli):
    one = cli("yield").out
    assert cli("yield --count 2").out == f"# item 0\n{one}# item 1\n{one}"


def test_files_are_skipped_aloud(cli, saved):
    Path("b.txt").write_text("")
    result = cli("yield . --check")
    assert result.err == "skipped b.txt: the file is empty\n"
    assert [line.split(":")[0] for line in result.out.splitlines()] == ["scaled"] * 3
    assert "there are no items" in cli("yield b.txt", status=2).err


def test_a_file_from_stdin(cli, saved):
    assert cli("yield -", stdin=saved.read_bytes()).data == serialize(samples.scaled(), text=True)


def test_check(cli):
    result = cli("yield --stages 3 --width 4 --check")
    assert result.out.startswith("ns:3/w:4/ts:10: 15 -> 6 nodes, identical")
    report = cli("yield --queue --check --passes pruning --json -o a.pb").json
    assert (report["kind"], report["path"]) == ("identical", "a.pb")
    assert report["nodes"] == len(grapple.load("a.pb").graph.node)


def test_check_reports_the_worst_item(cli, saved):
    line = f"yield wrong.pb a.pb --check --json --passes {samples.named(samples.make_wrong)}"
    report = cli(line, status=1).json
    assert [row["kind"] for row in report["items"]] == ["identical", "value"]
    assert report["kind"] == "value"


def test_check_with_a_tolerance(cli, saved):
    line = f"yield a.pb --check --passes {samples.named(samples.make_close)}"
    assert "rounding" in cli(line).out
    assert "rounding" in cli(f"{line} --tolerate exact", status=1).out


def test_check_of_a_graph_that_overflows(cli):
    assert "inconclusive" in cli("yield --stages 200 --width 4 --check", status=3).out


def test_check_on_tensorflow(tf, cli):
    assert cli("yield --queue --check --engine tensorflow --json").json["ok"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--yielder nope", "unknown yielder 'nope'; choose from trivial, random"),
        ("--yielder random --stages 2", "the yielder 'random' doesn't take --stages"),
        ("--yielder files", "the yielder 'files' needs PATHS"),
        ("--width 0", "the width at least 1"),
        ("--unary-op Cos", "Square or Sign, not 'Cos'"),
        ("--devices ,", "at least one device"),
        ("--yielder random --ops Nope", "'Nope'"),
        ("--yielder random --dtypes float9", "unknown dtype 'float9'"),
        ("--yielder random --features nope", "unknown feature 'nope'"),
        ("--yielder random --num-ops 0", "at least 1 op"),
        ("--yielder random --pattern gone.py:P", "can't load 'gone.py:P'"),
        ("--yielder sgd --size 0", "size must be a whole number"),
        ("--yielder sdca --preset huge", "unknown preset 'huge'"),
        ("--passes cse", "need --check"),
        ("--check --passes nope", "unknown pass 'nope'"),
        ("--count 2", "several items need a folder, and out.pb names a file"),
        (f"--count {2**70}", "several items need a folder"),
    ],
)
def test_bad_usage_leaves_the_output_alone(refused, flags, message):
    Path("out.pb").write_text("old")
    assert message in refused(f"yield {flags} -o out.pb")
    assert Path("out.pb").read_text() == "old"
