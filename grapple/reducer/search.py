"""Shrinks a failing item while its verdict stays the same."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from grapple.errors import GrappleError
from grapple.model.item import GrapplerItem
from grapple.model.nodes import parse_ref
from grapple.passes import BUILT_IN
from grapple.reducer import shrinking
from grapple.reducer.causes import crash_marks
from grapple.targets.checking import Runner, with_failing_feed
from grapple.verifier.verdict import Verdict
from grapple.yielders.extraction import Recorded, rebuilt
from grapple.yielders.generator.menu import Menu

REDUCTION_SECONDS = 45.0
_SMALL = 60  # Changes of single nodes are tried only up to this many nodes.


def _inlined(s: Recorded) -> Iterator[GrapplerItem]:
    if s.item.graph.library.function:
        item = BUILT_IN["function"](s.item)
        yield rebuilt(item, Recorded(item).nodes)


def _straightened(s: Recorded) -> Iterator[GrapplerItem]:
    yield s.without_flow()
    yield s.without_flow(shaped=True)


_CHANGES = (
    shrinking.fewer_fetches,
    shrinking.fewer_inner_feeds,
    _straightened,
    shrinking.bypasses,
    shrinking.fewer_edges,
    _inlined,
    shrinking.smaller_shapes,
    shrinking.plainer_values,
)


class Reducer:
    """`check` gives the verdict on a candidate, on that candidate's own feeds."""

    def __init__(
        self,
        item: GrapplerItem,
        verdict: Verdict,
        check: Callable[[GrapplerItem], Verdict],
        seconds: float,
        engine: str = "reference",
        shapes_matter: bool = False,
        menu: Menu | None = None,
    ) -> None:
        self._menu = menu
        self._verdict, self._check, self._engine = verdict, check, engine
        self._deadline = time.monotonic() + seconds
        self._best = Recorded(with_failing_feed(item, verdict), engine)
        self._weight = shrinking.weight(self._best)
        self._shapes_matter = shapes_matter or any(n.op == "EnsureShape" for n in self._best.order)
        self._refused: set[int] = set()

    def run(self) -> GrapplerItem:
        self._focus()
        self._try(lambda s: rebuilt(s.item, s.nodes))
        while time.monotonic() < self._deadline:
            before = self._weight
            self._drop_nodes()
            for change in _CHANGES if len(self._best.nodes) <= _SMALL else _CHANGES[-2:-1]:
                self._apply(change)
            if self._weight == before:
                break
        if len(self._best.nodes) <= _SMALL and self._fails(
            item := shrinking.relabelled(self._best)
        ):
            return item
        return self._best.item

    def _fails(self, item: GrapplerItem) -> bool:
        """Whether the item fails in the same way."""
        verdict, wanted = self._check(item), self._verdict
        return verdict.kind == wanted.kind and (
            verdict.kind != "crash" or crash_marks(verdict) == crash_marks(wanted)
        )

    def _try(self, make: Callable[[Recorded], GrapplerItem]) -> bool:
        if time.monotonic() > self._deadline:
            return False
        best = self._best
        try:
            item = make(best)
            key = hash(
                (
                    item.graph.SerializeToString(deterministic=True),
                    *item.fetch,
                    *(v.tobytes() for v in item.feed.values()),
                )
            )
            if not item.fetch or key in self._refused:
                return False
            self._refused.add(key)
            candidate = Recorded(item, self._engine)
        except GrappleError:
            return False
        weight = shrinking.weight(candidate)
        sound = candidate.runs >= best.runs and candidate.hazards <= best.hazards
        if weight >= self._weight or not sound or self._goes_beyond(candidate):
            return False
        if not self._fails(item):
            return False
        self._best, self._weight = candidate, weight
        return True

    def _goes_beyond(self, candidate: Recorded) -> bool:
        """Whether it has a feature that the user switched off, and the item so far hasn't."""
        menu, best = self._menu, self._best
        if menu is None:
            return False
        return not menu.excess(candidate.item, candidate.nodes) <= menu.excess(
            best.item, best.nodes
        )

    def _keep(self, names: list[str]) -> bool:
        if self._try(lambda s: s.keeping(names)):
            return True
        return self._shapes_matter and self._try(lambda s: s.keeping(names, shaped=True))

    def _focus(self) -> None:
        """Goes straight to the neighbourhood of the node where the graphs diverge."""
        verdict = self._verdict
        if verdict.output in self._best.item.fetch:
            self._try(lambda s: rebuilt(replace(s.item, fetch=[verdict.output]), s.nodes))
        for centre in verdict.diverges_at, parse_ref(verdict.output).node:
            s = self._best
            readers = [n.name for n in s.order if centre in n.predecessors()][:1]
            near = {centre, *readers} & s.nodes.keys()
            for _ in range(6 if near else 0):
                near |= {other for name in near for other in s.nodes[name].predecessors()}
                if self._keep([name for name in s.working if name in near]):
                    return

    def _drop_nodes(self) -> None:
        """Tries to do without ever smaller runs of nodes, from the outputs back."""
        run = max(len(self._best.working) // 2, 1)
        while time.monotonic() < self._deadline:
            end = len(self._best.working)
            while end > 0 and time.monotonic() < self._deadline:
                working, start = self._best.working, max(end - run, 0)
                if self._keep(working[:start] + working[end:]):
                    start = min(start, len(self._best.working))
                end = start
            if run == 1:
                return
            run = max(min(run, len(self._best.working)) // 2, 1)

    def _apply(self, change: Callable[[Recorded], Iterator[GrapplerItem]]) -> None:
        try:
            while time.monotonic() < self._deadline:
                if not any(self._try(lambda _, c=candidate: c) for candidate in change(self._best)):  # type: ignore[misc]
                    return
        except GrappleError:
            return


def reduced(
    runner: Runner, item: GrapplerItem, verdict: Verdict, seconds: float, renew: bool = False
) -> GrapplerItem:
    check, quick = runner.check, runner.replaying(verdict)

    def verdict_on(candidate: GrapplerItem) -> Verdict:
        if renew:
            runner.renew()
        return quick.run(candidate).verdict

    menu = Menu(without=check.without) if check.without else None
    shaped = check.target.needs_shapes
    return Reducer(item, verdict, verdict_on, seconds, check.engine, shaped, menu).run()
