"""What TensorFlow's import checks beside the computation: versions, devices and colocation.

It checks none of this inside a function.
"""

import re

from grapple.errors import GrappleError, InvalidGraphError, InvalidNameError
from grapple.model.attrs import format_attr
from grapple.model.nodes import PRODUCER, Node, Nodes
from grapple.ops.record import REGISTRY
from grapple.protos.graph_pb2 import VersionDef

_WORD, _INDEX = "[A-Za-z][A-Za-z0-9_]*", r"(?:\*|\d+)"
_TASK = rf"(?:job:(?:{_WORD}|\*)|(?:replica|task):\d+)?"
_UNIT = rf"(?:(?i:cpu|gpu|tpu|epu|custom)(?::{_INDEX})?|device:(?:{_WORD}|\*):{_INDEX})"
# Parts between slashes, in any order, of which one at most names the kind of device.
_DEVICE = re.compile(rf"(?:{_TASK}/)*(?:{_UNIT}|{_TASK})(?:/{_TASK})*")
_COLOCATION = "loc:@"


def check_annotations(nodes: Nodes, versions: VersionDef) -> None:
    producer = versions.producer
    if producer < 0:
        raise InvalidGraphError(f"the graph's producer version is {producer}, which is negative")
    if versions.min_consumer > PRODUCER or PRODUCER in versions.bad_consumers:
        raise InvalidGraphError(f"the graph's versions rule out a reader of version {PRODUCER}")
    devices = {""}
    for node in nodes.values():
        try:
            if node.name[0] == "_":
                raise InvalidNameError("a name can't start with _")
            record = REGISTRY.get(node.op)
            if record and record.retired is not None and producer >= record.retired:
                raise InvalidGraphError(
                    f"its op was retired in version {record.retired}, "
                    f"and the graph's producer version is {producer}"
                )
            if node.device not in devices:
                _check_device(node.device)
                devices.add(node.device)
            if "_class" in node.attrs:
                _check_colocation(node, nodes)
        except GrappleError as error:
            raise type(error)(f"{node}: {error}") from None


def _check_device(device: str) -> None:
    if not _DEVICE.fullmatch(device):
        raise InvalidGraphError(f"its device {device!r} is malformed; write it like /device:CPU:0")


def _check_colocation(node: Node, nodes: Nodes) -> None:
    wishes = node.attrs["_class"]
    if not isinstance(wishes, tuple) or not all(isinstance(wish, str) for wish in wishes):
        raise InvalidGraphError(f"attr '_class' is {format_attr(wishes)}, but must list strings")
    for wish in wishes:
        if wish.startswith(_COLOCATION) and (other := wish[len(_COLOCATION) :]) not in nodes:
            raise InvalidGraphError(f"attr '_class' names {other!r}, which is not in the graph")
