"""What a report says of each node. Any graph will do, as a pass may write an invalid one."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from grapple import ops
from grapple.analysis.functions import complete
from grapple.analysis.inference import infer
from grapple.errors import GrappleError
from grapple.model import dtypes, tensors
from grapple.model.attrs import Attrs, attr_key, decode_attrs, format_attr
from grapple.model.item import GrapplerItem
from grapple.model.nodes import Node, Nodes, Ref, decode_nodes, parse_ref
from grapple.model.order import CycleError
from grapple.ops.shapes import Static
from grapple.protos import NodeDef

# A node's name, and how many nodes before it have the same name.
Key: TypeAlias = tuple[str, int]

_MAX_OUTPUTS = 4  # whose types are shown


@dataclass(eq=False)
class Entry:
    """A node, with its default attrs filled in."""

    node: Node
    outline: "Outline"
    problem: str = ""  # what kept it from being read as it stands

    @property
    def roles(self) -> list[str]:
        roles = self.outline.roles.get(self.node.name, [])
        is_queue = "component_types" in self.node.attrs and not self.node.inputs
        return ["queue", *roles] if is_queue and "queue" not in roles else roles

    @property
    def problems(self) -> list[str]:
        missing = [name for name in self.node.predecessors() if self.outline.lacks(name)]
        found = [f"input {name!r} is missing" for name in dict.fromkeys(missing)]
        return [self.problem, *found] if self.problem else found

    @property
    def outputs(self) -> list[Static]:
        statics, name = self.outline.statics, self.node.name
        found = [statics.get(Ref(name, port)) for port in range(_MAX_OUTPUTS + 1)]
        return [static for static in found if static is not None]

    @property
    def types(self) -> str:
        """The outputs' dtypes, and their shapes where even the rank is known."""
        shown = [
            dtypes.name(s.dtype) + ("" if s.shape is None else tensors.format_shape(s.shape))
            for s in self.outputs
            if s.dtype is not None
        ]
        return ", ".join(shown[:_MAX_OUTPUTS] + ["..."] * (len(shown) > _MAX_OUTPUTS))

    @property
    def attrs(self) -> list[str]:
        """The attrs that neither have their default nor repeat what `types` and the inputs say."""
        node, record = self.node, ops.find(self.node.op)
        hidden = {"_output_shapes"}
        if record is not None:
            signature = record.signature
            if self.outputs:
                arguments = (*signature.inputs, *signature.outputs)
                hidden |= {name for a in arguments for name in (a.type_attr, a.count_attr)}
                hidden |= {"shape"} if node.op == "Placeholder" else set()
        shown = []
        for key, value in sorted(node.attrs.items()):
            if key not in hidden and not is_default(node, key):
                text = format_attr(value)
                if (node.op, key) == ("Const", "value"):
                    text = text.removeprefix(f"{self.types} ")
                shown.append(f"{key}={text}")
        return shown


def is_default(node: Node, key: str) -> bool:
    defaults = record.signature.defaults if (record := ops.find(node.op)) else {}
    return key in defaults and attr_key(node.attrs[key]) == attr_key(defaults[key])


class Outline:
    """The nodes of an item's graph, or with no item, those of a function's body."""

    def __init__(self, protos: Iterable[NodeDef], item: GrapplerItem | None = None) -> None:
        self.item = item
        self.roles = _roles(item) if item else {}
        self.entries: dict[Key, Entry] = {}
        try:
            valid = decode_nodes(item.graph).values() if item else None
        except GrappleError:
            valid = None
        read = map(_salvaged, protos) if valid is None else ((node, "") for node in valid)
        seen: Counter[str] = Counter()
        for node, problem in read:
            repeats = seen[node.name]
            seen[node.name] += 1
            problem = "an earlier node has the same name" if repeats else problem
            self.entries[node.name, repeats] = Entry(complete(node), self, problem)

    def lacks(self, name: str) -> bool:
        return self.item is not None and (name, 0) not in self.entries

    @cached_property
    def statics(self) -> dict[Ref, Static]:
        """What inference finds, once every invalid or missing node is made an opaque one."""
        nodes: Nodes = {
            name: entry.node if _is_well_formed(entry.node) else Node(name, "")
            for (name, repeats), entry in self.entries.items()
            if not repeats
        }
        for node in list(nodes.values()):
            nodes.update(
                {name: Node(name, "") for name in node.predecessors() if name not in nodes}
            )
        with suppress(CycleError):
            return infer(nodes)
        # With a cycle there is no order to infer in, so each node speaks for itself.
        alone = {
            name: Node(name, node.op, (Ref(""),) * len(node.inputs), node.attrs)
            for name, node in nodes.items()
        }
        return infer(alone | {"": Node("", "")})


def _is_well_formed(node: Node) -> bool:
    record = ops.find(node.op)
    if record is None:
        return True
    try:
        record.signature.check(node.attrs)
        record.signature.output_dtypes(node.attrs)
        return len(record.signature.input_dtypes(node.attrs)) == len(node.inputs)
    except GrappleError:
        return False


def _salvaged(proto: NodeDef) -> tuple[Node, str]:
    names, problem = list(proto.input), ""
    data = [name for name in names if name[:1] != "^"]
    if names[: len(data)] != data:
        problem = "a data input comes after a control input"
    attrs: Attrs = {}
    for key, value in sorted(proto.attr.items()):
        try:
            attrs |= decode_attrs({key: value})
        except GrappleError as error:
            attrs[key], problem = value, f"attr {key!r}: {error}"
    controls = tuple([name[1:] for name in names if name[:1] == "^"])
    inputs = tuple(map(parse_ref, data))
    return Node(proto.name, proto.op, inputs, attrs, controls, proto.device), problem


def _roles(item: GrapplerItem) -> dict[str, list[str]]:
    runners = item.queue_runners
    named: dict[str, Iterable[str]] = {
        "feed": item.feed,
        "fetch": item.fetch,
        "init": item.init_ops,
        "keep": item.keep_ops,
        "queue": [runner.queue_name for runner in runners],
        "runner": [
            name
            for r in runners
            for name in (*r.enqueue_op_name, r.close_op_name, r.cancel_op_name)
        ],
    }
    roles = defaultdict(list)
    for role, names in named.items():
        for node in {parse_ref(name).node for name in names if name}:
            roles[node].append(role)
    return dict(roles)
