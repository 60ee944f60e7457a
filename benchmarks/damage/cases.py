"""Writes a damaged file of each form. A case depends on its seed and its index alone."""

import ast
import io
import shutil
import zipfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

import grapple
from benchmarks.damage.mutations import mutate_bytes, mutate_fields, mutate_text
from grapple import GrapplerItem, yielders
from grapple.files.arrays import serialize_arrays
from grapple.files.item_format import to_meta_graph
from grapple.files.table import read_table
from grapple.protos import MetaGraphDef, QueueRunnerDef, SavedModel, TensorProto
from grapple.protos.checkpoint_pb2 import BundleEntryProto, BundleHeaderProto
from tests.files import test_checkpoint_damage as tables

_STORED = Path(__file__).resolve().parents[2] / "tests" / "stored"
# The collections whose bytes are messages themselves.
_NESTED = {
    "queue_runners": QueueRunnerDef,
    "grapple.feed_values": TensorProto,
    "grapple.variable_values": TensorProto,
}


class Case(NamedTuple):
    original: GrapplerItem
    path: Path
    feed: Path | None = None


@cache
def _fixed_items() -> list[GrapplerItem]:
    sources = [
        yielders.TrivialTestGraphInputYielder(2, 2, insert_queue=True),
        yielders.PowerIterationYielder(),
        yielders.TrainingYielder("adam", 4),
        yielders.SdcaYielder(examples=2),
    ]
    stored = [_STORED / "model", *sorted(_STORED.glob("v1-*"))]
    return [*(next(iter(source)) for source in sources), *map(grapple.load, stored)]


@cache
def _random_items() -> yielders.RandomGraphYielder:
    return yielders.RandomGraphYielder(num_ops=6)


def _item(rng: Random) -> GrapplerItem:
    if rng.random() < 0.3:
        return rng.choice(_fixed_items())
    return _random_items()[rng.randrange(1_000_000)]


def _damaged(original: Message, rng: Random, text: bool = False) -> bytes:
    message = type(original).FromString(original.SerializeToString())
    by_field = rng.random() < 0.7
    for _ in range(rng.choice([1, 1, 1, 2, 4]) if by_field else 0):
        if not (isinstance(message, MetaGraphDef) and _mutate_nested(message, rng)):
            mutate_fields(message, rng)
    if text:
        data = text_format.MessageToString(message).encode()
        return data if by_field else rng.choice([mutate_bytes, mutate_text])(data, rng)
    data = message.SerializeToString(deterministic=True)
    return data if by_field else mutate_bytes(data, rng)


def _mutate_nested(meta: MetaGraphDef, rng: Random) -> bool:
    """Now and then changes a message inside a collection, and says whether it did."""
    key = rng.choice(list(_NESTED))
    values = meta.collection_def[key].bytes_list.value if key in meta.collection_def else []
    if not values or rng.random() < 0.5:
        return False
    position, inner = rng.randrange(len(values)), _NESTED[key]()
    try:
        inner.ParseFromString(values[position])
    except DecodeError:  # An earlier change got there first.
        return False
    mutate_fields(inner, rng)
    values[position] = inner.SerializeToString()
    return True


def _graph_file(folder: Path, rng: Random, whole: bool, text: bool) -> Case:
    item, path = _item(rng), folder / ("case.pbtxt" if text else "case.pb")
    path.write_bytes(_damaged(to_meta_graph(item) if whole else item.graph, rng, text))
    return Case(item, path)


def _stored_model(folder: Path) -> Case:
    path = shutil.copytree(_STORED / "model", folder / "model")
    return Case(grapple.load(path), path)


def _saved_model(folder: Path, rng: Random) -> Case:
    case = _stored_model(folder)
    file = case.path / "saved_model.pb"
    model = SavedModel.FromString(file.read_bytes())
    model.meta_graphs[0].ClearField("object_graph_def")  # Unread, and it would take most changes.
    model.meta_graphs[0].meta_info_def.ClearField("stripped_op_list")
    file.write_bytes(_damaged(model, rng))
    return case


def _checkpoint(folder: Path, rng: Random) -> Case:
    case = _stored_model(folder)
    file = rng.choice(sorted((case.path / "variables").iterdir()))
    if rng.random() < 0.4:
        file.write_bytes(mutate_bytes(file.read_bytes(), rng))
        return case
    # With checksums that fit, so that the damage gets past them.
    index = file.with_suffix(".index")
    records = read_table(index.read_bytes())
    key = rng.choice(sorted(records))
    kind = BundleEntryProto if key else BundleHeaderProto
    records[key] = _damaged(kind.FromString(records[key]), rng)
    index.write_bytes(tables.table(tables.block(records)))
    return case


def _feeds(folder: Path, rng: Random) -> Case:
    arrays = {}
    while not arrays:
        item = _item(rng)
        arrays = {name: x for name, x in item.tensor_feed().items() if x.dtype != object}
    grapple.save(item, folder / "item.pb")
    with zipfile.ZipFile(io.BytesIO(serialize_arrays(arrays))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    inside = rng.random() < 0.6
    if inside:
        name = rng.choice(list(members))
        members[name] = rng.choice([mutate_bytes, _mutate_header])(members[name], rng)
    buffer = io.BytesIO()
    method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    data = buffer.getvalue()
    (folder / "feed.npz").write_bytes(data if inside else mutate_bytes(data, rng))
    return Case(item, folder / "item.pb", folder / "feed.npz")


def _mutate_header(member: bytes, rng: Random) -> bytes:
    """Changes one field of the Python literal that an .npy file starts with."""
    start, end = member.index(b"{"), member.index(b"\n", 10)
    header = ast.literal_eval(member[start:end].decode())
    choices = {
        "descr": ["|O", "|S0", "<U1", "|V2", "|V0", ">f4", "<f16", "<M8[s]", [("a", "<i4")], "|b1"],
        "shape": [(), (0,), (-1,), (1,) * 40, (2**40,), (0, 2**70), (2**31, 2**31), (True,), "a"],
        "fortran_order": [True, None],
    }
    key = rng.choice(["descr", "descr", "shape", "shape", "fortran_order"])
    text = repr(header | {key: rng.choice(choices[key])}).encode() + b"\n"
    return member[:8] + len(text).to_bytes(2, "little") + text + member[end + 1 :]


FORMS: dict[str, Callable[[Path, Random], Case]] = {
    "binary item": partial(_graph_file, whole=True, text=False),
    "text item": partial(_graph_file, whole=True, text=True),
    "binary GraphDef": partial(_graph_file, whole=False, text=False),
    "text GraphDef": partial(_graph_file, whole=False, text=True),
    "SavedModel": _saved_model,
    "checkpoint": _checkpoint,
    "feeds": _feeds,
}
_TURNS = [*FORMS, "binary item", "binary item", "binary GraphDef"]


def form_of(index: int) -> str:
    return _TURNS[index % len(_TURNS)]


def write_case(folder: Path, seed: int, index: int) -> Case:
    return FORMS[form_of(index)](folder, Random(f"{seed}/{index}"))
