"""Items on real TensorFlow, with optimization off."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from grapple.analysis.validation import CheckedGraph
from grapple.engines.assets import asset_feed, place_assets
from grapple.engines.bridge import all_node_defs, error_text, tensorflow, unoptimized_config
from grapple.engines.protocol import Contents
from grapple.engines.reference import key_of
from grapple.errors import (
    AssertionFailedError,
    InvalidGraphError,
    LimitError,
    OutOfRangeError,
    RunError,
    StepLimitError,
)
from grapple.limits import MAX_TENSORFLOW_SECONDS
from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.model.item import GrapplerItem
from grapple.model.nodes import Node, parse_ref
from grapple.model.order import VARIABLES
from grapple.ops.state.queues import queue_contents
from grapple.protos import GraphDef, QueueRunnerDef

_BLOCKED_SECONDS = 10  # the time limit of a run that could be waiting on a queue
_MAX_CPUS = 64


class TensorFlowGraph:
    """A graph imported into TensorFlow. With `soft_placement`, a missing device is no error.

    `optimize` turns Grappler on, and fills in its RewriterConfig.
    """

    def __init__(
        self,
        graph: GraphDef,
        soft_placement: bool = True,
        threads: int = 0,
        optimize: Callable[[Any], None] | None = None,
    ) -> None:
        tf = tensorflow()
        self.config = unoptimized_config()
        if optimize is not None:
            self.config.graph_options.rewrite_options.Clear()
            optimize(self.config.graph_options.rewrite_options)
        inner_config = self.config.SerializeToString()
        graph_def = tf.compat.v1.GraphDef.FromString(graph.SerializeToString())
        cpus, waits = 1, False
        for node in all_node_defs(graph_def):
            if node.op.endswith("PartitionedCall"):  # A call is optimized under its own config.
                node.attr["config_proto"].s = inner_config
            waits |= node.op.startswith("Queue")
            if cpu := re.search(r"cpu:(\d{1,4})", node.device, re.IGNORECASE):
                cpus = max(cpus, int(cpu[1]) + 1)
        self.config.device_count["CPU"] = min(cpus, _MAX_CPUS)
        self.config.allow_soft_placement = soft_placement
        self.config.graph_options.place_pruned_graph = optimize is None  # or Grappler is skipped
        self.config.inter_op_parallelism_threads = self.config.intra_op_parallelism_threads = (
            threads
        )
        self.config.use_per_session_threads = threads > 0
        seconds = _BLOCKED_SECONDS if waits else MAX_TENSORFLOW_SECONDS
        self.config.operation_timeout_in_ms = seconds * 1000
        self.graph = tf.Graph()
        try:
            with self.graph.as_default():
                tf.import_graph_def(graph_def, name="")
        except (ValueError, TypeError, tf.errors.OpError) as error:
            raise InvalidGraphError(f"TensorFlow refuses the graph: {error_text(error)}") from None

    def element(self, name: str) -> Any:
        """The tensor of this name, or the op if it has no outputs or the name starts with `^`."""
        ref = parse_ref(name)
        operation = self.graph.get_operation_by_name(ref.node)
        if name.startswith("^") or not operation.outputs:
            return operation
        if ref.port >= len(operation.outputs):
            raise InvalidGraphError(f"node {ref.node!r} has no output {ref.port}")
        return operation.outputs[ref.port]


class TensorFlowSession:
    """TensorFlow's Session, with grapple's names, arrays and errors."""

    def __init__(self, graph: TensorFlowGraph) -> None:
        self.graph = graph
        self.session = tensorflow().compat.v1.Session(graph=graph.graph, config=graph.config)

    def run(self, fetches: Sequence[Any], feed_dict: Mapping[Any, Any] | None = None) -> list[Any]:
        def element(key: Any) -> Any:
            return self.graph.element(key) if isinstance(key, str) else key

        errors = tensorflow().errors
        elements = [element(fetch) for fetch in fetches]
        feed = {element(key): value for key, value in (feed_dict or {}).items()}
        try:
            results = self.session.run(elements, feed)
        except errors.DeadlineExceededError:
            seconds = self.graph.config.operation_timeout_in_ms // 1000
            raise StepLimitError(f"TensorFlow blocked or ran for over {seconds} seconds") from None
        except errors.OutOfRangeError as error:
            raise OutOfRangeError(f"TensorFlow: {error_text(error)}") from None
        except (errors.OpError, ValueError, TypeError) as error:
            text = error_text(error)
            asserted = "assertion failed" in text or "Tensor had " in text
            raise (AssertionFailedError if asserted else RunError)(f"TensorFlow: {text}") from None
        return [
            value if value is None else np.asarray(value, object if type(value) is bytes else None)
            for value in results
        ]

    def close(self) -> None:
        self.session.close()


class TensorFlowEngine:
    def __init__(
        self, item: GrapplerItem, threads: int = 0, optimize: Callable[[Any], None] | None = None
    ) -> None:
        self.item = item
        self.checked = CheckedGraph(item.graph)
        self.checked.check_item(item)
        self.imported = TensorFlowGraph(item.graph, threads=threads, optimize=optimize)
        self._assets = asset_feed(item, self.checked.nodes)
        place_assets(item)
        self.variables: dict[str, _Variable] = {}
        self.queues: dict[str, _Queue] = {}
        served = {parse_ref(runner.queue_name).node for runner in item.queue_runners}
        with self.imported.graph.as_default():
            for name, node in self.checked.nodes.items():
                if node.op in VARIABLES and dtypes.is_data(node.attrs["dtype"]):
                    self.variables[name] = _Variable(node, self.imported.element(name))
                elif node.op.startswith("FIFOQueue") or name in served:
                    self.queues[name] = _Queue(node, self.imported.element(name))

    @contextmanager
    def start(self, feed: Mapping[str, Array]) -> Iterator["TensorFlowInstance"]:
        session = TensorFlowSession(self.imported)
        try:
            values = {name: self.checked.feed_value(parse_ref(name), feed[name]) for name in feed}
            yield TensorFlowInstance(self, session, values | self._assets)
        finally:
            session.close()


class _Variable:
    """The ops that set and read a variable from outside."""

    def __init__(self, node: Node, handle: Any) -> None:
        tf = tensorflow()
        dtype = tf.as_dtype(dtypes.NUMBER_OF[node.attrs["dtype"]])
        self.key = key_of(node)
        self.new_value = tf.compat.v1.placeholder(dtype)
        if node.op == "VarHandleOp":
            self.assign = tf.raw_ops.AssignVariableOp(resource=handle, value=self.new_value)
            self.is_set = tf.raw_ops.VarIsInitializedOp(resource=handle)
            self.value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
        else:
            assign = tf.raw_ops.Assign(ref=handle, value=self.new_value, validate_shape=False)
            self.assign = assign.op
            self.is_set = tf.raw_ops.IsVariableInitialized(ref=handle)
            self.value = handle


class _Queue:
    """The ops that inspect a queue from outside."""

    def __init__(self, node: Node, handle: Any) -> None:
        tf = tensorflow()
        version = "V2" if handle.dtype == tf.resource else ""
        types = [dtypes.NUMBER_OF[dtype] for dtype in node.attrs["component_types"]]

        def make(name: str, **attrs: Any) -> Any:
            return getattr(tf.raw_ops, f"Queue{name}{version}")(handle=handle, **attrs)

        self.node = node
        self.size, self.is_closed, self.close = make("Size"), make("IsClosed"), make("Close")
        self.dequeue = make("Dequeue", component_types=types)


class TensorFlowInstance:
    def __init__(
        self, engine: TensorFlowEngine, session: TensorFlowSession, feed: dict[str, Array]
    ) -> None:
        self._engine = engine
        self.session = session
        self.node_names = engine.checked.nodes.keys()
        self.feed = feed
        self._runners: Sequence[QueueRunnerDef] = ()
        item, variables = engine.item, engine.variables
        given = [(variables[n], value) for n, value in item.variables.items() if n in variables]
        if given:
            session.run([v.assign for v, _ in given], {v.new_value: value for v, value in given})
        for name in item.init_ops:
            self.run_ops([name])
        self._runners = item.queue_runners

    def step(self) -> list[Array | None]:
        return self._run(self._engine.item.fetch)

    def run_ops(self, names: list[str]) -> None:
        self._run([f"^{parse_ref(name).node}" for name in names])

    def _run(self, fetches: list[str]) -> list[Array | None]:
        done = threading.Event()
        failures: list[RunError | LimitError] = []
        threads = [
            threading.Thread(target=self._supply, args=(runner, done, failures), daemon=True)
            for runner in self._runners
        ]
        for thread in threads:
            thread.start()
        try:
            return self.session.run(fetches, self.feed)
        except OutOfRangeError:
            if failures:
                raise failures[0] from None
            raise
        finally:
            done.set()
            for thread in threads:
                thread.join()

    def _supply(
        self, runner: QueueRunnerDef, done: threading.Event, failures: list[RunError | LimitError]
    ) -> None:
        """Keeps one element ready. It stops only then, so that each step ends in the same state."""
        queue = self._engine.queues[parse_ref(runner.queue_name).node]
        names = [f"^{parse_ref(name).node}" for name in runner.enqueue_op_name]
        rounds = 0
        try:
            while names:
                finishing = done.is_set()
                if self.session.run([queue.size])[0] == 0:
                    self.session.run([names[rounds % len(names)]], self.feed)
                    rounds += 1
                else:
                    done.wait(0.001)
                if finishing:
                    return
        except (RunError, LimitError) as error:
            if not isinstance(error, OutOfRangeError):
                failures.append(error)
            self.session.run([queue.close])

    def contents(self) -> Contents:
        run = self.session.run
        variables = list(self._engine.variables.values())
        flags = run([variable.is_set for variable in variables]) if variables else []
        present = [variable for variable, is_set in zip(variables, flags) if is_set]
        values = run([variable.value for variable in present]) if present else []
        contents: Contents = {v.key: {"value": value} for v, value in zip(present, values)}
        served = {parse_ref(runner.queue_name).node for runner in self._runners}
        for name, queue in self._engine.queues.items():
            if name not in served:
                size, closed = run([queue.size, queue.is_closed])
                elements = [run(queue.dequeue) for _ in range(size)]
                contents.setdefault(key_of(queue.node), queue_contents(elements, bool(closed)))
        return contents
