#!/usr/bin/env python3
"""A Python loop over 400 steps, with the step jitted and plain, beside JAX with it jitted."""

import multiprocessing
import os
import tempfile
import time

import numpy as np

from compare import error, leaves, seconds_per_call

CALLS = 400
WAYS = "jitted", "plain", "jax"


def steps(ad, xp):
    """Each step, with the shapes of its state and its parameter."""

    def stencil(u, rate):
        around = sum(xp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return u + rate * rate * (around - 4 * u) - 0.01 * u**3

    def particles(x, k):
        def energy(x):
            return xp.sum(k / xp.sqrt(xp.sum((x[:, None] - x) ** 2, -1) + 1))

        return x - 0.01 * ad.grad(energy)(x)

    return {
        "elementwise": (lambda x, rate: x + 0.1 * rate * xp.sin(x), (1000,), ()),
        "stencil": (stencil, (128, 128), ()),
        "layer": (lambda x, w: x + 0.01 * xp.tanh(x @ w), (64, 32), (32, 32)),
        "particles": (particles, (30, 3), ()),
    }


def measure(way, name, is_gradient):
    """Run in a process of its own: the seconds to the first result and for a call, and a result."""
    if way == "jax":
        import jax as ad
        import jax.numpy as xp

        ad.config.update("jax_enable_x64", True)
        ready = ad.block_until_ready
    else:
        import graphc as ad

        xp, ready = np, lambda result: result
    step, *shapes = steps(ad, xp)[name]
    step, random = step if way == "plain" else ad.jit(step), np.random.default_rng(0)
    args = [xp.asarray(random.uniform(-0.4, 0.4, shape)) for shape in shapes]

    def chain(x, parameter):
        for _ in range(CALLS):
            x = step(x, parameter)
        return xp.sum(x * x)

    ready(ad.jit(xp.sin)(1.0))  # what any first call pays
    start, f = time.perf_counter(), ad.jit(ad.grad(chain, (0, 1)) if is_gradient else chain)
    result = leaves(ready(f(*args)))
    return time.perf_counter() - start, seconds_per_call(lambda: ready(f(*args))), result


def main():
    for name in steps(None, None):
        for is_gradient in (False, True):
            rows = []
            for way in WAYS:
                with (
                    tempfile.TemporaryDirectory() as os.environ["GRAPHC_CACHE_DIR"],
                    multiprocessing.get_context("spawn").Pool(1) as pool,
                ):
                    rows.append(pool.apply(measure, (way, name, is_gradient)))
            times = (
                f"{way} {first:5.1f} s {1e3 * call:6.2f} ms"
                + ("" if error(result, rows[-1][2]) < 1e-8 else " DIFFERS")
                for way, (first, call, result) in zip(WAYS, rows, strict=True)
            )
            print(
                f"{name:12}{'gradient' if is_gradient else 'value':9}", *times, sep="  ", flush=True
            )


if __name__ == "__main__":
    main()
