"""Real Grappler as a pass."""

import atexit
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from grapple.engines.bridge import error_text, tensorflow
from grapple.errors import GrappleError, PassError
from grapple.files.item_format import grappler_meta_graph
from grapple.model.item import GrapplerItem
from grapple.model.order import PLACEHOLDERS
from grapple.protos import GraphDef

# The default pipeline on a CPU, in order. Grappler ignores a name that it doesn't know.
DEFAULT_OPTIMIZERS = (
    "pruning",
    "function",
    "common_subgraph_elimination",
    "constfold",
    "shape",
    "arithmetic",
    "remap",
    "loop",
    "dependency",
    "memory",
)
OPTIMIZERS = (*DEFAULT_OPTIMIZERS, "layout", "debug_stripper", "scoped_allocator", "pin_to_host")
_CPU = "/device:CPU:0"


@cache
def _cluster() -> Any:
    """A virtual one: a process can have only one real Cluster, and that may be the user's."""
    tensorflow()
    properties = import_module("tensorflow.core.protobuf.device_properties_pb2")
    device = properties.NamedDevice(name=f"/job:localhost/replica:0/task:0{_CPU}")
    device.properties.type = "CPU"
    cluster = import_module("tensorflow.python.grappler.cluster").Cluster(devices=[device])
    atexit.register(cluster.Shutdown)  # Its `__del__` would run after its module is gone.
    return cluster


class Grappler:
    """Runs in this process, and can abort it. The name `grappler` runs it in a worker."""

    def __init__(self, optimizers: Sequence[str] = (), aggressive: bool = False) -> None:
        for name in optimizers:
            if name not in OPTIMIZERS:
                raise GrappleError(
                    f"Grappler has no pass {name!r}; choose from {', '.join(OPTIMIZERS)}"
                )
        self.optimizers = list(optimizers)
        self.aggressive = aggressive
        self.name = f"grappler:{','.join(optimizers)}" if optimizers else "grappler"

    def __call__(self, item: GrapplerItem) -> GraphDef:
        tf = tensorflow()
        config = tf.compat.v1.ConfigProto()
        options = config.graph_options.rewrite_options
        options.min_graph_nodes = -1
        options.fail_on_optimizer_errors = True
        options.optimizers.extend(self.optimizers)
        if self.aggressive:
            options.arithmetic_optimization = options.AGGRESSIVE
        meta = grappler_meta_graph(item)
        for node in meta.graph_def.node:
            node.device = node.device or _CPU  # An unplaced node gets no fusion.
            if node.op in PLACEHOLDERS and "shape" not in node.attr:
                node.attr["shape"].shape.unknown_rank = True
        theirs = tf.compat.v1.MetaGraphDef.FromString(meta.SerializeToString())
        optimizer = import_module("tensorflow.python.grappler.tf_optimizer")
        try:
            result = optimizer.OptimizeGraph(config, theirs, verbose=False, cluster=_cluster())
        except (tf.errors.OpError, ValueError, RuntimeError) as error:
            raise PassError(f"pass {self.name!r} failed: {error_text(error)}") from None
        graph = GraphDef.FromString(result.SerializeToString())
        placed = {node.device for node in item.graph.node}
        unplaced = {node.name for node in item.graph.node if not node.device}
        for node in graph.node:  # The placement was ours, and is no part of the rewrite.
            if node.name in unplaced or not any(placed):
                node.ClearField("device")
        return graph
