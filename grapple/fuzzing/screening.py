"""The part of a campaign that runs in a worker process: making items and judging them."""

import time
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import grapple
from grapple.engines import bridge
from grapple.errors import GrappleError
from grapple.files import item_format
from grapple.fuzzing.summary import reason
from grapple.model.item import GrapplerItem
from grapple.model.nodes import parse_ref
from grapple.protos import MetaGraphDef
from grapple.reducer.causes import gist, rewrites
from grapple.targets.checking import Check, Result, with_failing_feed
from grapple.targets.importing import load_object
from grapple.targets.sources import Sources, new_sources, note_sources
from grapple.targets.worker import announce
from grapple.verifier.agreement import check_engines
from grapple.verifier.options import History
from grapple.verifier.verdict import Verdict
from grapple.yielders.random_graphs import RandomGraphYielder

# One in so many items that look fine is also judged by the engine that the target trusts.
_SAMPLE_EVERY = 7
GENERATOR_PATIENCE = 30
_history = History()


@dataclass(frozen=True)
class Settings:
    """All that a worker needs to make and judge item number `i`."""

    check: Check
    seed: int = 0
    # The options of `RandomGraphYielder` that were given: patterns by name, and a model as bytes.
    generator: tuple[tuple[str, Any], ...] = field(default=(), repr=False)
    timeout: float = 10
    memory_limit: int = 2048  # in megabytes
    is_repeatable: bool = False  # No job then depends on those that its worker had before.
    root: Path = field(default_factory=Path.cwd)

    def load(self) -> None:
        self.check.load()
        yielder_for(self)
        note_sources(self.check.target.programs())


@lru_cache(maxsize=2)
def yielder_for(settings: Settings) -> RandomGraphYielder:
    options = dict(settings.generator)
    options["patterns"] = [load_object(name, settings.root) for name in options.get("patterns", ())]
    if "model" in options:
        options["model"] = item_format.from_meta_graph(MetaGraphDef.FromString(options["model"]))
    return RandomGraphYielder(settings.seed, **options)


class Loaded(NamedTuple):
    """What a worker has to tell once it has loaded the target."""

    kinds: int  # of items
    version: str
    environment: dict[str, str]
    sources: Sources
    runs_programs: bool


def describe(settings: Settings) -> Loaded:
    kinds, programs = len(yielder_for(settings).kinds), settings.check.target.programs()
    return Loaded(kinds, grapple.__version__, bridge.settings(), new_sources(), bool(programs))


class Suspect(NamedTuple):
    """An item that needs a closer look."""

    item: GrapplerItem
    result: Result
    engine: str  # that gave the verdict, or "both" where the engines disagree


class Screened(NamedTuple):
    kind: str  # a verdict's, or "skipped"
    changed: bool = False
    rewrites: frozenset[str] = frozenset()
    reason: str = ""  # why there is no verdict
    symptom: str = ""  # what a fault looks like before it is reduced
    suspect: Suspect | None = None
    sources: Sources = {}  # noqa: RUF012 (It is never changed.)


def make_item(settings: Settings, index: int) -> GrapplerItem:
    return yielder_for(settings)[index]


def screen(settings: Settings, indices: range, seconds: float, settled: set[str]) -> None:
    """Announces a result for each item. A `settled` symptom needs no closer look."""
    deadline = time.monotonic() + seconds
    announce("generator", patience=GENERATOR_PATIENCE)
    check = settings.check.but(history=History() if settings.is_repeatable else _history)
    for index in indices:
        try:
            item = make_item(settings, index)
        except Exception as error:
            cause = error if isinstance(error, GrappleError) else repr(error)
            screened = Screened("skipped", reason=reason(f"the generator failed: {cause}"))
        else:
            screened = _screen_item(check, item, index % _SAMPLE_EVERY == 0, settled)
        announce("generator", screened._replace(sources=new_sources()), GENERATOR_PATIENCE)
        if time.monotonic() > deadline:
            return


def outcome(item: GrapplerItem, result: Result, engine: str) -> Screened:
    verdict, after = result.verdict, result.after
    changes = rewrites(item.graph, after.graph) if after and result.changed else ()
    screened = Screened(verdict.kind, result.changed, frozenset(changes))
    if verdict.is_fault:
        suspect = Suspect(item, result, engine)
        return screened._replace(symptom=_symptom(item, verdict), suspect=suspect)
    return screened if verdict.ok else screened._replace(reason=reason(verdict.message))


def _symptom(item: GrapplerItem, verdict: Verdict) -> str:
    if not verdict.diverges_at:
        return f"{verdict.kind} {gist(verdict)} {verdict.crashed_at}"
    nodes = {node.name: node for node in item.graph.node}
    node = nodes[verdict.diverges_at]
    sources = sorted(
        {nodes[parse_ref(name).node].op for name in node.input} - {"Placeholder", "EnsureShape"}
    )
    return f"{verdict.kind} {node.op}({' '.join(sources)})"


def _screen_item(check: Check, item: GrapplerItem, sampled: bool, settled: set[str]) -> Screened:
    result = check.run(item, trust_untouched=True)
    first, judge = outcome(item, result, check.engine), check.target.judge or check.engine
    if first.symptom in settled:
        return first._replace(suspect=None)
    ours, after = result.verdict, result.after
    if after is None:
        return outcome(item, result, judge)
    wanted = (sampled and ours.ok) or ours.is_fault or "can't be run" in ours.message
    if judge == check.engine or not (wanted and result.changed):
        return first
    item = with_failing_feed(item, ours) if ours.is_fault else item
    theirs = check.but(engine=judge, extra_feeds=0, replay=ours if ours.is_fault else None).judge(
        item, after
    )
    second = outcome(item, result._replace(verdict=theirs), judge)
    if theirs.is_fault:
        return second._replace(symptom=first.symptom or second.symptom)
    sides = [item, replace(after, feed=item.feed)] if ours.is_fault else [item] * ours.ok
    for side in sides:
        if (agreement := check_engines(side, judge)).is_fault:
            suspect = Suspect(side, Result(agreement), "both")
            return second._replace(symptom=gist(agreement), suspect=suspect)
    return second
