"""Items on real TensorFlow, with optimization off."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from typing import Any

import numpy as np

from grapple import ops
from grapple.engines.assets import asset_feed, place_assets
from grapple.engines.borrowing import Borrower, foreign_table_ops
from grapple.engines.bridge import tensorflow
from grapple.engines.protocol import Contents
from grapple.engines.reference import ReferenceEngine, key_of
from grapple.engines.tensorflow_session import TensorFlowGraph, TensorFlowSession
from grapple.errors import LimitError, OutOfRangeError, RunError
from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.model.item import GrapplerItem
from grapple.model.nodes import Node, parse_ref
from grapple.model.order import VARIABLES
from grapple.ops import Trait
from grapple.ops.state.queues import queue_contents
from grapple.ops.state.tables import table_contents
from grapple.protos import QueueRunnerDef


class TensorFlowEngine:
    def __init__(
        self, item: GrapplerItem, threads: int = 0, optimize: Callable[[Any], None] | None = None
    ) -> None:
        self.item, self._options = item, (threads, optimize)
        self.variables: dict[str, _Variable] = {}
        self.queues: dict[str, _Queue] = {}
        self.tables: list[_Table] = []
        self._host: Callable[[], TensorFlowInstance]
        borrow = Borrower(item.graph.library, lambda: self._host())
        self._interpreter = ReferenceEngine(item, borrow)
        self.checked = self._interpreter.program
        self.checked.library.overridden = foreign_table_ops(item)
        self._assets = asset_feed(item, self.checked.nodes)
        place_assets(item)

    def interpreter(self, cleanup: ExitStack) -> ReferenceEngine:
        """It borrows our kernel for each op that it lacks. `cleanup` ends what that starts."""
        self._host = cache(lambda: cleanup.enter_context(self.start(self.item.feed)))
        return self._interpreter

    @cached_property
    def imported(self) -> TensorFlowGraph:
        imported = TensorFlowGraph(self.item.graph, True, *self._options)
        served = {parse_ref(runner.queue_name).node for runner in self.item.queue_runners}
        with imported.graph.as_default():
            for name, node in self.checked.nodes.items():
                if node.op in VARIABLES and dtypes.is_data(node.attrs["dtype"]):
                    self.variables[name] = _Variable(node, imported.element(name))
                elif ops.has(node.op, Trait.QUEUE) or name in served:
                    self.queues[name] = _Queue(node, imported.element(name))
                elif ops.has(node.op, Trait.TABLE) and dtypes.is_data(node.attrs["value_dtype"]):
                    self.tables.append(_Table(node, imported.element(name)))
        return imported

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
        if node.op == "VarHandleOp" and node.controls:  # What it waits for would run too.
            names = {key: handle.op.get_attr(key) for key in ("container", "shared_name")}
            with tf.device(node.device):
                handle = tf.raw_ops.VarHandleOp(dtype=dtype, shape=None, **names)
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


class _Table:
    """The ops that fill and read a table from outside."""

    def __init__(self, node: Node, handle: Any) -> None:
        tf = tensorflow()
        kinds = [tf.as_dtype(dtypes.NUMBER_OF[node.attrs[k]]) for k in ("key_dtype", "value_dtype")]
        self.key = key_of(node)
        self.entries = keys, values = list(map(tf.compat.v1.placeholder, kinds))
        self.fill = tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=values)
        self.size = tf.raw_ops.LookupTableSizeV2(table_handle=handle)
        self.export = tf.raw_ops.LookupTableExportV2(
            table_handle=handle, Tkeys=kinds[0], Tvalues=kinds[1]
        )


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
        for table in engine.tables:
            if table.key in item.tables:
                session.run([table.fill], dict(zip(table.entries, item.tables[table.key])))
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

    def assign(self, values: Mapping[str, Array]) -> None:
        for variable in self._engine.variables.values():
            if variable.key in values and self.session.run([variable.is_set])[0]:
                value = np.resize(values[variable.key], self.session.run([variable.value])[0].shape)
                self.session.run([variable.assign], {variable.new_value: value})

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
        # An outcome must have the same parts as that of the interpreter, which can't see into them.
        for table in () if self._engine.checked.library.overridden else self._engine.tables:
            if run([table.size])[0]:
                contents[table.key] = table_contents(*run(table.export))
        return contents
