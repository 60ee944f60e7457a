"""Records for the ops that we lack, with TensorFlow's own kernels behind them.

They let the verifier trace effects and carry rounding noise through any graph that TensorFlow runs.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from grapple import ops
from grapple.analysis.functions import unknown_op
from grapple.engines import bridge
from grapple.engines.tensorflow_session import TensorFlowGraph, TensorFlowSession
from grapple.model import dtypes
from grapple.model.attrs import ShapeAttr, decode_attrs
from grapple.model.item import GrapplerItem
from grapple.model.nodes import Node, Ref, all_node_defs, encode_nodes
from grapple.ops import Op, Trait
from grapple.ops.context import Context, Handle, Resource
from grapple.ops.forms import flatten
from grapple.ops.signature import Attr, Signature
from grapple.protos import FunctionDefLibrary, OpDef

_ULPS = 2  # All that we know of such a kernel is that it rounds its result.


class _Foreign(Resource):
    """Stands for a resource that lives in TensorFlow."""

    is_opaque = True

    def contents(self) -> dict[str, Any]:
        return {}


@cache
def _signature(name: str) -> Signature:
    op_def = bridge.op_def(name)
    assert op_def is not None

    def spell(argument: OpDef.ArgDef) -> str:
        kind = argument.type_attr or argument.type_list_attr
        kind = kind or dtypes.name(dtypes.from_number(argument.type))
        count = f"{argument.number_attr} * " if argument.number_attr else ""
        return f"{argument.name}: {'ref ' * argument.is_ref}{count}{kind}"

    given = {a.name: a.default_value for a in op_def.attr if a.HasField("default_value")}
    defaults = decode_attrs(given)
    arguments = " -> ".join(", ".join(map(spell, a)) for a in (op_def.input_arg, op_def.output_arg))
    return Signature(arguments, {a.name: Attr(a.type, defaults.get(a.name)) for a in op_def.attr})


def foreign_table_ops(item: GrapplerItem) -> set[str]:
    """All of our table ops if the item uses a table in a way that we lack, and otherwise none.

    A table must live on one side, ours or TensorFlow's, with every op that uses it.
    """
    used = {node.op for node in all_node_defs(item.graph)}
    definitions = filter(None, [bridge.op_def(name) for name in used if not ops.find(name)])
    arguments = {a.name for found in definitions for a in (*found.input_arg, *found.output_arg)}
    reads_disk = "InitializeTableFromTextFileV2" in used and not item.assets
    if "table_handle" not in arguments and not reads_disk:
        return set()
    return {name for name, record in ops.all_ops().items() if record.family == "table"}


class Borrower:
    """`host` gives a running instance of the whole item, for ops that need its resources."""

    def __init__(self, library: FunctionDefLibrary, host: Callable[[], Any]) -> None:
        self._library = library
        self._host = host

    def __call__(self, node: Node) -> Op:
        op_def = bridge.op_def(node.op)
        if op_def is None:
            raise unknown_op(node)
        signature = _signature(node.op)
        attrs = signature.defaults | node.attrs
        takes, gives = signature.input_dtypes(attrs), signature.output_dtypes(attrs)
        stateful = op_def.is_stateful or signature.ref_inputs or signature.ref_outputs
        uses_handles = (
            signature.ref_inputs
            or signature.ref_outputs
            or not all(map(dtypes.is_data, takes + gives))
        )
        compute = (
            self._in_host(node, signature) if uses_handles else self._alone(node, takes, len(gives))
        )

        def kernel(*arguments: Any, ctx: Context) -> Any:
            results = iter(compute(flatten(arguments), ctx))
            grouped = [
                [next(results) for _ in range(a.length(attrs))] if a.is_list else next(results)
                for a in signature.outputs
            ]
            return grouped[0] if len(grouped) == 1 else grouped

        traits = Trait.STATEFUL if stateful else Trait.NONE
        if stateful and "seed2" in signature.attrs and not uses_handles:
            traits |= Trait.RANDOM
        if stateful and uses_handles and takes:
            traits |= (
                Trait.READS if gives and not signature.ref_outputs else Trait.WRITES | Trait.EXACT
            )
        return Op(node.op, signature, kernel, traits=traits, ulps=_ULPS)

    def _alone(self, node: Node, takes: list[Any], outputs: int) -> Callable[..., list[Any]]:
        @cache
        def session() -> TensorFlowSession:
            shape = ShapeAttr(None)
            nodes = [
                Node(f"in{i}", "Placeholder", (), {"dtype": t, "shape": shape})
                for i, t in enumerate(takes)
            ]
            attrs = {key: value for key, value in node.attrs.items() if not key.startswith("_")}
            nodes.append(Node("op", node.op, tuple(Ref(n.name) for n in nodes), attrs))
            return TensorFlowSession(TensorFlowGraph(encode_nodes(nodes, library=self._library)))

        def compute(inputs: list[Any], ctx: Context) -> list[Any]:
            feed = {f"in{i}": value for i, value in enumerate(inputs)}
            # An op without outputs is there for its effect, which must not happen again.
            return session().run([f"op:{port}" for port in range(outputs)], feed) if outputs else []

        return compute

    def _in_host(self, node: Node, signature: Signature) -> Callable[..., list[Any]]:
        def compute(inputs: list[Any], ctx: Context) -> list[Any]:
            types, refs = signature.output_dtypes(node.attrs), signature.output_is_ref(node.attrs)
            ports = [i for i, dtype in enumerate(types) if dtypes.is_data(dtype) and not refs[i]]
            values = {}
            if ports:
                host = self._host()
                if node.name not in host.node_names:
                    raise unknown_op(node)  # It is inside a function, out of the host's reach.
                feed = {
                    r.tensor_name: x
                    for r, x in zip(node.inputs, inputs)
                    if not isinstance(x, Handle)
                }
                fetches = [f"{node.name}:{port}" for port in ports]
                values = dict(zip(ports, host.session.run(fetches, host.feed | feed)))
            stand_in = ctx.private(lambda: _Foreign(node.name))
            return [values.get(port, stand_in) for port in range(len(types))]

        return compute
