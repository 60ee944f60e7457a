"""No command loses a model, an input, or what a folder holds."""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import grapple
from grapple.protos import MetaGraphDef
from tests.cli import samples

MODEL = Path(__file__).parents[1] / "stored" / "model"
WRITERS = [
    "optimize a.pb --passes nope -o",  # The refusal comes before the passes are even looked up.
    "yield -o",
    "run a.pb -o",
    "verify a.pb wrong.pb --save-feed",
]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def models(saved):
    graph = samples.scaled().graph
    shutil.copytree(MODEL, "model")
    shutil.copytree(MODEL / "variables", "training")
    Path("training/checkpoint").write_text('model_checkpoint_path: "variables"\n')
    Path("model/assets").mkdir()
    Path("model/assets/words.txt").write_text("a\nb\n")
    Path("elsewhere.txt").write_text("c\n")
    Path("model/assets/linked.txt").symlink_to("../../elsewhere.txt")
    Path("link.txt").symlink_to("model/assets/words.txt")
    samples.save_graph(graph, "graph.pb")
    samples.save_graph(MetaGraphDef(graph_def=graph), "graph.meta")
    Path("graph.pbtxt").write_text(str(graph))
    Path("future.pbtxt").write_text("node { new_field: 1 }")
    Path("weights.bin").write_bytes(np.arange(9.0).tobytes())
    with zipfile.ZipFile("net.keras", "w") as archive:
        archive.writestr("metadata.json", "{}")


@pytest.mark.parametrize("command", WRITERS)
def test_a_model_is_never_overwritten(refused, models, command):
    before = contents()
    for path, what in {
        "graph.pb": "a GraphDef",
        "graph.pbtxt": "a GraphDef",
        "graph.meta": "a MetaGraphDef",
        "future.pbtxt": "may be a model",
        "weights.bin": "may be a model",
        "net.keras": "a Keras model",
        "model/saved_model.pb": "SavedModel",
        "model/saved_model.pbtxt": "SavedModel",
        "model/variables/variables.index": "SavedModel",
        "training/../model/assets/words.txt": "SavedModel",
        "model/assets/linked.txt": "SavedModel",
        "link.txt": "SavedModel",
        "training/variables.data-00000-of-00001": "checkpoint",
        "training/checkpoint": "checkpoint",
    }.items():
        assert what in refused(command, path), path
    assert contents() == before


def test_an_input_is_not_replaced_by_another_kind_of_file(refused, saved):
    np.savez("feed.npz", **samples.scaled().feed)
    os.link("feed.npz", "same.npz")
    Path("picture.svg").symlink_to("a.pb")
    Path("tool.sh").write_text("cp $1 $2")
    Path("mine.py").write_text("def p(item): return item")
    before = contents()
    assert "an item" in refused("run a.pb -o ./a.pb")
    assert "an item" in refused("verify a.pb wrong.pb --save-feed wrong.pb")
    assert "an item" in refused("show a.pb -o picture.svg")
    assert "an input" in refused("run a.pb --feed feed.npz -o same.npz")
    assert "an .npz file" in refused("optimize a.pb --feed feed.npz -o feed.npz")
    assert "an input" in refused("optimize a.pb -o tool.sh --passes", "exec:sh tool.sh {in} {out}")
    assert "Python source" in refused("optimize a.pb --passes mine:p -o mine.py")
    assert contents() == before


def test_a_command_replaces_its_own_kind_of_file(cli, saved):
    for _ in range(2):
        cli("run a.pb -o out.npz")
        cli("verify a.pb wrong.pb --save-feed feed.npz", status=1)
        cli("yield -o staged.pbtxt")
        for suffix in "svg", "dot", "html":
            cli(f"show a.pb -o picture.{suffix}")
    cli("optimize staged.pbtxt -o staged.pbtxt")
    assert len(grapple.load("staged.pbtxt").graph.node) == 6


def test_yield_takes_only_a_new_or_empty_folder(cli, refused, saved):
    Path("items").mkdir()
    cli("yield --yielder random --count 3 -o items")
    before = contents()
    for line in "yield a.pb items -o items", "yield --count 2 -o new/../items", "yield -o items/":
        assert "already holds item_00000.pb" in refused(line)
    assert contents() == before


def test_yield_does_not_read_what_it_writes(cli, saved):
    Path("z").mkdir()
    assert len(cli("yield . -o z --json").json["items"]) == 3


def test_yield_refuses_a_missing_file_before_it_writes(refused, saved):
    assert refused("yield a.pb wrong.pb typo.pb -o out") == "typo.pb: No such file or directory"
    assert not Path("out").exists()
