"""Small random changes to bytes, to text and to the fields of a message."""

import re
from collections.abc import Iterator, MutableSequence
from random import Random
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from grapple import ops

_INTEGERS = (0, 1, 2, 3, 5, -1, -2, 33, 100, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63))
_FLOATS = (0.0, -0.0, 1.0, -1.0, 1e-45, 3e38, float("inf"), float("nan"))
_NAMES = ("", "^", ":", "a:b", "é", "a b\n", "<b>", "../up")
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.-]+|\S')


def mutate_bytes(data: bytes, rng: Random) -> bytes:
    start = rng.randrange(len(data) or 1)
    head, tail = data[:start], data[start:]
    source = rng.randrange(len(data) or 1)
    flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in tail[:1])
    # Most changes keep the length, since others rarely get past the parser.
    return rng.choice(
        [
            *[head + flipped + tail[1:]] * 5,
            *[head + rng.randbytes(1) + tail[1:]] * 3,
            head + b"\xff" * 4 + tail[4:],
            head + data[source : source + 8] + tail[8:],
            head + rng.randbytes(rng.randint(1, 4)) + tail,
            head + tail[rng.randint(1, 16) :],
            head,
        ]
    )


def mutate_text(data: bytes, rng: Random) -> bytes:
    """Drops, repeats or moves a line, or replaces a token."""
    if rng.random() < 0.5:
        lines = data.splitlines(keepends=True)
        line = lines.pop(rng.randrange(len(lines)))
        for _ in range(rng.randrange(3)):
            lines.insert(rng.randint(0, len(lines)), line)
        return b"".join(lines)
    tokens = list(_TOKEN.finditer(data))
    old = rng.choice(tokens)
    alike = [token[0] for token in tokens if token[0][:1] == old[0][:1]]
    new = rng.choice([rng.choice(alike), str(rng.choice(_INTEGERS)).encode()])
    return data[: old.start()] + new + data[old.end() :]


def _fields(root: Message) -> Iterator[tuple[Message, FieldDescriptor]]:
    """Every field that is set, at any depth. Maps go by key, as their own order varies."""
    pending = [root]
    while pending:
        message = pending.pop()
        for field, value in message.ListFields():
            yield message, field
            if _is_map(field):
                pending += [value[key] for key in sorted(value) if isinstance(value[key], Message)]
            elif field.message_type:
                pending += [value] if isinstance(value, Message) else value


def _is_map(field: FieldDescriptor) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def mutate_fields(root: Message, rng: Random) -> None:
    """Changes one field, often to what the same field holds elsewhere, which tends to be valid."""
    places = list(_fields(root)) or [(root, rng.choice(root.DESCRIPTOR.fields))]
    # By kind of field half of the time, so that the rare ones get their turn.
    kind = rng.choice(list(dict.fromkeys(field for _, field in places)))
    message, field = rng.choice(rng.choice([places, [p for p in places if p[1] == kind]]))
    peers = [getattr(other, field.name) for other, same in places if same == field]
    if rng.random() < 0.1:
        field = rng.choice(message.DESCRIPTOR.fields)
        peers = [getattr(message, field.name)]
    value, peer = getattr(message, field.name), rng.choice(peers)
    if rng.random() < 0.1:
        message.ClearField(field.name)
    elif _is_map(field):
        _mutate_map(value, peer, rng)
    elif isinstance(value, MutableSequence):
        _mutate_list(value, peer, field, rng)
    elif field.message_type:
        value.ParseFromString(peer.SerializeToString())
    else:
        setattr(message, field.name, _scalar(field, peer, rng))


def _mutate_map(entries: Any, peer: Any, rng: Random) -> None:
    if not entries:
        return
    key, source = rng.choice(sorted(entries)), peer[rng.choice(sorted(peer))]
    if isinstance(source, Message) and rng.random() < 0.6:
        entries[rng.choice([key, *sorted(peer)])].ParseFromString(source.SerializeToString())
    else:
        del entries[key]


def _mutate_list(values: Any, peer: Any, field: FieldDescriptor, rng: Random) -> None:
    position = rng.randint(0, len(values))
    if values and rng.random() < 0.25:
        del values[position - 1]
    elif field.message_type:
        values.add().ParseFromString(rng.choice(peer).SerializeToString() if peer else b"")
    else:
        new = _scalar(field, rng.choice(peer) if peer else None, rng)
        values[:] = [*values[: max(position - rng.choice([0, 1, 1]), 0)], new, *values[position:]]


def _scalar(field: FieldDescriptor, peer: Any, rng: Random) -> Any:
    if peer is not None and rng.random() < 0.4:
        return peer
    if field.name == "op":
        return rng.choice(sorted(ops.all_ops()))
    if field.type == field.TYPE_STRING:
        return rng.choice([f"^{peer}", f"{peer}:1", f"{peer}:99999", rng.choice(_NAMES)])
    if field.type == field.TYPE_BYTES:
        return mutate_bytes(peer or b"", rng)
    if field.enum_type:
        return rng.choice([*field.enum_type.values_by_number, 77])
    if field.type == field.TYPE_BOOL:
        return not peer
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return rng.choice(_FLOATS)
    bits = 32 if field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_UINT32) else 64
    low = 0 if field.cpp_type in (field.CPPTYPE_UINT32, field.CPPTYPE_UINT64) else -(2**bits // 2)
    return rng.choice([number for number in _INTEGERS if low <= number < low + 2**bits])
