"""Reads the tensors in a TensorFlow checkpoint, and checks each against its checksum.

A bundle, the format since TensorFlow 0.12, is an index and data files of raw bytes. Before that,
one file held it all as protobuf. In both, a partitioned variable is one tensor stored in pieces.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from grapple.errors import FileError, GrappleError, LimitError
from grapple.files import checkpoint_paths
from grapple.files.checksum import masked_crc32c
from grapple.files.foreign import refuse_foreign, refuse_lfs_pointer
from grapple.files.reading import read_bytes
from grapple.files.table import Cursor, read_table
from grapple.limits import check_tensor_size
from grapple.model import dtypes, tensors
from grapple.model.dtypes import Array, DType
from grapple.protos import TensorProto, TensorShapeProto
from grapple.protos.checkpoint_pb2 import (
    BundleEntryProto,
    BundleHeaderProto,
    SavedTensorSlices,
    TensorSliceProto,
)

Region: TypeAlias = tuple[tuple[int, int], ...]  # a start and a stop for each axis

_BUNDLE_VERSION = 1


def whole(shape: tuple[int, ...]) -> Region:
    return tuple((0, size) for size in shape)


def region_shape(region: Region) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in region)


@dataclass
class SavedTensor:
    """What a checkpoint says of a tensor. Each piece is read when it is first needed."""

    file: Path
    key: str
    dtype: DType
    shape: tuple[int, ...]
    pieces: dict[Region, Callable[[], Array]] = field(default_factory=dict)

    def read(self, region: Region) -> Array:
        """A read-only part of the tensor, however it was partitioned when it was saved."""
        shape = region_shape(region)
        check_tensor_size([max(size, 1) for size in shape], self.dtype.itemsize)
        if region in self.pieces:
            return self.pieces[region]()
        commons = {piece: _intersect(region, piece) for piece in self.pieces}
        commons = {piece: common for piece, common in commons.items() if _volume(common)}
        check_tensor_size([sum(map(_volume, commons))], self.dtype.itemsize)
        if sum(map(_volume, commons.values())) == prod(shape):
            # Read first, so that memory goes only to elements that the files really hold.
            parts = {c: self.pieces[piece]()[_within(c, piece)] for piece, c in commons.items()}
            result, filled = tensors.zeros(shape, self.dtype), np.zeros(shape, bool)
            for common, part in parts.items():
                result[_within(common, region)] = part
                filled[_within(common, region)] = True
            if filled.all():
                result.setflags(write=False)
                return result
        raise FileError(f"{self.file}: the pieces of {self.key!r} overlap or leave a gap")


def _volume(region: Region) -> int:
    return prod(region_shape(region))


def _intersect(a: Region, b: Region) -> Region:
    return tuple((max(p[0], q[0]), max(p[0], q[0], min(p[1], q[1]))) for p, q in zip(a, b))


def _within(inner: Region, outer: Region) -> tuple[slice, ...]:
    return tuple(slice(p[0] - q[0], p[1] - q[0]) for p, q in zip(inner, outer))


def read_checkpoint(path: Path) -> dict[str, SavedTensor]:
    """The tensors by key. `path` is a prefix, one of the checkpoint's files, or its folder."""
    with _blaming(path):
        prefix = checkpoint_paths.locate(path)
        index = checkpoint_paths.index_file(prefix)
        files = [] if index.exists() else checkpoint_paths.single_files(prefix)
    if not files:
        with _blaming(index):
            return _Bundle(prefix, _table(index)).tensors()
    saved: dict[str, SavedTensor] = {}
    for file in files:
        with _blaming(file):
            _add_single_file(file, saved)
    return saved


@contextmanager
def _blaming(file: Path) -> Iterator[None]:
    try:
        yield
    except GrappleError as error:
        kind = LimitError if isinstance(error, LimitError) else FileError
        raise kind(f"{file}: {error}") from None
    except (DecodeError, UnicodeDecodeError):
        raise FileError(f"{file}: the file is damaged: a record doesn't parse") from None
    except OSError as error:
        raise FileError(f"{file}: {error.strerror or error}") from None


def _size(file: Path) -> int:
    if not file.is_file():  # Reading a pipe would block.
        raise FileError("this file of the checkpoint is missing")
    return file.stat().st_size


def _table(file: Path) -> dict[bytes, bytes]:
    data = read_bytes(file) if _size(file) else b""
    refuse_foreign(data)
    records = read_table(data)
    if b"" not in records:
        raise FileError("not a TensorFlow checkpoint: it has no header")
    return records


def _describe(file: Path, key: str, dtype: int, shape: TensorShapeProto) -> SavedTensor:
    dims = tuple(dim.size for dim in shape.dim)
    if shape.unknown_rank or min(dims, default=0) < 0:
        raise FileError(f"the file is damaged: {key!r} has an incomplete shape")
    check_tensor_size(dims, 0)  # Only the rank, as a tensor that nothing restores may be large.
    return SavedTensor(file, key, dtypes.from_number(dtype), dims)


def _extents(piece: TensorSliceProto) -> list[tuple[int, int]]:
    """Each axis's start and length. A length of -1 is the whole axis."""
    return [(e.start, e.length if e.HasField("length") else -1) for e in piece.extent]


def find_region(extents: list[tuple[int, int]], tensor: SavedTensor) -> Region:
    region = tuple(
        (start, size if length == -1 else start + length)
        for (start, length), size in zip(extents, tensor.shape)
    )
    inside = all(0 <= start <= stop <= size for (start, stop), size in zip(region, tensor.shape))
    if len(extents) != len(tensor.shape) or not inside:
        raise FileError(f"a piece of {tensor.key!r} lies outside its shape {list(tensor.shape)}")
    return region


class _Bundle:
    def __init__(self, prefix: Path, records: dict[bytes, bytes]) -> None:
        header = BundleHeaderProto.FromString(records.pop(b""))
        if header.endianness != BundleHeaderProto.LITTLE:
            raise FileError("it comes from a big-endian machine, which grapple doesn't support")
        if header.version.min_consumer > _BUNDLE_VERSION:
            raise FileError(
                f"it has format version {header.version.min_consumer}, "
                f"and grapple reads version {_BUNDLE_VERSION}"
            )
        self.prefix, self.shards = prefix, header.num_shards
        self.entries = {key: BundleEntryProto.FromString(raw) for key, raw in records.items()}

    def tensors(self) -> dict[str, SavedTensor]:
        # The key of a piece starts with a zero byte.
        found = (self._tensor(key) for key in self.entries if key[0])
        return {tensor.key: tensor for tensor in found}

    def _tensor(self, key: bytes) -> SavedTensor:
        entry = self.entries[key]
        tensor = _describe(
            self.prefix, key.decode(errors="surrogateescape"), entry.dtype, entry.shape
        )
        places = {find_region(e, tensor): _piece_key(key, e) for e in map(_extents, entry.slices)}
        for region, place in (places or {whole(tensor.shape): key}).items():
            if place not in self.entries:
                raise FileError(f"the file is damaged: a piece of {tensor.key!r} is missing")
            piece = self.entries[place]
            if not 0 <= piece.shard_id < self.shards or min(piece.offset, piece.size) < 0:
                raise FileError(f"the file is damaged: {tensor.key!r} is in none of its data files")
            tensor.pieces[region] = cache(partial(self._read, piece, tensor, region_shape(region)))
        return tensor

    def _read(self, entry: BundleEntryProto, tensor: SavedTensor, shape: tuple[int, ...]) -> Array:
        path = checkpoint_paths.data_file(self.prefix, entry.shard_id, self.shards)
        with _blaming(path):
            check_tensor_size([max(size, 1) for size in shape], tensor.dtype.itemsize)
            check_tensor_size([entry.size], 1)
            size = _size(path)
            with path.open("rb") as file:
                refuse_lfs_pointer(file.read(64))
                if entry.offset + entry.size > size:
                    raise FileError(f"the file is cut short: it ends before {tensor.key!r} does")
                file.seek(entry.offset)
                raw = file.read(entry.size)
            if tensor.dtype == dtypes.string:
                flat, checked = _strings(raw, prod(shape))
            elif len(raw) == prod(shape) * tensor.dtype.itemsize:
                flat, checked = np.frombuffer(raw, tensor.dtype), raw
            else:
                raise FileError(f"{tensor.key!r} has {len(raw)} bytes, which don't fit its shape")
            if masked_crc32c(checked) != entry.crc32c:
                raise FileError(f"the file is damaged: {tensor.key!r} fails its checksum")
            flat.setflags(write=False)
            return flat.reshape(shape)


def _strings(raw: bytes, count: int) -> tuple[Array, bytes]:
    """The strings, and the bytes that their checksum covers: there, each length takes four."""
    cursor = Cursor(raw)
    lengths = [cursor.varint() for _ in range(count)]
    rest = raw[cursor.position :]
    cursor.take(4)  # a checksum of the lengths alone
    texts = np.array([cursor.take(length) for length in lengths], object)
    return texts, np.array(lengths, "<u4").tobytes() + rest


def _piece_key(key: bytes, extents: list[tuple[int, int]]) -> bytes:
    """A name, a rank and extents, in TensorFlow's encoding that sorts as the values do."""
    escaped = b"\xff\x00".join(part.replace(b"\x00", b"\x00\xff") for part in key.split(b"\xff"))
    rank = bytes([1, len(extents)] if extents else [0])
    numbers = b"".join(_sortable(number) for extent in extents for number in extent)
    return b"\x00" + escaped + b"\x00\x01" + rank + numbers


def _sortable(number: int) -> bytes:
    """As many leading ones as there are bytes, then the value. The only negative one is -1."""
    if number < 0:
        return b"\x7f"
    size = number.bit_length() // 7 + 1
    return (((1 << size) - 1) << 7 * size | number).to_bytes(size, "big")


def _add_single_file(file: Path, saved: dict[str, SavedTensor]) -> None:
    records = _table(file)
    header = SavedTensorSlices.FromString(records.pop(b""))
    if not header.HasField("meta"):
        raise FileError("not a TensorFlow checkpoint: it has no list of tensors")
    for meta in header.meta.tensor:
        tensor = _describe(file, meta.name, meta.type, meta.shape)
        known = saved.setdefault(meta.name, tensor)
        if (known.dtype, known.shape) != (tensor.dtype, tensor.shape):
            raise FileError(f"it disagrees with another shard on the type of {meta.name!r}")
    for raw in records.values():
        piece = SavedTensorSlices.FromString(raw).data
        if piece.name not in saved:
            raise FileError(f"the file is damaged: {piece.name!r} is not in its list of tensors")
        tensor = saved[piece.name]
        region = find_region(_extents(piece.slice), tensor)
        tensor.pieces[region] = cache(partial(_listed, file, piece.data, tensor, region))


def _listed(file: Path, values: TensorProto, tensor: SavedTensor, region: Region) -> Array:
    """A piece in a single file is a bare list of values, with no dtype or shape."""
    shape = region_shape(region)
    proto = TensorProto()
    tensors.encode_tensor(tensors.zeros((), tensor.dtype), proto)
    name, one = next((f.name, v) for f, v in proto.ListFields() if f.name.endswith("_val"))
    with _blaming(file):
        # A constant may leave values out, but a checkpoint may not.
        if len(getattr(values, name)) != prod(shape) * len(one):
            raise FileError(f"the values of {tensor.key!r} don't fit its dtype and shape")
        proto.ClearField(name)
        getattr(proto, name).MergeFrom(getattr(values, name))
        tensors.encode_shape(shape, proto.tensor_shape)
        return tensors.decode_tensor(proto)
