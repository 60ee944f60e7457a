"""FIFO queues. A kernel that has to wait yields its queue, and is resumed when anything changed."""

from collections import deque
from collections.abc import Generator
from typing import Any, TypeAlias

import numpy as np

from grapple.errors import CancelledError, OutOfRangeError
from grapple.model import dtypes, tensors
from grapple.model.attrs import ShapeAttr, format_attr
from grapple.model.dtypes import Array, DType
from grapple.ops.context import Context, Resource, resource_key
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.shapes import scalar_shape
from grapple.ops.signature import Attr


class Queue(Resource):
    def __init__(
        self, name: str, types: tuple[DType, ...], shapes: tuple[ShapeAttr, ...], capacity: int
    ) -> None:
        super().__init__(name)
        require(len(shapes) in (0, len(types)), "give one shape per component, or none")
        self.types = types
        self.shapes: list[Any] = [shape.dims for shape in shapes]
        require(all(s is not None and None not in s for s in self.shapes), "a shape is incomplete")
        self.capacity = capacity
        self.elements: deque[list[Array]] = deque()
        self.closed = False
        self.cancelled = False
        self.pending_enqueues = 0
        self.moves = 0  # elements that came or went, so that a waiter can tell progress

    @property
    def full(self) -> bool:
        return 0 <= self.capacity <= len(self.elements)

    def check_types(self, types: tuple[DType, ...]) -> None:
        if types != self.types:
            raise ValueError(
                f"queue {self.name!r} holds {format_attr(self.types)}, not {format_attr(types)}"
            )

    def contents(self) -> dict[str, Array]:
        return queue_contents(list(self.elements), self.closed)


def queue_contents(elements: list[list[Array]], closed: bool) -> dict[str, Array]:
    contents = {"size": np.array(len(elements), np.int32), "closed": np.array(closed)}
    for position, element in enumerate(elements):
        for index, component in enumerate(element):
            contents[f"element {position}, component {index}"] = component
    return contents


Waiting: TypeAlias = Generator[Queue, None, Any]


def _queue(handle: object) -> Queue:
    if not isinstance(handle, Queue):
        raise ValueError("its handle is not a queue's")
    return handle


def fifo_queue(
    *,
    component_types: tuple[DType, ...],
    shapes: tuple[ShapeAttr, ...],
    capacity: int,
    container: str,
    shared_name: str,
    ctx: Context,
) -> Queue:
    key = resource_key(ctx.name, container, shared_name)
    return _queue(ctx.shared(key, lambda: Queue(key, component_types, shapes, capacity)))


def _put(queue: Queue, elements: list[list[Array]]) -> Waiting:
    if queue.closed:
        raise CancelledError(f"queue {queue.name!r} is closed")
    queue.pending_enqueues += 1
    try:
        for element in elements:
            while queue.full and not queue.cancelled:
                yield queue
            if queue.cancelled:
                raise CancelledError(f"queue {queue.name!r} was closed, cancelling this enqueue")
            queue.elements.append([component.copy() for component in element])
            queue.moves += 1
    finally:
        queue.pending_enqueues -= 1


def _take(queue: Queue, count: int, at_least: int) -> Waiting:
    """Takes elements as they come, so that a batch can be larger than the queue's capacity."""
    taken: list[list[Array]] = []
    try:
        while len(taken) < count:
            if queue.elements:
                taken.append(queue.elements.popleft())
                queue.moves += 1
            elif not queue.closed or queue.pending_enqueues:
                yield queue
            elif len(taken) >= at_least:
                break
            else:
                raise OutOfRangeError(
                    f"queue {queue.name!r} is closed, with {len(taken)} of {count} elements left"
                )
    except BaseException:
        queue.elements.extendleft(reversed(taken))
        raise
    return taken


def _check_element(queue: Queue, shapes: list[tuple[int, ...]]) -> None:
    if queue.shapes and shapes != queue.shapes:
        raise ValueError(f"queue {queue.name!r} holds shapes {queue.shapes}, not {shapes}")


def enqueue(handle: object, components: list[Array]) -> Waiting:
    queue = _queue(handle)
    queue.check_types(tuple(component.dtype for component in components))
    _check_element(queue, [component.shape for component in components])
    yield from _put(queue, [components])


def enqueue_many(handle: object, batches: list[Array]) -> Waiting:
    queue = _queue(handle)
    queue.check_types(tuple(batch.dtype for batch in batches))
    sizes = {batch.shape[:1] for batch in batches}
    require(len(sizes) == 1 and sizes != {()}, "the components need one batch size")
    _check_element(queue, [batch.shape[1:] for batch in batches])
    yield from _put(queue, [[b[i, ...] for b in batches] for i in range(len(batches[0]))])


def dequeue(handle: object, *, component_types: tuple[DType, ...]) -> Waiting:
    queue = _queue(handle)
    queue.check_types(component_types)
    return (yield from _take(queue, 1, 1))[0]


def _dequeue_batch(handle: object, n: Array, types: tuple[DType, ...], partial: bool) -> Waiting:
    queue = _queue(handle)
    queue.check_types(types)
    require(n.ndim == 0 and n >= 0, "the count must be a scalar, and not negative")
    require(queue.shapes, "a queue must state its shapes to give batches")
    taken = yield from _take(queue, int(n), 1 if partial else int(n))
    if not taken:
        return [tensors.zeros((0, *shape), t) for shape, t in zip(queue.shapes, types)]
    return [np.stack(column) for column in zip(*taken)]


def dequeue_many(handle: object, n: Array, *, component_types: tuple[DType, ...]) -> Waiting:
    return _dequeue_batch(handle, n, component_types, partial=False)


def dequeue_up_to(handle: object, n: Array, *, component_types: tuple[DType, ...]) -> Waiting:
    return _dequeue_batch(handle, n, component_types, partial=True)


def close(handle: object, *, cancel_pending_enqueues: bool) -> None:
    queue = _queue(handle)
    queue.closed = True
    queue.cancelled |= cancel_pending_enqueues


def size(handle: object) -> Array:
    return np.array(len(_queue(handle).elements), dtypes.int32)


def is_closed(handle: object) -> Array:
    return np.array(_queue(handle).closed)


def _register(version: str, kind: str) -> None:
    handle = f"handle: {kind}"
    types = Attr("list(type)", minimum=1)
    writes = Trait.USES_QUEUE | Trait.WRITES
    waits: dict[str, Any] = {"timeout_ms": -1, "traits": writes | Trait.BLOCKS | Trait.EXACT}
    op(
        f"FIFOQueue{version}",
        f"-> {handle}",
        component_types=types,
        shapes=Attr("list(shape)", ()),
        capacity=-1,
        container="",
        shared_name="",
        traits=Trait.STATEFUL | Trait.QUEUE,
    )(fifo_queue)
    for name, put in ("Enqueue", enqueue), ("EnqueueMany", enqueue_many):
        arguments = f"{handle}, components: Tcomponents ->"
        op(f"Queue{name}{version}", arguments, Tcomponents=types, **waits)(put)
    takers: list[tuple[str, str, Any]] = [
        ("", "", dequeue),
        ("Many", ", n: int32", dequeue_many),
        ("UpTo", ", n: int32", dequeue_up_to),
    ]
    for name, count, take in takers:
        arguments = f"{handle}{count} -> components: component_types"
        op(f"QueueDequeue{name}{version}", arguments, component_types=types, **waits)(take)
    op(f"QueueClose{version}", f"{handle} ->", cancel_pending_enqueues=False, traits=writes)(close)
    reads: dict[str, Any] = {"traits": Trait.USES_QUEUE | Trait.READS, "infer": scalar_shape}
    op(f"QueueSize{version}", f"{handle} -> size: int32", **reads)(size)
    op(f"QueueIsClosed{version}", f"{handle} -> is_closed: bool", **reads)(is_closed)


_register("", "ref string")
_register("V2", "resource")
