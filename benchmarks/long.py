#!/usr/bin/env python3
"""The time to the first result of long unrolled programs, from an empty cache."""

import argparse
import os
import tempfile
import time

import numpy as np

import graphc as gc

WEIGHT = np.random.default_rng(0).normal(size=(8, 8)) / 3

# Each step, and the operations that it has.
STEPS = {
    "elementwise": (lambda x: np.sin(x) + 0.01, 2),
    "products": (lambda x: np.tanh(x @ WEIGHT), 2),
    "stencil": (lambda x: x + 0.1 * np.sin(np.roll(x, 1, 0)), 4),
}


def seconds_to_first_result(name, operations, is_gradient):
    step, size = STEPS[name]

    def chain(x):
        for _ in range(operations // size):
            x = step(x)
        return np.sum(x)

    start = time.perf_counter()
    gc.jit(gc.grad(chain) if is_gradient else chain)(np.ones((50, 8)))
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, nargs="+", default=[2000, 20_000])
    lengths = parser.parse_args().operations
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GRAPHC_CACHE_DIR"] = folder
        gc.jit(np.sin)(1.0)  # what any first call pays
        for name in STEPS:
            for is_gradient in (False, True):
                times = (
                    f"{n}: {seconds_to_first_result(name, n, is_gradient):.1f} s" for n in lengths
                )
                print(f"{name:12} {'gradient' if is_gradient else 'value':9}", *times, flush=True)


if __name__ == "__main__":
    main()
