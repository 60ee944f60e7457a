"""Variables, queues, assertions, random ops, and the order of effects."""

import pytest

from grapple import evaluate, verify
from grapple.expr import const, function, item, op, placeholder
from tests.passes.structures import counter, loop_item

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = placeholder("x", value=1.5)
HANDLE = placeholder("handle", dtype="resource")


class Resource:
    def __init__(self, name="v"):
        self.handle, init = counter(name)
        self.init = init.named("init")

    def add(self, amount):
        return op.AssignAddVariableOp(self.handle, amount)

    def read(self):
        return op.ReadVariableOp(self.handle, dtype="float32")


class Reference:
    def __init__(self, name="v"):
        self.handle = op.VariableV2(dtype="float32", shape=[], name=name)
        self.init = op.Assign(self.handle, 1.0, name="init")

    def add(self, amount):
        return op.AssignAdd(self.handle, amount)

    def read(self):
        return self.handle * 1


both_kinds = pytest.mark.parametrize("variable", [Resource, Reference])


def in_order(first, second, ordered):
    """`second`, and a NoOp that runs both whether or not it waits for `first`."""
    second = second.after(first) if ordered else second
    return second, op.NoOp().after(first, second)


def write_then_read(v, amount, ordered, prefix=""):
    read, both = in_order(
        v.add(amount).named(f"{prefix}write"), v.read().named(f"{prefix}read"), ordered
    )
    return item(op.Identity(read).after(both), init=[v.init])


@both_kinds
def test_a_wrong_update_that_no_fetch_shows(variable):
    v = variable()
    before, after = (item(op.NoOp(name="train").after(v.add(y)), init=[v.init]) for y in (X, -X))
    verdict = verify(before, after)
    assert verdict.kind == "effect" and "variable" in verdict.message


@both_kinds
def test_an_update_may_round_differently(variable):
    v, x = variable(), placeholder("x", value=41.0 * 2**30)
    before, after = (write_then_read(v, y, True) for y in (x / 41, x * (1 / 41)))
    assert verify(before, after).kind == "rounding"


@both_kinds
def test_a_lost_update(variable):
    v = variable()
    before = item((-X).after(v.add(X)), init=[v.init])
    assert verify(before, item(-X, init=[v.init])).kind == "effect"


@both_kinds
def test_a_read_frozen_at_its_first_value_shows_in_the_second_step(variable):
    v = variable()
    before, after = (
        item(op.Identity(y).after(v.add(1.0).after(y)), init=[v.init])
        for y in (v.read(), const(1.0))
    )
    verdict = verify(before, after)
    assert verdict.kind == "effect" and "step 2" in verdict.message


@both_kinds
@pytest.mark.parametrize("amount", [1.0, 0.0], ids=["other values", "same values"])
@pytest.mark.parametrize("name", ["v", "renamed"])
def test_a_dropped_edge_between_a_write_and_a_read(variable, amount, name):
    before = write_then_read(variable(), amount, True)
    kept, dropped = (write_then_read(variable(name), amount, o, name[1:]) for o in (True, False))
    assert verify(before, kept).kind == "identical"
    for seed in range(5):
        verdict = verify(before, dropped, seed=seed)
        assert verdict.kind == "effect" and "write'" in verdict.message


@both_kinds
@pytest.mark.parametrize("prefix", ["", "new_"])
def test_a_reversed_edge(variable, prefix):
    v, zero = variable(), placeholder("x", value=0.0)
    read = v.read().named(f"{prefix}read")
    write = v.add(zero).named(f"{prefix}write").after(read)
    after = item(op.Identity(read).after(write), init=[v.init])
    # Where all is renamed, it is the values on other feeds that tell.
    assert verify(write_then_read(v, zero, True), after).kind == ("value" if prefix else "effect")


@both_kinds
def test_a_dropped_edge_between_two_writes(variable):
    v = variable()
    before, after = (
        item(in_order(v.add(1.0).named("a"), v.add(2.0).named("b"), o)[1], init=[v.init])
        for o in (True, False)
    )
    assert verify(before, after).kind == "effect"


@both_kinds
def test_an_edge_may_be_rerouted(variable):
    v = variable()
    detour = op.NoOp().after(v.add(1.0).named("write"))
    before = write_then_read(v, 1.0, True)
    assert verify(before, item(op.Identity(v.read().after(detour)), init=[v.init])).ok


def accesses(handle, ordered, amount=0.0):
    write = op.AssignAddVariableOp(handle, amount, name="write")
    read, both = in_order(write, op.ReadVariableOp(handle, dtype="float32", name="read"), ordered)
    return op.Identity(read).after(both)


def in_a_call(ordered):
    v = Resource()
    body = function("body", [HANDLE], [accesses(HANDLE, ordered)])
    return item(op.StatefulPartitionedCall([v.handle], f=body), init=[v.init])


def in_a_functional_loop(ordered):
    v, i, total = Resource(), placeholder("i", dtype="int32"), placeholder("total")
    arguments = [i, total, HANDLE]
    body = function("body", arguments, [i + 1, total + accesses(HANDLE, ordered), HANDLE])
    loop = op.While([const(0), X, v.handle], cond=function("cond", arguments, [i < 5]), body=body)
    return item(loop[1], init=[v.init])


def in_a_dataflow_loop(ordered):
    v = Resource()

    def body(value, enter, pivot):
        return value + accesses(op.Identity(enter(v.handle)).after(value), ordered, value - value)

    return loop_item(X, lambda value, *rest: body(op.Identity(value), *rest), init=[v.init])


def with_spare_node(subject):
    changed = subject.copy()
    changed.graph.node.add(name="spare", op="NoOp")
    return changed


@pytest.mark.parametrize("build", [in_a_call, in_a_functional_loop, in_a_dataflow_loop])
def test_a_dropped_edge_inside_functions_and_loops(build):
    assert verify(build(True), with_spare_node(build(True))).kind == "identical"
    assert verify(build(True), build(False)).kind == "effect"
    assert verify(build(False), build(True)).ok


@pytest.mark.parametrize(("ordered", "kind"), [(True, "identical"), (False, "effect")])
def test_inlining_must_keep_the_order(ordered, kind):
    v = Resource()
    assert verify(in_a_call(True), item(accesses(v.handle, ordered), init=[v.init])).kind == kind


@both_kinds
@pytest.mark.parametrize("prefix", ["", "new_"])
def test_a_race_in_the_original_raises_no_alarm(variable, prefix):
    v = variable()
    before = write_then_read(v, 1.0, False)
    read = v.read().named(f"{prefix}read")
    read_first = item(op.Identity(read).after(v.add(1.0).after(read)), init=[v.init])
    for after in (*(write_then_read(v, 1.0, o, prefix) for o in (True, False)), read_first):
        verdict = verify(before, after)
        assert not verdict.is_fault, str(verdict)


def test_a_race_of_three_raises_no_alarm_under_any_order():
    v = Resource()
    a, b, read = v.add(1.0).named("a"), v.add(10.0).named("b"), v.read().named("read")
    before = item(op.Identity(read).after(a, b), init=[v.init])
    between = read.after(a)
    after = item(op.Identity(between).after(b.after(between)), init=[v.init])
    assert not verify(before, after).is_fault


def test_racing_writes_may_land_in_either_order():
    v = Resource()
    a, b = (op.AssignVariableOp(v.handle, float(n), name=f"set{n}") for n in (2, 3))
    before = item(op.NoOp(name="both").after(a, b), init=[v.init])
    for last in (a.after(b), b.after(a)):
        assert not verify(before, item(op.NoOp(name="both").after(last), init=[v.init])).is_fault


def test_a_race_hides_no_fault_in_another_output():
    v = Resource()
    racy = op.Identity(v.read()).after(v.add(1.0))
    before, after = (item(racy, y, init=[v.init]) for y in (X * 2, X * 3))
    assert verify(before, after).kind == "value"


def queue_item(name="q", amount=X, capacity=10):
    """Each step adds two elements and takes one."""
    queue = op.FIFOQueueV2(component_types=["float32"], capacity=capacity, name=name)
    first = op.QueueEnqueueV2(queue, [X])
    second = op.QueueEnqueueV2(queue, [amount]).after(first) if amount else first
    return item(op.QueueDequeueV2(queue, component_types=["float32"]).after(second))


def test_queues_over_several_steps():
    assert verify(queue_item(), queue_item("renamed")).kind == "identical"
    assert verify(queue_item(), queue_item(amount=X * 2)).kind == "effect"
    assert verify(queue_item(), queue_item(amount=None)).kind == "effect"
    assert verify(queue_item(), queue_item(capacity=1)).kind == "error"


def test_what_is_left_in_a_queue_counts():
    queue = op.FIFOQueueV2(component_types=["float32"], name="q")
    before, after = (item(op.QueueEnqueueV2(queue, [y], name="put")) for y in (X, -X))
    verdict = verify(before, after)
    assert verdict.kind == "effect" and "queue" in verdict.message


def guarded(*conditions):
    return item((X * 2).after(*(op.Assert(condition, [X]) for condition in conditions)))


def test_a_lost_assertion_that_the_own_feeds_do_not_trip():
    verdict = verify(guarded(X < 1e9), guarded())
    assert verdict.kind == "effect" and "'Assert'" in verdict.message
    assert verify(item(op.CheckNumerics(X, message="x")), item(op.Identity(X))).kind == "effect"


@pytest.mark.parametrize("other", [X < 1e8, const(-1e9) < X], ids=["bound", "direction"])
def test_one_of_two_similar_assertions_is_lost(other):
    assert verify(guarded(X < 1e9, other), guarded(X < 1e9)).kind == "effect"


def test_a_weakened_assertion():
    assert verify(guarded(X > 0), guarded(X > -1e9)).kind == "effect"


def test_assertions_that_are_repeated_or_always_hold_may_go():
    assert verify(guarded(X < 1e9, X < 1e9), guarded(X < 1e9)).ok
    assert verify(guarded(const(1) < 2), guarded()).ok


def test_an_assertion_in_a_loop():
    before = loop_item(
        X, lambda value, *_: (-value).after(op.Assert(value < op.Exp(value), [value]))
    )
    assert verify(before, with_spare_node(before)).kind == "identical"
    assert verify(before, loop_item(X, lambda value, *_: -value)).kind == "effect"


def draw(name, seed=0):
    return op.RandomUniform([4], dtype="float32", seed=seed, seed2=seed, name=name)


@pytest.mark.parametrize("seeds", [(0, 0), (1, 2)], ids=["unseeded", "seeded"])
def test_random_ops(seeds):
    a, b = draw("a", seeds[0]), draw("b", seeds[1])
    before = item(a - b * 2)
    assert verify(before, item(-(b * 2) + a)).ok
    assert verify(before, item(-(draw("c", seeds[1]) * 2) + draw("d", seeds[0]))).ok
    assert verify(before, item(draw("b", seeds[0]) - draw("a", seeds[1]) * 2)).ok
    assert verify(before, item(a - a * 2)).kind == "effect"
    assert verify(before, item(a - const([0.5] * 4) * 2)).kind == "effect"
    assert verify(before, item(a - b * 2.01)).kind == "value"


def test_a_seeded_op_frozen_at_its_first_draw():
    before = item(-draw("a", 7))
    verdict = verify(before, item(const(evaluate(before)[0])))
    assert verdict.kind == "effect" and "step 2" in verdict.message


def test_a_random_op_that_is_split_in_two_or_given_another_seed():
    a = draw("a")
    assert verify(item(a * a), item(a * draw("b"))).kind == "effect"
    assert verify(item(-draw("a", 1)), item(-draw("a", 2))).is_fault


def test_seeding_an_unseeded_op_is_a_fault():
    assert verify(item(-draw("a")), item(-draw("a", 1))).is_fault


def test_a_chain_of_writes_is_checked_without_listing_its_pairs():
    variable = op.VarHandleOp(dtype="float32", shape=[], name="chained")
    last = op.AssignVariableOp(variable, placeholder("x"), name="w0")
    for number in range(1, 1500):
        last = op.AssignAddVariableOp(variable, 1.0, name=f"w{number}").after(last)
    before = item(op.ReadVariableOp(variable, dtype="float32", name="y").after(last))
    after = before.copy()
    inputs = {node.name: node.input for node in after.graph.node}
    inputs["w700"][2], inputs["w701"][2], inputs["w702"][2] = "^w701", "^w699", "^w700"
    assert verify(before, after).lost_edge == ("w700", "w701")
