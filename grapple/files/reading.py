"""From a file's bytes to a message. The content says what it is, never the extension."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from grapple.errors import FileError, GrappleError, LimitError
from grapple.files.foreign import refuse_foreign
from grapple.files.item_format import is_item
from grapple.limits import MAX_FILE_BYTES, MAX_MESSAGE_DEPTH
from grapple.protos import GraphDef, MetaGraphDef, SavedModel

PathLike: TypeAlias = str | os.PathLike[str]
Stored: TypeAlias = GraphDef | MetaGraphDef | SavedModel

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")

_KINDS: tuple[type[Stored], ...] = (MetaGraphDef, SavedModel, GraphDef)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_FIRST_FIELD = re.compile(r"(?:\s|#[^\n]*+)*+(\w*)")
_BRACKET_OR_PROSE = re.compile(
    r"""(?P<opens>[{<]) | (?P<closes>[}>])
    | "(?:[^"\\\n]++|\\.)*+"? | '(?:[^'\\\n]++|\\.)*+'? | \#.*""",
    re.VERBOSE,
)
_OP_NAME = re.compile(r"\w[\w>./-]*")


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Puts a file's name in front of the errors that its content causes."""
    label = "stdin" if path == "-" else os.fspath(path)
    try:
        yield
    except GrappleError as error:
        raise type(error)(f"{label}: {error}") from None
    except OSError as error:
        raise FileError(f"{label}: {error.strerror or error}") from None


def read_bytes(path: PathLike) -> bytes:
    """A file's content, or that of stdin for `-`."""
    too_large = LimitError(f"the file is over the limit of {MAX_FILE_BYTES:,} bytes")
    data = bytearray()
    try:
        if path != "-" and os.stat(path).st_size > MAX_FILE_BYTES:
            raise too_large
        # In pieces, since a pipe doesn't tell its size.
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            while piece := file.read(1 << 20):
                data += piece
                if len(data) > MAX_FILE_BYTES:
                    raise too_large
    except OSError as error:
        raise FileError(error.strerror or str(error)) from None
    return bytes(data)


def saved_model_file(folder: Path) -> Path | None:
    names = {path.name.lower(): path for path in folder.iterdir()}
    return next((names[name] for name in SAVED_MODEL_FILES if name in names), None)


def is_binary(data: bytes) -> bool:
    return _CONTROL_BYTE.search(data, 0, 4096) is not None


def parse(data: bytes) -> Stored:
    refuse_foreign(data)
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise FileError("the file is UTF-16 text; save it as UTF-8")
    control = _CONTROL_BYTE.search(data, 0, 4096)
    if control is None:
        return _parse_text(data)
    message = _parse_binary(data)
    if message is None:
        line = data.count(b"\n", 0, control.start()) + 1
        raise FileError(
            "not a GraphDef, a MetaGraphDef or a SavedModel with any nodes; it may be cut short, "
            f"or be text with a stray byte ({control[0][0]:#04x} in line {line})"
        )
    return message


def _parse_binary(data: bytes) -> Stored | None:
    for kind in _KINDS:
        try:
            message = kind.FromString(data)
        except DecodeError:
            continue
        # Bytes of one kind often parse as another, but never into something with a real node.
        nodes = _first_graph(message).node
        if holds_item(message) or (nodes and nodes[0].name and _OP_NAME.fullmatch(nodes[0].op)):
            return message
    return None


def holds_item(message: Stored) -> bool:
    """An item says what it is, so its graph may be anything that a faulty pass left."""
    return isinstance(message, MetaGraphDef) and is_item(message)


def _first_graph(message: Stored) -> GraphDef:
    if isinstance(message, SavedModel):
        return message.meta_graphs[0].graph_def if message.meta_graphs else GraphDef()
    return message if isinstance(message, GraphDef) else message.graph_def


class _OurTypes:
    """Resolves the TensorFlow types that text names inside an Any."""

    def FindMessageTypeByName(self, name: str) -> Any:
        ours = "grapple." + name.removeprefix("tensorflow.")
        pool: Any = GraphDef.DESCRIPTOR.file.pool
        return pool.FindMessageTypeByName(ours)


def _check_depth(text: str) -> None:
    """The parser recurses, and has no limit of its own in a protobuf that fits TensorFlow 2.19."""
    depth = 1
    for match in _BRACKET_OR_PROSE.finditer(text):
        if match.lastgroup:
            depth += 1 if match.lastgroup == "opens" else -1
            if depth > MAX_MESSAGE_DEPTH:
                raise LimitError(
                    f"its messages are nested over {MAX_MESSAGE_DEPTH} deep, the limit"
                )


def _parse_text(data: bytes) -> Stored:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    first = _FIRST_FIELD.match(text)
    assert first is not None  # Each part of the pattern is optional.
    start = text[first.start(1) : first.start(1) + 30]
    if not start:
        raise FileError("the file is empty")
    kind = next((kind for kind in _KINDS if first[1] in kind.DESCRIPTOR.fields_by_name), None)
    if kind is None:
        raise FileError(f"not a GraphDef, a MetaGraphDef or a SavedModel: it starts {start!r}")
    _check_depth(text)
    pool: Any = _OurTypes()
    try:
        message = text_format.Parse(text, kind(), descriptor_pool=pool)
    except (text_format.ParseError, ValueError, TypeError, OverflowError) as error:
        place = re.sub(r"^(\d+):(\d+) : ", r"line \1, column \2: ", str(error))
        detail = place if len(place) < 300 else f"{place[:150]} ... {place[-150:]}"
        raise FileError(f"not a valid {kind.DESCRIPTOR.name}, or cut short: {detail}") from None
    if not (holds_item(message) or _first_graph(message).node):
        raise FileError("its graph has no nodes")
    return message
