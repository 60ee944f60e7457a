"""Lookup tables, against real TensorFlow and in the verifier."""

import numpy as np
import pytest

from grapple import evaluate, verify
from grapple.errors import UnsupportedError
from grapple.expr import const, item, op, placeholder
from grapple.protos import MetaGraphDef
from tests.ops.scenarios import assert_engines_agree, assert_engines_refuse

WORDS, IDS = const(["a", "b", ""]), const(np.int64([5, 6, 7]))
QUERY, ABSENT = const([["b", "z"], ["", "a"]]), const(np.int64(-1))


def table(kind="HashTableV2", keys="string", values="int64", **attrs):
    return op[kind](key_dtype=keys, value_dtype=values, shared_name="t", **attrs)


def fixed(*fillings, fill="LookupTableImportV2", query=QUERY, default=ABSENT):
    t = table()
    init = [op[fill](t, *entries) for entries in fillings]
    return item(op.LookupTableFindV2(t, query, default), op.LookupTableSizeV2(t), init=init)


def mutable():
    t = table("MutableHashTableV2")
    found = op.LookupTableFindV2(t, const(["a", "z", "z"]), IDS)
    inserted = op.LookupTableInsertV2(t, const(["a", "z", "z"]), found + IDS)
    removed = op.LookupTableRemoveV2(t, const(["b", "never"]))
    return item(found, inserted, init=[op.LookupTableImportV2(t, WORDS, IDS), removed])


def vectors():
    t = table("MutableHashTableOfTensorsV2", "int64", "float32", value_shape=[2])
    exported = op.LookupTableExportV2(t, Tkeys="int64", Tvalues="float32")
    init = op.LookupTableInsertV2(t, const(np.int64([6])), const([[1.5, 2.5]]))
    return item(
        op.LookupTableFindV2(t, IDS, const([0.0, 9.0])), exported[0], exported[1], init=[init]
    )


def from_file(content, query=QUERY, default=ABSENT, kinds=("string", "int64"), **attrs):
    t, path = table("HashTableV2", *kinds), const("words.txt", name="path")
    init = op.InitializeTableFromTextFileV2(t, path, **{"key_index": -2, "value_index": -1} | attrs)
    made = item(op.LookupTableFindV2(t, query, default), init=[init, init])
    made.meta, made.assets = MetaGraphDef(), {"words.txt": content}
    made.meta.asset_file_def.add(filename="words.txt").tensor_info.name = "path:0"
    return made


SCENARIOS = {
    "imported": lambda: fixed((WORDS, IDS)),
    "initialized-twice": lambda: fixed((WORDS, IDS), (WORDS, IDS + IDS), fill="InitializeTableV2"),
    "one-entry-twice": lambda: fixed((const(["a", "a"]), const(np.int64([1, 1])))),
    "mutable": mutable,
    "vectors": vectors,
    "lines": lambda: from_file(b"a\r\nb c\nz"),
    "first-lines": lambda: from_file(b"z\na\nb\n", vocab_size=2, offset=5),
    "columns": lambda: from_file(b"1,a, 7\n2,b,-8\n", key_index=1, value_index=2, delimiter=","),
    "offset-column": lambda: from_file(b"a\t7\nb\t8\n", key_index=0, value_index=1, offset=3),
    "floats": lambda: from_file(
        b"a\t0.1\nb\t-1e3\n", QUERY, const(0.0), ("string", "float32"), key_index=0, value_index=1
    ),
    "inverse": lambda: from_file(
        b"a\nb\n", IDS, const("?"), ("int64", "string"), key_index=-1, value_index=-2, offset=5
    ),
    "integer-lines": lambda: from_file(b"7\n5\n", IDS, ABSENT, ("int64", "int64")),
}
REFUSED = {
    "uninitialized": fixed,
    "empty": lambda: fixed((const(np.array([], object)), const(np.int64([])))),
    "conflict": lambda: fixed((const(["a", "a", "b"]), IDS)),
    "other-size": lambda: fixed((WORDS, IDS), (const(["a"]), const(np.int64([1])))),
    "other-keys": lambda: fixed((WORDS, IDS), query=IDS),
    "other-values": lambda: fixed((WORDS, const([1.0, 2.0, 3.0]))),
    "default-shape": lambda: fixed((WORDS, IDS), default=IDS),
    "insert-into-fixed": lambda: fixed((WORDS, IDS), fill="LookupTableInsertV2"),
    "empty-line": lambda: from_file(b"a\n\nb\n"),
    "empty-file": lambda: from_file(b""),
    "repeated-line": lambda: from_file(b"a\na\n"),
    "short-file": lambda: from_file(b"a\n", vocab_size=2),
    "no-column": lambda: from_file(b"a\n", key_index=1),
    "no-number": lambda: from_file(b"a\t1_0\n", key_index=0, value_index=1),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenarios(tf, name):
    assert_engines_agree(SCENARIOS[name]())


@pytest.mark.parametrize("name", REFUSED)
def test_both_refuse(tf, name):
    assert_engines_refuse(REFUSED[name]())


def test_a_file_on_disk_is_never_read(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    made = from_file(b"a\n")
    made.feed["path"] = np.array(bytes(tmp_path / "words.txt"), object)
    with pytest.raises(UnsupportedError, match="not among the item's assets"):
        evaluate(made)


@pytest.mark.parametrize("engine", ["reference", "tensorflow"])
def test_the_verifier_compares_entries_that_no_fetch_reads(tf, engine):
    def inserting(value):
        t = table("MutableHashTableV2", values="float32")
        return item(op.LookupTableInsertV2(t, WORDS, value(placeholder("x", [3])), name="insert"))

    before = inserting(lambda x: x / 3)
    assert verify(before, inserting(lambda x: x * (1 / 3)), engine).kind == "rounding"
    assert verify(before, inserting(lambda x: x * 0.3334), engine).is_fault
