#!/usr/bin/env python3
"""What a mask costs: the gradient of a network's masked loss, over that of the plain loss.

A fifth of the targets are missing, and NaN. In the last cases, so are the inputs of their rows.
"""

import argparse

import numpy as np

import graphc as gc
import workloads
from compare import seconds_per_call

# Their sizes, and rows. The last has many outputs for its work.
NETWORKS = {(3, 32, 32, 4): 10_000, (64, 256, 256, 16): 2048, (10, 24, 40): 10_000}


def loss(params, x, y, mask=None):
    errors = (workloads.mlp(params, x, np.tanh) - y) ** 2
    return np.sum(errors if mask is None else np.where(mask, errors, 0))


def cases(sizes, rows):
    x, y = (workloads.normal(i, (rows, sizes[-i]), np.float32) for i in (0, 1))
    entries = np.random.default_rng(2).random(y.shape) > 0.2
    whole = entries[:, :1].copy()
    return {
        "plain": (x, y),
        "rows": (x, np.where(whole, y, np.nan), whole),
        "entries": (x, np.where(entries, y, np.nan), entries),
        "rows, NaN inputs": (np.where(whole, x, np.nan), np.where(whole, y, np.nan), whole),
        "entries, NaN inputs": (np.where(whole, x, np.nan), y, entries & whole),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    gradient = gc.jit(gc.grad(loss))
    for sizes, rows in NETWORKS.items():
        params, given = workloads.layers(sizes, np.float32), cases(sizes, rows)
        calls = [
            lambda data=data, params=params: gradient(params, *data) for data in given.values()
        ]
        assert all(np.isfinite(x).all() for call in calls for x in workloads.flatten(call()))
        times = np.array([[seconds_per_call(call, 0.1) for call in calls] for _ in range(rounds)])
        print(f"{'-'.join(map(str, sizes))}, {rows} rows: {np.median(times[:, 0]) * 1e3:.2f} ms")
        for name, ratio in zip(given, np.median(times / times[:, :1], 0), strict=True):
            print(f"  {name:20} {ratio:.2f}")


if __name__ == "__main__":
    main()
