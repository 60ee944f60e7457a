"""Runs one op on our kernel and on TensorFlow's, and compares the two."""

import numpy as np
import pytest

from grapple import ops
from grapple.errors import InvalidGraphError, RunError
from grapple.model import dtypes, tensors
from grapple.model.attrs import encode_attr, format_attr
from grapple.ops.context import Alone
from grapple.ops.numerics import magnitude
from grapple.ops.shapes import Static
from grapple.protos import AttrValue

# The verifier allows about 6 times a record's noise. A kernel must fit well within that.
ALLOWED_ERRORS = 4


def prepare(name, sample):
    record = ops.find(name)
    flat = [x for group in sample.inputs for x in (group if isinstance(group, list) else [group])]
    return record, flat, record.signature.deduce(sample.inputs, sample.attrs)


def run_ours(record, inputs, attrs):
    frozen = [x.view() for x in inputs]
    for x in frozen:
        x.setflags(write=False)
    extra = {"ctx": Alone()} if record.wants_context else {}
    with np.errstate(all="ignore"):
        results = record.call(record.kernel, frozen, attrs, **extra)
    assert all(isinstance(y, np.ndarray | np.generic) for y in results), "not all are arrays"
    return [np.asarray(y) for y in results]


def run_theirs(tf, record, inputs, attrs, hide_shapes=False):
    """Goes through a Session, as graphs do: eager execution picks other kernels for some ops.

    Import checks the shapes that it can see, for some ops more strictly than the kernel does.
    Grappler adds its own ops after import, so those are always left to their kernels.
    """
    hide_shapes = hide_shapes or record.name.startswith("_")
    graph = tf.compat.v1.GraphDef()
    graph.versions.producer = tf.version.GRAPH_DEF_VERSION
    for i, x in enumerate(inputs):
        source = graph.node.add(name=f"in{i}", op="Placeholder")
        source.attr["dtype"].type = dtypes.NUMBER_OF[x.dtype]
        shape = tf.TensorShape(None if hide_shapes else x.shape)
        source.attr["shape"].shape.CopyFrom(shape.as_proto())
    node = graph.node.add(name="op", op=record.name, input=[n.name for n in graph.node])
    for key, value in attrs.items():
        proto = AttrValue()
        encode_attr(value, proto)
        node.attr[key].ParseFromString(proto.SerializeToString())
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = -1
    expected = record.signature.output_dtypes(attrs)
    with tf.Graph().as_default():
        tf.import_graph_def(graph, name="")
        with tf.compat.v1.Session(config=config) as session:
            results = session.run(
                [f"op:{port}" for port in range(len(expected))],
                {f"in{i}:0": x for i, x in enumerate(inputs)},
            )
    return [np.array(y, dtype) for y, dtype in zip(results, expected)]


def is_defined(record, inputs, attrs):
    with np.errstate(all="ignore"):
        return record.is_defined(inputs, attrs)


def describe(record, inputs, attrs):
    shown = {key: format_attr(value) for key, value in attrs.items()}
    return f"{record.name} {shown} on {inputs!r}"


def assert_agrees(tf, name, sample, hide_shapes=False):
    """Our kernel gives TensorFlow's results, within the noise that its record states."""
    record, inputs, attrs = prepare(name, sample)
    record.signature.check(attrs)
    where = describe(record, inputs, attrs)
    ours = run_ours(record, inputs, attrs)
    theirs = run_theirs(tf, record, inputs, attrs, hide_shapes)
    theirs = [ours[port] if port in record.unspecified else y for port, y in enumerate(theirs)]
    assert [(y.dtype, y.shape) for y in ours] == [(y.dtype, y.shape) for y in theirs], where
    scales = [None] * len(ours)
    with np.errstate(all="ignore"):
        if record.noise and any(dtypes.is_inexact(y.dtype) for y in ours):
            scales = record.call(record.noise, inputs, attrs)
        for got, want, scale in zip(ours, theirs, scales):
            close = _close(record, got, want, scale)
            assert close.all(), f"{where}: ours {got[~close]!r}, theirs {want[~close]!r}"


def _close(record, got, want, scale):
    if not dtypes.is_inexact(got.dtype):
        return np.asarray(got == want)
    same = np.asarray((got == want) | (np.isnan(got) & np.isnan(want)))
    if record.has(ops.Trait.EXACT):
        return same
    eps, tiny, huge = dtypes.limits(got.dtype)
    size = magnitude(got) if scale is None else np.fmax(scale, magnitude(got))
    wide = np.complex128 if got.dtype.kind == "c" else np.float64
    error = np.abs(got.astype(wide) - want.astype(wide))
    within = np.isfinite(error) & (error <= ALLOWED_ERRORS * record.ulps * eps * size + tiny)
    if scale is not None:
        # Whether a sum of huge terms overflows depends on its order, which nobody defines.
        within = within | ((scale > huge) & (np.isfinite(scale) | (eps < 1e-10)))
    return np.asarray(same | within)


def assert_refused(tf, name, sample):
    """Both our op and TensorFlow's refuse the sample."""
    record, inputs, attrs = prepare(name, sample)
    with pytest.raises((tf.errors.OpError, ValueError)):
        run_theirs(tf, record, inputs, attrs)
    with pytest.raises((ValueError, IndexError, InvalidGraphError, RunError)):
        record.signature.check(attrs)
        run_ours(record, inputs, attrs)


def assert_shapes_sound(name, sample, draw):
    """The shape rule is right when all is known, and stays right as knowledge is taken away."""
    record, inputs, attrs = prepare(name, sample)
    actual = [y.shape for y in run_ours(record, inputs, attrs)]

    def blurred(x):
        roll = draw.random()
        if roll < 0.4:
            return Static(x.dtype, x.shape, x)
        dims = tuple(None if roll > 0.65 and draw.flip() else dim for dim in x.shape)
        return Static(x.dtype, dims if roll < 0.9 else None)

    views = [[Static(x.dtype, x.shape, x) for x in inputs]]
    views += [[blurred(x) for x in inputs] for _ in range(6)]
    for statics in views:
        inferred = record.call(record.infer, statics, attrs)
        assert len(inferred) == len(actual)
        for claim, shape in zip(inferred, actual):
            assert claim is None or isinstance(claim, tuple)
            assert all(dim is None or type(dim) is int for dim in claim or ())
            assert tensors.compatible(claim, shape), f"{name} {attrs} {statics}: {claim}, {shape}"
