#!/usr/bin/env python3
"""Where a BLAS overtakes the tile product: square products by each route, in GFLOP/s."""

import os
import tempfile

import numpy as np

import graphc as gc
from compare import seconds_per_call
from graphc.schedule.machines import cpu
from graphc.schedule.stages import products

ROUTES = {"tile product": 10**9, "BLAS": 16}  # the side from which products go to the BLAS


def main():
    for side in (64, 96, 128, 192, 256, 384, 512, 1024):
        a, rates = np.ones((side, side), np.float32), []
        for name, threshold in ROUTES.items():
            cpu.BLAS_SIDE = products.BLAS_SIDE = threshold
            # The cache knows a program by its graph, and would give both routes the first one's.
            with tempfile.TemporaryDirectory() as os.environ["GRAPHC_CACHE_DIR"]:
                f = gc.jit(lambda a, b: a @ b).compile(a, a)
            assert ("blas_product" in f.source) == (name == "BLAS")
            seconds = min(seconds_per_call(lambda f=f, a=a: f(a, a), 0.1) for _ in range(3))
            rates.append(f"{name} {2 * side**3 / seconds / 1e9:4.0f}")
        print(f"side {side:5}  ", "   ".join(rates))


if __name__ == "__main__":
    main()
