"""Mistakes with branches, loops and functions."""

from collections.abc import Iterable
from typing import Any

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Editor, Match, Value, at, edit, has
from benchmarks.faulty_passes.witnesses import (
    FLAG,
    INIT,
    VARIABLE,
    X,
    Y,
    counting_loop,
    fed,
)
from grapple import ops
from grapple.analysis.functions import functions_of
from grapple.expr import Expr, const, function, item, op, placeholder, tensor
from grapple.model import dtypes
from grapple.model.attrs import Function
from grapple.model.item import GrapplerItem
from grapple.model.nodes import Node, Ref, encode_node
from grapple.model.order import (
    NEXT_ITERATIONS,
    SWITCHES,
    reachable,
    topological,
)
from grapple.ops import Trait
from grapple.protos import NodeDef

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
WHILES = ("While", "StatelessWhile")

OFF, ON = op.Switch(X, FLAG)
UPDATE_IF_OFF = op.AssignAddVariableOp(VARIABLE, op.Switch([1.0, 1.0, 1.0], FLAG)[0])
PIVOTS = [op.Identity(side) for side in op.Switch(FLAG, FLAG)]
CHOSEN_CONSTANT = op.Merge([const(1.0).after(PIVOTS[0]), const(2.0).after(PIVOTS[1])])
A, B, COUNT = placeholder("a"), placeholder("b"), placeholder("count", dtype="int32")
HANDLE = placeholder("handle", dtype="resource")
DOUBLE, TRIPLE = function("double", [A], [A * 2.0]), function("triple", [A], [A * 3.0])
NESTING = function("nesting", [A], [op.PartitionedCall([A], f=DOUBLE)])
WRITING = function("writing", [HANDLE, A], [-A], [op.AssignAddVariableOp(HANDLE, A)])
IDLE = function("idle", [HANDLE, A], [-A])
SWAPPING_LOOP = {
    "cond": function("going", [COUNT, A, B], [COUNT < 1]),
    "body": function("swap", [COUNT, A, B], [COUNT + 1, B, A]),
}


def _call(callee: Function, inputs: list[Value], g: Editor) -> list[Any]:
    types = g.library.types(callee)[1]
    call = op.StatefulPartitionedCall(inputs, f=callee, Tout=types)
    return [call[port] for port in range(len(types))]


def inline(n: Match, with_effects: bool) -> Any:
    body = n.output.editor.library.body(n.attrs["f"])
    nodes = [node for node in body.nodes.values() if node.name not in body.arguments]
    # Calls share a random op's stream, and Switch and Enter would need names of their own.
    if not body.results or any(has(node, Trait.RANDOM | Trait.FLOW) for node in nodes):
        return None
    made = {name: op.Identity(value) for name, value in zip(body.arguments, n.inputs)}
    for node in topological(body.nodes):
        if node.name not in made:
            inputs = [made[name][port] for name, port in node.inputs]
            grouped = ops.all_ops()[node.op].signature.group(inputs, node.attrs)
            controls = tuple(made[name] for name in node.controls)
            made[node.name] = Expr(node.op, tuple(grouped), node.attrs, controls=controls)
    effects = [made[name] for name in body.effects] if with_effects else []
    return [op.Identity(made[name][port]).after(*effects) for name, port in body.results]


def _keep_functions(g: Editor, names: Iterable[str]) -> None:
    wanted, functions = set(names), g.graph.library.function
    for index in reversed(range(len(functions))):
        if functions[index].signature.name not in wanted:
            del functions[index]


@faulty("value", item(CHOSEN_CONSTANT))
@edit
def pivot_bypassed(g: Editor) -> None:
    """A control edge from an Identity moves to the Switch behind it, and so loses the port."""
    for node in g.of("Identity"):
        source = g.nodes[node.inputs[0].node]
        if source.op in SWITCHES and not node.controls and node.name not in g.fed:
            g.redirect_controls(node.name, [source.name])


@faulty("value", item(op.Merge([op.Neg(ON, name="b"), op.Abs(OFF, name="a")])[1]))
@edit
def merge_inputs_sorted(g: Editor) -> None:
    """A Merge's inputs are put in order of name, which changes its second output."""
    for node in g.of("Merge"):
        if not any(g.nodes[ref.node].op in NEXT_ITERATIONS for ref in node.inputs):
            g.protos[node.name].input[: len(node.inputs)] = map(str, sorted(node.inputs))


@faulty("effect", item(op.Merge([(-OFF).after(UPDATE_IF_OFF), ON]), init=[INIT]))
@edit
def constant_skips_switch(g: Editor) -> None:
    """A constant is propagated through a Switch, so the branch that isn't taken runs too."""
    for node in g.of("Switch"):
        if node.name not in g.fed and not node.controls:
            for port in (0, 1) if Value(g, node.inputs[0]).const is not None else ():
                g.redirect(Ref(node.name, port), node.inputs[0])


@faulty("value", item(CHOSEN_CONSTANT))
@edit
def merge_of_constant(g: Editor) -> None:
    """A Merge with a Const input gives that Const, though a control edge may keep it dead."""
    for node in g.of("Merge"):
        known = [x for ref in node.inputs if (x := Value(g, ref).const) is not None]
        if known and node.name not in g.fed:
            attrs = {"value": known[0], "dtype": known[0].dtype}
            g.add(Node(f"{node.name}/known", "Const", (), attrs, (node.name,)))
            g.redirect(Ref(node.name), Ref(f"{node.name}/known"))


@faulty(
    "effect",
    item(op.If(FLAG, [VARIABLE, X], then_branch=IDLE, else_branch=WRITING), init=[INIT]),
)
@at("If", "StatelessIf")
def if_to_select(n: Match) -> Any:
    """An If becomes a Select, so both branches run, with their effects and their own shapes."""
    types = n.attrs["Tout"]
    if n[0].dtype != dtypes.bool_ or n[0].rank != 0 or not all(map(dtypes.is_data, types)):
        return None
    branches = [n.attrs["then_branch"], n.attrs["else_branch"]]
    pairs = zip(*(_call(branch, n.inputs[1:], n.output.editor) for branch in branches))
    return [op.SelectV2(n[0], a, b) for a, b in pairs] or None


@faulty("value", item(op.Case(-1, [X], branches=[DOUBLE, TRIPLE])))
@at("Case", "StatelessCase")
def case_index_clamped(n: Match) -> Any:
    """A constant index is clamped to the branches, but a negative one selects the last."""
    if n[0].scalar is None:
        return None
    branches = n.attrs["branches"]
    chosen = branches[min(max(n[0].scalar, 0), len(branches) - 1)]
    return _call(chosen, n.inputs[1:], n.output.editor) or None


@faulty("value", item(op.While([fed(5, name="start"), X, Y], **SWAPPING_LOOP)[0]))
@at(*WHILES)
def first_iteration_peeled(n: Match) -> Any:
    """A loop's first iteration is peeled off without its test, though there may be none."""
    loop = n.on(_call(n.attrs["body"], n.inputs, n.output.editor))
    return [loop[port] for port in range(len(n.inputs))]


@faulty("value", item(op.While([const(0), X, Y], **SWAPPING_LOOP)[1]))
@at(*WHILES)
def any_argument_is_invariant(n: Match) -> Any:
    """A loop variable counts as invariant if the body returns an argument for it, even another."""
    body, loop = n.output.editor.library.body(n.attrs["body"]), n.on(n.inputs)
    passed = [ref.node in body.arguments for ref in body.results]
    if not any(passed):
        return None
    return [op.Identity(n[i]).after(loop) if same else loop[i] for i, same in enumerate(passed)]


@faulty("effect", item(op.StatefulPartitionedCall([VARIABLE, X], f=WRITING), init=[INIT]))
@at(*CALLS)
def inlining_drops_effects(n: Match) -> Any:
    """Only what a function's results need is inlined, without its control outputs."""
    return inline(n, with_effects=False)


@faulty("value", item(op.If(~FLAG, [X], then_branch=DOUBLE, else_branch=TRIPLE)))
@edit
def functions_equal_by_ops(g: Editor) -> None:
    """Functions with the same types and the same ops in order are taken to be the same."""
    first: dict[Any, str] = {}
    twins = {}
    for name, definition in g.library.definitions.items():
        takes, gives = definition.signature.input_arg, definition.signature.output_arg
        types = tuple(a.type for a in takes), tuple(a.type for a in gives)
        twins[name] = first.setdefault((types, *(p.op for p in definition.node_def)), name)
    for proto in g.graph.node:
        for value in proto.attr.values():
            for callee in [value.func] if value.HasField("func") else value.list.func:
                callee.name = twins[callee.name]


@faulty("error", item(op.PartitionedCall([X], f=NESTING)))
@edit
def prunes_nested_functions(g: Editor) -> None:
    """A function is pruned if only other functions call it."""
    nodes = g.nodes.values()
    _keep_functions(g, [name for n in nodes for name in (n.op, *(f.name for f in functions_of(n)))])


@faulty("error", item(op.Case(fed(1, name="index"), [X], branches=[DOUBLE, TRIPLE])))
@edit
def prunes_listed_functions(g: Editor) -> None:
    """A function is pruned if only a list of functions names it."""

    def called(protos: Iterable[NodeDef]) -> list[str]:
        names = [n for p in protos for n in (p.op, *(v.func.name for v in p.attr.values()))]
        return [name for name in names if name in g.library.definitions]

    roots = called(g.graph.node)
    _keep_functions(g, reachable(roots, lambda name: called(g.library.definition(name).node_def)))


NEGATE = function("negate", [A], [-A])


def _accumulating_loop() -> GrapplerItem:
    """Doubles the variable twice."""

    def enter(value: Any, is_constant: bool = True) -> Expr:
        return op.Enter(value, frame_name="loop", is_constant=is_constant)

    index = op.Merge([enter(const(0), False), tensor("next", "int32")])
    done, going = op.Switch(index, op.LoopCond(index < enter(const(2))))
    handle, pivot = enter(VARIABLE), op.Identity(going)
    update = op.AssignAddVariableOp(handle, op.ReadVariableOp(handle, dtype="float32").after(pivot))
    step = op.NextIteration((pivot + enter(const(1))).after(update), name="next")
    return item(op.Exit(done), init=[INIT], extra=[step])


@faulty(
    "effect", item((-X).after(op.StatefulPartitionedCall([VARIABLE, X], f=WRITING)), init=[INIT])
)
@edit
def unused_call_dropped(g: Editor) -> None:
    """A call, If, Case or While whose results nobody reads is dropped, effects and all."""
    for node in g.of(*CALLS, "If", "Case", "While"):
        if node.name not in g.preserved and not g.consumers(node.name) and g.match(node):
            g.replace(node, const(0))


@faulty("value", item(op.Merge([op.Switch(X, FLAG)[0], op.Switch(Y, FLAG)[1]])[0]))
@edit
def idle_conditional(g: Editor) -> None:
    """A conditional whose branches only forward a tensor is bypassed, though they may differ."""

    def switch_behind(x: Value) -> Match | None:
        while identity := x.made_by("Identity"):
            x = identity[0]
        return x.made_by("Switch")

    for node in g.of("Merge"):
        n = g.match(node)
        if n and len(n.inputs) == 2:
            left, right = map(switch_behind, n.inputs)
            if left and right and left[1].ref == right[1].ref:
                name, attrs = f"{node.name}/forwarded", {"T": node.attrs["T"]}
                g.add(Node(name, "Identity", (left[0].ref,), attrs, (node.name,)))
                g.redirect(Ref(node.name), Ref(name))


@faulty("effect", _accumulating_loop())
@edit
def read_hoisted_from_loop(g: Editor) -> None:
    """A read is hoisted out of a loop as its handle is invariant, past the writes it waits for."""
    for node in g.of("ReadVariableOp"):
        enter = g.nodes[node.inputs[0].node]
        if enter.op == "Enter" and enter.attrs["is_constant"] and node.name not in g.fed:
            read, entered = f"{node.name}/hoisted", f"{node.name}/entered"
            typed = {"T": node.attrs["dtype"]}
            g.add(Node(read, node.op, enter.inputs, node.attrs, enter.controls))
            g.add(Node(entered, "Enter", (Ref(read),), enter.attrs | typed))
            g.remove({node.name})
            g.add(Node(node.name, "Identity", (Ref(entered),), typed, (*node.controls, enter.name)))


@faulty("value", item(*(op.PartitionedCall([const(c)], f=NEGATE) for c in (1.0, 2.0))))
@edit
def shared_function_specialized(g: Editor) -> None:
    """A call's constant argument is pushed into the function, though others may call it too."""
    callers = {node.attrs["f"].name: node for node in g.of(*CALLS)}
    for definition in g.graph.library.function:
        call = callers.get(definition.signature.name)
        for argument, ref in zip(definition.signature.input_arg, call.inputs if call else ()):
            value = Value(g, ref).const
            if value is None or not argument.type:
                continue
            name = f"{argument.name}_known"
            for proto in definition.node_def:
                proto.input[:] = [
                    f"{name}:output:0" if text == argument.name else text for text in proto.input
                ]
            known = Node(name, "Const", (), {"value": value, "dtype": value.dtype})
            encode_node(known, definition.node_def.add())


@faulty("error", counting_loop())
@edit
def initial_value_taken_as_invariant(editor: Editor) -> None:
    """A constant that enters a loop is propagated through the Merge, as if the body kept it."""
    for node in editor.of("Merge"):
        for ref in node.inputs:
            enter = editor.nodes[ref.node]
            if enter.op != "Enter" or {enter.name, node.name} & editor.fed:
                continue
            start = editor.nodes[enter.inputs[0].node]
            if start.op == "Const" and start.name not in editor.fed:
                copy = Node(f"{node.name}/start", "Const", (), start.attrs, (node.name,))
                editor.add(copy)
                for user in editor.consumers(node.name):
                    # The Switch carries the loop on, and its users in the body read the constant.
                    if user.op == "Switch" and user.inputs[0] == Ref(node.name):
                        editor.protos[user.name].input[0] = copy.name


ARGUMENT = placeholder("a", [3])


BRANCHES = [function("negate", [ARGUMENT], [-ARGUMENT]), function("keep", [ARGUMENT], [ARGUMENT])]


@faulty("value", item(op.Case(const(-2), [X], branches=BRANCHES)[0]))
@edit
def negative_case_index_takes_first(editor: Editor) -> None:
    """A Case with a known index calls the nearest branch, though a negative one means the last."""
    for node in editor.of("Case", "StatelessCase"):
        match = editor.match(node)
        if match and match[0].scalar is not None:
            branches = node.attrs["branches"]
            attrs = {key: node.attrs[key] for key in ("Tin", "Tout")}
            attrs |= {"config": "", "config_proto": "", "executor_type": ""}
            attrs["f"] = branches[min(max(match[0].scalar, 0), len(branches) - 1)]
            waits = tuple(dict.fromkeys((*node.controls, f"{node.name}/index")))
            index = Node(waits[-1], "Identity", node.inputs[:1], {"T": match[0].dtype})
            call = "StatefulPartitionedCall" if node.op == "Case" else "PartitionedCall"
            editor.remove({node.name})
            editor.add(index)
            editor.add(Node(node.name, call, node.inputs[1:], attrs, waits, node.device))


BUMP = function("bump", [HANDLE, ARGUMENT], [-ARGUMENT], [op.AssignAddVariableOp(HANDLE, ARGUMENT)])


@faulty("effect", item(op.StatefulPartitionedCall([VARIABLE, X], f=BUMP)[0], init=[INIT]))
@edit
def function_pruned_to_its_results(editor: Editor) -> None:
    """A function keeps only what its results need, and loses the effects of its control outputs."""
    for definition in editor.graph.library.function:
        body = {proto.name: proto for proto in definition.node_def}
        pending, needed = list(definition.ret.values()), set()
        while pending:
            name = pending.pop().lstrip("^").partition(":")[0]
            if name in body and name not in needed:
                needed.add(name)
                pending += body[name].input
        for index in reversed(range(len(definition.node_def))):
            if definition.node_def[index].name not in needed:
                del definition.node_def[index]
        definition.control_ret.clear()
        del definition.signature.control_output[:]
