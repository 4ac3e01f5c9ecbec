"""The limits on a graph, past which it is refused."""

from graphc_runtime.errors import LimitError

MOST_AXES = 60  # NumPy allows 64, and evaluating a node may take a few more than it has
MOST_NESTED = 8  # loops
NODE_LIMIT = 200_000
REVERSE_GROWTH = 4  # what reverse mode may multiply the nodes of a derivative by
_TOO_LARGE = (
    f"graph: it would pass {NODE_LIMIT:,} nodes. Each level of reverse mode can double it, so "
    "take high derivatives with mode='auto', `gc.taylor` or `gc.laplacian`. Use whole arrays or "
    "`gc.vmap` where Python loops over entries, and `gc.scan` where it loops over steps."
)


def check_size(nodes: float) -> None:
    if nodes > NODE_LIMIT:
        raise LimitError(_TOO_LARGE)


def check_nesting(depth: int) -> None:
    if depth > MOST_NESTED:
        raise LimitError(f"graph: loops nest more than {MOST_NESTED} deep.")
