"""The stateless random ops give the bits of real TensorFlow."""

import numpy as np

from grapple.model import dtypes
from tests.ops.calls import call, scenarios

SEEDS = np.int32([7, -1]), np.int64([-(2**40), 2**62 + 1])
SHAPES = np.int32([7, 9]), np.int64([]), np.int32([0]), np.int32([40_003])
KEY = np.uint64([2**63 + 5])
# The second one carries into its upper half, and then wraps around.
COUNTERS = np.uint64([0, 12345]), np.uint64([2**64 - 9, 2**64 - 1])
FLOAT_OPS = "StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"
BOUNDS = np.int32([-3, 11]), np.int64([-(2**63), 2**63 - 1])

CALLS = [
    call("StatelessRandomGetAlg"),
    *[call(f"StatelessRandomGetKeyCounter{alg}", seed) for seed in SEEDS for alg in ("", "Alg")],
    *[call(name, SHAPES[0], SEEDS[0], dtype=t) for name in FLOAT_OPS for t in dtypes.FLOATS],
    *[
        call(f"{name}V2", shape, KEY, counter, alg)
        for name in FLOAT_OPS
        for shape in SHAPES
        for counter, alg in zip(COUNTERS, (1, 3))
    ],
    *[call("StatelessRandomUniformInt", SHAPES[0], SEEDS[1], *bounds) for bounds in BOUNDS],
    *[
        call("StatelessRandomUniformIntV2", SHAPES[0], KEY, COUNTERS[1], 1, *ends)
        for ends in BOUNDS
    ],
    *[
        call("StatelessRandomUniformFullIntV2", SHAPES[0], KEY, COUNTERS[0], 1, dtype=dtype)
        for dtype in ("int32", "int64", "uint32", "uint64")
    ],
]
REFUSED = [
    call("StatelessRandomGetKeyCounter", [1, 2, 3]),
    call("StatelessRandomUniform", [-1], SEEDS[0]),
    call("StatelessRandomUniformV2", [2], KEY, COUNTERS[0], 2),
    call("StatelessRandomUniformV2", [2], COUNTERS[0], COUNTERS[0], 1),
    call("StatelessRandomUniformV2", [2], KEY, KEY, 1),
    call("StatelessRandomUniformInt", [2], SEEDS[0], 3, 3),
]

SCENARIOS = scenarios(CALLS)
