"""The text files that fill a lookup table: one entry a line."""

import re
from collections.abc import Iterable

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import Array, DType
from grapple.ops.numerics import require
from grapple.ops.text.elements import raw

_WHOLE_LINE, _LINE_NUMBER = -2, -1
_INTEGER = re.compile(rb"\s*-?\d{1,19}\s*")


def read_columns(
    content: bytes, columns: Iterable[tuple[int, DType]], size: int, delimiter: str, offset: int
) -> list[Array]:
    """A vector for each index and dtype, of the first `size` lines, or with -1 of all."""
    require(len(raw(delimiter)) == 1, "the delimiter must be one byte")
    lines = content.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    require(size <= len(lines), f"the file has {len(lines)} lines, fewer than vocab_size")
    lines = lines if size < 0 else lines[:size]
    require(all(lines), "the file has an empty line")
    return [_column(lines, index, dtype, raw(delimiter), offset) for index, dtype in columns]


def _column(lines: list[bytes], index: int, dtype: DType, delimiter: bytes, offset: int) -> Array:
    if index == _LINE_NUMBER:
        require(dtype == dtypes.int64, "line numbers are int64")
        return np.arange(len(lines), dtype=np.int64) + offset
    if index == _WHOLE_LINE:
        require(dtype in (dtypes.string, *dtypes.INDICES), "a whole line is a string or an integer")
    else:
        rows = [line.split(delimiter) for line in lines]
        require(all(index < len(row) for row in rows), f"a line has no column {index}")
        lines = [row[index] for row in rows]
    if dtype == dtypes.string:
        return np.array(lines, dtype)
    if dtype.kind == "f":
        return np.array(list(map(float, lines)), dtype)
    require(dtype.kind == "i" and all(map(_INTEGER.fullmatch, lines)), "expected integers")
    return np.array(list(map(int, lines)), dtype)
