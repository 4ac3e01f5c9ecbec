#!/usr/bin/env python3
"""Long programs from Python loops: the time to the first result of each and of its gradient, from
an empty cache, and then the time of a call beside NumPy's."""

import argparse
import os
import random
import tempfile
import time

import numpy as np

import graphc as gc
from compare import seconds_per_call

RANDOM = np.random.default_rng(0)


def jacobi(u, f):
    """1,000 sweeps of 128 by 128."""
    u = u.copy()
    for _ in range(1000):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] = 0.25 * (around - f[1:-1, 1:-1])
    return u


def substitution(a, b):
    """Forward, over 2,000 rows."""
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]
    return x


def cholesky(a):
    """By outer products, of 200 by 200."""
    a = a.copy()
    for k in range(len(a)):
        a[k, k] = np.sqrt(a[k, k])
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k + 1 :, k])
    return np.tril(a)


def layers(x, weights):
    """1,000 of them, 8 wide."""
    for weight in weights:
        x = np.tanh(x @ weight)
    return x


def irregular(x):
    """5,000 functions in an order that does not repeat."""
    for f in random.Random(0).choices([np.sin, np.cos, np.tanh, lambda x: 0.9 * x], k=5000):
        x = f(x)
    return x


def triangle(n):
    return RANDOM.random((n, n)) / n + np.eye(n)


PROGRAMS = {
    jacobi: list(RANDOM.random((2, 128, 128))),
    substitution: [triangle(2000), RANDOM.random(2000)],
    cholesky: [triangle(200)],
    layers: [RANDOM.random((50, 8)), RANDOM.normal(size=(1000, 8, 8)) / 3],
    irregular: [RANDOM.random(400)],
}


def timed(f, args):
    start, jitted = time.perf_counter(), gc.jit(f)
    result = jitted(*args)
    first = time.perf_counter() - start
    return result, f"{first:4.1f} s {1e3 * seconds_per_call(lambda: jitted(*args)):6.2f} ms"


def measure(f, args):
    value, forward = timed(f, args)
    np.testing.assert_allclose(value, f(*args), rtol=1e-6, atol=1e-12)
    _, backward = timed(gc.grad(lambda *args: np.sum(f(*args) ** 2)), args)
    numpy = 1e3 * seconds_per_call(lambda: f(*args))
    print(f"{f.__name__:13} {forward}  NumPy {numpy:6.2f} ms  gradient {backward}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[f.__name__ for f in PROGRAMS])
    names = parser.parse_args().names
    with tempfile.TemporaryDirectory() as os.environ["GRAPHC_CACHE_DIR"]:
        gc.jit(np.sin)(1.0)  # what any first call pays
        for f, args in PROGRAMS.items():
            if f.__name__ in names:
                measure(f, args)


if __name__ == "__main__":
    main()
