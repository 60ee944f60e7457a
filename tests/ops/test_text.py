"""The ops on strings, against real TensorFlow."""

import numpy as np
import pytest

from grapple.errors import LimitError, UnsupportedError
from grapple.model import dtypes
from tests.ops import judge
from tests.ops.calls import call, floats, label, scenarios

EVERY_LENGTH = [np.random.default_rng(size).bytes(size) for size in range(260)]
TEXTS = [
    "The  quick, (brown) fox!",
    "",
    " a\tb\x0b\n c ",
    "ǅ İ Straße ΟΔΟΣ",
    "a,,b,",
    "x<br />12 [a-]",
]
TEXTS = [*map(str.encode, TEXTS), b"A\xffb\xe2\x82", b"a\0B", "\ufffd\x7f😀".encode()]
REWRITES = {
    r"""[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']""": "",
    "[[:punct:]]": r" \0 ",
    r"\s+": " ",
    "<[^>]+>": "",
    "^ *| *$": "|",
    "a*": "-",
    r"(\w)(,|!)": r"\2\\\1",
    r"[^ a-z.?!,ß]": "_",
    r"\b\d{1,2}\b": "#",
    ".": "é",
    r"[]a-]|\W": "",
    "": ".",
}
WORDS, SPLITS = ["a", "bb", "c", "", "e", "f"], np.int64([0, 3, 3, 4, 6])
NUMBERS = [0.0, -0.0, 1.5, -1234.56789, 1e-7, 3e20, np.inf, -np.inf, np.nan]
SPARSE = (np.int64([[0, 0], [0, 1], [2, 0]]),), (["a", "b", "c"],), (np.int64([3, 2]),)
DENSE = np.int64([[1, -2], [3, 4], [5, 2**62]]), [["x"], ["y"], [""]]


def ngrams(widths, pad_width, short=False, splits=SPLITS):
    attrs = {"separator": "_", "left_pad": "<", "right_pad": ">", "pad_width": pad_width}
    return call(
        "StringNGrams", WORDS, splits, ngram_widths=widths, preserve_short_sequences=short, **attrs
    )


def cross(sparse, dense, out_type="int64", buckets=0):
    attrs = {"hashed_output": out_type == "int64", "out_type": out_type, "internal_type": out_type}
    return call("SparseCross", *sparse, dense, num_buckets=buckets, hash_key=0xDECAFCAFFE, **attrs)


CALLS = [
    call("StringToHashBucketFast", EVERY_LENGTH, num_buckets=2**63 - 1),
    call("StringToHashBucketStrong", EVERY_LENGTH, num_buckets=2**63 - 1, key=(-3, 2**62)),
    *[
        call(name, TEXTS, encoding=e)
        for name in ("StringLower", "StringUpper")
        for e in ("", "utf-8")
    ],
    call("StringStrip", TEXTS),
    call("StringJoin", (TEXTS, "-", TEXTS[::-1]), separator="é"),
    call("StringJoin", ("a", "b")),
    *[
        call("StaticRegexReplace", TEXTS, pattern=pattern, rewrite=rewrite, replace_global=every)
        for pattern, rewrite in REWRITES.items()
        for every in (True, False)
    ],
    *[
        call("StringSplitV2", TEXTS, sep, maxsplit=n)
        for sep in ("", ",", "  ")
        for n in (-1, 0, 1, 3)
    ],
    *[ngrams(widths, pad) for widths in ([1, 2], [3], [5, 2]) for pad in (0, 1, -1)],
    ngrams([4], 0, short=True),
    ngrams([6], 1, short=True, splits=np.int32(SPLITS)),
    *[
        call("UnicodeDecode", TEXTS, input_encoding="UTF-8", **attrs)
        for attrs in (
            {},
            {"errors": "ignore"},
            {"replacement_char": 63, "replace_control_characters": True},
        )
    ],
    *[
        call(
            "UnicodeEncode",
            [97, 0x20AC, 0x1F600, -1, 0xD800, 0xFFFE],
            SPLITS,
            output_encoding=name,
            errors=errors,
        )
        for name in ("UTF-8", "UTF-16-BE", "UTF-32-BE")
        for errors in ("replace", "ignore")
    ],
    *[call("AsString", np.array([0, 7, 100]).astype(dtype)) for dtype in (*dtypes.REALS, bool)],
    *[call("AsString", [-5, 12345, 3], width=4, fill=fill) for fill in ("", *" +-0")],
    *[
        call("AsString", NUMBERS, **attrs)
        for attrs in (
            {},
            {"shortest": True},
            {"scientific": True, "precision": 2},
            {"width": 9, "fill": "0"},
        )
    ],
    call("StringFormat", (np.int64([[1, 2]]), TEXTS[:5]), template="{} and {}!", placeholder="{}"),
    *[
        call("StringFormat", (x,))
        for x in ('a"b', 2.5, True, NUMBERS, floats(0, 2), floats(7, 2, 8))
    ],
    *[call("StringFormat", (np.array([0.1, 1 / 3, 1e3], dtype),)) for dtype in dtypes.FLOATS],
    call("StringFormat", (list(range(9)),), summarize=-1),
    cross(SPARSE, DENSE),
    cross(SPARSE, DENSE[1:], "string"),
    cross(((), (), ()), DENSE, buckets=7),
]
REFUSED = [
    call("StringToHashBucketStrong", "a", num_buckets=2, key=(1,)),
    call("StringLower", "a", encoding="latin-1"),
    call("StringJoin", (["a"], ["a", "b"])),
    call("StaticRegexReplace", "a", pattern="(a", rewrite=""),
    call("StringSplitV2", "a", ""),
    ngrams([0], 0),
    ngrams([2], 0, splits=np.int64([0, 7])),
    ngrams([9], -1, splits=np.int64([0, 4, 2, 6])),
    call("UnicodeDecode", TEXTS, input_encoding="UTF-8", errors="strict"),
    call("UnicodeEncode", [-1], np.int64([0, 1]), output_encoding="UTF-8", errors="strict"),
    call("AsString", 1, precision=2),
    call("AsString", 1.0, fill="x"),
    call("StringFormat", (1, 2)),
    cross(SPARSE, (np.int64([[1]]),)),
    cross(SPARSE, DENSE, "string"),
]

SCENARIOS = scenarios(CALLS)


@pytest.mark.parametrize("pattern", ["(a+)+$", "a*a*a*b", "(a|a)" * 30, r"\pL", "(?i)a", r"(a)\1"])
def test_a_pattern_that_could_stall_or_mean_something_else_is_left_to_tensorflow(pattern):
    name, sample = call("StaticRegexReplace", "a" * 99, pattern=pattern, rewrite="")
    with pytest.raises(UnsupportedError, match="--engine tensorflow"):
        judge.run_ours(*judge.prepare(name, sample))


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        call("AsString", [1, 2], width=2**31 - 1),
        ngrams([10**6], -1),
        ngrams([2**32], 2**30, short=True),
        cross(((), (), ()), (np.zeros((1, 1000), np.int64),) * 4),
    ],
    ids=label,
)
def test_a_huge_result_is_refused_before_it_is_made(name, sample):
    with pytest.raises(LimitError):
        judge.run_ours(*judge.prepare(name, sample))
