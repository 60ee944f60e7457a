"""The reference interpreter, against TensorFlow's Session."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from typing import Any

import grapple
from benchmarks.measuring import Figures, compare, repeated
from grapple.engines.bridge import tensorflow, unoptimized_config
from grapple.model.item import GrapplerItem
from grapple.yielders import (
    PowerIterationYielder,
    SdcaYielder,
    TrainingYielder,
    TrivialTestGraphInputYielder,
)
from grapple.yielders.workloads.sdca import PRESETS
from grapple.yielders.workloads.training import OPTIMIZERS

_TRAINING_SIZES = (131_072, 262_144)


def _first(yielder: Iterable[GrapplerItem]) -> GrapplerItem:
    return next(iter(yielder))


def _their_graph_def(item: GrapplerItem) -> Any:
    return tensorflow().compat.v1.GraphDef.FromString(item.graph.SerializeToString())


def _their_session(graph_def: Any, threads: int = 0) -> Any:
    """Optimization is off, so that both sides run the same nodes."""
    tf, config = tensorflow(), unoptimized_config()
    config.intra_op_parallelism_threads = threads
    # With -1, nodes run in the calling thread, as ours do. That saves a thread switch per step.
    config.inter_op_parallelism_threads = -1 if threads == 1 else threads
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return tf.compat.v1.Session(graph=graph, config=config)


@contextmanager
def _sessions(item: GrapplerItem, threads: int) -> Iterator[tuple[grapple.Session, Any]]:
    with (
        grapple.Session(item.graph, inter_op_threads=threads, intra_op_threads=threads) as ours,
        _their_session(_their_graph_def(item), threads) as theirs,
    ):
        if item.init_ops:
            ours.run([], targets=item.init_ops)
            theirs.run(item.init_ops)
        yield ours, theirs


def _their_tensors(session: Any, names: Iterable[str]) -> list[Any]:
    return [session.graph.get_tensor_by_name(n if ":" in n else f"{n}:0") for n in names]


def _their_feed(session: Any, item: GrapplerItem) -> dict[Any, Any]:
    return dict(zip(_their_tensors(session, item.feed), item.feed.values()))


def _compare_steps(
    ours: Callable[[], object], theirs: Callable[[], object], rounds: int = 9
) -> Figures:
    return compare(repeated(ours), repeated(theirs), rounds)


def _evaluating(items: list[GrapplerItem]) -> list[Figures]:
    ours, pairs = cycle(items), cycle([(item, _their_graph_def(item)) for item in items])

    def theirs() -> None:
        item, graph_def = next(pairs)
        with _their_session(graph_def) as session:
            session.run(_their_tensors(session, item.fetch), _their_feed(session, item))

    return [_compare_steps(lambda: grapple.evaluate(next(ours)), theirs)]


def evaluating() -> list[Figures]:
    return _evaluating([_first(TrivialTestGraphInputYielder(7, 4))])  # 7 * 4 + 3 = 31 nodes


def evaluating_new_graphs() -> list[Figures]:
    """More in turn than grapple keeps the checks of."""
    items = [_first(TrivialTestGraphInputYielder(7, 4)) for _ in range(32)]
    for number, item in enumerate(items):
        item.graph.versions.min_consumer = number
    return _evaluating(items)


def power_step_by_run() -> list[Figures]:
    item = _first(PowerIterationYielder())
    with _sessions(item, 0) as (ours, theirs):
        fetch, feed = _their_tensors(theirs, item.fetch), _their_feed(theirs, item)
        our_step = partial(ours.run, item.fetch, item.feed)
        return [_compare_steps(our_step, partial(theirs.run, fetch, feed))]


def power_step_by_callable() -> list[Figures]:
    item = _first(PowerIterationYielder())
    with _sessions(item, 0) as (ours, theirs):
        from tensorflow.core.protobuf.config_pb2 import CallableOptions

        # Given feeds, TensorFlow's public `make_callable` only wraps `run`. This one plans once.
        feed, fetch = (
            [tensor.name for tensor in _their_tensors(theirs, names)]
            for names in (item.feed, item.fetch)
        )
        callables = (
            ours.make_callable(list(item.feed), item.fetch),
            theirs._make_callable_from_options(CallableOptions(feed=feed, fetch=fetch)),
        )
        our_step, their_step = (partial(call, *item.feed.values()) for call in callables)
        return [_compare_steps(our_step, their_step)]


def _op_steps(item: GrapplerItem, op: str, threads: int, rounds: int) -> Figures:
    """A step is a Session's run of the op, whose outputs aren't fetched."""
    with _sessions(item, threads) as (ours, theirs):
        operation, feed = theirs.graph.get_operation_by_name(op), _their_feed(theirs, item)
        our_step = partial(ours.run, [], item.feed, targets=[op])
        return _compare_steps(our_step, partial(theirs.run, operation, feed), rounds)


def training() -> list[Figures]:
    return [
        _op_steps(_first(TrainingYielder(name, size)), "train", 1, 5)._replace(
            label=f"{name} {size:,}"
        )
        for size in _TRAINING_SIZES
        for name in OPTIMIZERS
    ]


def sdca(preset: str) -> list[Figures]:
    rounds = 9 if preset == "small" else 3
    return [_op_steps(_first(SdcaYielder(preset, 128)), "sdca", PRESETS[preset].threads, rounds)]
