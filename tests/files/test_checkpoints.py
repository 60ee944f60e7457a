"""Checkpoints that real TensorFlow wrote are read as it would restore them."""

import numpy as np
import pytest

import grapple
from grapple.errors import FileError, UnsupportedError
from grapple.model import dtypes, tensors

WEIGHTS = np.arange(1200, dtype=np.float32).reshape(300, 4)
FORMATS = pytest.mark.parametrize("version", [1, 2], ids=["single-file", "bundle"])


@pytest.fixture
def v1(tf):
    with tf.Graph().as_default():
        yield tf.compat.v1


def sample(dtype):
    if dtype == dtypes.string:
        return np.array([[b"", b"a\0\xff"], [b"long" * 400, b"z"]], object)
    values = np.random.default_rng(0).uniform(0, 100, (2, 3)) * [1, 0, 1]
    return (values * (1 - 2j) if dtype.kind == "c" else values).astype(dtype)


def save(v1, prefix, version=2, **options):
    """Saves the default graph, and returns each variable's value by its node."""
    saver = v1.train.Saver(write_version=version, **options)
    with v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        session.run(v1.global_variables_initializer())
        saver.save(session, str(prefix))
        return session.run({variable.op.name: variable for variable in v1.global_variables()})


def export(v1, path):
    v1.train.export_meta_graph(str(path))
    return path


def assert_restored(item, expected):
    assert item.variables.keys() == expected.keys()
    for name, value in expected.items():
        assert tensors.fingerprint(item.variables[name]) == tensors.fingerprint(
            tensors.as_tensor(value)
        ), name
        assert not item.variables[name].flags.writeable


def partitioned(v1, partitioner, resource=False):
    initializer = v1.random_normal_initializer(seed=1)
    return v1.get_variable(
        "w", WEIGHTS.shape, initializer=initializer, partitioner=partitioner, use_resource=resource
    )


@pytest.mark.parametrize("resource", [False, True])
def test_every_dtype_in_a_bundle(v1, tmp_path, resource):
    values = {dtypes.name(dtype): sample(dtype) for dtype in dtypes.DATA}
    values |= {"scalar": np.float32(-0.0), "empty": np.zeros((0, 3), np.int32)}
    values |= {"large": np.random.default_rng(0).integers(0, 256, 1_200_003, np.uint8)}
    for name, value in values.items():
        v1.Variable(value, name=name, use_resource=resource)
    save(v1, tmp_path / "model")
    assert_restored(grapple.load(tmp_path / "model.meta"), values)


def test_every_dtype_in_a_single_file(v1, tmp_path):
    unwritable = (dtypes.bfloat16, dtypes.uint32, dtypes.uint64)
    values = {dtypes.name(dtype): sample(dtype) for dtype in dtypes.DATA if dtype not in unwritable}
    values |= {"scalar": np.float32(3), "empty": np.zeros((0, 3), np.int32)}
    for name, value in values.items():
        v1.Variable(value, name=name, use_resource=False)
    save(v1, tmp_path / "model", version=1)
    assert_restored(grapple.load(tmp_path / "model.meta"), values)


@FORMATS
def test_restored_values_replace_the_initializer(v1, tmp_path, version):
    weight = v1.Variable(1.0, name="weight")
    v1.multiply(weight, 2.0, name="out")
    saver = v1.train.Saver({"another/key": weight}, write_version=version)
    with v1.Session() as session:
        session.run(weight.assign(21.0))
        saver.save(session, str(tmp_path / "model"))
    assert grapple.evaluate(grapple.load(tmp_path / "model.meta", ["out"])) == [42]


@FORMATS
def test_shards(v1, tmp_path, version):
    for index in range(4):
        with v1.device(f"/cpu:{index % 2}"):
            v1.Variable(WEIGHTS + index)
    with v1.variable_scope("parts"):
        partitioned(v1, v1.fixed_size_partitioner(2))
    expected = save(v1, tmp_path / "model", version, sharded=True)
    assert_restored(grapple.load(tmp_path / "model.meta"), expected)
    (shard,) = tmp_path.glob("*-00001-of-*")
    assert_restored(grapple.load(tmp_path / "model.meta", checkpoint=shard), expected)
    shard.unlink()
    with pytest.raises(FileError, match=f"{shard.name}: .* missing"):
        grapple.load(tmp_path / "model.meta")


@FORMATS
@pytest.mark.parametrize("resource", [False, True])
def test_partitions_fit_any_other_partitioning(tf, v1, tmp_path, version, resource):
    partitioned(v1, v1.fixed_size_partitioner(3), resource)
    parts = save(v1, tmp_path / "model", version)
    assert_restored(grapple.load(tmp_path / "model.meta"), parts)
    full = np.concatenate(list(parts.values()))
    for partitioner, expected in [
        (None, {"w": full}),
        (v1.fixed_size_partitioner(2), {"w/part_0": full[:150], "w/part_1": full[150:]}),
        (v1.fixed_size_partitioner(2, axis=1), {"w/part_0": full[:, :2], "w/part_1": full[:, 2:]}),
    ]:
        with tf.Graph().as_default():
            partitioned(v1, partitioner, resource)
            export(v1, tmp_path / "no_saver.meta")
            v1.train.Saver().export_meta_graph(str(tmp_path / "saver.meta"))
        for name in ("no_saver.meta", "saver.meta"):
            assert_restored(grapple.load(tmp_path / name, checkpoint=tmp_path / "model"), expected)


def test_an_index_of_several_blocks(tf, v1, tmp_path):
    keys = [f"{index:04}" + "x" * 600 for index in range(600)]
    values = [v1.constant(index) for index in range(600)]
    write = tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "m"), tensor_names=keys, shape_and_slices=[""] * 600, tensors=values
    )
    with v1.Session() as session:
        session.run(write)
    with tf.Graph().as_default():
        v1.Variable(0, name=keys[-1])
        export(v1, tmp_path / "m.meta")
    assert_restored(grapple.load(tmp_path / "m.meta"), {keys[-1]: 599})


def test_a_saver_that_reshapes(tf, v1, tmp_path):
    v1.Variable(WEIGHTS, name="w", use_resource=False)
    save(v1, tmp_path / "model")
    with tf.Graph().as_default():
        v1.Variable(np.zeros(1200, np.float32), name="w", use_resource=False)
        v1.train.Saver(reshape=True).export_meta_graph(str(tmp_path / "model.meta"))
    assert_restored(grapple.load(tmp_path / "model.meta"), {"w": WEIGHTS.ravel()})


def test_a_graph_def_keeps_its_savers_keys(v1, tmp_path):
    expected = save(v1, tmp_path / "model", var_list={"key": v1.Variable(WEIGHTS)})
    path = v1.train.write_graph(v1.get_default_graph(), str(tmp_path), "graph.pbtxt")
    assert_restored(grapple.load(path, checkpoint=tmp_path / "model"), expected)


def test_local_variables_are_left_to_their_initializers(tf, v1, tmp_path):
    count = v1.Variable(2.0, name="count", collections=["local_variables"], trainable=False)
    v1.multiply(v1.Variable(3.0, name="w"), count, name="out")
    plain = export(v1, tmp_path / "plain.meta")
    save(v1, tmp_path / "model")
    for path in (plain, tmp_path / "model.meta"):
        item = grapple.load(path, ["out"], checkpoint=tmp_path / "model")
        assert_restored(item, {"w": 3.0})
        assert grapple.evaluate(item) == [6]


def test_a_saved_model_of_tensorflow_1(v1, tmp_path):
    x = v1.placeholder(np.float32, [1, 300], name="x")
    y = x @ v1.convert_to_tensor(partitioned(v1, v1.fixed_size_partitioner(2)))
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
        item = grapple.load(tmp_path / "model")
        np.testing.assert_allclose(grapple.evaluate(item)[0], session.run(y, item.feed), rtol=1e-4)


def test_a_saved_model_of_tensorflow_2(tf, tmp_path):
    values = {dtypes.name(dtype): sample(dtype) for dtype in dtypes.DATA}
    module = tf.Module()
    module.all = [tf.Variable(value, name=name) for name, value in values.items()]
    module.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
    module.twice = tf.function(lambda: module.all[0] * 2, input_signature=[], autograph=False)
    tf.saved_model.save(module, str(tmp_path), module.twice)
    item = grapple.load(tmp_path)
    assert_restored(item, values)
    np.testing.assert_array_equal(grapple.evaluate(item)[0], values["float32"] * 2)
    assert grapple.load(tmp_path, checkpoint=tmp_path) == item


@FORMATS
def test_a_folder_stands_for_its_newest_checkpoint(v1, tmp_path, version):
    step = v1.Variable(0, name="step")
    saver = v1.train.Saver(write_version=version)
    with v1.Session() as session:
        for value in (9, 10):
            session.run(step.assign(value))
            saver.save(session, str(tmp_path / "model"), value)
    assert_restored(grapple.load(tmp_path / "model-9.meta"), {"step": 9})
    assert_restored(grapple.load(tmp_path / "model-9.meta", checkpoint=tmp_path), {"step": 10})
    (tmp_path / "checkpoint").unlink()
    with pytest.raises(FileError, match="several checkpoints; name one of model-10, model-9"):
        grapple.load(tmp_path / "model-9.meta", checkpoint=tmp_path)


@FORMATS
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("other", WEIGHTS, "no key 'other'; it has: w"),
        ("w", WEIGHTS.astype(np.float64), "it is float64, but 'w' is float32"),
        ("w", WEIGHTS.T, r"it has shape \[4, 300\], but 'w' gives \[300, 4\]"),
    ],
)
def test_the_checkpoint_of_another_model(tf, v1, tmp_path, version, name, value, message):
    v1.Variable(WEIGHTS, name="w")
    save(v1, tmp_path / "model", version)
    with tf.Graph().as_default():
        v1.Variable(value, name=name)
        v1.train.Saver().export_meta_graph(str(tmp_path / "other.meta"))
    with pytest.raises(FileError, match=f"model: can't restore variable '{name}': .*{message}"):
        grapple.load(tmp_path / "other.meta", checkpoint=tmp_path / "model")


def test_a_saver_that_computes_its_values_is_refused(v1, tmp_path):
    weight = v1.Variable(1.0, name="w", use_resource=False)
    save(v1, tmp_path / "model")
    saver = v1.train.SaverDef(restore_op_name=v1.assign(weight, v1.sqrt(4.0)).op.name)
    v1.train.export_meta_graph(str(tmp_path / "model.meta"), saver_def=saver)
    with pytest.raises(UnsupportedError, match=r"variable 'w' with node 'Sqrt'"):
        grapple.load(tmp_path / "model.meta")


def test_the_file_that_a_saver_names_is_not_opened(v1, tmp_path):
    v1.Variable(WEIGHTS, name="w")
    save(v1, tmp_path / "model", filename=str(tmp_path / "model"))
    moved = (tmp_path / "model.meta").rename(tmp_path / "moved.meta")
    assert grapple.load(moved).variables == {}
