"""The default pipeline on a large graph, and whole commands."""

import subprocess
import sys
from functools import partial
from importlib import import_module
from tempfile import TemporaryDirectory

import grapple
from benchmarks.measuring import Figures, campaign_arguments, clock_time, compare, once
from grapple.engines.bridge import tensorflow
from grapple.files.item_format import grappler_meta_graph
from grapple.targets.grappler import _cluster
from grapple.yielders import TrivialTestGraphInputYielder

_CAMPAIGN_ITEMS = 1500


def _python(*arguments: str) -> None:
    ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{ended.stdout}{ended.stderr}")


def pipeline() -> list[Figures]:
    """25,000 stages of width 4 on one device, from GraphDef to GraphDef."""
    item = next(iter(TrivialTestGraphInputYielder(25_000, 4)))
    tf = tensorflow().compat.v1
    meta = tf.MetaGraphDef.FromString(grappler_meta_graph(item).SerializeToString())
    optimize = import_module("tensorflow.python.grappler.tf_optimizer").OptimizeGraph
    theirs = partial(optimize, tf.ConfigProto(), meta, verbose=False, cluster=_cluster())
    return [compare(once(lambda: grapple.optimize(item).graph), once(theirs), rounds=3)]


def start_up() -> list[Figures]:
    ours = once(partial(_python, "-m", "grapple.yield", "--stages", "3", "--width", "4"))
    return [compare(ours, once(partial(_python, "-c", "import numpy")), rounds=15)]


def _campaign(jobs: int) -> None:
    with TemporaryDirectory() as folder:
        _python(*campaign_arguments(folder, _CAMPAIGN_ITEMS, jobs))


def jobs() -> list[Figures]:
    two, one = (once(partial(_campaign, jobs)) for jobs in (2, 1))
    return [compare(two, one, rounds=3, timer=clock_time)]
