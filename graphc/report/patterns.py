"""What reports say of a function's sparse results, and a picture of each one's pattern."""

from collections.abc import Iterator

import numpy as np

from graphc_runtime.patterns import Pattern
from graphc_runtime.signature import Signature

CELLS, PIXELS = 128, 384  # along the longer side


def sparse_results(signature: Signature) -> Iterator[tuple[str, Pattern]]:
    """A sentence for each, with its pattern."""
    for slot, pattern in zip(signature.results, signature.result_tree.patterns(), strict=True):
        if pattern:
            method = ", ".join(pattern.method) or "no pass"
            yield f"{slot.name.removesuffix('.data')}: {pattern}, from {method}.", pattern


def drawing(pattern: Pattern) -> str:
    """As SVG. A cell is filled if any of the entries that it covers is stored."""
    shape = np.maximum(pattern.shape, 1)
    height, width = np.minimum(shape, CELLS)
    filled = np.zeros((height, width + 2), np.int8)
    columns = pattern.indices.astype(np.int64) * width // shape[1]
    filled[pattern.rows * height // shape[0], columns + 1] = 1
    rows, edges = np.nonzero(np.diff(filled))
    runs = zip(rows[::2], edges[::2], edges[1::2], strict=True)
    path = "".join(f"M{start} {row}H{stop}v1H{start}z" for row, start, stop in runs)
    tall, wide = np.maximum(PIXELS * shape // shape.max(), PIXELS // 8)
    return (
        f'<svg class="pattern" style="width: {wide}px; height: {tall}px" '
        f'viewBox="0 0 {width} {height}" preserveAspectRatio="none"><path d="{path}"/></svg>'
    )
