"""Lookup tables: fixed ones, which are filled once, and mutable ones."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from grapple.errors import UnsupportedError
from grapple.model import dtypes, tensors
from grapple.model.attrs import ShapeAttr
from grapple.model.dtypes import INDICES, Array, DType
from grapple.ops.context import Context, Resource, resource_key
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.shapes import is_known, scalar_shape
from grapple.ops.signature import ANY, Attr
from grapple.ops.state.vocabularies import read_columns

# What a Session knows the item's assets by: a dict of their contents, by path.
ASSETS = "<assets>"

_KEYS = (dtypes.string, *INDICES)
_VALUES = (*INDICES, dtypes.float32, dtypes.float64, dtypes.bool_, dtypes.string)


class Table(Resource):
    def __init__(
        self, name: str, key_dtype: DType, value_dtype: DType, value_shape: Any, is_mutable: bool
    ) -> None:
        super().__init__(name)
        self.dtypes = key_dtype, value_dtype
        self.value_shape: tuple[int, ...] = value_shape
        self.is_mutable = is_mutable
        self.is_ready = is_mutable
        self.entries: dict[Any, Any] = {}  # as Python's numbers, bytes and lists

    def check_dtypes(self, *given: DType) -> None:
        if given != self.dtypes[: len(given)]:
            key, value = map(dtypes.name, self.dtypes)
            raise ValueError(f"table {self.name!r} maps {key} to {value}")

    def check_ready(self) -> None:
        require(self.is_ready, f"table {self.name!r} is uninitialized; give the item its init op")

    def pairs(self, keys: Array, values: Array) -> list[tuple[Any, Any]]:
        self.check_dtypes(keys.dtype, values.dtype)
        require(values.shape == keys.shape + self.value_shape, "each key needs one value")
        rows = values.reshape(keys.size, *self.value_shape)
        return list(zip(keys.ravel().tolist(), rows.tolist()))

    def fill(self, keys: Array, values: Array) -> None:
        """Replaces a mutable table's entries. A fixed one keeps the first that it was given."""
        pairs = self.pairs(keys, values)
        if self.is_mutable:
            self.entries = dict(pairs)
            return
        require(pairs, "a fixed table can't be empty")
        if self.is_ready:  # TensorFlow compares no more than the sizes.
            require(len(pairs) == len(self.entries), f"table {self.name!r} is already initialized")
            return
        entries: dict[Any, Any] = {}
        for key, value in pairs:
            held = entries.setdefault(key, value)
            if held is not value and held != value:
                raise ValueError(f"key {key!r} is given both {held!r} and {value!r}")
        self.entries, self.is_ready = entries, True

    def export(self) -> tuple[Array, Array]:
        """By ascending key."""
        keys = sorted(self.entries)
        values = np.array([self.entries[key] for key in keys], self.dtypes[1])
        return np.array(keys, self.dtypes[0]), values.reshape(len(keys), *self.value_shape)

    def contents(self) -> dict[str, Array]:
        return table_contents(*self.export())


def table_contents(keys: Array, values: Array) -> dict[str, Array]:
    """The same for any order of the entries. An empty table is as good as one never made."""
    order = keys.argsort()
    return {"keys": keys[order], "values": values[order]} if keys.size else {}


def _table(handle: object, *given: DType) -> Table:
    if not isinstance(handle, Table):
        raise ValueError("it needs a table, but got a fed value or another kind of handle")
    handle.check_dtypes(*given)
    return handle


def _mutable(handle: object, *given: DType) -> Table:
    table = _table(handle, *given)
    require(table.is_mutable, f"table {table.name!r} is fixed")
    return table


def _maker(name: str, is_mutable: bool, **attrs: Any) -> None:
    def open_table(
        ctx: Context, naming: tuple[str, str], kinds: tuple[DType, DType], shape: Any
    ) -> Table:
        key = resource_key(ctx.name, *naming)
        return _table(ctx.shared(key, lambda: Table(key, *kinds, shape, is_mutable)), *kinds)

    def of_scalars(
        *, container: str, shared_name: str, key_dtype: DType, value_dtype: DType, ctx: Context
    ) -> Table:
        return open_table(ctx, (container, shared_name), (key_dtype, value_dtype), ())

    def of_vectors(
        *,
        container: str,
        shared_name: str,
        key_dtype: DType,
        value_dtype: DType,
        value_shape: ShapeAttr,
        ctx: Context,
    ) -> Table:
        dims = value_shape.dims
        require(is_known(dims) and len(dims or ()) == 1, "value_shape must be that of a vector")
        return open_table(ctx, (container, shared_name), (key_dtype, value_dtype), dims)

    op(
        name,
        "-> table_handle: resource",
        container="",
        shared_name="",
        use_node_name_sharing=False,
        key_dtype=_KEYS,
        value_dtype=_VALUES,
        traits=Trait.STATEFUL | Trait.TABLE,
        family="table",
        **attrs,
    )(of_vectors if attrs else of_scalars)


_maker("HashTableV2", False)
_maker("MutableHashTableV2", True)
_maker("MutableHashTableOfTensorsV2", True, value_shape=ShapeAttr(()))


def _user(name: str, arguments: str, access: Trait, **record: Any) -> Callable[[Any], Any]:
    arguments = f"table_handle: resource, {arguments}"
    return op(name, arguments, traits=access | Trait.EXACT, family="table", **record)


@_user(
    "LookupTableFindV2",
    "keys: Tin, default_value: Tout -> values: Tout",
    Trait.READS,
    Tin=ANY,
    Tout=ANY,
)
def find(handle: object, keys: Array, default: Array) -> Array:
    """A mutable table also takes a default for each key."""
    table = _table(handle, keys.dtype, default.dtype)
    shape = keys.shape + table.value_shape
    require(default.shape in (table.value_shape, shape), "the default must have a value's shape")
    table.check_ready()
    result = tensors.zeros(shape, default.dtype)
    if result.size:
        result[...] = default if table.is_mutable else default.flat[0]
    rows = result.reshape(keys.size, *table.value_shape)
    for position, key in enumerate(keys.ravel().tolist()):
        if key in table.entries:
            rows[position] = table.entries[key]
    return result


@_user("LookupTableSizeV2", "-> size: int64", Trait.READS, infer=scalar_shape)
def size(handle: object) -> Array:
    return np.array(len(_table(handle).entries), np.int64)


@_user(
    "LookupTableExportV2",
    "-> keys: Tkeys, values: Tvalues",
    Trait.READS,
    Tkeys=ANY,
    Tvalues=ANY,
    defined=lambda handle: len(_table(handle).entries) < 2,  # The order is a hash map's.
)
def export(handle: object, *, Tkeys: DType, Tvalues: DType) -> tuple[Array, Array]:
    table = _table(handle, Tkeys, Tvalues)
    table.check_ready()
    return table.export()


@_user("LookupTableImportV2", "keys: Tin, values: Tout ->", Trait.WRITES, Tin=ANY, Tout=ANY)
def import_(handle: object, keys: Array, values: Array) -> None:
    _table(handle).fill(keys, values)


@_user(
    "InitializeTableV2",
    "keys: Tkey, values: Tval ->",
    Trait.WRITES,
    Tkey=ANY,
    Tval=ANY,
    ranks={"keys": 1},
)
def initialize(handle: object, keys: Array, values: Array) -> None:
    table = _table(handle)
    require(not table.is_mutable and keys.ndim == 1, "it takes a fixed table and a vector of keys")
    table.fill(keys, values)


@_user("LookupTableInsertV2", "keys: Tin, values: Tout ->", Trait.WRITES, Tin=ANY, Tout=ANY)
def insert(handle: object, keys: Array, values: Array) -> None:
    table = _mutable(handle)
    table.entries.update(table.pairs(keys, values))


@_user("LookupTableRemoveV2", "keys: Tin ->", Trait.WRITES, Tin=ANY)
def remove(handle: object, keys: Array) -> None:
    table = _mutable(handle, keys.dtype)
    for key in keys.ravel().tolist():
        table.entries.pop(key, None)


@_user(
    "InitializeTableFromTextFileV2",
    "filename: string ->",
    Trait.WRITES,
    key_index=Attr("int", minimum=-2),
    value_index=Attr("int", minimum=-2),
    vocab_size=Attr("int", -1, minimum=-1),
    delimiter="\t",
    offset=0,
    ranks={"filename": 0},
)
def initialize_from_asset(
    handle: object,
    path: Array,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
    ctx: Context,
) -> None:
    table = _table(handle)
    require(not table.is_mutable and path.ndim == 0, "it takes a fixed table and one file name")
    assets: Mapping[bytes, bytes] = ctx.shared(ASSETS, dict)
    if path.item() not in assets:
        raise UnsupportedError(
            f"{path.item().decode(errors='replace')!r} is not among the item's assets, and the "
            "reference engine reads no other file; run it with --engine tensorflow"
        )
    if not table.is_ready:
        columns = zip((key_index, value_index), table.dtypes)
        table.fill(*read_columns(assets[path.item()], columns, vocab_size, delimiter, offset))
