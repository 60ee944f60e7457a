"""`grapple optimize` and `grapple verify`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from grapple.cli import options as shared
from grapple.cli.output import FINE, check_stdout, emit, emit_json, say, status_of, write_item
from grapple.errors import GrappleError, PassError

if TYPE_CHECKING:
    from grapple.model.item import GrapplerItem
    from grapple.passes import Report
    from grapple.targets.checking import Method
    from grapple.verifier.verdict import Verdict


def optimize_command(
    item: shared.Item,
    output: Annotated[
        str, Option("--output", "-o", metavar="OUT", help="Where to write; - is stdout.")
    ],
    passes: shared.Passes = "default",
    fast_math: shared.FastMath = False,
    tolerate: shared.Tolerate = None,
    verify_each: Annotated[bool, Option("--verify-each", help="Verify after every pass.")] = False,
    no_verify: Annotated[bool, Option("--no-verify", help="Write the result unchecked.")] = False,
    fetch: shared.Fetch = None,
    feed: shared.Feed = None,
    engine: shared.Engine = "reference",
    init_op: shared.InitOp = None,
    checkpoint: shared.Checkpoint = None,
    tag: shared.Tag = None,
    signature: shared.Signature = None,
    timeout: shared.Timeout = 600,
    as_json: shared.Json = False,
) -> None:
    """Rewrites an item, verifies the result, and writes it only if it passed."""
    from grapple.cli.signatures import with_signatures
    from grapple.files.overwriting import check_output

    check_stdout(output, "--json", as_json)
    check_output(output, "item", [item, feed, *shared.files_in(passes)])
    if no_verify and verify_each:
        raise GrappleError("--no-verify and --verify-each contradict each other")
    method = replace(shared.method_of(passes, engine, tolerate, fast_math), verify_each=verify_each)
    before = shared.load_item(item, fetch, feed, init_op, checkpoint, tag, signature)
    report, verdict = _rewrite(method, before, timeout, not no_verify)
    if report is not None and verdict is not None:
        verdict = with_signatures(verdict, before, report.item, engine)
    passed = verdict is None or verdict.ok
    if passed and report is not None:
        write_item(report.item, output)
    if as_json:
        sizes = {
            "nodes_before": len(before.graph.node),
            "nodes_after": report and len(report.item.graph.node),
        }
        result = verdict.to_json() if verdict is not None else {"kind": None, "ok": None}
        emit_json(
            {
                **result,
                **sizes,
                "rewrites": report and report.counts(),
                "written": output if passed else None,
            }
        )
    else:
        if report is not None:
            say(str(report))
        say("not verified" if verdict is None else str(verdict))
        if not passed:
            say("nothing was written")
    raise Exit(FINE if verdict is None else status_of([verdict]))


def _rewrite(
    method: "Method", item: "GrapplerItem", timeout: float, judge: bool
) -> tuple["Report | None", "Verdict | None"]:
    from grapple.targets.checking import bench_for
    from grapple.verifier.verdict import Verdict

    with bench_for(method, seconds=timeout) as bench:
        if judge:
            found = bench.examine(method, item)
            return found.report, bench.blamed(method, item, found)
        try:
            return bench.rewrite(method, item), None
        except PassError as error:
            return None, Verdict("crash", str(error), method.tolerate)


def verify_command(
    before: Annotated[str, Argument(metavar="BEFORE", help="The original; - is stdin.")],
    after: Annotated[str, Argument(metavar="AFTER", help="The rewritten item or graph.")],
    tolerate: shared.Tolerate = None,
    seed: Annotated[
        int, Option(min=0, help="For the feeds that are tried after the item's own.")
    ] = 0,
    save_feed: Annotated[
        str | None, Option(metavar="FILE.npz", help="Save the feeds that failed.")
    ] = None,
    fetch: shared.Fetch = None,
    feed: shared.Feed = None,
    engine: shared.Engine = "reference",
    init_op: shared.InitOp = None,
    checkpoint: shared.Checkpoint = None,
    tag: shared.Tag = None,
    signature: shared.Signature = None,
    as_json: shared.Json = False,
) -> None:
    """Judges whether a rewritten graph computes what the original does."""
    from grapple.cli.signatures import with_signatures
    from grapple.files.arrays import serialize_arrays
    from grapple.files.overwriting import check_output
    from grapple.files.reading import naming
    from grapple.files.writing import write_atomically
    from grapple.loading.models import load_rewritten
    from grapple.verifier.verification import verify

    shared.check_stdin(before, after, feed)
    if save_feed == "-":
        raise GrappleError("the verdict and --save-feed - both want stdout; give it a file")
    check_output(save_feed, "arrays", [before, after])
    original = shared.load_item(before, fetch, feed, init_op, checkpoint, tag, signature)
    rewritten = load_rewritten(after, original, shared.listed(tag))
    with naming(before):
        verdict = verify(original, rewritten, engine, tolerate=tolerate or "rounding", seed=seed)
        verdict = with_signatures(verdict, original, rewritten, engine, seed)
    if save_feed is not None and not verdict.ok:
        write_atomically(save_feed, serialize_arrays(verdict.feed))
    emit_json(verdict.to_json()) if as_json else emit(str(verdict))
    raise Exit(status_of([verdict]))
