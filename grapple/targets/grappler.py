"""Real Grappler as a target."""

import atexit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from grapple.analysis.functions import complete
from grapple.engines.bridge import error_text, tensorflow
from grapple.engines.tensorflow import TensorFlowEngine
from grapple.errors import GrappleError, PassError
from grapple.files.item_format import grappler_meta_graph
from grapple.model.attrs import attrs_key
from grapple.model.item import GrapplerItem
from grapple.model.nodes import decode_node
from grapple.model.order import PLACEHOLDERS
from grapple.passes import Pipeline, Report
from grapple.passes.engine.rewriter import Rewrite
from grapple.protos import GraphDef
from grapple.targets.protocol import AfterEach, Remote, Script, Target
from grapple.targets.worker import Died
from grapple.verifier.agreement import compare_engines
from grapple.verifier.verdict import Verdict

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
OPTIMIZERS = (
    *DEFAULT_OPTIMIZERS,
    *("layout", "debug_stripper", "scoped_allocator", "pin_to_host"),
    *("auto_mixed_precision_cpu", "auto_mixed_precision_onednn_bfloat16"),
)
_TIDYING = ("pruning", "common_subgraph_elimination", "dependency", "memory")

MET = "a Session's user meets it"
LOGGED = "a Session only logs it"
UNSEEN = "it doesn't show in a Session"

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


@dataclass(frozen=True)
class Grappler:
    """A target, and a pass. No `optimizers` is its default pipeline."""

    optimizers: Sequence[str] = ()
    aggressive: bool = False

    is_named = is_foreign = needs_shapes = True
    judge = "tensorflow"

    def __post_init__(self) -> None:
        for name in self.optimizers:
            if name not in OPTIMIZERS:
                raise GrappleError(
                    f"Grappler has no pass {name!r}; choose from {', '.join(OPTIMIZERS)}"
                )

    @property
    def name(self) -> str:
        return f"grappler:{','.join(self.optimizers)}" if self.optimizers else "grappler"

    def load(self) -> None:
        tensorflow()

    def programs(self) -> list[Path]:
        return []

    def python(self) -> list[Any]:
        return []

    def strips_debugging(self) -> bool:
        return "debug_stripper" in self.optimizers

    def build(self, item: GrapplerItem, after_each: AfterEach | None = None) -> Report:
        return Pipeline([self]).run(item, after_each=after_each)

    def blame(self, report: Report | None, fails: Callable[[Target], bool]) -> Rewrite:
        return Rewrite(self._fewest(fails).name, "", "")

    def _fewest(self, fails: Callable[[Target], bool]) -> "Grappler":
        """The one pass that shows the fault alone, or else the fewest that do."""
        suspects = tuple(self.optimizers or DEFAULT_OPTIMIZERS)
        for name in suspects:
            if fails(Grappler((name,))):
                return Grappler((name,))
        # The default pipeline runs twice, and a list of passes once.
        suspects *= 1 if fails(Grappler(suspects)) else 2
        if not fails(Grappler(suspects)):
            return self
        for position in reversed(range(len(suspects))):
            rest = suspects[:position] + suspects[position + 1 :]
            suspects = rest if len(rest) > 1 and fails(Grappler(rest)) else suspects
        return Grappler(suspects)

    def culprit(self, verdict: Verdict) -> str:
        """Where it takes several passes, the last that does more than tidy up."""
        passes = verdict.blamed_pass.partition(":")[2].split(",")
        return f"grappler:{([p for p in passes if p not in _TIDYING] or passes)[-1]}".rstrip(":")

    def script(self) -> Script:
        return Script("tensorflow_script", {"optimizers": list(self.optimizers)})

    def impact(self, item: GrapplerItem, verdict: Verdict, remote: Remote) -> str:
        """A Session logs a pass's error, and goes on with the graph as it was before that pass."""
        try:
            if remote(_in_a_session, self, item).is_fault:
                return MET
        except Died:
            return MET
        return LOGGED if verdict.kind == "crash" and " failed: " in verdict.message else UNSEEN

    def configure(self, options: Any) -> None:
        """Fills in a RewriterConfig."""
        options.min_graph_nodes = -1
        options.optimizers.extend(self.optimizers)
        if self.aggressive:
            options.arithmetic_optimization = options.AGGRESSIVE

    def __call__(self, item: GrapplerItem) -> GraphDef:
        tf = tensorflow()
        config = tf.compat.v1.ConfigProto()
        self.configure(config.graph_options.rewrite_options)
        config.graph_options.rewrite_options.fail_on_optimizer_errors = True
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
        same_size = len(graph.node) == len(item.graph.node)
        return item.graph if same_size and _essence(graph) == _essence(item.graph) else graph


def _essence(graph: GraphDef) -> object:
    """Grappler sorts the nodes and writes out their default attrs, even if no rewrite applies."""
    nodes = [complete(decode_node(proto)) for proto in graph.node]
    functions = {function.signature.name: function for function in graph.library.function}
    return functions, {
        n.name: (n.op, n.inputs, set(n.controls), n.device, attrs_key(n.attrs)) for n in nodes
    }


def _in_a_session(grappler: Grappler, item: GrapplerItem) -> Verdict:
    return compare_engines(
        item, "tensorflow", partial(TensorFlowEngine, optimize=grappler.configure)
    )
