"""What follows from knowing which way a Switch goes.

No dead node is removed outright. A Merge stops reading it, and it goes once nothing else does,
so a preserved node or a ControlTrigger on the dead side keeps all that it needs.
"""

from collections import defaultdict

import numpy as np

from grapple import ops
from grapple.model import dtypes
from grapple.model.nodes import Node, Ref
from grapple.model.order import ENTERS, MERGES, NEXT_ITERATIONS, SWITCHES
from grapple.ops import Trait
from grapple.passes.engine.rewriter import Rewriter

# A Merge that would have to wait for more effects than this stays. It keeps the pass linear.
_MAX_KEPT_EFFECTS = 16


def propagate_predicates(graph: Rewriter) -> None:
    """`Switch(x, x)` gives false on its first port and true on its second."""
    constants: dict[Ref, Ref] = {}

    def known(ref: Ref) -> Ref:
        source = graph[ref.node]
        if source.op != "Switch" or source.inputs[0] != source.inputs[1]:
            return ref
        if ref in graph.fed or graph.reads_reference(source):
            return ref
        if ref not in constants:
            if not graph.permit("switch-on-itself", source):
                return ref
            attrs = {"value": np.array(bool(ref.port)), "dtype": dtypes.bool_}
            name = graph.fresh_name(f"{ref.node}/{'true' if ref.port else 'false'}")
            graph.add(Node(name, "Const", (), attrs, graph.controls_for(ref), source.device))
            constants[ref] = Ref(name)
        return constants[ref]

    for node in graph:
        # An Identity is how a constant waits for a port, and no other reader would gain by one.
        if node.op in SWITCHES or (node.op != "Identity" and graph.is_pure(node)):
            inputs = tuple(map(known, node.inputs))
            if inputs != node.inputs:
                graph.rewire(node, inputs)


def remove_dead_branches(graph: Rewriter) -> None:
    switches = [node for node in graph.nodes.values() if node.op in SWITCHES]
    taken = {s.name: port for s in switches if (port := _taken_port(graph, s)) is not None}
    if not taken:
        return
    deadness = _Deadness(graph, taken)
    for node in graph:
        if node.op == "Merge" and node.name not in graph.preserved:
            _drop_dead_inputs(graph, node, deadness)
    graph.collect()
    for node in graph:
        if node.name not in taken or node.op != "Switch" or node.name in graph.preserved:
            continue
        if graph.used_ports(node.name) <= {taken[node.name]} and graph.permit("known-switch", node):
            data, predicate = node.inputs
            controls = [*node.controls, *graph.controls_for(predicate)]
            graph.forward(node, [data] * (taken[node.name] + 1), controls)


def _taken_port(graph: Rewriter, switch: Node) -> int | None:
    predicate = switch.inputs[1]
    if graph[predicate.node].op == "Identity" and predicate not in graph.fed:
        predicate = graph[predicate.node].inputs[0]  # tf.cond puts one here.
    value = graph.constant(predicate)
    return None if value is None or value.ndim else int(value)


class _Deadness:
    """Which nodes are dead in every run, given the port that some Switches take."""

    def __init__(self, graph: Rewriter, taken: dict[str, int]) -> None:
        self._graph = graph
        self._ports = {Ref(name, 1 - port) for name, port in taken.items()}
        self.nodes: set[str] = set()
        spared = self._spread()
        undecided = [n for n, node in graph.nodes.items() if node.op in SWITCHES and n not in taken]
        self._in_doubt = graph.descendants(undecided + spared)
        self._effects = self._effects_before()

    def is_dead(self, ref: Ref) -> bool:
        return (ref.node in self.nodes or ref in self._ports) and ref not in self._graph.fed

    def always_runs(self, name: str) -> bool:
        return name not in self.nodes and name not in self._in_doubt

    def effects_before(self, ref: Ref) -> list[str]:
        """The last live nodes on the ways from an effect to a dead tensor."""
        return self._effects.get(ref.node, [])

    def _spread(self) -> list[str]:
        """Fills in `nodes`. Gives the nodes that may be dead too, but aren't sure to be."""
        graph = self._graph
        fed = {ref.node for ref in graph.fed}
        # By tensor, the nodes that read it. Port -1 stands for control edges.
        readers: dict[str, dict[int, list[Node]]] = defaultdict(lambda: defaultdict(list))
        entries: dict[str, list[Node]] = defaultdict(list)
        live_inputs: dict[str, int] = {}
        for node in graph.nodes.values():
            refs = list(node.inputs)
            if node.op in MERGES:
                if any(graph[ref.node].op in ENTERS for ref in refs):
                    refs = [ref for ref in refs if graph[ref.node].op not in NEXT_ITERATIONS]
                live_inputs[node.name] = len(refs)
            else:
                refs += [Ref(name, -1) for name in node.controls]
            if node.op in ENTERS:
                entries[node.attrs["frame_name"]].append(node)
            for ref in refs:
                if ref not in graph.fed:
                    readers[ref.node][ref.port].append(node)
        # A loop is dead if all its entries are, and nothing inside it can come back to life.
        revives = any(node.op == "ControlTrigger" for node in graph.nodes.values())
        live_entries = {frame: len(nodes) + revives for frame, nodes in entries.items()}
        pending = [node for ref in self._ports for node in readers[ref.node].pop(ref.port, ())]
        reached: set[str] = set()
        while pending:
            node = pending.pop()
            if node.op in MERGES:
                live_inputs[node.name] -= 1
            if live_inputs.get(node.name) or node.name in reached or node.op == "ControlTrigger":
                continue
            reached.add(node.name)
            dying = [node]
            if node.op in ENTERS:
                frame = node.attrs["frame_name"]
                live_entries[frame] -= 1
                dying = [] if live_entries[frame] else entries[frame]
            for name in {other.name for other in dying} - fed:
                self.nodes.add(name)
                pending += [reader for port in readers[name].values() for reader in port]
        return list(reached - self.nodes)

    def _effects_before(self) -> dict[str, list[str]]:
        """A run carries out all that a fetch depends on, also by way of a dead node."""
        graph, digraph = self._graph, self._graph.digraph
        region = self.nodes | {ref.node for ref in self._ports}
        effects = [
            n for n, node in graph.nodes.items() if n not in self.nodes and _has_effect(node)
        ]
        found: dict[str, list[str]] = defaultdict(list)
        for source in filter(graph.descendants(effects).__contains__, graph.nodes):
            pending = [] if source in region else [source]
            while pending:
                for name in digraph.successors(pending.pop()):
                    kept = found[name]
                    if name in region and source not in kept and len(kept) <= _MAX_KEPT_EFFECTS:
                        kept.append(source)
                        pending.append(name)
        return found


def _has_effect(node: Node) -> bool:
    record = ops.find(node.op)
    effects = Trait.WRITES | Trait.ASSERTS | Trait.CALLS | Trait.BLOCKS | Trait.PRINTS
    return record is None or record.has(effects)


def _drop_dead_inputs(graph: Rewriter, merge: Node, deadness: _Deadness) -> None:
    live = {i: ref for i, ref in enumerate(merge.inputs) if not deadness.is_dead(ref)}
    closes_loop = any(graph[ref.node].op in NEXT_ITERATIONS for ref in merge.inputs)
    if len(live) in (0, len(merge.inputs)) or closes_loop:
        return
    effects = [deadness.effects_before(ref) for ref in merge.inputs if deadness.is_dead(ref)]
    controls = tuple(dict.fromkeys([*merge.controls, *(n for names in effects for n in names)]))
    # Unlike a Merge, an Identity dies with a control input.
    if any(len(names) > _MAX_KEPT_EFFECTS for names in effects) or not all(
        deadness.always_runs(name) and graph.loop_depth(name) == graph.loop_depth(merge.name)
        for name in controls
    ):
        return
    gives_index = 1 in graph.used_ports(merge.name)
    if (len(live) > 1 and gives_index) or not graph.permit("dead-branch", merge):
        return
    inputs, dtype = tuple(live.values()), merge.attrs["T"]
    if len(live) > 1:
        attrs = {"T": dtype, "N": len(live)}
        graph.replace(Node(merge.name, "Merge", inputs, attrs, controls, merge.device))
    elif gives_index:
        value, index = (graph.fresh_name(f"{merge.name}/{part}") for part in ("value", "index"))
        graph.add(Node(value, "Identity", inputs, {"T": dtype}, controls, merge.device))
        attrs = {"value": np.array(min(live), np.int32), "dtype": dtypes.int32}
        graph.add(Node(index, "Const", (), attrs, (value,), merge.device))
        graph.forward(merge, [Ref(value), Ref(index)])
    else:
        graph.forward(merge, list(inputs), controls)
