"""The arithmetic rules, gathered from their families."""

from grapple.expr import Expr, op, placeholder
from grapple.passes.arithmetic import functions, layers, layouts, reshapes, sums
from grapple.passes.arithmetic.terms import POSITIVE, X, Y
from grapple.passes.engine.rules import Rule

RULES: list[Rule] = [
    *sums.RULES,
    *functions.RULES,
    *layouts.RULES,
    *reshapes.RULES,
    *layers.RULES,
]

# These hide ops from other rules and from users, so they run with fusion.
LATE_RULES: list[Rule] = functions.LATE_RULES

_HALVES = op.Split(0, X, num_split=2)
_WINDOW = {"ksize": [1, 2, 2, 1], "strides": [1, 1, 1, 1], "padding": "VALID"}

# What Grappler rewrites and we don't. The generator plants these along with the rules' examples.
UNUSED_PATTERNS: list[Expr] = [
    # A product and its constant are more nodes than the sum, and no faster.
    X + X,
    # A Tile, a Reshape and their constants are four nodes in the place of one.
    op.Pack([X, X], axis=1),
    # With a NaN, an ordering and its opposite are both false.
    ~(X < Y),
    # A Reshape moves no data, so its dtype doesn't matter.
    op.Reshape(op.Cast(X, DstT="float64"), [6]),
    # It would rewrite every reader of the Split at once, and a rule has one root.
    op.Exp(_HALVES[0]) * op.Exp(_HALVES[1]),
    # A function that rounds or saturates makes ties, and ArgMax gives the first of a tie.
    op.ArgMax(op.Log(POSITIVE), 1),
    op.ArgMax(op.Tanh(X), 1),
    op.ArgMin(op.Relu(X), 0),
    # MaxPool turns -inf into the lowest finite number, and has no set result for NaN.
    op.MaxPool(op.Sigmoid(placeholder("x", [1, 3, 3, 1])), **_WINDOW),
    # Its replacement, MulNoNan of an Rsqrt, is no cheaper.
    op.Xdivy(X, op.Sqrt(POSITIVE)),
]
