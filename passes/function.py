"""Replaces a function call by the function's body."""

from collections import Counter
from typing import NamedTuple

from grapple import ops
from grapple.analysis.functions import Body, Library, functions_of
from grapple.analysis.imported_shapes import imported_statics
from grapple.analysis.validation import check_nodes, is_ref
from grapple.errors import GrappleError, InvalidGraphError
from grapple.limits import MAX_NESTING
from grapple.model.attrs import Attrs, Function
from grapple.model.nodes import Node, Ref
from grapple.model.order import PLACEHOLDERS, PLAIN_CALLS, postorder
from grapple.ops import Trait
from grapple.ops.control.calls import chosen_branch, is_true
from grapple.passes.engine.bodies import COMPILED
from grapple.passes.engine.pipeline import graph_pass
from grapple.passes.engine.rewriter import Rewriter

# The inlined bodies may have this many more nodes than the library that they come from.
MAX_GROWTH = 20_000

_KEEP_CALL = ("_noinline", COMPILED)


class Call(NamedTuple):
    rule: str
    function: Function
    arguments: tuple[Ref, ...]


@graph_pass("function", in_functions=False)
def inline(graph: Rewriter) -> None:
    """Inlines function calls, and the chosen branch of an If or a Case on a constant."""
    if not graph.library.definitions:
        return
    sizes = _Sizes(graph.library)
    pending = _affordable(graph, sizes)[::-1]
    while pending:
        node = pending.pop()
        call = _call_of(graph, node)
        is_fit = call and sizes.of(call.function) is not None and _imports(graph, node, call)
        if call and is_fit and graph.permit(call.rule, node):
            pending += reversed(Expansion(graph, node, call).nodes)


def _call_of(graph: Rewriter, node: Node) -> Call | None:
    """The one function that a node is sure to call, if the node may be replaced."""
    # A SavedModel's fetch is a call, with the whole model inside. Its name and values stay.
    if graph.is_fed(node.name) or node.attrs.get("_grappler_do_not_remove"):
        return None
    call = None
    if node.op in PLAIN_CALLS:
        call = Call("inline-call", node.attrs["f"], node.inputs)
    elif node.op in ("If", "StatelessIf"):
        if (condition := graph.constant(node.inputs[0])) is not None:
            branch = node.attrs["then_branch" if is_true(condition) else "else_branch"]
            call = Call("known-condition", branch, node.inputs[1:])
    elif node.op in ("Case", "StatelessCase"):
        if (index := graph.constant(node.inputs[0])) is not None and index.ndim == 0:
            call = Call("known-case", chosen_branch(index, node.attrs["branches"]), node.inputs[1:])
    elif node.op in graph.library.definitions and not ops.find(node.op) and _fits(graph, node):
        call = Call("inline-call", Function(node.op, node.attrs), node.inputs)
    if call is None:
        return None
    marks = graph.library.definitions[call.function.name].attr
    for key in _KEEP_CALL:
        if node.attrs.get(key) or call.function.attrs.get(key) or (key in marks and marks[key].b):
            return None
    return call


def _imports(graph: Rewriter, node: Node, call: Call) -> bool:
    """Import doesn't look into a branch, so one may hold a node that it refuses in the open."""
    body = graph.library.body(call.function)
    shapes = {name: graph.static(ref).shape for name, ref in zip(body.arguments, call.arguments)}
    try:
        if node.op not in PLAIN_CALLS:
            imported_statics(body.nodes, graph.library.body, shapes)
    except InvalidGraphError:
        return False
    return True


def _fits(graph: Rewriter, node: Node) -> bool:
    """Validation takes a call by name for an unknown op, and so hasn't checked its wiring."""
    try:
        takes, gives = graph.library.types(Function(node.op, node.attrs))
    except GrappleError:
        return False
    given = [graph.static(ref).dtype for ref in node.inputs]
    return (
        len(given) == len(takes)
        and all(dtype is None or dtype == wanted for dtype, wanted in zip(given, takes))
        and all(port < len(gives) for port in graph.used_ports(node.name))
    )


class _Sizes:
    """How many nodes a function comes to, with all that it calls. None if it must stay a call."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._known: dict[int, int | None] = {}

    def of(self, function: Function, depth: int = 0) -> int | None:
        try:
            body = self._library.body(function)
            if id(body) not in self._known:
                self._known[id(body)] = None  # which is what a recursive call finds
                check_nodes(body.nodes, self._library)
                self._known[id(body)] = self._measure(body, depth)
        except GrappleError:
            return None
        return self._known[id(body)]

    def _measure(self, body: Body, depth: int) -> int | None:
        arguments = set(body.arguments)
        nodes = [node for name, node in body.nodes.items() if name not in arguments]
        if depth >= MAX_NESTING or not all(map(_can_move, nodes)):
            return None
        if any(name not in body.nodes for name in body.effects):
            return None
        inner = [self.of(callee, depth + 1) for node in nodes for callee in functions_of(node)]
        return None if None in inner else len(nodes) + sum(filter(None, inner))


def _can_move(node: Node) -> bool:
    """Whether a copy of a node does outside its function what the node does inside."""
    record = ops.find(node.op)
    if record is None or node.op in PLACEHOLDERS or record.has(Trait.USES_QUEUE):
        return False
    # All calls share the state of a random op, a variable or a queue, and copies wouldn't.
    owns_state = record.has(Trait.STATEFUL) and not node.inputs and not record.has(Trait.CALLS)
    # A dead effect doesn't make the call dead, and a loop's frame belongs to one call.
    return not owns_state and not record.has(Trait.RANDOM | Trait.FLOW)


def _affordable(graph: Rewriter, sizes: _Sizes) -> list[Node]:
    """The calls to inline. The choice rests on the graph alone, so a second run adds none."""
    calls = [(node, call.function) for node in graph if (call := _call_of(graph, node))]
    costs: Counter[str] = Counter()
    for _, function in calls:
        costs[function.name] += sizes.of(function) or 0
    budget = MAX_GROWTH + sum(len(f.node_def) for f in graph.library.definitions.values())
    if sum(cost for cost in costs.values() if cost <= budget) > budget:
        return []
    return [node for node, function in calls if costs[function.name] <= budget]


class Expansion:
    """Copies a body into the graph, and leaves in the call's place a node that waits for it."""

    def __init__(self, graph: Rewriter, caller: Node, call: Call) -> None:
        self._graph, self._caller = graph, caller
        body = graph.library.body(call.function)
        takes, gives = graph.library.types(call.function)
        self._in_loop = graph.loop_depth(caller.name) > 0
        self._gate = self._joined("inputs", graph.dependencies(caller))
        self.arguments = dict(zip(body.arguments, call.arguments))
        self._read_references(dict(zip(body.arguments, takes)))

        printing = [name for name, node in body.nodes.items() if ops.has(node.op, Trait.PRINTS)]
        effects = [*body.effects, *printing]
        roots = [*(ref.node for ref in body.results), *effects]
        order = postorder(roots, lambda name: body.nodes[name].predecessors())
        self.names = {name: self._fresh(name) for name in order if name not in self.arguments}
        self._gated: set[str] = set()
        self.nodes = [self._copy(body.nodes[name]) for name in self.names]

        results = tuple(map(self._moved, body.results))
        controls = tuple(dict.fromkeys([*self._moved_controls(effects), *self._gate]))
        kind = ("NoOp", "Identity", "IdentityN")[min(len(gives), 2)]
        attrs = {"T": tuple(gives) if len(gives) > 1 else gives[0]} if gives else {}
        graph.replace(
            Node(caller.name, kind, results, attrs, controls, caller.device), even_if_fetched=True
        )
        graph.forwarded.add(caller.name)

    def _fresh(self, name: str) -> str:
        return self._graph.fresh_name(f"{self._caller.name}/{name}")

    def _joined(self, name: str, controls: tuple[str, ...]) -> tuple[str, ...]:
        """At most one control input that stands for all of these."""
        if len(controls) < 2:
            return controls
        node = Node(self._fresh(name), "NoOp", (), {}, controls, self._caller.device)
        return (self._graph.add(node).name,)

    def _read_references(self, types: Attrs) -> None:
        """A call reads an old-style variable once, before its body starts."""
        graph, reads = self._graph, []
        for name, ref in self.arguments.items():
            source = graph[ref.node]
            if is_ref(source, ref.port) or not ops.find(source.op):
                attrs = {"T": types[name]}
                read = Node(
                    self._fresh(name), "Identity", (ref,), attrs, self._gate, self._caller.device
                )
                reads.append(graph.add(read).name)
                self.arguments[name] = Ref(read.name)
        self._gate = self._joined("reads", tuple(reads)) or self._gate

    def _moved(self, ref: Ref) -> Ref:
        return self.arguments.get(ref.node) or Ref(self.names[ref.node], ref.port)

    def _moved_controls(self, names: tuple[str, ...] | list[str]) -> list[str]:
        """Waiting for an argument is left to the gate."""
        return [self.names[name] for name in names if name in self.names]

    def _copy(self, node: Node) -> Node:
        controls = self._moved_controls(node.controls)
        # Outside a loop, it can't matter when a Const runs, or whether.
        if node.op != "Const" or self._in_loop:
            if self._gated.isdisjoint(node.predecessors()):
                controls += self._gate
            self._gated.add(node.name)
        attrs = {key: value for key, value in node.attrs.items() if key != "_output_shapes"}
        if isinstance(wishes := attrs.get("_class"), tuple):
            partners = self._moved_controls([str(wish).removeprefix("loc:@") for wish in wishes])
            attrs["_class"] = tuple(f"loc:@{name}" for name in partners)
        inputs = tuple(map(self._moved, node.inputs))
        device = _placed(node.device, self._caller.device)
        return self._graph.add(
            Node(self.names[node.name], node.op, inputs, attrs, tuple(controls), device)
        )


def _placed(own: str, callers: str) -> str:
    """A node of a body takes from its caller the parts of a device name that it leaves open."""
    if not own or not callers:
        return own or callers
    fields = ("job", "replica", "task", "device")
    parts = {}
    for part in filter(None, f"{callers}/{own}".split("/")):
        field = part.partition(":")[0]
        parts[field if field in fields else "device"] = part
    return "".join(f"/{parts[field]}" for field in fields if field in parts)
