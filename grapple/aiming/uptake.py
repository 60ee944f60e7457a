"""Learns what a back end declines, so that few items are wasted on it.

Each item that is declined casts blame on those of its traits that no accepted item has had, and
most on those that have most already.
"""

from collections import Counter
from collections.abc import Iterator
from math import ceil

from grapple import ops
from grapple.aiming.corpus import Corpus, feature
from grapple.model import dtypes
from grapple.yielders.extraction import Recorded
from grapple.yielders.mutants.attrs import settings

_CONVICTED = 100  # shares of blame; one item gives that many in all
_PRESUMED = 10


def _traits(graph: Recorded) -> Iterator[str]:
    constants = [node for node in graph.order if node.op == "Const"]
    for node in (*map(graph.nodes.__getitem__, graph.working), *constants):
        if not ops.find(node.op) or node.attrs.ports is None:
            continue
        yield f"{node.op} {[[dtypes.name(t) for t in dict.fromkeys(p)] for p in node.attrs.ports]}"
        for key, value in settings(node).items():
            yield from [f"{node.op} {key} {value}"] * isinstance(value, bool | str)
        for position, ref in enumerate(node.inputs[:3]):
            if (x := graph.tensors.get(ref)) is not None:
                is_computed = x.dtype.kind == "i" and graph.nodes[ref.node].op != "Const"
                yield from [f"{node.op} {position} is computed"] * is_computed
                yield from [f"{node.op} is empty"] * (not x.size)
                yield from [f"{node.op} has rank {x.ndim}"] * (x.ndim > 4)


def _untried(corpus: Corpus, graph: Recorded) -> set[int]:
    return set(map(feature, _traits(graph))) - corpus.accepted


def is_hopeless(corpus: Corpus, graph: Recorded) -> bool:
    if not corpus.declined:
        return False
    return any(corpus.declined[trait] >= _CONVICTED for trait in _untried(corpus, graph))


def news_of(corpus: Corpus, graph: Recorded, is_accepted: bool) -> Corpus:
    untried = _untried(corpus, graph)
    if is_accepted:
        return Corpus(accepted=untried)
    odds = {trait: _PRESUMED + corpus.declined[trait] for trait in untried}
    shares = {trait: ceil(_CONVICTED * odd / sum(odds.values())) for trait, odd in odds.items()}
    return Corpus(declined=Counter(shares))
