"""Turns a graph and a choice of feeds and fetches into a list of steps, once.

Tensors live in numbered slots. An old-style loop becomes one unit with its own list of steps,
which is run again and again, so no value needs a tag for its frame and iteration.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from grapple import ops
from grapple.analysis.frames import Frame, find_frames, output_frame
from grapple.analysis.validation import OutputTypes, is_ref
from grapple.errors import FeedError, InvalidGraphError, UnsupportedError
from grapple.model import dtypes
from grapple.model.dtypes import DType
from grapple.model.nodes import Node, Nodes, Ref
from grapple.model.order import (
    ENTERS,
    EXITS,
    MERGES,
    NEXT_ITERATIONS,
    PLACEHOLDERS,
    VARIABLES,
    CycleError,
    awaited_by,
    postorder,
    reachable,
)
from grapple.ops import Op, Trait
from grapple.ops.forms import bound_kernel

_FRAMING = ENTERS | EXITS | NEXT_ITERATIONS
_PASSING = frozenset({"Enter", "Exit", "NextIteration", "LoopCond"})
_FLOW, _WRITES = Trait.FLOW, Trait.WRITES
_LATE = Trait.WRITES | Trait.CALLS


@dataclass(slots=True, eq=False)
class Step:
    node: Node
    op: Op
    kernel: Callable[..., Any]
    inputs: list[int]
    outputs: list[int]
    dtypes: list[DType]
    # A pure function of arrays to one array, which the executor's fastest path can run.
    plain: bool
    gather: Callable[[list[Any]], Sequence[Any]]  # takes its inputs from the slots
    # It only changes the variables that it is given, and gives none or the first: also a fast path.
    updates: bool = False
    guarded: bool = False  # it comes after old-style control flow, and may be dead
    reads: Sequence[int] = ()  # the inputs that are references, read as the step starts
    # Only if it is guarded: the slots that say whether the control inputs ran, and the
    # one that says so of this step.
    controls: Sequence[int] = ()
    ran: int = 0
    frees: Sequence[int] = ()


@dataclass(slots=True, eq=False)
class Loop:
    name: str
    units: list["Unit"] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    first_only: list[int] = field(default_factory=list)  # slots that only iteration 0 sees
    carried: list[tuple[int, int]] = field(default_factory=list)  # to the next iteration
    exits: list[tuple[int, int]] = field(default_factory=list)  # to the enclosing frame
    outputs: list[int] = field(default_factory=list)
    frees: Sequence[int] = ()
    plain = updates = False


Unit: TypeAlias = Step | Loop


@dataclass(eq=False)
class Plan:
    units: list[Unit]
    handles: list[Step]  # They give a variable, the same in each run of a Session, so run once.
    slots: list[Any]  # as a run starts: the feeds go first, and constants are in place
    fetches: list[int]
    fetch_is_ref: list[bool]
    needs: Callable[[Unit], list[Unit]]

    @cached_property
    def dependencies(self) -> list[list[int]]:
        """The positions in `units` that each unit waits for."""
        position = {unit: i for i, unit in enumerate(self.units)}
        return [sorted({position[other] for other in self.needs(unit)}) for unit in self.units]


class Planner:
    """`writes_first` picks the opposite order wherever the graph leaves two effects unordered."""

    def __init__(
        self,
        nodes: Nodes,
        types: OutputTypes,
        resolve: Callable[[Node], tuple[Node, Op]],
        feeds: Sequence[Ref],
        writes_first: bool = False,
    ) -> None:
        self._nodes = nodes
        self._types = types
        self._resolve = resolve
        self._writes_first = writes_first
        self._new_slot = count().__next__
        slots: dict[tuple[str, int], int] = defaultdict(self._new_slot)
        self._slot_of = slots.__getitem__
        self._constants = dict.fromkeys(map(self._slot_of, feeds))  # by slot; a feed has none yet
        self._fed = set(feeds)
        self._guarded: set[str] = set()
        self._referring: set[str] = set()  # the nodes that give references
        # A control edge from a fed Placeholder is met by the feed. Any other fed node still runs.
        self._met = {ref.node for ref in feeds if ops.has(nodes[ref.node].op, Trait.INPUT)}
        self._handles: list[Step] = []

    def plan(self, fetches: Sequence[Ref], targets: Sequence[str]) -> Plan:
        roots = [ref.node for ref in fetches if ref not in self._fed]
        roots += [name for name in targets if name not in self._met]
        order = postorder(roots, self._forward_needs)
        if not MERGES.isdisjoint([self._nodes[name].op for name in order]):
            order = postorder(reachable(roots, self._needs), self._forward_needs)
        resolved = list(map(self._resolve, map(self._nodes.__getitem__, order)))
        steps: dict[str, Step] = {}
        for node, op in resolved:
            if op.has(_FLOW) or (
                self._guarded and not self._guarded.isdisjoint(self._needs(node.name))
            ):
                self._guarded.add(node.name)
            step = self._step(node, op)
            if step is not None:
                steps[node.name] = step
        needs: Callable[[Unit], list[Unit]]
        if any(self._nodes[name].op in _FRAMING for name in self._guarded):
            units, needs = self._structure(steps, [node for node, _ in resolved], fetches)
        else:
            needs = partial(self._steps_before, steps)
            units = self._order_effects(list(steps.values()), needs)
        fetch_slots = list(map(self._slot_of, fetches))
        _plan_frees(units, set(fetch_slots))
        fetch_is_ref = [
            ref not in self._fed and is_ref(self._nodes[ref.node], ref.port) for ref in fetches
        ]
        slots = list(map(self._constants.get, range(self._new_slot())))
        return Plan(units, self._handles, slots, fetch_slots, fetch_is_ref, needs)

    def _steps_before(self, steps: dict[str, Step], unit: Any) -> list[Unit]:
        return [steps[name] for name in self._needs(unit.node.name) if name in steps]

    def _needs(self, name: str) -> list[str]:
        node = self._nodes[name]
        names = awaited_by(node, self._fed)
        return [other for other in names if other not in self._met] if node.controls else names

    def _forward_needs(self, name: str) -> list[str]:
        if self._nodes[name].op not in MERGES:
            return self._needs(name)
        return [n for n in self._needs(name) if self._nodes[n].op not in NEXT_ITERATIONS]

    def _step(self, node: Node, op: Op) -> Step | None:
        name, signature, slot_of = node.name, op.signature, self._slot_of
        types = self._types[name]
        if types is None:
            types = signature.output_dtypes(node.attrs)
        if node.op == "Const":
            value = node.attrs["value"]
            if not isinstance(value, np.ndarray):
                raise UnsupportedError(
                    f"{node} is {dtypes.name(types[0])}, which the reference engine can't "
                    "compute with; run it with --engine tensorflow"
                )
            if not node.controls:
                if (name, 0) not in self._fed:
                    self._constants[slot_of((name, 0))] = value
                return None
        elif node.op in PLACEHOLDERS:
            raise FeedError(f"{node} needs a feed; give one with --feed FILE.npz")
        outputs = []
        for port in range(len(types)):
            outputs.append(self._new_slot() if (name, port) in self._fed else slot_of((name, port)))
        inputs = list(map(slot_of, node.inputs))
        kernel = bound_kernel(op, node.attrs)
        step = Step(node, op, kernel, inputs, outputs, types, op.is_plain, _gatherer(inputs))
        if op.is_plain and not (self._referring or self._guarded):
            return step
        if signature.ref_outputs:
            self._referring.add(name)
        if node.op in VARIABLES and not node.controls:
            self._handles.append(step)
            return None
        if self._referring and not self._referring.isdisjoint(node.predecessors()):
            takes_ref = signature.input_is_ref(node.attrs)
            step.plain = False
            step.reads = [
                i
                for i, ref in enumerate(node.inputs)
                if not takes_ref[i] and is_ref(self._nodes[ref.node], ref.port)
            ]
        if name in self._guarded:
            step.guarded, step.ran = True, slot_of((name, -1))
            step.controls = [slot_of((c, -1)) for c in node.controls if c in self._guarded]
            step.plain = step.plain or (node.op in _PASSING and not step.reads)
        elif op.has(_WRITES) and not (step.reads or op.blocks or op.wants_context):
            step.updates = not types or (signature.one_output and signature.ref_outputs)
        return step

    def _structure(
        self, steps: dict[str, Step], ordered: list[Node], fetches: Sequence[Ref]
    ) -> tuple[list[Unit], Callable[[Unit], list[Unit]]]:
        """Gathers the steps of each loop frame into one unit of the frame around it."""
        frames = find_frames(ordered, self._sources)
        for ref in fetches:
            if ref not in self._fed and output_frame(self._nodes[ref.node], frames[ref.node]):
                raise InvalidGraphError(f"fetch {str(ref)!r} is inside a loop")
        members: dict[Frame, list[Unit]] = defaultdict(list)
        loops: dict[Frame, Loop] = {}
        entries: dict[Loop, list[Unit]] = defaultdict(list)
        for name, step in steps.items():
            frame = frames[name]
            members[frame].append(step)
            if step.node.op in ENTERS:
                inner = output_frame(step.node, frame)
                if inner not in loops:
                    loops[inner] = Loop(inner[-1])
                    members[frame].append(loops[inner])
                loop = loops[inner]
                entries[loop].append(step)
                loop.inputs += step.outputs
                if not step.node.attrs["is_constant"]:
                    loop.first_only += [*step.outputs, step.ran]
            elif step.node.op in NEXT_ITERATIONS:
                loops[frame].carried += self._detour(step)
            elif step.node.op in EXITS:
                loops[frame].outputs += step.outputs
                loops[frame].exits += self._detour(step)

        def needs(unit: Unit) -> list[Unit]:
            if isinstance(unit, Loop):
                return entries[unit]
            frame = frames[unit.node.name]
            sources = self._forward_needs(unit.node.name)
            inside = [n for n in sources if n in steps and len(frames[n]) >= len(frame)]
            return [steps[n] if frames[n] == frame else loops[frames[n]] for n in inside]

        try:
            units = {f: self._order_effects(postorder(m, needs), needs) for f, m in members.items()}
        except CycleError:
            raise UnsupportedError("a loop's input depends on that loop's own result") from None
        for frame, loop in loops.items():
            loop.units = units[frame]
            _plan_frees(
                loop.units, {*loop.inputs, *(s for p in loop.carried + loop.exits for s in p)}
            )
        return units[()], needs

    def _sources(self, node: Node) -> list[str]:
        """A node's inputs for finding its frame, where a feed counts as outside all loops."""
        fed = [""] if any(ref in self._fed for ref in node.inputs) else []
        return self._forward_needs(node.name) + fed

    def _detour(self, step: Step) -> list[tuple[int, int]]:
        """Makes a step write to slots of its own, which its loop then copies to the real ones."""
        pairs = [(self._new_slot(), step.outputs[0]), (self._new_slot(), step.ran)]
        step.outputs, step.ran = [pairs[0][0]], pairs[1][0]
        return pairs

    def _order_effects(self, units: list[Unit], needs: Callable[[Unit], list[Unit]]) -> list[Unit]:
        """Puts off writes for as long as possible, so that an unordered read sees the old value.

        That makes a run of a racy graph repeatable, and the same under most rewrites.
        """
        late = [isinstance(unit, Loop) or unit.op.has(_LATE) for unit in units]
        if not any(late):
            return units
        sign = -1 if self._writes_first else 1
        keys = {unit: (sign * 2 * late[i], sign * i) for i, unit in enumerate(units)}
        if self._writes_first:
            # What a write needs must also come before a read that it doesn't need.
            for unit in reachable([u for i, u in enumerate(units) if late[i]], needs):
                keys[unit] = (min(keys[unit][0], -1), keys[unit][1])
        waiting = {unit: set(needs(unit)) for unit in units}
        consumers: dict[Unit, list[Unit]] = defaultdict(list)
        for unit in units:
            for other in waiting[unit]:
                consumers[other].append(unit)
        ready = sorted(keys[unit] for unit in units if not waiting[unit])
        ordered = []
        while ready:
            unit = units[abs(heapq.heappop(ready)[1])]
            ordered.append(unit)
            for consumer in consumers[unit]:
                waiting[consumer].remove(unit)
                if not waiting[consumer]:
                    heapq.heappush(ready, keys[consumer])
        return ordered


def _gatherer(slots: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _plan_frees(units: list[Unit], kept: set[int]) -> None:
    """Has each slot emptied by the last unit that touches it."""
    for unit in reversed(units):
        unit.frees = frees = []
        for slot in unit.inputs + unit.outputs:
            if slot not in kept:
                kept.add(slot)
                frees.append(slot)
