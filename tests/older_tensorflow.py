"""The tests that an older TensorFlow can't pass, each with the first version that does.

They are skipped before that version. A name matches the end of a test's id, and `*` is any text.
"""

import re

KERNELS_CHANGED_IN_2_22 = {"Digamma", "Round", "SeluGrad"}
_AGREES = "test_conformance.py::test_kernel_agrees_with_tensorflow"

SINCE = {
    ("2.20", "a negative axis in a permutation aborts the process"): [
        f"{_AGREES}[Transpose]",
        f"{_AGREES}[ConjugateTranspose]",
        "test_arithmetic.py::test_variant_fires[tensorflow-merge-transposes-0]",
    ],
    ("2.20", "UnicodeEncode takes U+FFFE for an error"): [
        "test_calls.py::test_calls_agree_with_tensorflow[UnicodeEncode-*]",
        "test_calls.py::test_scenarios[UnicodeEncode]",
    ],
    ("2.21", "TensorListGetItem has no attr Tshape"): [
        "test_conformance.py::test_signature_equals_the_op_def[TensorListGetItem]",
    ],
    ("2.21", "its messages lack some fields and dtypes"): [
        "test_protos.py::test_we_have_nothing_that_tensorflow_lacks",
        "test_protos.py::test_bytes_and_text_are_interchangeable[from ours]",
    ],
    ("2.22", "Digamma of 0 is NaN"): [
        f"{_AGREES}[Digamma]",
        "test_math.py::test_unary_op_over_its_whole_domain[Digamma-float32]",
        "test_math.py::test_quirk_is_matched_exactly[Digamma]",
    ],
    ("2.22", "Round of an integer gives 0"): [f"{_AGREES}[Round]"],
    ("2.22", "SeluGrad drops a NaN"): [f"{_AGREES}[SeluGrad]"],
    ("2.22", "StatelessRandomUniformV2 doesn't refuse the algorithm ThreeFry"): [
        "test_calls.py::test_both_refuse[StatelessRandomUniformV2-2]",
    ],
    ("2.22", "Keras's normalizations trace to other ops"): [
        f"test_blocks.py::test_keras_emits_these_ops_and_computes_the_same[{kind}-norm]"
        for kind in ("layer", "group", "instance")
    ],
    ("2.22", "its error for a missing file doesn't name the file"): [
        "test_assets.py::test_no_other_file_stands_in_for_an_asset[*]",
    ],
}

_PATTERNS = {
    re.compile("|".join(re.escape(name).replace(r"\*", ".*") + "$" for name in names)): key
    for key, names in SINCE.items()
}


def need_of(test_id):
    """The version that a test needs and what is different before it, or None."""
    return next((key for pattern, key in _PATTERNS.items() if pattern.search(test_id)), None)
