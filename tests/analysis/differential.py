"""Compares the validator and the interpreter with TensorFlow on mutants.

    python -m tests.analysis.differential SEED COUNT

prints each disagreement and the totals. TensorFlow aborts on some mutants, so it runs in a forked
process, and those count as nothing.
"""

import json
import os
import pickle
import sys
from collections import Counter

from grapple import GrappleError, validate
from grapple.analysis.onednn import needs_onednn
from grapple.analysis.validation import CheckedGraph
from grapple.engines.bridge import error_text, has_onednn, tensorflow, unoptimized_config
from grapple.engines.running import prepare
from grapple.errors import UnsupportedError
from grapple.model.nodes import parse_ref
from tests.analysis.mutants import mutant


def their_outcome(item):
    """`refused` if no Session can have the graph, else `fails` or `runs`; and the message."""
    tf, config = tensorflow(), unoptimized_config()
    config.allow_soft_placement, config.inter_op_parallelism_threads = True, -1
    config.operation_timeout_in_ms = 0 if item.id == "one op" else 1000
    stage = "refused"
    try:
        with tf.Graph().as_default() as graph:
            proto = tf.compat.v1.GraphDef.FromString(item.graph.SerializeToString())
            tf.import_graph_def(proto, name="")
            nothing = tf.no_op()
        with tf.compat.v1.Session(graph=graph, config=config) as session:
            session.run(nothing)  # A Session finds a kernel for every node, needed or not.
            if item.id != "one op":
                return "accepted", ""
            stage = "fails"
            feed = {parse_ref(name).tensor_name: value for name, value in item.feed.items()}
            session.run(list(graph.get_operation_by_name("op").outputs), feed)
    except (ValueError, TypeError, tf.errors.OpError) as error:
        return stage, error_text(error)
    return "runs", ""


def our_outcome(item):
    try:
        validate(item.graph)
    except GrappleError as error:
        return "refused", str(error)
    if item.id != "one op":
        return "accepted", ""
    try:
        with prepare(item).start(item.feed) as instance:
            instance.step()
    except UnsupportedError:
        return "accepted", ""
    except GrappleError as error:
        return "fails", str(error)
    if not has_onednn() and (node := needs_onednn(CheckedGraph(item.graph).nodes)):
        return "fails", f"{node} needs oneDNN"
    return "runs", ""


def in_children(function, count):
    """`function(i)` for each i, or None where it kills its process."""
    done = 0
    while done < count:
        source, sink = os.pipe()
        if not (child := os.fork()):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            with open(sink, "wb", buffering=0) as stream:
                for index in range(done, count):
                    try:
                        pickle.dump(function(index), stream)
                    except Exception as error:
                        pickle.dump(RuntimeError(f"mutant {index}: {error!r}"), stream)
            os._exit(0)
        os.close(sink)
        with open(source, "rb") as stream:
            while stream.peek(1):
                done += 1
                yield pickle.load(stream)
        if os.waitpid(child, 0)[1]:
            done += 1
            yield None


def compare(seed, index):
    """The kind of agreement or disagreement, and a line that describes it."""
    item, change = mutant(seed, index)
    (ours, our_reason), (theirs, their_reason) = our_outcome(item), their_outcome(item)
    if (ours == "refused") != (theirs == "refused"):
        kind = "wrongly refused" if ours == "refused" else "wrongly accepted"
    elif {ours, theirs} == {"runs", "fails"}:
        kind = "only we run" if ours == "runs" else "only TensorFlow runs"
    else:
        kind = "both refuse" if ours == "refused" else "both accept"
    return kind, f"{kind}: mutant {index}, {change}: {our_reason} {their_reason}"


def main(seed, count):
    tensorflow()
    totals = Counter()
    for result in in_children(lambda index: compare(seed, index), count):
        if isinstance(result, Exception):
            raise result
        kind, line = result or ("aborted", "aborted")
        totals[kind] += 1
        if not kind.startswith("both"):
            print(line)
    print(json.dumps(totals))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
