"""TensorArrays and TensorLists, against real TensorFlow."""

import numpy as np
import pytest

from grapple.expr import const, function, item, op, placeholder
from grapple.model import dtypes
from grapple.ops.sampling import Draw
from tests.ops.scenarios import assert_engines_agree, assert_engines_refuse
from tests.ops.test_variables import unknown

VERSIONS = "", "V2", "V3"
NO_INDICES = np.int32([])


def old_item(*fetches):
    built = item(*fetches)
    built.graph.versions.producer = 15  # Later versions have retired the first two kinds.
    return built


class Array:
    """Builds a TensorArray's ops, each after the one before."""

    def __init__(self, version, size, dtype="float32", **attrs):
        self.version, self.dtype = version, dtype
        new = op[f"TensorArray{version}"](size, dtype=dtype, **attrs)
        self.handle, self.flow = new if version == "V3" else (new, const(0.0))

    def put(self, name, *inputs):
        self.flow = op[f"TensorArray{name}{self.version}"](self.handle, *inputs, self.flow)
        return self

    def get(self, name, *inputs, **attrs):
        attrs = attrs if name == "Size" else {"dtype": self.dtype, **attrs}
        result = op[f"TensorArray{name}{self.version}"](self.handle, *inputs, self.flow, **attrs)
        self.flow = op.Identity(self.flow).after(result)
        return result

    def close(self):
        closed = op[f"TensorArrayClose{self.version}"](self.handle).after(self.flow)
        self.flow = op.Identity(self.flow).after(closed)
        return self


def values():
    """Tensors of three rows, in every dtype and with empty and scalar rows."""
    d = Draw(0)
    tensors = [d.values((3, 2), dtype, 1) for dtype in dtypes.DATA]
    return tensors + [d.values(shape, dtypes.float32, 1) for shape in [(3,), (3, 0), (3, 2, 4)]]


def arrays(version):
    fetches = []
    for x in values():
        row = x.shape[1:]
        kept = Array(version, 5, x.dtype, clear_after_read=False, element_shape=row)
        kept.put("Scatter", [4, 0, 2], const(x)).put("Write", 1, const(x[0, ...]))
        if x.dtype == dtypes.string:  # Any other element is zeros until it is written.
            kept.put("Write", 3, const(x[1]))
        fetches += [kept.get("Read", 4), kept.get("Read", 3), kept.get("Gather", [4, 1, 3, 4])]
        fetches += [kept.get("Gather", NO_INDICES, element_shape=row), kept.close().flow]
        parts = Array(version, 1, x.dtype, dynamic_size=True)
        parts.put("Split", const(x), [2, 0, 1]).put("Write", 3, const(x))
        fetches += [parts.get("Size"), *parts.get("Concat")]
    grown = Array(version, 0, dynamic_size=True).put("Scatter", [6, 2], const([1.0, 2.0]))
    fetches += [grown.get("Size"), *Array(version, 0).get("Concat", element_shape_except0=[2])]
    return old_item(*fetches)


def learnt_shape():
    array = Array("V3", 2, identical_element_shapes=True).put("Write", 0, const([1.0, 2.0]))
    told = Array("V3", 2).get("Gather", [1], element_shape=[3])
    return item(array.get("Read", 1), told)


def reserved(shape, count=2):
    return op.TensorListReserve(shape, count, element_dtype="float32")


def stacked(handle, hint=-1, **attrs):
    return op.TensorListStack(handle, hint, **{"element_dtype": "float32", **attrs})


def lists():
    fetches = []
    for x in values():
        row, first, kind = np.int32(x.shape[1:]), const(x[0, ...]), {"element_dtype": x.dtype}
        whole = op.TensorListFromTensor(const(x), row.astype(np.int64))
        changed = op.TensorListSetItem(whole, 5, first, resize_if_index_out_of_bounds=True)
        shorter, last = op.TensorListPopBack(whole, -1, **kind)
        pushed = op.TensorListPushBack(op.EmptyTensorList(-1, 1, **kind), first)
        sparse = op.TensorListSetItem(op.TensorListReserve(-1, 3, **kind), 1, first)
        for handle in whole, changed, shorter, pushed, sparse:
            fetches += [stacked(handle, **kind), op.TensorListLength(handle)]
            fetches.append(op.TensorListGetItem(handle, 0, -1, **kind))
        fetches += [last, op.TensorListPopBack(sparse, row, **kind)[1]]
        for indices in [2, 1, 1], NO_INDICES:
            fetches.append(op.TensorListGather(sparse, indices, row, **kind))
    return item(*fetches)


def list_shapes():
    shapes = [
        op.TensorListElementShape(reserved(shape), shape_type=dtype)
        for shape in (-1, NO_INDICES, [2, -1])
        for dtype in dtypes.INDICES
    ]
    return item(*shapes, stacked(reserved([2, -1], 0), [-1, 3], num_elements=0))


def list_in_a_loop():
    i, handle = placeholder("i", (), "int32"), placeholder("handle", (), "variant")
    going = function("going", [i, handle], [i < 4])
    body = function("body", [i, handle], [i + 1, op.TensorListPushBack(handle, i * i)])
    start = op.EmptyTensorList(NO_INDICES, -1, element_dtype="int32")
    _, result = op.StatelessWhile([const(0), start], cond=going, body=body)
    return item(stacked(result, element_dtype="int32"))


SCENARIOS = {
    **{f"arrays{version}": lambda version=version: arrays(version) for version in VERSIONS},
    "learnt-shape": learnt_shape,
    "lists": lists,
    "list-shapes": list_shapes,
    "list-in-a-loop": list_in_a_loop,
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_agrees_with_tensorflow(tf, name):
    assert_engines_agree(SCENARIOS[name](), steps=2, errors=0)


one, pair = unknown(1.0, "one"), unknown([1.0, 2.0], "pair")


def written(**attrs):
    return Array("V3", 2, **attrs).put("Write", 0, one)


def write_after_read():
    array = Array("V3", 1, element_shape=[])
    array.get("Read", 0)
    return array.put("Write", 0, one).flow


def get_item(handle, index, dtype="float32"):
    return op.TensorListGetItem(handle, index, -1, element_dtype=dtype)


def full():
    return op.TensorListPushBack(op.EmptyTensorList(-1, 1, element_dtype="float32"), one)


REFUSED_ARRAYS = {
    "negative-size": lambda: Array("V3", -1).get("Size"),
    "written-twice": lambda: written().put("Write", 0, one).flow,
    "write-after-read": write_after_read,
    "read-twice": lambda: written().get("Gather", [0, 0]),
    "read-unwritten": lambda: written().get("Read", 1),
    "unwritten-string": lambda: Array("V3", 1, "string", element_shape=[]).get("Read", 0),
    "read-outside": lambda: written(element_shape=[]).get("Read", 2),
    "read-another-type": lambda: written().get("Read", 0, dtype="int32"),
    "write-outside": lambda: written().put("Write", 2, one).flow,
    "negative-index": lambda: written(dynamic_size=True).put("Write", -1, one).flow,
    "another-shape": lambda: written(element_shape=[2]).flow,
    "unlike-shapes": lambda: written(identical_element_shapes=True).put("Write", 1, pair).flow,
    "gather-unlike": lambda: written().put("Write", 1, pair).get("Gather", [0, 1]),
    "gather-nothing": lambda: written(element_shape=[]).get("Gather", NO_INDICES),
    "concat-scalars": lambda: written().put("Write", 1, one).get("Concat"),
    "scatter-too-few": lambda: Array("V3", 2).put("Scatter", [0], pair).flow,
    "split-too-few": lambda: Array("V3", 2).put("Split", pair, [2]).flow,
    "split-too-long": lambda: Array("V3", 2).put("Split", pair, [2, 1]).flow,
    "closed": lambda: written().close().get("Size"),
}
REFUSED_LISTS = {
    "negative-length": lambda: stacked(reserved([1], -1)),
    "bad-shape": lambda: op.TensorListLength(reserved([-2])),
    "full": lambda: stacked(op.TensorListPushBack(full(), one)),
    "get-outside": lambda: get_item(full(), 1),
    "get-negative": lambda: get_item(full(), -1),
    "get-another-type": lambda: get_item(full(), 0, "int32"),
    "get-unknown-shape": lambda: get_item(reserved([-1]), 0),
    "set-outside": lambda: stacked(op.TensorListSetItem(full(), 1, one)),
    "set-another-shape": lambda: stacked(op.TensorListSetItem(reserved([3]), 0, pair)),
    "pop-empty": lambda: op.TensorListPopBack(reserved([1], 0), -1, element_dtype="float32")[1],
    "from-scalar": lambda: stacked(op.TensorListFromTensor(one, -1)),
    "stack-unlike": lambda: stacked(op.TensorListPushBack(op.TensorListFromTensor(pair, -1), pair)),
    "stack-another-length": lambda: stacked(full(), num_elements=2),
    "stack-another-hint": lambda: stacked(full(), [1]),
}


@pytest.mark.parametrize("name", REFUSED_ARRAYS)
def test_an_array_refuses_what_tensorflow_refuses(tf, name):
    assert_engines_refuse(item(REFUSED_ARRAYS[name]()))


@pytest.mark.parametrize("name", REFUSED_LISTS)
def test_a_list_refuses_what_tensorflow_refuses(tf, name):
    assert_engines_refuse(item(REFUSED_LISTS[name]()))


def test_lists_are_added_and_zeroed_as_in_a_gradient(tf):
    shape, rows = const(np.int32([2])), const([[1.0, 2.0], [3.0, 4.0]])
    full = op.TensorListFromTensor(rows, shape)
    unset = op.TensorListReserve(shape, const(2), element_dtype="float32")
    partly = op.TensorListSetItem(unset, const(1), const([5.0, 6.0]))
    lists = op.AddN([full, partly, full]), op.AddN([unset, partly]), op.ZerosLike(partly)
    stacked = item(*[op.TensorListStack(x, shape, element_dtype="float32") for x in lists])
    assert_engines_agree(stacked)
    longer = op.TensorListPushBack(full, const([5.0, 6.0]))
    assert_engines_refuse(item(op.TensorListLength(op.AddN([full, longer]))))
