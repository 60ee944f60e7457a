"""Nodes left of the frozen public models, by our default pipeline and by real Grappler.

Run `python -m benchmarks.node_counts [MODEL ...]` with TensorFlow installed. It fails if we leave
more nodes (geometric mean), or if TensorFlow doesn't get a model's outputs from our result.
Grappler fuses more with TF_ENABLE_ONEDNN_OPTS=1 than with 0.
"""

import json
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

import grapple
from grapple.engines.bridge import tensorflow
from grapple.model.item import GrapplerItem
from grapple.passes import default_pipeline

MODELS = Path(__file__).resolve().parents[2] / "shared" / "real-graphs"
CPU = "/job:localhost/replica:0/task:0/device:CPU:0"


def frozen_models(names: list[str]) -> Iterator[tuple[str, GrapplerItem]]:
    for path in sorted(MODELS.glob("*/case.json")):
        case, folder = json.loads(path.read_text()), path.parent
        if case["runs"] and "frozen" in case["features"] and (not names or folder.name in names):
            with np.load(folder / "io.npz") as recorded:
                feed = {name: recorded[f"feed:{name}"] for name in case["feed"]}
            item = grapple.load(folder / case["file"], case["fetch"], feed, case["init"])
            yield folder.name, item


def left_by_grappler(item: GrapplerItem, cluster: Any) -> int:
    tf = tensorflow().compat.v1
    graph = tf.GraphDef.FromString(item.graph.SerializeToString())
    for node in graph.node:
        node.device = CPU  # Unplaced nodes get no fusion.
    with tf.Graph().as_default():
        tf.import_graph_def(graph, name="")  # This fills in the default attrs.
        meta = tf.train.export_meta_graph()
    meta.collection_def["train_op"].node_list.value.extend([*item.fetch, *item.feed])
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.min_graph_nodes = -1
    optimizer = import_module("tensorflow.python.grappler.tf_optimizer")
    return len(optimizer.OptimizeGraph(config, meta, cluster=cluster).node)


def main(names: list[str]) -> int:
    models = list(frozen_models(names))
    if not models:
        sys.exit(f"found no such frozen model in {MODELS}")
    tensorflow()
    cluster = import_module("tensorflow.python.grappler.cluster").Cluster()
    ours, theirs, all_preserved = [], [], True
    print(f"{'model':26}{'nodes':>7}{'grapple':>9}{'Grappler':>10}  verdict on TensorFlow")
    for name, item in models:
        after = default_pipeline()(item)
        verdict = grapple.verify(item, after, engine="tensorflow")
        before, left = len(item.graph.node), len(after.graph.node)
        peer = left_by_grappler(item, cluster)
        print(f"{name:26}{before:7}{left:9}{peer:10}  {verdict.kind}", flush=True)
        ours.append(left / before)
        theirs.append(peer / before)
        all_preserved &= verdict.ok
    print(f"{'geometric mean':33}{geometric_mean(ours):9.1%}{geometric_mean(theirs):10.1%}")
    return 0 if all_preserved and geometric_mean(ours) <= geometric_mean(theirs) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
