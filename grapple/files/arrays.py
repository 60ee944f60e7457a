"""Feeds and results as `.npz` files. Nothing in them is ever unpickled."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError

import numpy as np

from grapple.errors import FileError, LimitError
from grapple.files.foreign import refuse_lfs_pointer
from grapple.files.reading import PathLike, naming, read_bytes
from grapple.limits import check_tensor_size
from grapple.model import dtypes, tensors
from grapple.model.dtypes import Array

# What zipfile and NumPy raise on a damaged archive.
_DAMAGE = (
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    NotImplementedError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    SystemError,  # for a character beyond Unicode
    TokenError,
    TypeError,
    ValueError,
)


def read_arrays(path: PathLike) -> dict[str, Array]:
    with naming(path):
        data = read_bytes(path)
        refuse_lfs_pointer(data)
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                return {n.removesuffix(".npy"): _read(archive, n) for n in archive.namelist()}
        except _DAMAGE as error:
            raise FileError(f"not an .npz file of arrays ({error})") from None


def _read(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as file:
        first = np.lib.format.read_magic(file) == (1, 0)
        read_header = (
            np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise FileError(
            f"{name!r} holds pickled objects, which grapple never loads; save strings as dtype 'S'"
        )
    # A string takes a pointer even if it is empty.
    itemsize = max(dtype.itemsize, dtypes.string.itemsize if dtype.kind in "SU" else 1)
    try:
        check_tensor_size([max(abs(size), 1) for size in shape], itemsize)
    except LimitError as error:
        raise LimitError(f"{name!r}: {error}") from None
    with archive.open(name) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    # NumPy's format has no name for bfloat16, and stores it as two plain bytes.
    return tensors.as_tensor(array.view(dtypes.bfloat16) if dtype == np.dtype("V2") else array)


def serialize_arrays(arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            if array.dtype == dtypes.string:
                if any(text.endswith(b"\0") for text in array.flat):
                    raise FileError(
                        f"{name!r} has a string that ends in NUL, which .npz would drop"
                    )
                array = array.astype("S")
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
    return buffer.getvalue()
