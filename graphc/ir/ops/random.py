"""What random draws are made of: a counter-based generator, and the step from uniform to normal.

The generator is Philox4x32-10, of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy
as 1, 2, 3" (2011). Each primitive here has two results, and a node is one `half`. In a kernel the
two share their work, because their inline code is the same up to its last step.
"""

from typing import Any, NamedTuple

import numpy as np

from graphc.ir.ops.elementwise import FUNCTION_COST, Elementwise
from graphc_runtime.dtypes import UINT32, UINT64, Data

ROUNDS = 10
MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
KEY_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)


class Halved(Elementwise):
    class Params(NamedTuple):
        half: int


def _words(x: Data) -> tuple[Data, Data]:
    """The low and the high 32 bits of each entry of a contiguous vector."""
    pairs = x.view(UINT32)
    return (pairs[::2], pairs[1::2]) if np.little_endian else (pairs[1::2], pairs[::2])


def _philox_block(key: Data, low: Data, high: Data) -> list[Data]:
    (k0, k1), (x0, x1), (x2, x3) = (_words(x.astype(UINT64)) for x in (key, low, high))
    for _ in range(ROUNDS):
        (low0, high0), (low2, high2) = _words(x0 * MULTIPLIERS[0]), _words(x2 * MULTIPLIERS[1])
        x0, x1, x2, x3 = high2 ^ x1 ^ k0, low2, high0 ^ x3 ^ k1, low0
        k0, k1 = k0 + KEY_STEPS[0], k1 + KEY_STEPS[1]
    return [x0, x1, x2, x3]


def _philox(key: Data, low: Data, high: Data, half: int) -> Data:
    # The iterator hands out pieces that stay in cache through all the rounds.
    arrays: Any = [key, low, high, None]
    with np.nditer(arrays, ["external_loop", "buffered", "zerosize_ok"]) as pieces:
        for *operands, result in pieces:
            first, second = _philox_block(*operands)[2 * half : 2 * half + 2]
            result[...] = second.astype(UINT64) << 32 | first
        return pieces.operands[-1]


def _box_muller(u: Data, angle: Data, half: int) -> Any:
    return np.sqrt(-2 * np.log(u)) * (np.sin if half else np.cos)(angle)


# Of a key, and the low and high halves of a counter. All have 64 bits.
PHILOX = Halved(
    "philox",
    _philox,
    3,
    spelling="philox({0}, {1}, {2}, {half})",
    kinds="i",
    unsigned="wraps",
    cost=FUNCTION_COST,
)
# Of a normal number in (0, 1], and an angle from 0 to 2 pi.
BOX_MULLER = Halved(
    "box_muller", _box_muller, 2, spelling="box_muller_{v}({0}, {1}, {half})", cost=FUNCTION_COST
)
