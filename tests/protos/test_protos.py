"""Our messages are interchangeable with TensorFlow's."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from grapple import protos

FILES = [
    import_module(f"grapple.protos.{path.stem}_pb2").DESCRIPTOR
    for path in sorted(Path(protos.__file__).parent.glob("*.proto"))
]
MESSAGES = [message for file in FILES for message in file.message_types_by_name.values()]
for message in MESSAGES:
    MESSAGES += message.nested_types
ENUMS = [enum for file in FILES for enum in file.enum_types_by_name.values()]
ENUMS += [enum for message in MESSAGES for enum in message.enum_types]


def short_name(descriptor):
    return descriptor.full_name.removeprefix(f"{descriptor.file.package}.")


@pytest.fixture(scope="module")
def theirs(tf):
    import_module("tensorflow.core.protobuf.tensor_bundle_pb2")
    import_module("tensorflow.core.util.saved_tensor_slice_pb2")
    pool = descriptor_pool.Default()

    def twin(descriptor):
        find = pool.FindEnumTypeByName if descriptor in ENUMS else pool.FindMessageTypeByName
        package = "tensorflow.error" if descriptor.name == "Code" else "tensorflow"
        return find(f"{package}.{short_name(descriptor)}")

    return twin


def oneof_name(field):
    """A oneof of one field, such as an `optional` one, shows in neither bytes nor text."""
    oneof = field.containing_oneof
    return oneof.name if oneof and len(oneof.fields) > 1 else None


def is_packed(field, proto):
    if proto.label != proto.LABEL_REPEATED or field.cpp_type in (
        field.CPPTYPE_STRING,
        field.CPPTYPE_MESSAGE,
    ):
        return False
    if proto.options.HasField("packed"):
        return proto.options.packed
    return (
        descriptor_pb2.FileDescriptorProto.FromString(
            field.containing_type.file.serialized_pb
        ).syntax
        == "proto3"
    )


def layout(message):
    proto = descriptor_pb2.DescriptorProto()
    message.CopyToProto(proto)
    fields = {field.name: field for field in proto.field}
    return {
        field.name: (
            field.number,
            field.type,
            fields[field.name].label,
            is_packed(field, fields[field.name]),
            field.has_presence or message.GetOptions().map_entry,
            oneof_name(field),
            (kind := field.message_type or field.enum_type) and short_name(kind),
        )
        for field in message.fields
    }


def members(descriptor):
    if hasattr(descriptor, "values"):
        return {(value.name, value.number) for value in descriptor.values}
    return set(layout(descriptor).items())


def test_we_have_each_field_and_value_of_tensorflows(theirs):
    assert len(MESSAGES) > 50 and len(ENUMS) > 5
    for ours in MESSAGES + ENUMS:
        assert members(ours) >= members(theirs(ours)), ours.full_name


def test_we_have_nothing_that_tensorflow_lacks(theirs):
    for ours in MESSAGES + ENUMS:
        assert members(ours) <= members(theirs(ours)), ours.full_name


def test_no_message_needs_a_type_of_tensorflows():
    kinds = {f.message_type or f.enum_type for message in MESSAGES for f in message.fields}
    outside = {kind.full_name for kind in kinds - {None, *MESSAGES, *ENUMS}}
    assert all(name.startswith("google.protobuf.") for name in outside)


def sample(field):
    if field.enum_type:
        return field.enum_type.values[-1].number
    samples = {field.TYPE_STRING: "é", field.TYPE_BYTES: b"\0\xff", field.TYPE_BOOL: True}
    return samples.get(field.type, field.number)


def filled(message, depth):
    """Arguments that give each field of a message a value."""
    values = {}
    for field in message.fields:
        inner = field.message_type
        if inner and depth == 0:
            continue
        value = filled(inner, depth - 1) if inner else sample(field)
        if inner and inner.GetOptions().map_entry:
            entry = message_factory.GetMessageClass(inner)(**value)
            values[field.name] = {entry.key: entry.value}
        else:
            repeated = field.default_value == [] or not (field.has_presence or inner is None)
            values[field.name] = [value, value] if repeated else value
    return values


@pytest.mark.parametrize("way", ["from ours", "to ours"])
def test_bytes_and_text_are_interchangeable(theirs, way):
    for descriptor in MESSAGES:
        ours, twin = map(message_factory.GetMessageClass, (descriptor, theirs(descriptor)))
        writer, reader = (ours, twin) if way == "from ours" else (twin, ours)
        written = writer(**filled(writer.DESCRIPTOR, 2))
        data = written.SerializeToString(deterministic=True)
        text = text_format.MessageToString(written)
        assert data or not descriptor.fields, descriptor.full_name
        assert text_format.MessageToString(reader.FromString(data)) == text
        assert text_format.Parse(text, reader()).SerializeToString(deterministic=True) == data


@pytest.mark.parametrize("order", ["grapple.protos, tensorflow", "tensorflow, grapple.protos"])
def test_both_import_into_one_process(tf, order):
    code = (
        f"import {order}, grapple.protos.checkpoint_pb2\n"
        "data = grapple.protos.GraphDef(node=[{'name': 'x'}]).SerializeToString()\n"
        "print(tensorflow.compat.v1.GraphDef.FromString(data).node[0].name)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stdout) == (0, "x\n"), result.stderr
