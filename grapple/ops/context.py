"""What a kernel gets from the Session that runs it, and the values that aren't arrays."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from grapple.model import dtypes
from grapple.model.attrs import Function
from grapple.model.dtypes import Array, DType

T = TypeVar("T")
R = TypeVar("R")


class Context(Protocol):
    """Kernels of stateful ops run one at a time in a Session, so they need no locks."""

    @property
    def name(self) -> str:
        """The node's name."""

    def shared(self, key: str, make: Callable[[], T]) -> T:
        """The object that the whole Session knows by `key`, made on first use."""

    def private(self, make: Callable[[], T]) -> T:
        """This node's own object, made on first use and kept as long as the Session."""

    def call(self, function: Function, arguments: Sequence[Any]) -> list[Any]:
        """Runs a function of the graph's library."""

    def count_step(self) -> None:
        """Counts one loop iteration against the run's limit."""

    @property
    def workers(self) -> int:
        """How many parts it is worth splitting a large job into."""

    def map(self, function: Callable[[T], R], parts: Iterable[T]) -> list[R]:
        """Does the parts of one kernel's job on the intra-op executor."""


class Alone:
    """The context of a kernel that runs outside a Session, as in folding and generation."""

    name = "node"
    workers = 1

    def private(self, make: Callable[[], T]) -> T:
        return make()

    def map(self, function: Callable[[T], R], parts: Iterable[T]) -> list[R]:
        return [function(part) for part in parts]


class Handle:
    """A value that flows along an edge and is no array. It passes for a scalar."""

    dtype: DType = dtypes.resource
    shape: tuple[int, ...] = ()
    ndim = 0
    size = 1

    def zeros_like(self) -> "Handle":
        raise ValueError("this kind of handle has no zero")


class Resource(Handle):
    """State that outlives a run. The verifier compares it, and checks the order of its uses."""

    is_opaque = False  # `contents` can't see into it

    def __init__(self, name: str) -> None:
        self.name = name

    def contents(self) -> dict[str, Array]:
        """All that a later run could observe, by a label for messages."""
        raise NotImplementedError


class Variable(Resource):
    """Both kinds of variable. A `ref T` argument is the Variable itself, as a handle is.

    A value that was read never changes afterwards: the next update in place copies it first.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.value: Array | None = None
        self.holds: DType | None = None  # the dtype, once that is settled
        self._owned = False

    def peek(self) -> Array:
        """The value, for a kernel that keeps no view of it."""
        if self.value is None:
            raise ValueError(
                f"variable {self.name!r} is uninitialized; give the item init ops or a checkpoint"
            )
        return self.value

    def read(self) -> Array:
        self._owned = False
        return self.peek()

    def assign(self, value: Array) -> None:
        self.value, self.holds, self._owned = value.copy(), value.dtype, True

    def borrow(self, value: Array) -> None:
        """Takes a value that nobody else will change either, with no copy until it has to."""
        self.value, self.holds, self._owned = value, value.dtype, False

    def writable(self) -> Array:
        """The value, contiguous and safe to update in place."""
        if not self._owned:
            self.assign(self.peek())
        return self.peek()

    def contents(self) -> dict[str, Array]:
        return {} if self.value is None else {"value": self.read()}


def resource_key(name: str, container: str, shared_name: str) -> str:
    """What a Session knows a variable or a queue by: nodes with the same key share it."""
    return f"{container}::{shared_name or name}" if container else shared_name or name
