"""`grapple run` and `grapple bench`."""

from typing import Annotated, Any

import numpy as np
from typer import Exit, Option

from grapple.cli import options as shared
from grapple.cli.output import CHANGED, check_stdout, emit, emit_bytes, emit_json, say
from grapple.errors import GrappleError, PassError
from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.model.item import GrapplerItem
from grapple.model.nodes import count_nodes


def run_command(
    item: shared.Item,
    *,
    reading: shared.Reading,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE.npz", help="Save the results.")
    ] = None,
    engine: shared.Engine = "reference",
    as_json: shared.Json = False,
) -> None:
    """Computes an item's fetches."""
    from grapple.engines.running import evaluate
    from grapple.files.arrays import serialize_arrays
    from grapple.files.overwriting import check_output
    from grapple.files.reading import naming
    from grapple.files.writing import write_atomically

    check_stdout(output, "--json", as_json)
    check_output(output, "arrays", [item, reading.feed])
    loaded = reading.load(item)
    with naming(item):
        _check_fetches(loaded)
        results = dict(zip(loaded.fetch, evaluate(loaded, engine)))
    if output == "-":
        emit_bytes(serialize_arrays(results))
        return
    if output is not None:
        write_atomically(output, serialize_arrays(results))
    if as_json:
        emit_json({"outputs": {name: _described(value) for name, value in results.items()}})
        return
    for name, value in results.items():
        heading = f"{name}: {dtypes.name(value.dtype)}{list(value.shape)}"
        say(heading) if output else emit(f"{heading}\n{value}")


def _check_fetches(item: GrapplerItem) -> None:
    if not item.fetch:
        raise GrappleError("the item fetches nothing; name a tensor with --fetch")


def _described(value: Array) -> dict[str, Any]:
    """What JSON has no number for goes as text: NaN, infinities, complex numbers."""

    def plain(element: Any) -> Any:
        if isinstance(element, bytes):
            return element.decode(errors="backslashreplace")
        return str(element) if isinstance(element, complex) or not np.isfinite(element) else element

    elements = np.array([plain(element) for element in value.ravel().tolist()], object)
    nested = elements.reshape(value.shape).tolist()
    return {"dtype": dtypes.name(value.dtype), "shape": list(value.shape), "value": nested}


def bench_command(
    item: shared.Item,
    passes: shared.Passes = "default",
    grappler_config: shared.GrapplerConfig = None,
    seconds: Annotated[
        float,
        Option("--time", min=0, callback=shared.finite, metavar="SECONDS", help="For each graph."),
    ] = 1.0,
    steps: Annotated[int | None, Option(min=1, help="Time this many steps instead.")] = None,
    *,
    reading: shared.Reading,
    engine: shared.Engine = "reference",
    as_json: shared.Json = False,
) -> None:
    """Times an item's steps on one thread, before and after some passes."""
    from grapple.engines.timing import time_steps
    from grapple.files.reading import naming
    from grapple.targets.running import optimize

    before = reading.load(item)

    def measure(subject: GrapplerItem) -> dict[str, float]:
        timing = time_steps(subject, engine, seconds, steps)
        return {
            "nodes": count_nodes(subject.graph),
            "steps": timing.steps,
            "seconds_per_step": timing.seconds_per_step,
            "items_per_second": timing.items_per_second,
            "bytes_per_second": timing.bytes_per_second,
        }

    try:
        after = optimize(before, shared.configured(passes, grappler_config))
    except PassError as error:
        say(f"crash: {error}")
        raise Exit(CHANGED) from None
    with naming(item):
        _check_fetches(before)
        rows = {"before": measure(before)}
    try:
        rows["after"] = measure(after)
    except GrappleError as error:
        say(f"error: the new graph fails: {error}")
        raise Exit(CHANGED) from None
    if as_json:
        emit_json(rows)
        return
    for label, row in rows.items():
        emit(
            f"{label:6} {row['nodes']:7,} nodes {row['seconds_per_step'] * 1e6:12,.1f} us/step "
            f"{row['items_per_second']:10.3g} items/s {row['bytes_per_second']:10.3g} bytes/s"
        )
