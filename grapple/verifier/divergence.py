"""Finds the first node at which two graphs stop agreeing."""

import numpy as np

from grapple.interpreter.recording import Recorder
from grapple.interpreter.state import Observer
from grapple.model.dtypes import Array, DType
from grapple.model.nodes import Ref, parse_ref
from grapple.model.order import reachable
from grapple.verifier.comparison import Spread, distance
from grapple.verifier.noise import SPREADS, Mode, Probe, Tape
from grapple.verifier.outcomes import Trial, same_bits
from grapple.verifier.provenance import Region
from grapple.verifier.subjects import Subject

_PROBES = 12


def _values(subject: Subject, trial: Trial, *inner: Observer) -> dict[Ref, Array]:
    recorder = Recorder(*inner, last=True)
    subject.attempt(trial, recorder)
    return recorder.values


def first_divergence(
    before: Subject,
    after: Subject,
    trial: Trial,
    output: str,
    region: Region,
    precision: DType | None,
) -> str:
    """The earliest node of both graphs from which differing values lead to `output`."""
    tape = Tape()
    old, new = _values(before, trial, tape), _values(after, trial)
    changed = [ref for ref in old if ref in new and not same_bits(old[ref], new[ref])]
    alike = [r for r in changed if (old[r].dtype, old[r].shape) == (new[r].dtype, new[r].shape)]
    spreads = {ref: Spread(old[ref]) for ref in alike}
    with np.errstate(all="ignore"):
        for number in range(_PROBES if spreads else 0):
            sample = _values(before, trial, Probe(tape, Mode.SMOOTH, number, region, precision))
            for ref, spread in spreads.items():
                spread.add(sample.get(ref))
        wrong = [
            ref.node
            for ref in changed
            if ref not in spreads
            or not np.all(distance(old[ref], new[ref]) <= spreads[ref].allowance(SPREADS))
        ]
    nodes, start = before.graph.nodes, parse_ref(output).node
    if start not in wrong:
        return next(iter(wrong), "")  # It is a variable or a queue that differs.
    # A pass may reuse a name for something else, so the trail ends at a node that agrees.
    agreeing = {ref.node for ref in old if ref in new} - set(wrong)
    trail = reachable(
        [start], lambda n: [r.node for r in nodes[n].inputs if r.node not in agreeing]
    )
    return next(name for name in wrong if name in trail)
