"""Damaged checkpoints give a clear error, never a wrong value. Nothing here needs TensorFlow."""

import os
import random
from contextlib import suppress

import numpy as np
import pytest

import grapple
from grapple.errors import FileError, GrappleError, LimitError
from grapple.files.checkpoint import read_checkpoint, whole
from grapple.files.checksum import crc32c, masked_crc32c
from grapple.files.table import read_table
from grapple.model import dtypes, tensors
from grapple.model.attrs import Function, ShapeAttr
from grapple.model.nodes import Node, Ref, encode_node, encode_nodes
from grapple.protos import MetaGraphDef
from grapple.protos.checkpoint_pb2 import BundleEntryProto, BundleHeaderProto, SavedTensorSlices

VALUES = {"text": np.array([b"one", b""], object), "w": np.arange(6, dtype=np.float32)}
INDEX, DATA = "model.index", "model.data-00000-of-00001"
HALVES = {b"\0w\0\1\1\1\x80\x83": (0, 3), b"\0w\0\1\1\1\x83\x83": (3, 3)}


def varints(*numbers):
    encoded = bytearray()
    for number in numbers:
        groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
        encoded += bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])
    return bytes(encoded)


def block(records):
    entries = [varints(0, len(key), len(value)) + key + value for key, value in records.items()]
    return b"".join(entries) + bytes(4) + (1).to_bytes(4, "little")


def sealed(content):
    return content + masked_crc32c(content).to_bytes(4, "little")


def table(content, compression=0):
    """A table of one block, with correct checksums whatever the block holds."""
    first = sealed(content + bytes([compression]))
    index = block({b"z": varints(0, len(content))})
    footer = varints(0, 0, len(first), len(index)).ljust(40, b"\0")
    return first + sealed(index + b"\0") + footer + bytes.fromhex("57fb808b247547db")


def bundle():
    """The records and the data of a checkpoint of VALUES, with `w` in two pieces."""
    records = {b"": BundleHeaderProto(num_shards=1)}
    records[b"w"] = BundleEntryProto(dtype="DT_FLOAT", shape={"dim": [{"size": 6}]})
    data = VALUES["w"].tobytes()
    for key, (start, length) in HALVES.items():
        records[b"w"].slices.add().extent.add(start=start, length=length)
        crc = masked_crc32c(data[4 * start : 4 * (start + length)])
        records[key] = BundleEntryProto(offset=4 * start, size=4 * length, crc32c=crc)
    checked = sealed(np.array([3, 0], "<u4").tobytes()) + b"one"
    text = varints(3, 0) + checked[8:]
    records[b"text"] = BundleEntryProto(dtype="DT_STRING", shape={"dim": [{"size": 2}]})
    records[b"text"].MergeFrom(
        BundleEntryProto(offset=len(data), size=len(text), crc32c=masked_crc32c(checked))
    )
    return records, data + text


def single_file():
    records = {b"": SavedTensorSlices()}
    for name, value in VALUES.items():
        piece = records.setdefault(name.encode(), SavedTensorSlices()).data
        piece.name = name
        piece.slice.extent.add()
        tensors.encode_tensor(value, piece.data)
        records[b""].meta.tensor.add(
            name=name, shape=piece.data.tensor_shape, type=piece.data.dtype
        )
    return records


def packed(records):
    return block({key: records[key].SerializeToString() for key in sorted(records)})


def model():
    """A graph whose saver restores VALUES in a function, as a SavedModel's does."""
    meta = MetaGraphDef(saver_def={"restore_op_name": "restore"})
    variables = [
        Node(name, "VarHandleOp", attrs={"dtype": value.dtype, "shape": ShapeAttr(value.shape)})
        for name, value in VALUES.items()
    ]
    attrs = {"f": Function("f"), "Tin": (dtypes.resource,) * 2, "Tout": ()}
    call = Node("restore", "StatefulPartitionedCall", (Ref("text"), Ref("w")), attrs)
    meta.graph_def.CopyFrom(encode_nodes([*variables, call]))
    function = meta.graph_def.library.function.add(signature={"name": "f"})
    for name, texts in {"file": "model", "keys": list(VALUES), "parts": ["", "6 0,6"]}.items():
        constant = Node(name, "Const", attrs={"value": tensors.as_tensor(texts)})
        encode_node(constant, function.node_def.add())
    inputs = ["file:output:0", "keys:output:0", "parts:output:0"]
    function.node_def.add(name="read", op="RestoreV2", input=inputs)
    for port, name in enumerate(VALUES):
        function.signature.input_arg.add(name=name, type="DT_RESOURCE")
        inputs = [name, f"read:tensors:{port}"]
        function.node_def.add(name=f"assign{port}", op="AssignVariableOp", input=inputs)
    return meta


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)


def restore(folder, checkpoint=None):
    return grapple.load(folder / "model.meta", ["^w"], checkpoint=checkpoint).variables


def is_intact(values):
    return {k: v.tolist() for k, v in values.items()} == {k: v.tolist() for k, v in VALUES.items()}


def mutated(data, rng):
    start = rng.randrange(len(data))
    patch = rng.choice([rng.randbytes(1), bytes([data[start] ^ 1 << rng.randrange(8)])] * 3 + [b""])
    huge = rng.random() < 0.1
    return data[:start] + (varints(rng.getrandbits(63)) if huge else patch) + data[start + 1 :]


@pytest.fixture
def folder(tmp_path):
    records, data = bundle()
    files = {INDEX: table(packed(records)), DATA: data, "model.meta": model().SerializeToString()}
    write(tmp_path, files)
    return tmp_path


def test_crc32c_of_any_length():
    assert crc32c(b"123456789") == 0xE3069283  # the standard's check value
    data, state = random.Random(0).randbytes(4100), 0xFFFFFFFF
    for length, byte in enumerate(data, 1):
        state ^= byte
        for _ in range(8):
            state = state >> 1 ^ 0x82F63B78 * (state & 1)
        if length % 1024 in (0, 1, 2, 3, 4, 1023):
            assert crc32c(data[:length]) == state ^ 0xFFFFFFFF


@pytest.mark.parametrize("name", ["model", INDEX, DATA, "model.meta", "."])
def test_every_name_of_a_checkpoint(folder, name):
    assert is_intact(restore(folder, folder / name))


def test_no_checkpoint_there(folder):
    with pytest.raises(FileError, match="absent: there is no such checkpoint"):
        restore(folder, folder / "absent")
    (folder / "empty").mkdir()
    with pytest.raises(FileError, match="empty: the folder holds no checkpoint"):
        restore(folder, folder / "empty")
    write(folder, {"notes.txt": b"text " * 20})
    with pytest.raises(FileError, match=r"notes\.txt: not a TensorFlow checkpoint"):
        restore(folder, folder / "notes.txt")


@pytest.mark.parametrize("name", [INDEX, DATA])
def test_a_lost_file(folder, name):
    (folder / name).unlink()
    with pytest.raises(FileError, match=f"{name}: .* missing"):
        restore(folder)
    if hasattr(os, "mkfifo"):
        os.mkfifo(folder / name)
        with pytest.raises(FileError, match=f"{name}: .* missing"):
            restore(folder)


@pytest.mark.parametrize("name", [INDEX, DATA, "model"])
def test_no_changed_or_lost_byte_changes_a_value(folder, name):
    if name == "model":
        (folder / INDEX).unlink()
        write(folder, {name: table(packed(single_file()))})
    assert is_intact(restore(folder))
    data = (folder / name).read_bytes()
    for index, byte in enumerate(data):
        write(folder, {name: data[:index]})
        with pytest.raises(FileError, match=f"{name}: .*cut short"):
            restore(folder)
        write(folder, {name: data[:index] + bytes([byte ^ 4]) + data[index + 1 :]})
        with suppress(FileError):
            assert is_intact(restore(folder))


@pytest.mark.parametrize("name", [INDEX, "model"])
def test_damage_behind_correct_checksums(folder, name):
    (folder / INDEX).unlink()
    content = packed(bundle()[0] if name == INDEX else single_file())
    rng, refused = random.Random(0), 0
    for _ in range(1000):
        write(folder, {name: table(mutated(content, rng))})
        try:
            assert restore(folder).keys() == VALUES.keys()
        except (FileError, LimitError):
            refused += 1
    assert refused > 500


def test_a_damaged_saver(folder):
    content, rng, restored = model().SerializeToString(), random.Random(0), 0
    for _ in range(1500):
        write(folder, {"model.meta": mutated(content, rng)})
        with suppress(GrappleError):
            restored += is_intact(restore(folder))
    assert 0 < restored < 1500


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        (b"", {"endianness": "BIG"}, "big-endian"),
        (b"", {"version": {"min_consumer": 2}}, "format version 2"),
        (b"text", {"shard_id": 1}, "in none of its data files"),
        (b"text", {"offset": 2**62}, "cut short"),
        (b"text", {"crc32c": 1}, "'text' fails its checksum"),
        (b"w", {"slices": [{"extent": [{"start": 1, "length": 1}]}]}, "piece of 'w' is missing"),
        (b"w", {"slices": [{"extent": [{"start": 5, "length": 2}]}]}, "outside its shape"),
    ],
)
def test_each_fault_is_named(folder, key, change, message):
    records, _ = bundle()
    records[key].MergeFrom(type(records[key])(**change))
    write(folder, {INDEX: table(packed(records))})
    with pytest.raises(FileError, match=message):
        restore(folder)


@pytest.mark.parametrize("key", ["w", "text"])
@pytest.mark.parametrize(("size", "error"), [(2**27, FileError), (2**60, LimitError)])
def test_a_size_that_the_files_dont_hold(folder, key, size, error):
    records, _ = bundle()
    records[key.encode()].shape.dim[0].size = size
    write(folder, {INDEX: table(packed(records))})
    tensor = read_checkpoint(folder)[key]
    with pytest.raises(error):
        tensor.read(whole(tensor.shape))


def test_a_single_file_may_not_leave_values_out(folder):
    records = single_file()
    del records[b"w"].data.data.float_val[-1]
    write(folder, {"old": table(packed(records))})
    with pytest.raises(FileError, match="old: the values of 'w' don't fit"):
        restore(folder, folder / "old")


@pytest.mark.parametrize("second", [(2, 3), (3, 2)])
def test_pieces_must_cover_their_tensor_once(folder, second):
    records = single_file()
    for start, length in [(0, 3), second]:
        piece = records.setdefault(b"w%d" % start, SavedTensorSlices()).data
        piece.name = "w"
        piece.slice.extent.add(start=start, length=length)
        piece.data.float_val.extend([1] * length)
    del records[b"w"]
    write(folder, {"old": table(packed(records))})
    with pytest.raises(FileError, match="old: the pieces of 'w' overlap or leave a gap"):
        restore(folder, folder / "old")


def test_a_restore_function_that_calls_itself(folder):
    meta = model()
    meta.graph_def.library.function[0].node_def.add(name="again", op="f", input=list(VALUES))
    write(folder, {"model.meta": meta.SerializeToString()})
    with pytest.raises(LimitError, match="nests calls"):
        restore(folder)


def test_snappy_blocks():
    value = b"ab" * 10 + b"x" * 70
    plain = block({b"k": value})
    pieces = [
        varints(len(plain)),
        bytes([5 << 2]) + plain[:6],  # 6 literal bytes, which end in "ab"
        bytes([2 << 2 | 1, 2]),  # then 6 bytes from 2 back, in each of the three forms of a copy
        bytes([5 << 2 | 2, 2, 0]),
        bytes([5 << 2 | 3, 2, 0, 0, 0]),
        bytes([60 << 2, 77]) + plain[-78:],  # a literal with its length in a byte of its own
    ]
    content, rng = b"".join(pieces), random.Random(0)
    assert read_table(table(content, compression=1)) == {b"k": value}
    with pytest.raises(FileError, match="compression method 2"):
        read_table(table(content, compression=2))
    for _ in range(500):
        with suppress(FileError):
            read_table(table(mutated(content, rng), compression=1))
