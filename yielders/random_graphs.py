"""Random items that aim at rewrites."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import count
from typing import Any

from grapple.errors import GrappleError, LimitError
from grapple.model.item import GrapplerItem, as_item
from grapple.ops.sampling import Source
from grapple.yielders.generator.composition import Composer
from grapple.yielders.generator.menu import Menu
from grapple.yielders.generator.mutation import Mutator
from grapple.yielders.patterns import checked, examples_in

MAX_OPS = 100_000


@dataclass(eq=False)
class RandomGraphYielder:
    """An endless sequence of valid items. `yielder[index]` depends on the arguments alone.

    - `num_ops`: about how many ops an item computes with, apart from inputs and scaffolding.
    - `ops`, `dtypes`, `features`: what it may use. None is everything that is deterministic.
    - `without`: features to switch off.
    - `patterns`: rules, expressions, items, files or `block:NAME`. One goes into each item, whole,
      and mutated or not.
    - `model`: an item of yours. The items are then that model with small changes.
    - `takes`: the dtypes that each op may have. Unless `ops` is given, it uses no other op.
    """

    seed: int = 0
    num_ops: int = 30
    _: KW_ONLY
    ops: Iterable[str] | None = None
    dtypes: Iterable[Any] | None = None
    features: Iterable[str] | None = None
    without: Iterable[str] = ()
    patterns: Iterable[Any] = ()
    model: GrapplerItem | None = None
    takes: Mapping[str, Iterable[Any]] | None = None

    def __post_init__(self) -> None:
        if self.num_ops < 1:
            raise GrappleError(f"an item needs at least 1 op, not {self.num_ops}")
        if self.num_ops > MAX_OPS:
            raise LimitError(f"{self.num_ops:,} ops are over the generator's limit of {MAX_OPS:,}")
        menu = self.menu = Menu(self.ops, self.dtypes, self.features, self.without, self.takes)
        given = [self.patterns] if isinstance(self.patterns, str) else list(self.patterns)
        self.examples = [checked(example) for example in examples_in(given)]
        self._composer = Composer(menu, self.examples)
        self._mutator = None if self.model is None else Mutator(as_item(self.model, "model"), menu)

    def __getitem__(self, index: int) -> GrapplerItem:
        if not isinstance(index, int) or index < 0:
            raise GrappleError(f"an item's index is a whole number from 0, not {index!r}")
        return self.draw(f"{self.seed}/{index}", index)

    def draw(self, source: Source, index: int = 0) -> GrapplerItem:
        """An item whose choices all come from `source`, which gives numbers in [0, 1)."""
        if self._mutator:
            item = self._mutator.mutate(source, index)
        else:
            item = self._composer.compose(
                source, index, self.seed * 7919 + index // 3, self.num_ops
            )
        item.id = f"random:{self.seed}/{index}"
        return item

    def __iter__(self) -> Iterator[GrapplerItem]:
        return map(self.__getitem__, count())
