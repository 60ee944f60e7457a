"""The options that several commands share."""

import re
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

from grapple.errors import GrappleError

if TYPE_CHECKING:
    from grapple.model.item import GrapplerItem

_PASS_FORMS = (
    "a built-in name, default, module:function, file.py:function, grappler, grappler:A,B or "
    "'exec:COMMAND {in} {out}'"
)
_MAX_SECONDS = 50_000  # The system's timers end at 24 days, and a verdict gets 30 time-outs.


def finite(seconds: float) -> float:
    if not seconds <= _MAX_SECONDS:
        raise BadParameter(f"{seconds:g} is not a number of seconds up to {_MAX_SECONDS:,}")
    return seconds


Item = Annotated[
    str, Argument(metavar="ITEM", help="An item, GraphDef, MetaGraphDef or SavedModel; - is stdin.")
]
Fetch = Annotated[list[str] | None, Option(metavar="TENSOR", help="What to compute. Repeatable.")]
Feed = Annotated[str | None, Option(metavar="FILE.npz", help="Input values, keyed by tensor name.")]
InitOp = Annotated[list[str] | None, Option(metavar="NODE", help="An op to run first. Repeatable.")]
Checkpoint = Annotated[
    str | None, Option(metavar="PREFIX", help="Where the variables' values are.")
]
Tag = Annotated[list[str] | None, Option(metavar="TAG", help="Which graph of a SavedModel.")]
Signature = Annotated[str | None, Option(metavar="KEY", help="Whose outputs to fetch.")]
Engine = Annotated[Literal["reference", "tensorflow"], Option(help="What runs the graphs.")]
Tolerate = Annotated[
    Literal["exact", "rounding", "fast-math"] | None,
    Option(help="Which differences pass.  [default: rounding]"),
]
Passes = Annotated[str, Option(metavar="A,B", help=f"Each is {_PASS_FORMS}.")]
Target = Annotated[str, Option(metavar="PASS", help=f"The pass to test: {_PASS_FORMS}.")]
FastMath = Annotated[
    bool, Option("--fast-math", help="Allow rules that change NaN and infinities.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Timeout = Annotated[
    float, Option(min=0.01, callback=finite, metavar="SECONDS", help="For one run of the pass.")
]
MemoryLimit = Annotated[int, Option(min=1, metavar="MB", help="For the pass's worker process.")]

NumOps = Annotated[int | None, Option(help="Random items: about how many ops.  [default: 30]")]
Ops = Annotated[list[str] | None, Option(metavar="A,B", help="Random items: only these ops.")]
DTypes = Annotated[list[str] | None, Option(metavar="A,B", help="Random items: only these dtypes.")]
Features = Annotated[
    list[str] | None, Option(metavar="A,B", help="Random items: only these features.")
]
Pattern = Annotated[
    list[str] | None,
    Option(metavar="FILE.py:NAME", help="Random items: plant this rule, expression or item."),
]
Model = Annotated[str | None, Option(metavar="ITEM", help="Random items: mutate this model.")]


def listed(values: list[str] | None) -> tuple[str, ...] | None:
    """An option that is repeated, or given once with commas."""
    if values is None:
        return None
    return tuple(part.strip() for value in values for part in value.split(",") if part.strip())


def check_stdin(*paths: str | None) -> None:
    if paths.count("-") > 1:
        raise GrappleError("only one file can come from stdin")


def files_in(*names: str) -> list[str]:
    """Each word in the names of passes or patterns, since any of them may be a file."""
    return [word for name in names for word in re.findall(r"[^\s,:'\"=]+", name)]


def load_item(
    path: str,
    fetch: list[str] | None,
    feed: str | None,
    init_op: list[str] | None,
    checkpoint: str | None,
    tag: list[str] | None,
    signature: str | None,
) -> "GrapplerItem":
    from grapple.analysis.validation import validate
    from grapple.files.arrays import read_arrays
    from grapple.files.reading import naming
    from grapple.loading.models import load

    check_stdin(path, feed)
    values = None if feed is None else read_arrays(feed)
    item = load(
        path,
        listed(fetch),
        values,
        listed(init_op),
        checkpoint,
        tags=listed(tag),
        signature=signature,
    )
    with naming(path):
        validate(item)
    return item
