"""Runs a rewrite's new nodes beside the old ones, in one graph.

If both hand the same bits to the nodes that the graphs share, every output is the same. That
settles most trials for a fraction of two runs. It never convicts: the judge gets all the others.
"""

from grapple import ops
from grapple.errors import GrappleError
from grapple.interpreter.executor import Run
from grapple.interpreter.state import State
from grapple.model.nodes import Node, Ref, parse_ref
from grapple.model.order import needed_nodes
from grapple.model.serving import asset_files
from grapple.ops import Trait
from grapple.verifier.changes import is_set_up_alike
from grapple.verifier.judging import Judged
from grapple.verifier.narrowing.focus import is_pure, touched
from grapple.verifier.outcomes import Trial, same_bits
from grapple.verifier.subjects import Subject
from grapple.verifier.verdict import Verdict

_NEW = "new "  # No valid name has a space.
_AGREES = Judged(Verdict("identical", "the new nodes give the same bits"))
_DIFFERS = Judged(Verdict("value", "the new nodes fail, or give other bits"))
_REFUSED = Verdict("inconclusive", "the original fails")


class Splice:
    """`new` names the nodes that only the rewritten graph has. `feeds` are those that matter."""

    def __init__(self, original: Subject, rewritten: Subject, new: dict[str, None]) -> None:
        item, program, graph = original.item, original.graph, rewritten.graph
        fed = dict.fromkeys(map(parse_ref, item.feed))

        def moved(ref: Ref) -> Ref:
            return Ref(_NEW + ref.node, ref.port) if ref.node in new and ref not in fed else ref

        nodes, types = dict(program.nodes), dict(program.types)
        targets = []  # All of them run, so control edges add nothing.
        for node in map(graph.nodes.__getitem__, new):
            if not (ops.has(node.op, Trait.INPUT) and Ref(node.name) in fed):
                targets.append(copy := _NEW + node.name)
                nodes[copy] = Node(copy, node.op, tuple(map(moved, node.inputs)), node.attrs)
                types[copy] = graph.types[node.name]
        shared = (node for name, node in rewritten.outline.scopes[""].items() if name not in new)
        read = [ref for node in shared for ref in node.inputs]
        read += [parse_ref(name) for name in item.fetch if not graph.is_target(name)]
        seam = [ref for ref in dict.fromkeys(read) if ref.node in new and ref not in fed]
        both = [*seam, *map(moved, seam)]
        self._plan = program.plan_nodes(nodes, types, list(fed), both, targets)
        self._run, self._names = Run(program, State()), list(item.feed)
        used = {slot for unit in self._plan.units for slot in unit.inputs}.union(self._plan.fetches)
        self.feeds = {name for slot, name in enumerate(item.feed) if slot in used}

    def trial(self, trial: Trial) -> Judged:
        """A fault here only says that the whole graphs have to be run."""
        try:
            values = self._run.execute(self._plan, list(map(trial.feed.__getitem__, self._names)))
        except GrappleError as error:
            is_new = str(error).startswith(f"node '{_NEW}")
            return _DIFFERS if is_new else Judged(_REFUSED, refusal=error)
        return _AGREES if all(map(same_bits, values, values[len(values) // 2 :])) else _DIFFERS


def spliced(original: Subject, rewritten: Subject) -> Splice | None:
    """None unless all that changed, and all that it comes from, only computes."""
    item, changed = original.item, list[str]()
    fed = map(parse_ref, item.feed)
    if any(original.graph.shape(ref) != rewritten.graph.shape(ref) for ref in fed):
        return None
    if asset_files(item.meta) or not is_set_up_alike(item, rewritten.item):
        return None
    for side, other in (original, rewritten), (rewritten, original):
        changed = touched(side, other)
        behind = needed_nodes(side.graph.nodes, [f"^{name}" for name in changed], item.feed)
        if not all(is_pure(side.graph.nodes[name]) for name in behind):
            return None
    try:
        return Splice(original, rewritten, dict.fromkeys(changed))
    except GrappleError:
        return None  # It is behind an enqueue op that can't run, and that nothing waits for.
