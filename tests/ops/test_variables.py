"""Both kinds of variable, against real TensorFlow."""

from itertools import count

import numpy as np
import pytest

from grapple import GrappleError, ops
from grapple.expr import const, graph, item, op, placeholder
from grapple.interpreter.session import Session
from grapple.model import dtypes
from grapple.ops.sampling import Draw
from tests.ops.scenarios import assert_engines_agree, assert_engines_refuse

SHAPES = (), (0,), (2, 0), (5,), (3, 4)
SCATTERS = "Update", "Add", "Sub", "Mul", "Div", "Min", "Max"
SERIAL = count()


def variable(start, resource=False, **attrs):
    """A variable, and the init op that gives it this value."""
    attrs = {"shape": start.shape, "dtype": start.dtype, **attrs}
    if resource:
        # To TensorFlow, all handles without a shared name are one variable.
        handle = op.VarHandleOp(**{"shared_name": f"variable_{next(SERIAL)}", **attrs})
        return handle, op.AssignVariableOp(handle, const(start))
    ref = op.VariableV2(**attrs)
    return ref, op.Assign(ref, const(start), validate_shape=False)


def allowed_dtypes(name):
    attrs = ops.find(name).signature.attrs
    return attrs.get("T", attrs.get("dtype")).allowed or dtypes.DATA


def unknown(value, name="unknown"):
    """A value whose shape TensorFlow can't see at import, so that its kernel has to judge it."""
    return placeholder(name, None, value=value)


def updates(name):
    fetches, init = [], []
    for dtype in allowed_dtypes(name):
        d = Draw(f"{name}/{dtype}")
        for shape in SHAPES:
            target, setup = variable(d.values(shape, dtype, 0.5), name.endswith("Op"))
            fetches.append(op[name](target, const(d.values(shape, dtype, 0.5))))
            init.append(setup)
    return item(*fetches, init=init)


def scatters(name):
    cases = [
        ((5,), [4, 0, 4, 4], False),
        ((4, 3), [[1, 3], [1, 0]], False),
        ((4, 3), 2, False),
        ((4, 3), [0, 0, 3], True),
        ((4, 3), [], False),
        ((2, 0), [1], False),
    ]
    fetches, init = [], []
    for dtype in allowed_dtypes(name):
        d = Draw(f"{name}/{dtype}")
        # Products of extremes reach subnormal numbers, and complex infinities, where NumPy differs.
        ordinary = name.endswith(("Mul", "Div")) and dtype != dtypes.float16
        for shape, positions, scalar in cases:
            indices = d.index(positions)
            start = d.values(shape, dtype, 0 if ordinary else 0.6)
            rows = d.values(
                () if scalar else indices.shape + shape[1:], dtype, 0.6 * (not ordinary)
            )
            if name.endswith("Div"):
                rows[rows == 0] = 3
            target, setup = variable(start, name.startswith("Resource"))
            fetches.append(op[name](target, const(indices), const(rows)))
            init.append(setup)
    return item(*fetches, init=init)


def reads():
    fetches, init = [], []
    for dtype in dtypes.DATA:
        d = Draw(str(dtype))
        handle, setup = variable(d.values((2, 3, 2), dtype, 1), resource=True)
        init += [setup, op.DisableCopyOnRead(handle)]
        fetches += [op.ReadVariableOp(handle, dtype=dtype), op.VarIsInitializedOp(handle)]
        fetches.append(op.VariableShape(handle, out_type=d.choice(dtypes.INDICES)))
        for positions, batch in (1, 0), ([], 0), ([[1, 1], [0, 1]], 0), ([[2, 0], [1, 1]], 1):
            indices = const(d.index(positions))
            fetches.append(op.ResourceGather(handle, indices, dtype=dtype, batch_dims=batch))
    return item(*fetches, init=init)


def before_assignment():
    refs = [op.Variable(shape=shape, dtype="float32") for shape in ([2], [], [0], [2, 0])]
    handles = [variable(np.zeros(size), resource=True)[0] for size in (2, 0)]
    return item(*map(op.IsVariableInitialized, refs), *map(op.VarIsInitializedOp, handles))


def reshaped():
    ref, setup = variable(np.float32([1, 2]))
    handle, other = variable(np.float32([1, 2]), resource=True, shape=None)
    fresh = op.VariableV2(shape=[3], dtype="float32")
    return item(
        op.Assign(ref, [[1, 2, 3]], validate_shape=False),
        op.Assign(fresh, [1, 2], validate_shape=False),
        op.VariableShape(handle).after(op.AssignVariableOp(handle, const([[4.0]]))),
        init=[setup, other],
    )


def shared_names():
    start = np.int32([1, 2])
    (first, a), (second, _) = [variable(start, True, shared_name="s") for _ in range(2)]
    apart, b = variable(start * 10, True, shared_name="s", container="c")
    added = op.AssignAddVariableOp(first, const(start))
    values = [op.ReadVariableOp(handle, dtype="int32").after(added) for handle in (second, apart)]
    return item(*values, init=[a, b])


def read_then_write():
    handle, setup = variable(np.float32([1, 2]), resource=True)
    before = op.ReadVariableOp(handle, dtype="float32")
    added = op.AssignAddVariableOp(handle, before)
    return item(before, op.ReadVariableOp(handle, dtype="float32").after(added), init=[setup])


SCENARIOS = {
    **{
        name: lambda name=name: updates(name)
        for kind in ("", "Add", "Sub")
        for name in (f"Assign{kind}", f"Assign{kind}VariableOp")
    },
    **{
        name: lambda name=name: scatters(name)
        for kind in SCATTERS
        for name in (f"Scatter{kind}", f"ResourceScatter{kind}")
    },
    "reads": reads,
    "before-assignment": before_assignment,
    "reshaped": reshaped,
    "shared-names": shared_names,
    "read-then-write": read_then_write,
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_agrees_with_tensorflow(tf, name):
    rounds = name.endswith(("Mul", "Div"))  # Complex products can be worked out in several ways.
    assert_engines_agree(SCENARIOS[name](), steps=2, errors=8 if rounds else 0)


def misuse(name, *values, start=(1.0, 2.0), init=True, **attrs):
    resource = not ops.find(name).signature.ref_inputs
    target, setup = variable(np.float32(start), resource, **({"shape": None} if resource else {}))
    inputs = [unknown(value, f"in{i}") for i, value in enumerate(values)]
    return item(op[name](target, *inputs, **attrs), init=[setup] if init else [])


REFUSED = {
    "unset-ref": lambda: item(-op.VariableV2(shape=[2], dtype="float32")),
    "unset-read": lambda: misuse("ReadVariableOp", init=False, dtype="float32"),
    "unset-shape": lambda: misuse("VariableShape", init=False),
    "unset-add": lambda: misuse("AssignAdd", [1.0, 2.0], init=False),
    "unset-scatter": lambda: misuse("ScatterUpdate", [0], [1.0], init=False),
    "first-value-of-another-shape": lambda: misuse("Assign", [1.0], init=False),
    "unknown-rank": lambda: item(op.Assign(op.VariableV2(shape=None, dtype="int32"), [1])),
    "partial-shape": lambda: item(op.Assign(op.VariableV2(shape=[None], dtype="int32"), [1])),
    "another-shape": lambda: misuse("Assign", [1.0]),
    "another-shape-by-handle": lambda: misuse("AssignVariableOp", [1.0], validate_shape=True),
    "broadcast": lambda: misuse("AssignAdd", 1.0),
    "broadcast-by-handle": lambda: misuse("AssignSubVariableOp", [1.0]),
    "read-another-type": lambda: misuse("ReadVariableOp", dtype="int32"),
    "assign-another-type": lambda: misuse("AssignVariableOp", [1, 2]),
    "index-too-large": lambda: misuse("ScatterAdd", [2], [1.0]),
    "negative-index": lambda: misuse("ResourceScatterUpdate", [-1], [1.0]),
    "too-many-updates": lambda: misuse("ScatterMul", [0], [1.0, 2.0]),
    "scatter-into-scalar": lambda: misuse("ScatterAdd", [0], [1.0], start=1.0),
    "divide-by-zero": lambda: misuse("ResourceScatterDiv", [0], [0.0]),
    "gather-out-of-range": lambda: misuse("ResourceGather", [2], dtype="float32"),
    "negative-batch": lambda: misuse("ResourceGather", [0], dtype="float32", batch_dims=-1),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_what_tensorflow_refuses(tf, name):
    assert_engines_refuse(REFUSED[name]())


def test_a_fed_variable_cannot_be_assigned():
    ref = op.VariableV2(shape=[], dtype="float32", name="v")
    with pytest.raises(GrappleError, match="needs a variable"):
        Session(graph(op.AssignAdd(ref, 1, name="add"))).run("add", {"v": 1.0})


def test_refuses_one_shared_name_for_two_dtypes(tf):
    refs = [op.VariableV2(shape=[], dtype=dtype, shared_name="s") for dtype in ("float32", "int32")]
    assert_engines_refuse(item(*map(op.IsVariableInitialized, refs)))
