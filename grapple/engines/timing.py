"""Times the steps of an item."""

import time
from typing import NamedTuple

from grapple.engines.protocol import Engine
from grapple.engines.running import prepare
from grapple.model.item import GrapplerItem


class Timing(NamedTuple):
    steps: int
    seconds_per_step: float  # the median
    # What a step works through: its feeds, or else its largest variable, or else its results.
    elements: int
    bytes: int

    @property
    def items_per_second(self) -> float:
        return self.elements / self.seconds_per_step

    @property
    def bytes_per_second(self) -> float:
        return self.bytes / self.seconds_per_step


def time_steps(
    item: GrapplerItem, engine: str = "reference", seconds: float = 1.0, steps: int | None = None
) -> Timing:
    """Runs the init ops and one step to warm up, then times steps on one thread."""
    prepared: Engine = prepare(item, engine, threads=1)
    with prepared.start(item.feed) as instance:
        results = [value for value in instance.step() if value is not None]
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < steps if steps else len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            instance.run_ops(item.fetch)
            times.append(time.perf_counter() - start)
        variables = [parts["value"] for parts in instance.contents().values() if "value" in parts]
    largest = sorted(variables, key=lambda value: value.size)[-1:]
    data = list(item.tensor_feed().values()) or largest or results
    return Timing(
        len(times),
        sorted(times)[len(times) // 2],
        sum(x.size for x in data),
        sum(x.nbytes for x in data),
    )
