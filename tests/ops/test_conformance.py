"""Every record against real TensorFlow: its signature, its dtypes, its kernel and its shape rule.

GRAPPLE_OP_SAMPLES raises the number of samples per dtype, for a longer search.
"""

import os
from importlib import import_module
from pathlib import Path

import pytest

from grapple import ops
from grapple.errors import RunError
from grapple.model import dtypes
from grapple.model.attrs import attr_key, decode_attrs
from grapple.ops.sampling import Draw, Sample
from grapple.protos import OpDef
from tests.ops import judge

RECORDS = {
    name: record
    for name, record in sorted(ops.all_ops().items())
    if not name.startswith("Example")  # Tests of the registry add these.
}
SAMPLED = [name for name, record in RECORDS.items() if record.make]
SAMPLES = int(os.environ.get("GRAPPLE_OP_SAMPLES", "5"))
ONEDNN_ONLY = {"_FusedDepthwiseConv2dNative", "_FusedConv3D", "_FusedBatchNormEx"}
ONEDNN_ONLY |= {name for name in RECORDS if name.startswith("_Mkl")}


class AwkwardDraw(Draw):
    """Far more NaN, infinities, extremes, scalars and empty tensors than the generator uses."""

    def values(self, shape, dtype, special=0.4):
        return super().values(shape, dtype, special)

    def shape(self, min_rank=0, max_rank=5, empty=True):
        shape = list(
            super().shape(min_rank, 0 if not min_rank and self.flip(0.1) else max_rank, empty)
        )
        if empty and shape and self.flip(0.1):
            shape[self.integer(0, len(shape) - 1)] = 0
        return tuple(shape)


def samples(name, dtype, count):
    """Samples that TensorFlow defines and our kernel accepts, and those that our kernel refuses."""
    accepted, refused = [], []
    for seed in range(count * 20):
        sample = RECORDS[name].make(AwkwardDraw(f"{name}/{dtypes.name(dtype)}/{seed}", dtype))
        call = judge.prepare(name, sample)
        if not judge.is_defined(*call):
            continue
        try:
            judge.run_ours(*call)
        except (ValueError, IndexError, RunError):
            refused.append(sample)
        else:
            accepted.append(sample)
        if len(accepted) == count:
            break
    return accepted, refused


@pytest.fixture
def their_kernel(request, name):
    if name in ONEDNN_ONLY:
        request.getfixturevalue("onednn")


def dtypes_on_this_cpu(tf, name):
    """oneDNN has 16-bit kernels only where the CPU has instructions for them."""
    allowed = RECORDS[name].signature.main_dtypes()
    if name not in ONEDNN_ONLY:
        return allowed
    has = import_module("tensorflow.python.util._pywrap_utils").IsDataTypeSupportedByOneDNNOnThisCPU
    return [t for t in allowed if t not in dtypes.HALVES or has(tf.as_dtype(t))]


@pytest.mark.parametrize("name", SAMPLED)
def test_kernel_agrees_with_tensorflow(tf, their_kernel, name):
    for position, dtype in enumerate(dtypes_on_this_cpu(tf, name)):
        count = SAMPLES * (3 if position == 0 else 1)
        accepted, refused = samples(name, dtype, count)
        assert len(accepted) == count, f"the recipe seldom gives a valid {dtype} sample"
        for sample in accepted:
            judge.assert_agrees(tf, name, sample)
        for sample in refused[:SAMPLES]:
            judge.assert_refused(tf, name, sample)


def refused_dtypes(name):
    """Those that the op's main input can't have, if an attr gives that input's dtype."""
    signature = RECORDS[name].signature
    if signature.main_input is None or not signature.main_input.type_attr:
        return []
    # Whether Grappler's ops have a 16-bit kernel is up to the CPU, so we call those unknown.
    accepted = (*signature.main_dtypes(), *(dtypes.HALVES if name[0] == "_" else ()))
    return [dtype for dtype in dtypes.DATA if dtype not in accepted]


@pytest.mark.parametrize("name", list(filter(refused_dtypes, SAMPLED)))
def test_tensorflow_has_no_kernel_for_the_dtypes_that_we_refuse(tf, their_kernel, name):
    signature = RECORDS[name].signature
    main = signature.main_input
    (model,), _ = samples(name, signature.main_dtypes()[0], 1)

    def retyped(argument, value, dtype):
        if argument.type_attr != main.type_attr:
            return value
        if isinstance(value, list):
            return [retyped(argument, element, dtype) for element in value]
        return Draw(0).values(value.shape, dtype, special=0)

    for dtype in refused_dtypes(name):
        inputs = [retyped(a, value, dtype) for a, value in zip(signature.inputs, model.inputs)]
        judge.assert_refused(tf, name, Sample(*inputs, **model.attrs))


@pytest.mark.parametrize("name", SAMPLED)
def test_shape_rule_is_sound(name):
    accepted, _ = samples(name, RECORDS[name].signature.main_dtypes()[0], SAMPLES * 6)
    for sample in accepted:
        judge.assert_shapes_sound(name, sample, Draw(name))


@pytest.mark.parametrize("name", RECORDS)
def test_signature_equals_the_op_def(tf, name):
    registry = import_module("tensorflow.python.framework.op_def_registry")
    op_def = OpDef.FromString(registry.get(name).SerializeToString())
    record = RECORDS[name]
    signature = record.signature
    for ours, theirs in (
        (signature.inputs, op_def.input_arg),
        (signature.outputs, op_def.output_arg),
    ):
        assert [
            (a.name, dtypes.NUMBER_OF.get(a.dtype, 0), a.type_attr, a.count_attr, a.is_ref)
            for a in ours
        ] == [
            (a.name, a.type, a.type_attr or a.type_list_attr, a.number_attr, a.is_ref)
            for a in theirs
        ]
    assert {key: attr.kind for key, attr in signature.attrs.items()} == {
        attr.name: attr.type for attr in op_def.attr
    }
    defaults = decode_attrs(
        {a.name: a.default_value for a in op_def.attr if a.HasField("default_value")}
    )
    assert {k: attr_key(v) for k, v in signature.defaults.items()} == {
        k: attr_key(v) for k, v in defaults.items()
    }
    for attr in op_def.attr:
        ours = signature.attrs[attr.name]
        assert (ours.minimum or 0) == max(attr.minimum, 0) or ours.minimum == attr.minimum
        if attr.HasField("allowed_values"):
            allowed = decode_attrs({"allowed": attr.allowed_values})["allowed"]
            assert ours.allowed is not None, f"attr {attr.name} allows too much"
            assert set(ours.allowed) <= set(allowed)
    assert record.retired == (registry.get(name).deprecation.version or None)
    if op_def.is_stateful:
        assert not record.pure


def test_every_op_is_compared_with_tensorflow():
    """An op without a recipe needs a scenario: see `scenarios.py`."""
    from tests.ops.scenarios import ops_in

    compared = set(SAMPLED)
    for path in Path(__file__).parent.glob("test_*.py"):
        module = import_module(f"tests.ops.{path.stem}")
        compared |= ops_in(getattr(module, "SCENARIOS", {}))
    assert set(RECORDS) - compared == set()
