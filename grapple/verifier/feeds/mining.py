"""Works out the values at which a graph decides something, and carries them back to its inputs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from grapple import ops
from grapple.analysis.functions import functions_of
from grapple.model import dtypes
from grapple.model.dtypes import Array, DType
from grapple.model.nodes import Node, Nodes, Ref
from grapple.model.order import NEXT_ITERATIONS, postorder
from grapple.ops import Op, Trait
from grapple.ops.forms import compute, form_of
from grapple.verifier.changes import Outline, Place

# Numbers or strings that a tensor should hold, each with how far from a change it was found.
Hints: TypeAlias = dict[Any, int]
_MAX_HINTS, _MAX_DEPTH, _FAR = 24, 8, 1000
_RELAYS = Trait.FORWARDS | Trait.FLOW | Trait.RESHAPES


class Miner:
    """`hints` are by top-level tensor, and `tables` gives the rows that one is an index into."""

    def __init__(self, outline: Outline, changed: Mapping[Place, Node]) -> None:
        self._outline, self._changed = outline, changed
        self._distance = _distances(outline, outline.top_level(changed))
        self._mined: dict[Any, dict[Ref, Hints]] = {}
        self.tables: dict[Ref, int] = {}
        with np.errstate(all="ignore"):
            self.hints = self._mine("", {}, {}, 0, 0)

    def _mine(
        self, scope: str, given: dict[Ref, Array], hints: dict[Ref, Hints], near: int, depth: int
    ) -> dict[Ref, Hints]:
        nodes, hints = self._outline.scopes[scope], defaultdict(dict, hints)

        def sources(name: str) -> list[str]:
            is_carried = nodes[name].op in NEXT_ITERATIONS
            return [] if is_carried else [r.node for r in nodes[name].inputs if r.node in nodes]

        wanted = nodes if scope else [name for name in self._distance if name in nodes]
        for node in map(nodes.__getitem__, reversed(postorder(wanted, sources))):
            record = ops.find(node.op)
            if not node.inputs or (record is not None and record.has(Trait.SHAPE_ONLY)):
                continue
            rank = self._distance.get(node.name, _FAR) if not scope else near + 1
            rank = 0 if (scope, node.name) in self._changed else rank + 1
            constants = [_constant(ref, nodes, given) for ref in node.inputs]
            if record is not None and record.has(Trait.CALLS):
                self._mine_call(node, constants, hints, rank, depth)
                continue
            found = hints.get(Ref(node.name), {}) | hints.get(Ref(node.name, 1), {})
            for position, ref in enumerate(node.inputs):
                if constants[position] is None:
                    _merge(hints[ref], _pulled_back(node, record, position, constants, found))
                    if record is not None and node.attrs.ports:
                        own = self._decisive(scope, node, record, position, constants)
                        _merge(hints[ref], dict.fromkeys(own, rank))
            if Ref(node.name) in self.tables and (
                record is None or record.has(Trait.EXACT | Trait.ELEMENTWISE)
            ):
                self.tables.setdefault(node.inputs[0], self.tables[Ref(node.name)])
        return hints

    def _mine_call(
        self, node: Node, constants: list[Any], hints: dict[Ref, Hints], rank: int, depth: int
    ) -> None:
        for function in functions_of(node):
            body = self._outline.bodies.get(function.name)
            if body is None or depth > _MAX_DEPTH:
                continue
            skipped = len(node.inputs) - len(body.arguments)
            pairs = list(zip(map(Ref, body.arguments), node.inputs[skipped:], constants[skipped:]))
            if function.name not in self._mined:  # The first call speaks for all.
                given = {inner: value for inner, _, value in pairs if value is not None}
                wanted = {r: hints[Ref(node.name, i)].copy() for i, r in enumerate(body.results)}
                self._mined[function.name] = self._mine(
                    function.name, given, wanted, rank, depth + 1
                )
            for inner, outer, _ in pairs:
                _merge(hints[outer], self._mined[function.name].get(inner, {}))
                if inner in self.tables:
                    self.tables.setdefault(outer, self.tables.pop(inner))
        if "branches" in node.attrs:
            cases = [*range(len(node.attrs["branches"])), -1]
            _merge(hints[node.inputs[0]], dict.fromkeys(cases, rank))

    def _decisive(
        self, scope: str, node: Node, record: Op, position: int, constants: list[Any]
    ) -> list[Any]:
        """The values of one input at which a node changes its behaviour, with their neighbours."""
        assert node.attrs.ports is not None
        dtype, others = node.attrs.ports[0][position], [c for c in constants if c is not None]
        if record.family == "compare" or record.has(Trait.CLAMPS):
            bounds = [x for other in others if other.dtype == dtype for x in _sample(other)]
            if record.family == "compare" and not bounds and not dtypes.is_inexact(dtype):
                bounds = self._scalars(dtype)  # such as where a loop's counter starts
            if len(node.inputs) == 1 and record.has(Trait.ELEMENTWISE):
                bounds = [0, 6]
            return _with_neighbours(bounds, dtype)
        if record.has(Trait.STEP) and len(node.inputs) == 1:
            return [0.5, 2.5, -1.5, 1, -0.5]
        if node.op == "Cast" and (scope, node.name) in self._changed:
            return _past_the_limits(dtype, node.attrs["DstT"])
        if dtype.kind in "iu" and not record.signature.list_inputs:
            rows = self._rows(scope, node, record, position, constants)
            if rows:
                self.tables[node.inputs[position]] = rows
                return [rows - 1, rows // 2, *[-1, rows] * (node.op == "OneHot")]
        return []

    def _rows(self, scope: str, node: Node, record: Op, position: int, constants: list[Any]) -> int:
        """How many rows there are to pick from, if this input is an index."""
        names = [argument.name for argument in record.signature.inputs]
        if names[position] != "indices":
            return 0
        scalars = {
            n: int(c)
            for n, c in zip(names, constants)
            if c is not None and c.shape == () and c.dtype.kind == "i"
        }
        if "depth" in scalars:
            return scalars["depth"]
        shape: Any = None if constants[0] is None else constants[0].shape
        if shape is None:
            shape = (
                self._outline.graph.shape(node.inputs[0]) if not scope else self._table(node, scope)
            )
        axis = scalars.get("axis", 0)
        return int(shape[axis] or 0) if shape and -len(shape) <= axis < len(shape) else 0

    def _table(self, node: Node, scope: str) -> Any:
        """The shape of the variable or the tensor that a function's node reads from its caller."""
        ref, outline = node.inputs[0], self._outline
        while scope:
            source, body = outline.scopes[scope][ref.node], outline.bodies[scope]
            if ref.node in body.arguments:
                position = body.arguments.index(ref.node) - len(body.arguments)
                scope, name = outline.callers[scope][0]
                ref = outline.scopes[scope][name].inputs[position]
            elif ops.has(source.op, _RELAYS | Trait.READS) or source.op == "Cast":
                ref = source.inputs[0]
            else:
                return None
        return outline.graph.shape(ref)

    def _scalars(self, dtype: DType) -> list[Any]:
        values = (node.attrs["value"] for _, node in self._outline if node.op == "Const")
        found = {
            v.item() for v in values if type(v) is np.ndarray and v.size == 1 and v.dtype == dtype
        }
        return sorted(found, reverse=True)[:3]


def _distances(outline: Outline, changed: list[str]) -> dict[str, int]:
    """How many edges each node is from a change, if it is before or after one, or steers one."""
    nodes, distance = outline.scopes[""], dict.fromkeys(changed, 0)
    for neighbours in outline.readers.__getitem__, lambda name: nodes[name].predecessors():
        pending = list(distance)
        for name in pending:
            for other in neighbours(name):
                if other not in distance and other in nodes:
                    distance[other] = distance[name] + 1
                    pending.append(other)
    return distance


def _constant(ref: Ref, nodes: Nodes, given: dict[Ref, Array]) -> Any:
    for _ in range(_MAX_DEPTH):
        node = nodes.get(ref.node)
        if ref in given or node is None:
            return given.get(ref)
        if node.op == "Const":
            value = node.attrs["value"]
            return value if type(value) is np.ndarray and value.size else None
        is_relay = ops.has(node.op, _RELAYS) and "N" not in node.attrs and node.inputs
        if not is_relay:
            break
        ref = node.inputs[ref.port if node.op == "IdentityN" else 0]
    return None


def _merge(hints: Hints, more: Hints) -> None:
    for value, rank in more.items():
        hints[value] = min(rank, hints.get(value, rank))
    if len(hints) > _MAX_HINTS:
        for value in sorted(hints, key=hints.__getitem__)[_MAX_HINTS:]:
            del hints[value]


def _sample(constant: Array) -> list[Any]:
    flat = constant.flat[:: max(constant.size // 4, 1)]
    return list(dict.fromkeys(flat.tolist() if flat.dtype.kind != "c" else flat.real.tolist()))


def _with_neighbours(bounds: Iterable[Any], dtype: DType) -> list[Any]:
    if dtype in (dtypes.string, dtypes.bool_):
        return list(bounds)
    found = []
    for bound in bounds:
        step = 1 if dtype.kind in "iu" else (abs(bound) or 1) / 64
        found += [bound, bound + step, bound - step, bound * 2 + 2 * step]
    return [value for value in found if value - value == 0]


def _past_the_limits(source: DType, target: DType) -> list[Any]:
    """Values that the target type can't hold as they are."""
    if target.kind in "iu":
        info = np.iinfo(target)
        return [int(info.max) + 2, int(info.min) - 2] if source.kind in "iu" else [0.5, 2.5, -1.5]
    if source.kind in "iu" and target in dtypes.FLOATS:
        return [int(2 / dtypes.limits(target).eps) + 1]
    return []


def _pulled_back(
    node: Node, record: Op | None, position: int, constants: list[Any], hints: Hints
) -> Hints:
    """The values of an input for which the node gives these, or else these themselves."""
    ports = node.attrs.ports
    if not hints or record is None or ports is None or not record.has(Trait.ELEMENTWISE):
        return hints
    others = [c for i, c in enumerate(constants) if i != position]
    dtype = ports[0][position]
    if len(others) > 1 or any(c is None for c in others) or ports[1] != [dtype]:
        return hints
    if dtype not in dtypes.REALS or (not others and not record.inverse):
        return hints
    hints = {value: rank for value, rank in hints.items() if type(value) is not bytes}
    y = np.array(list(hints), np.float64)
    if not others:
        inverse = ops.all_ops()[str(record.inverse)]
        found = dtypes.float64 in inverse.signature.main_dtypes() and compute(
            form_of(inverse, [y]), [y]
        )
        return (
            {x: r for x, r in zip(found[0].tolist(), hints.values()) if x - x == 0}
            if found
            else hints
        )
    c = others[0].flat[:1]
    k = float(c[0])
    guesses = np.array([y, y - k, y + k, k - y, y / k, y * k, k / y])
    guesses = np.where(np.abs(guesses) < (1e18 if dtype.kind in "iu" else np.inf), guesses, y)
    tried = guesses.astype(dtype)
    results = compute(node.attrs, [c, tried] if position else [tried, c])
    if not results:
        return hints
    best = np.nan_to_num(np.abs(results[0].astype(np.float64) - y), nan=np.inf).argmin(0)
    return dict(zip(guesses[best, np.arange(len(y))].tolist(), hints.values()))
