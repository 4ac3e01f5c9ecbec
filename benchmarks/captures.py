"""What it costs a warm call that `jit` follows captured values.

Each figure stands beside that of the same function's `Compiled`, which is a snapshot.
"""

import timeit

import numpy as np

import graphc as gc

RATE = 0.5


class Model:
    def __init__(self):
        self.weight, self.bias, self.options = np.eye(3) + 0.1, np.arange(3.0), {"gain": 2.0}

    def __call__(self, x):
        return self.options["gain"] * np.tanh(self.weight @ x + self.bias)


def microseconds(f, x, between):
    def step():
        between()
        f(x)

    timer = timeit.Timer(step) if between else timeit.Timer("f(x)", globals={"f": f, "x": x})
    count = max(1, int(0.02 / min(timer.repeat(3, 1))))
    return 1e6 * min(timer.repeat(15, count)) / count


def report(name, f, x, between=None):
    jitted = gc.jit(f)
    following, snapshot = (microseconds(g, x, between) for g in (jitted, jitted.compile(x)))
    print(f"{name:<36}{following:>12.2f}{snapshot:>12.2f}{following / snapshot:>8.2f}")


def fault():
    """A fresh page, after which the kernel must be asked."""
    np.empty(40 << 20, np.uint8)[0] = 1


def products(n):
    w, x = np.random.default_rng(0).normal(size=(n, n)), np.ones(n)
    report(f"w @ x, {n} by {n}", lambda x: w @ x, x)
    if n >= 1000:
        report("  with a page fault between calls", lambda x: w @ x, x, fault)
        report("  with w written between calls", lambda x: w @ x, x, lambda: np.add(w, 1, out=w))


if __name__ == "__main__":
    print(f"{'':<36}{'jit, µs':>12}{'Compiled':>12}{'ratio':>8}")
    report("nothing captured", lambda x: 2 * x, np.ones(3))
    report("a global, and NumPy's functions", lambda x: RATE * np.sum(np.sin(x)), np.ones(3))
    report("an object with small arrays", Model(), np.ones(3))
    report("an update in place", lambda x: x.fill(1.0), np.ones(3))
    for size in (30, 100, 300, 1000, 3000):
        products(size)
