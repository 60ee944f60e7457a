"""Puts a rule's replacement in the place of a match, if that is safe."""

import inspect
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from grapple import ops
from grapple.analysis.inference import UNKNOWN, infer_node
from grapple.analysis.terms import Emitter, Expr, Operand, Tensor, constant, substitute
from grapple.errors import GrappleError
from grapple.model import dtypes, tensors
from grapple.model.nodes import Node, Ref
from grapple.model.order import MERGES
from grapple.ops.shapes import Static
from grapple.passes.engine.matching import Bindings, Value, Var, ports_of


class Refusal(Exception):
    """Why a match can't be rewritten."""


def call_with(function: Callable[..., Any], bound: Bindings) -> Any:
    if type(function) is FunctionType:
        code = function.__code__
        names: Iterable[str] = code.co_varnames[: code.co_argcount]
    else:
        names = inspect.signature(function).parameters
    return function(**{name: bound[name] for name in names if name in bound})


class Application:
    """One rewrite: built aside, checked, and only then put into the graph."""

    def __init__(self, replacement: Any, root: Value, bound: Bindings, shared: bool) -> None:
        self._graph, self._root, self._shared = root.graph, root, shared
        self._new: dict[str, Node] = {}
        self._statics: dict[str, list[Static]] = {}
        self._used: list[Value] = []
        if callable(replacement):
            replacement = call_with(replacement, bound)
        if replacement is None:
            raise Refusal("its replacement declined")
        self._results = self._build(
            substitute(replacement, lambda x: bound[x.name] if isinstance(x, Var) else x)
        )
        # The nodes that the rewrite takes apart: those in the pattern, and any that the
        # replacement reached through.
        self._opened = {value.node.name: value for _, value in bound[""]}
        for value in self._used:
            reader = value.reader
            while reader is not None and reader.node.name not in self._opened:
                self._opened[reader.node.name] = reader
                reader = reader.reader
        self._check_opened()

    def _build(self, replacement: Any) -> list[Tensor]:
        emitter = _NotingEmitter(lambda _: f"\0{len(self._new)}", self._stage, self._used)
        wanted = self._graph.outputs(self._root.node)
        try:
            results = []
            for term, static in zip(
                replacement if isinstance(replacement, tuple) else (replacement,),
                wanted or [UNKNOWN],
            ):
                if not isinstance(term, Operand):
                    term = constant(term, static.dtype)
                results.append(emitter.emit(term))
        except GrappleError as error:
            raise Refusal(f"the replacement would be invalid: {error}") from None
        final = results[0].ref
        if isinstance(replacement, Expr):  # It stands for all its outputs.
            results = [
                Tensor(Ref(final.node, i), t) for i, t in enumerate(emitter.types[replacement])
            ]
            self._in_place = final.node
        else:
            is_new_constant = len(results) == 1 and not isinstance(replacement, Operand | tuple)
            self._in_place = final.node if is_new_constant else ""
        used_ports = self._graph.used_ports(self._root.node.name) if len(wanted) > 1 else {0}
        for port in used_ports if wanted else ():
            if port >= len(results):
                raise Refusal(f"the replacement has nothing for output {port}, which is in use")
        for port, (result, static) in enumerate(zip(results, wanted)):
            if port in used_ports or not self._in_place:
                self._check_result(result, static)
        return results

    def _stage(self, node: Node) -> None:
        inputs = list(map(self._static, node.inputs))
        for static, dtype in zip(inputs, ports_of(node)[0]):
            if static.dtype is not None and static.dtype != dtype:
                raise GrappleError(
                    f"{node.op} gets {dtypes.name(static.dtype)} for {dtypes.name(dtype)}"
                )
        self._new[node.name] = node
        self._statics[node.name] = infer_node(node, inputs, ())

    def _static(self, ref: Ref) -> Static:
        return self._statics[ref[0]][ref[1]] if ref[0] in self._new else self._graph.static(ref)

    def _check_result(self, result: Tensor, wanted: Static) -> None:
        if result.dtype != wanted.dtype:
            raise Refusal(f"the replacement would be {dtypes.name(result.dtype)}")
        shape = self._static(result.ref).shape
        if not tensors.compatible(shape, wanted.shape):
            raise Refusal(f"the replacement would have shape {tensors.format_shape(shape)}")

    def _check_opened(self) -> None:
        graph, root = self._graph, self._root.node
        computes = any(node.op != "Const" for node in self._new.values())
        kept = {value.ref.node for value in self._used}
        if root.name in kept:
            raise Refusal("the replacement reads the node that it replaces")
        if graph.reads_reference(root) and not ops.all_ops()[root.op].signature.ref_inputs:
            raise Refusal("it reads an old-style variable")
        if root.op in MERGES:
            raise Refusal("a Merge doesn't wait for all its inputs, as its replacement would")
        for name, value in self._opened.items():
            node = value.node
            if node is root or (name in kept and not graph.reads_reference(node)):
                continue
            if not graph.is_pure(node):
                raise Refusal(f"{name!r} has an effect, or reads a variable")
            if node.device and root.device and node.device != root.device:
                raise Refusal(f"{name!r} is on another device")
            if computes and not self._shared and self._is_needed_elsewhere(name):
                raise Refusal(f"{name!r} is needed elsewhere too")

    def _is_needed_elsewhere(self, name: str) -> bool:
        if name in self._graph.preserved or self._graph.fan_out(name) > len(self._opened):
            return True
        return any(other.name not in self._opened for other in self._graph.consumers(name))

    def _controls(self) -> tuple[str, ...]:
        """All that the matched nodes waited for, and the replacement doesn't read."""
        used = {value.ref for value in self._used}
        controls: list[str] = []
        for value in self._opened.values():
            controls += value.node.controls
            for x in value.inputs:
                if x.ref not in used and (
                    x.ref.node not in self._opened or x.ref in self._graph.fed
                ):
                    controls += self._graph.controls_for(x.ref, x.dtype)
        return tuple(dict.fromkeys(controls))

    def commit(self, rule: str) -> bool:
        graph, root = self._graph, self._root.node
        if not graph.permit(rule, root):
            return False
        controls = self._controls()
        # A new Const must be tied to the loop that it is for.
        anchor: tuple[str, ...] = ()
        if any(not node.inputs for node in self._new.values()) and graph.loop_depth(root.name):
            leaves = [
                x for v in self._opened.values() for x in v.inputs if x.ref.node not in self._opened
            ]
            leaves.sort(key=lambda x: x.op != "Const")
            anchor = graph.controls_for(leaves[0].ref, leaves[0].dtype) if leaves else root.controls
        names = {
            key: root.name
            if key == self._in_place
            else graph.fresh_name(f"{root.name}/{node.op.lstrip('_')}")
            for key, node in self._new.items()
        }

        def final(ref: Ref) -> Ref:
            return Ref(names[ref[0]], ref[1]) if ref[0] in names else ref

        computed = {key for key, node in self._new.items() if node.inputs}
        for key, node in self._new.items():
            if node.inputs:
                waits = controls if computed.isdisjoint(node.predecessors()) else ()
            else:
                waits = tuple(dict.fromkeys(controls + anchor)) if key == self._in_place else anchor
            inputs, device = tuple(map(final, node.inputs)), node.device or root.device
            waits += tuple(names.get(name, name) for name in node.controls)
            node = Node(names[key], node.op, inputs, node.attrs, waits, device)
            graph.replace(node) if key == self._in_place else graph.add(node)
        if not self._in_place:
            graph.forward(root, [final(result.ref) for result in self._results], controls)
        graph.collect()
        return True


class _NotingEmitter(Emitter):
    """Notes which of the graph's tensors a replacement reads."""

    def __init__(
        self, name: Callable[[Expr], str], add: Callable[[Node], None], used: list[Value]
    ) -> None:
        super().__init__(name, add)
        self._used = used

    def _tensor(self, operand: Operand) -> Tensor:
        if isinstance(operand, Value):
            self._used.append(operand)
        return super()._tensor(operand)
