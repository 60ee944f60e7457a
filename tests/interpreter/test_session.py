"""The reference Session: feeds, extension, callables, threads, executors, blocking and memory."""

import inspect
import sys
import threading
import time
import tracemalloc
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import grapple
from grapple import GrappleError, Session, limits
from grapple.errors import (
    CancelledError,
    FeedError,
    InvalidGraphError,
    OutOfRangeError,
    RunError,
    StepLimitError,
)
from grapple.expr import const, function, graph, item, op, placeholder, tensor
from grapple.interpreter import session as session_module

# Only a test that is about to fail waits this long.
TIMEOUT = 120

x = placeholder("x", [2])
n = placeholder("n", (), "int32")
both_schedules = pytest.mark.parametrize("threads", [1, 3], ids=["in-order", "on-threads"])


def in_thread(work, *arguments):
    """A future for the call. Its thread is a daemon, so a hang fails one test and no more."""
    future = Future()

    def run():
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def at_once(work, count):
    gate = threading.Barrier(count, timeout=TIMEOUT)

    def gated(index):
        gate.wait()
        return work(index)

    futures = [in_thread(gated, index) for index in range(count)]
    return [future.result(TIMEOUT) for future in futures]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class Pool(ThreadPoolExecutor):
    """Counts the jobs that ran on its threads. `before` runs on the thread, ahead of each job."""

    def __init__(self, before=lambda: None):
        super().__init__(4)
        self.jobs, self._before = 0, before

    def submit(self, work, *arguments):
        started = threading.Event()

        def job():
            started.set()
            self._before()
            return work(*arguments)

        future = super().submit(job)
        assert started.wait(TIMEOUT)  # The Session would take back a job that is slow to start.
        self.jobs += 1
        return future


def counter():
    variable = op.VarHandleOp(dtype="int32", shape=[], shared_name="count", name="count")
    return graph(
        op.AssignVariableOp(variable, 0, name="reset"),
        op.AssignAddVariableOp(variable, n, name="add"),
        op.ReadVariableOp(variable, dtype="int32", name="read"),
    )


# Feeds and fetches


def test_a_constant_needs_no_feed():
    result = Session(graph(const([[1, 1]], name="c"))).run("c")
    assert_array_equal(result, np.int32([[1, 1]]), strict=True)


def test_feeds_take_the_dtype_of_their_tensor():
    session = Session(graph(op.Add(n, placeholder("m", (), "int32"), name="sum")))
    assert_array_equal(session.run("sum", {"n": 1, "m:0": 41}), np.array(42, np.int32), strict=True)


def test_results_come_in_the_form_of_the_fetches():
    halves = op.Unpack(const([1, 2]), num=2, name="half")
    session = Session(graph(op.NoOp(name="nothing").after(halves)))
    fetches = {"pair": ("half:1", ["half", "half:1"]), "ops": ["nothing", "^half"]}
    assert session.run(fetches) == {"pair": (2, [1, 2]), "ops": [None, None]}
    assert session.run([]) == []


@both_schedules
def test_a_fed_tensor_cuts_off_its_producers(threads):
    middle = op.Neg(x, name="middle").after(op.Assert(False, [x]))
    with Session(graph(op.Square(middle, name="y")), inter_op_threads=threads) as session:
        assert_array_equal(session.run(["y", "middle"], {"middle": [2, 3]}), [[4, 9], [2, 3]])
        with pytest.raises(RunError, match="Assert"):
            session.run("y", {"x": [2, 3]})


def test_a_fed_port_leaves_the_other_ports_computed():
    first, second = op.Unpack(x, num=2, name="half")
    session = Session(graph(op.Sub(first, second, name="y")))
    assert session.run("y", {"x": [5, 3], "half:1": 1}) == 4


def test_a_fed_constant_has_its_own_value_again_in_the_next_run():
    session = Session(graph(op.Neg(const(1.0, name="c"), name="y")))
    assert [session.run("y", feed) for feed in ({"c": 5}, {}, {"c": 6})] == [-5, -1, -6]


def test_only_what_is_asked_for_runs():
    session = Session(counter())
    session.run("reset")
    session.run([], {"n": 2}, targets=["add"])
    assert session.run("read", {"n": 40}) == 2


@pytest.mark.parametrize(
    ("fetch", "feed", "error", "message"),
    [
        ("y", {}, FeedError, "node 'x' .* needs a feed"),
        ("y", {"x": [1, 2, 3]}, FeedError, r"'x:0' has shape \[3\]"),
        ("y", {"x": ["a", "b"]}, FeedError, "feed 'x:0'"),
        ("y", {"x": [1, 2], "x:0": [1, 2]}, FeedError, "'x:0' is fed twice"),
        ("y", {"z": 1}, InvalidGraphError, "feed 'z' is not in the graph"),
        ("y", {x: [1, 2]}, GrappleError, "expected the name of a tensor"),
        ("y", [[1, 2]], GrappleError, "must be a dict"),
        ("z", {}, InvalidGraphError, "fetch 'z' is not in the graph"),
        ("y:1", {}, InvalidGraphError, "'y' .* has 1 outputs"),
        (3, {}, GrappleError, "expected the name of a tensor"),
    ],
)
def test_a_bad_request_is_named_and_harms_no_later_run(fetch, feed, error, message):
    session = Session(graph(op.Neg(x, name="y")))
    with pytest.raises(error, match=message):
        session.run(fetch, feed)
    assert_array_equal(session.run("y", {"x": [1, 2]}), [-1, -2])


def test_one_target_needs_no_list():
    session = Session(counter())
    session.run([], targets="reset")
    assert session.run("read") == 0


@both_schedules
def test_a_failing_kernel_is_named(threads):
    session = Session(graph(op.GatherV2(x, [3], 0, name="bad")), inter_op_threads=threads)
    with session, pytest.raises(RunError, match=r"node 'bad' \(GatherV2\)"):
        session.run("bad", {"x": [1, 2]})


# Extension


def test_extend_adds_to_earlier_tensors():
    session = Session()
    session.extend(graph(op.Add(placeholder("a", [2], "int32"), [2, 2], name="plus2")))
    assert_array_equal(session.run("plus2", {"a": [-10, 1]}), [-8, 3])
    more = op.Add(tensor("plus2", "int32"), const([39, 39], name="more"), name="plus41")
    session.extend(graph(more))
    assert_array_equal(session.run("plus41", {"a": [-10, 1]}), [31, 42])
    assert_array_equal(session.run("plus2", {"a": [0, 0]}), [2, 2])


def test_extend_keeps_variables_and_callables():
    session = Session(counter())
    add = session.make_callable(["n"], targets=["add"])
    session.run("reset")
    add(20)
    session.extend(graph(op.Neg(tensor("read", "int32"), name="negated")))
    add(22)
    assert session.run(["read", "negated"]) == [42, -42]


@pytest.mark.parametrize(
    ("last", "message"),
    [(const(2.0, name="c"), "two nodes are named 'c'"), (op.Neg(tensor("gone")), "'gone'")],
)
def test_a_failed_extend_adds_nothing(last, message):
    session, new = Session(graph(const(1.0, name="c"))), const(3.0, name="new")
    with pytest.raises(InvalidGraphError, match=message):
        session.extend(graph(new, last))
    session.extend(graph(new))
    assert session.run(["c", "new"]) == [1, 3]


def test_extend_adds_functions_and_redefines_none():
    def calling(name, callee, result):
        return graph(
            op.PartitionedCall([tensor("x")], f=function(callee, [x], [result]), name=name)
        )

    session = Session(graph(x))
    session.extend(calling("first", "f", -x))
    session.extend(calling("again", "f", -x))
    with pytest.raises(InvalidGraphError, match="function 'f'"):
        session.extend(calling("other", "f", x + x))
    session.extend(calling("other", "g", x + x))
    results = session.run(["first", "again", "other"], {"x": [1, 2]})
    assert_array_equal(results, [[-1, -2], [-1, -2], [2, 4]])


def test_a_session_has_its_own_copy_of_the_graph():
    given = graph(const(1, name="c"))
    session = Session(given)
    given.Clear()
    session.extend(graph(const(2, name="d")))
    assert session.run(["c", "d"]) == [1, 2]
    assert not given.node


# Callables


def test_a_callable_is_positional():
    session = Session(graph(op.Sub(n, placeholder("m", (), "int32"), name="y")))
    subtract = session.make_callable(["m", "n"], ["y", "m"])
    assert (subtract(1, 43), subtract(5, 3)) == ([42, 1], [-2, 5])
    with pytest.raises(FeedError, match="takes 2 feeds, not 1"):
        subtract(1)


def test_a_callable_is_planned_when_it_is_made():
    with pytest.raises(FeedError, match="needs a feed"):
        Session(graph(op.Neg(n, name="y"))).make_callable([], ["y"])


def test_release_ends_one_callable_and_close_ends_all():
    session = Session(graph(op.Neg(n, name="y")))
    released, kept = (session.make_callable(["n"], ["y"]) for _ in range(2))
    released.release()
    with pytest.raises(GrappleError, match="released"):
        released(1)
    assert kept(1) == [-1]
    session.close()
    with pytest.raises(CancelledError, match="closed"):
        kept(1)


# Threads


def test_two_threads_and_then_an_extension():
    a, b = const([1, 2]), const([3, 4])
    session = Session(graph(op.Add(a, b, name="sum"), op.Mul(a, b, name="product")))
    assert_array_equal(at_once(lambda i: session.run(("sum", "product")[i]), 2), [[4, 6], [3, 8]])
    session.extend(graph(op.Sub(tensor("product", "int32"), tensor("sum", "int32"), name="gap")))
    assert_array_equal(session.run("gap"), [-1, 2])


@pytest.fixture
def restless_threads():
    """Python switches threads every few instructions, so that short runs overlap."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@both_schedules
def test_threads_of_one_session_keep_their_feeds_apart(restless_threads, threads):
    with Session(graph(op.Add(n * n, -n, name="y")), inter_op_threads=threads) as session:
        results = at_once(lambda i: {int(session.run("y", {"n": i})) for _ in range(50)}, 8)
    assert results == [{i * i - i} for i in range(8)]


def test_threads_of_one_session_lose_no_update(restless_threads):
    session = Session(counter())
    session.run("reset")
    at_once(lambda _: [session.run("add", {"n": 1}) for _ in range(200)], 8)
    assert session.run("read") == 1600


def test_threads_extend_a_session_while_others_run_it(restless_threads):
    session = Session(graph(n))

    def work(i):
        session.extend(graph(op.Mul(tensor("n", "int32"), const(i, name=f"c{i}"), name=f"y{i}")))
        return session.run(f"y{i}", {"n": 2})

    assert at_once(work, 8) == session.run([f"y{i}" for i in range(8)], {"n": 2})
    assert session.run("y7", {"n": 2}) == 14


def test_sessions_side_by_side_share_no_state(restless_threads):
    shared_graph = counter()

    def work(i):
        with Session(shared_graph) as session:
            session.run("reset")
            for _ in range(50):
                session.run("add", {"n": i})
            return session.run("read")

    assert at_once(work, 6) == [50 * i for i in range(6)]


# Executors and thread counts

BATCH = np.arange(8 * 32 * 32, dtype=np.int32).reshape(8, 32, 32) % 7


def squaring():
    batch = placeholder("batch", None, "int32")
    return graph(op.BatchMatMul(batch, batch, name="y"))


def test_a_callable_on_the_callers_executors():
    product = op.BatchMatMul(placeholder("a", None, "int32"), const([[10]]), name="y")
    with Pool() as inter, Pool() as intra, Session(graph(product)) as session:
        multiply = session.make_callable(["a"], ["y"])
        (y,) = multiply([[2]], inter_op_executor=inter, intra_op_executor=intra)
    assert_array_equal(y, np.int32([[20]]), strict=True)
    assert (inter.jobs, intra.jobs) == (1, 0)


@pytest.mark.parametrize("scope", ["session", "run", "callable"])
def test_both_executors_receive_work(scope):
    with Pool() as inter, Pool() as intra:
        pools = {"inter_op_executor": inter, "intra_op_executor": intra}
        with Session(squaring(), intra_op_threads=1, **(pools if scope == "session" else {})) as s:
            if scope == "callable":
                (y,) = s.make_callable(["batch"], ["y"])(BATCH, **pools)
            else:
                y = s.run("y", {"batch": BATCH}, **(pools if scope == "run" else {}))
        assert (inter.jobs, intra.jobs) == (1, 2)
        assert inter.submit(abs, -1).result() == intra.submit(abs, -1).result() == 1  # still open
    assert_array_equal(y, BATCH @ BATCH)


@pytest.mark.parametrize("kind", ["inter_op_executor", "intra_op_executor"])
def test_the_executor_of_a_call_serves_that_call_only(kind):
    with Pool() as usual, Pool() as special, Session(squaring(), **{kind: usual}) as session:
        session.run("y", {"batch": BATCH}, **{kind: special})
        jobs = special.jobs
        assert jobs > usual.jobs == 0
        session.run("y", {"batch": BATCH})
        assert usual.jobs == special.jobs == jobs


def test_independent_nodes_run_at_the_same_time():
    meeting = threading.Barrier(2, timeout=TIMEOUT)
    with Pool(before=meeting.wait) as pool:
        session = Session(graph(op.Neg(n, name="a"), op.Square(n, name="b")))
        assert session.run(["a", "b"], {"n": 3}, inter_op_executor=pool) == [-3, 9]
    assert pool.jobs == 2


def test_a_run_on_the_only_thread_of_its_own_executor_ends():
    with ThreadPoolExecutor(1) as pool:
        session = Session(squaring(), inter_op_executor=pool, intra_op_executor=pool)
        y = pool.submit(session.run, "y", {"batch": BATCH}).result(TIMEOUT)
    assert_array_equal(y, BATCH @ BATCH)


@pytest.mark.parametrize("kind", ["inter_op_executor", "intra_op_executor"])
def test_an_executor_that_was_shut_down_is_an_error(kind):
    pool = ThreadPoolExecutor(1)
    pool.shutdown()
    with pytest.raises(RunError, match="shutdown"):
        Session(squaring()).run("y", {"batch": BATCH}, **{kind: pool})


@pytest.mark.parametrize(
    ("inter", "intra", "cores", "least", "most"),
    [(1, 1, 4, 0, 0), (3, 1, 4, 1, 3), (1, 3, 4, 1, 3), (0, 0, 4, 1, 4), (0, 0, 1, 0, 0)],
)
def test_thread_counts(monkeypatch, inter, intra, cores, least, most):
    monkeypatch.setattr("os.cpu_count", lambda: cores)
    earlier = set(threading.enumerate())
    with Session(squaring(), inter_op_threads=inter, intra_op_threads=intra) as session:
        assert_array_equal(session.run("y", {"batch": BATCH}), BATCH @ BATCH)
        started = set(threading.enumerate()) - earlier
    assert least <= len(started) <= most
    assert not any(thread.is_alive() for thread in started)


@pytest.mark.parametrize("count", [-1, 1.5, "2"])
@pytest.mark.parametrize("kind", ["inter_op_threads", "intra_op_threads"])
def test_a_bad_thread_count_is_refused(kind, count):
    with pytest.raises(GrappleError, match="thread count"):
        Session(**{kind: count})


# Queues that block

TYPES = {"component_types": ["int32"]}
QUEUE = op.FIFOQueueV2(capacity=1, shapes=[[]], name="q", **TYPES)


def queue_session(threads=1):
    cancel = op.QueueCloseV2(QUEUE, cancel_pending_enqueues=True, name="cancel")
    nodes = graph(
        op.QueueEnqueueV2(QUEUE, [n], name="put"),
        op.QueueDequeueV2(QUEUE, name="take", **TYPES),
        op.QueueCloseV2(QUEUE, name="close"),
        op.QueueDequeueUpToV2(QUEUE, 5, name="drain", **TYPES).after(cancel),
    )
    return Session(nodes, inter_op_threads=threads)


def blocked(session, *request):
    """A run in another thread, once it waits for its queue."""
    future = in_thread(session.run, *request)
    wait_until(lambda: session._state._blocked or future.done())
    assert not future.done()
    return future


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(session_module, "PATIENCE", 2 * TIMEOUT)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(session_module, "PATIENCE", 0.05)


@both_schedules
def test_threads_hand_elements_over_in_order(patient, threads):
    session = queue_session(threads)
    taken = in_thread(lambda: [session.run("take") for _ in range(30)])
    in_thread(lambda: [session.run("put", {"n": i}) for i in range(30)]).result(TIMEOUT)
    assert taken.result(TIMEOUT) == list(range(30))


@both_schedules
@pytest.mark.parametrize("fetches", [["take", "put"], ["put", "take"]])
def test_a_dequeue_is_served_by_its_own_run(threads, fetches):
    with queue_session(threads) as session:
        assert session.run(fetches, {"n": 7})[fetches.index("take")] == 7


@both_schedules
def test_a_wait_that_can_never_end_is_an_error(impatient, threads):
    session = queue_session(threads)
    with pytest.raises(RunError, match=r"'take' .* for ever: queue 'q' has too few elements"):
        in_thread(session.run, "take").result(TIMEOUT)
    session.run("put", {"n": 1})
    with pytest.raises(RunError, match=r"'put' .* for ever: queue 'q' is full"):
        in_thread(session.run, "put", {"n": 2}).result(TIMEOUT)
    assert session.run("take") == 1


def test_threads_that_all_wait_all_get_the_error(impatient):
    session = queue_session()
    for future in [in_thread(session.run, "take") for _ in range(3)]:
        with pytest.raises(RunError, match="for ever"):
            future.result(TIMEOUT)


def test_closing_a_queue_ends_the_wait_for_it(patient):
    session = queue_session()
    taking = blocked(session, "take")
    session.run("close")
    with pytest.raises(OutOfRangeError, match="queue 'q' is closed"):
        taking.result(TIMEOUT)


def test_a_dequeue_stops_waiting_for_an_enqueue_that_was_cancelled(patient):
    session = queue_session()
    session.run("put", {"n": 1})
    putting = blocked(session, "put", {"n": 2})
    assert_array_equal(in_thread(session.run, "drain").result(TIMEOUT), [1])
    with pytest.raises(CancelledError, match="cancelling this enqueue"):
        putting.result(TIMEOUT)


def runner_that_never_enqueues():
    skipped = op.QueueEnqueueV2(QUEUE, [op.Switch(const(1), False)[1]])
    return {QUEUE: [skipped]}


def runner_that_needs_its_own_queue():
    return {QUEUE: [op.QueueEnqueueV2(QUEUE, [op.QueueDequeueV2(QUEUE, **TYPES)[0]])]}


@pytest.mark.parametrize(
    "runners", [dict, runner_that_never_enqueues, runner_that_needs_its_own_queue]
)
def test_an_item_whose_dequeue_is_never_served_is_an_error(runners):
    starved = item(op.QueueDequeueV2(QUEUE, **TYPES)[0], runners=runners())
    with pytest.raises(RunError, match="for ever: queue 'q'"):
        in_thread(grapple.evaluate, starved).result(TIMEOUT)


# Loops. Each counts from 0 until it meets `n`, and so is endless for a negative one.


def old_loop(*before):
    start = op.Enter(const(0).after(*before), frame_name="count")
    count = op.Merge([start, tensor("next", "int32")])
    bound = op.Enter(n, frame_name="count", is_constant=True)
    done, again = op.Switch(count, op.LoopCond(op.NotEqual(count, bound)))
    pivot = op.Identity(again)
    closing = op.NextIteration(pivot + const(1).after(pivot), name="next")
    return graph(op.Exit(done, name="y"), closing)


def new_loop(*before):
    i = placeholder("i", (), "int32")
    going = function("going", [i, n], [op.NotEqual(i, n)])
    body = function("body", [i, n], [i + 1, n])
    return graph(op.While([const(0).after(*before), n], cond=going, body=body, name="y"))


both_loops = pytest.mark.parametrize("loop", [old_loop, new_loop])


@both_loops
def test_an_endless_loop_ends_at_the_stated_limit(loop):
    with pytest.raises(StepLimitError, match=r"('count'|'y').* limit of 100,000 steps"):
        Session(loop()).run("y", {"n": -1})


@both_loops
@both_schedules
def test_each_run_may_take_as_many_steps_as_the_limit(monkeypatch, loop, threads):
    monkeypatch.setattr(limits, "MAX_LOOP_STEPS", 20)
    with Session(loop(), inter_op_threads=threads) as session:
        with pytest.raises(StepLimitError):
            session.run("y", {"n": 21})
        assert [session.run("y", {"n": 20}) for _ in range(2)] == [20, 20]


# Closing


def test_a_closed_session_runs_nothing():
    with Session(graph(const(1, name="c"))) as session:
        assert session.run("c") == 1
    session.close()
    with pytest.raises(CancelledError, match="closed"):
        session.run("c")


@both_schedules
def test_close_cancels_a_run_that_blocks(patient, threads):
    session = queue_session(threads)
    taking = blocked(session, "take")
    in_thread(session.close).result(TIMEOUT)
    with pytest.raises(CancelledError, match="closed"):
        taking.result(TIMEOUT)


@both_loops
@both_schedules
def test_close_cancels_a_run_that_loops(monkeypatch, loop, threads):
    monkeypatch.setattr(limits, "MAX_LOOP_STEPS", 2**31)
    session = Session(loop(op.QueueEnqueueV2(QUEUE, [n])), inter_op_threads=threads)
    session.extend(graph(op.QueueSizeV2(tensor("q", "resource"), name="begun")))
    looping = in_thread(session.run, "y", {"n": -1})
    wait_until(lambda: session.run("begun"))
    in_thread(session.close).result(TIMEOUT)
    with pytest.raises(CancelledError, match="was closed"):
        looping.result(TIMEOUT)


def test_close_waits_for_a_run_that_computes():
    go = threading.Event()
    with Pool(before=lambda: go.wait(TIMEOUT)) as pool:
        session = Session(graph(op.Neg(n, name="y")), inter_op_executor=pool)
        running = in_thread(session.run, "y", {"n": 1})
        wait_until(lambda: pool.jobs)
        closing = in_thread(session.close)
        closed_early, _ = wait([closing], 0.1)
        go.set()
        closing.result(TIMEOUT)
    assert not closed_early
    assert running.result(TIMEOUT) == -1


# Depth and memory


def chain(length):
    y = placeholder("x", None)
    for _ in range(length):
        y = -y
    return graph(y.named("y"))


@both_schedules
def test_a_deep_graph_needs_no_recursion(threads):
    backwards = chain(2001)
    backwards.node.reverse()
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 200)
    try:
        with Session(backwards, inter_op_threads=threads) as session:
            assert session.run("y", {"x": 1}) == -1
    finally:
        sys.setrecursionlimit(usual)


@both_schedules
def test_a_tensor_is_freed_after_its_last_use(threads):
    feed = np.ones(2**18, np.float32)
    with Session(chain(40), inter_op_threads=threads) as session:
        run = session.make_callable(["x"], ["y"])
        tracemalloc.start()
        try:
            run(feed)
            left, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert feed.nbytes < peak < 4 * feed.nbytes
    assert left < feed.nbytes / 2


def holders():
    """Nodes that give [1, 2] without computing it, and the init ops that they need."""
    values = const([1.0, 2.0], name="constant")
    old = op.VariableV2(shape=[2], dtype="float32", name="old")
    new = op.VarHandleOp(dtype="float32", shape=[2], shared_name="new")
    read = op.ReadVariableOp(new, dtype="float32", name="new")
    init = [op.Assign(old, x, name="set_old"), op.AssignVariableOp(new, x, name="set_new")]
    bumps = op.AssignAdd(old, values), op.AssignAddVariableOp(new, values)
    fetches = values, op.Reshape(values, [2], name="view"), old, read, op.Identity(x, name="fed")
    bump = op.NoOp(name="bump").after(*bumps)
    return item(*fetches, init=init, extra=[bump], feed={x: np.float32([1, 2])})


@pytest.mark.parametrize("name", ["constant", "view", "old", "new", "fed"])
def test_writing_to_a_result_changes_nothing_else(name):
    held = holders()
    session = Session(held.graph)
    session.run(held.init_ops, held.feed)
    first, second = session.run([name, name], held.feed)
    first[:] = 0
    session.make_callable(["x"], [name])(held.feed["x"])[0][:] = 0
    assert_array_equal([second, session.run(name, held.feed)], [[1, 2]] * 2)


def test_writing_to_the_results_of_evaluate_changes_no_item():
    held = holders()
    for result in grapple.evaluate(held):
        result[:] = 0
    assert_array_equal(grapple.evaluate(held), [[1, 2]] * 5)


def test_an_update_changes_no_earlier_result_feed_or_constant():
    held = holders()
    session = Session(held.graph)
    session.run(held.init_ops, held.feed)
    earlier = session.run(["old", "new"])
    session.run("bump")
    assert_array_equal([*earlier, held.feed["x"], session.run("constant")], [[1, 2]] * 4)
    held.feed["x"][:] = 0
    assert_array_equal(session.run(["old", "new"]), [[2, 4]] * 2)
