"""The variables to which a trial may give other values."""

from collections import Counter

from grapple import ops
from grapple.engines.reference import key_of
from grapple.model.dtypes import Array
from grapple.model.order import MERGES, VARIABLES, needed_nodes
from grapple.ops import Trait
from grapple.verifier.changes import Changes
from grapple.verifier.outcomes import Trial, same_bits
from grapple.verifier.subjects import Subject


def free_variables(
    original: Subject, rewritten: Subject, changes: Changes, accepted: Trial
) -> dict[str, Array]:
    """Those that both graphs start alike and read. A pass may take any other for a constant."""
    if not (original.has_state and rewritten.has_state):
        return {}
    old, new = (side.attempt(accepted._replace(steps=0)) or {} for side in (original, rewritten))
    values = {label: x for label, x in old.items() if label.part == "value" and label in new}
    if not all(same_bits(x, new[label]) for label, x in values.items()):
        return {}
    was, now = _reads(original), _reads(rewritten)
    has_constants = any(node.op == "Const" for node in changes.new.values())
    return {
        label.name: x
        for label, x in values.items()
        if now[label.name] >= (max(was[label.name], 1) if has_constants else 1)
    }


def _reads(subject: Subject) -> Counter[str]:
    """By variable, how many of the nodes that a step needs use it, and don't just pass it on."""
    nodes, counts = subject.graph.nodes, Counter[str]()
    relays = Trait.FORWARDS | Trait.FLOW
    for name in needed_nodes(nodes, subject.item.fetch, subject.item.feed):
        if not ops.has(nodes[name].op, relays) or name in subject.item.fetch:
            for ref in nodes[name].inputs:
                source = nodes[ref.node]
                while ops.has(source.op, relays) and source.op not in MERGES:
                    ref = source.inputs[ref.port if source.op == "IdentityN" else 0]
                    source = nodes[ref.node]
                if source.op in VARIABLES:
                    counts[key_of(source)] += 1
    return counts
