"""Time for each unit of work along sweeps of one size, on one thread. A step over 2 is a cliff.

python benchmarks/cliffs.py                            # every sweep: about an hour
python benchmarks/cliffs.py solve 'eigh*'              # names may be patterns
python benchmarks/cliffs.py 'qr/float32' --sizes 6 7 8
python benchmarks/cliffs.py solve eigvalsh convolve --plot docs/cliffs.png
"""

import os

os.environ["GRAPHC_NUM_THREADS"] = "1"

import argparse
import fnmatch
import itertools
import sys

import numpy as np

import graphc as gc
from compare import seconds_per_call
from workloads import normal

LARGEST_STEP = 2


def matrices(d, n=4000):
    a = normal(0, (n, d, d))
    return a @ a.transpose(0, 2, 1) + d * np.eye(d)


def chain(x):
    return gc.sum(gc.sin(x[1:] * x[:-1])) * gc.sum(x * x)


def with_a_side_output(count):
    def f(x, y):
        for _ in range(count):
            y = gc.tanh(y[::-1] * y[0])
        return gc.vmap(gc.hessian(chain))(x), y

    return f, (normal(0, (2000, 8)), normal(1, 8)), 1


# Each sweep gives, for a size: the function, its arguments, and its units of work.
SWEEPS = {
    "solve": (
        range(3, 18),
        lambda d: (gc.linalg.solve, (matrices(d), normal(1, (4000, d, 1))), d**3),
    ),
    "eigvalsh": (range(3, 11), lambda d: (gc.linalg.eigvalsh, (matrices(d),), d**3)),
    "convolve": (range(12, 36), lambda m: (gc.convolve, (normal(0, 100_000), normal(1, m)), m)),
    "hessian": (
        range(8, 42, 2),
        lambda d: (gc.vmap(gc.hessian(chain)), (normal(0, (500, d)),), d * d),
    ),
    "side_output": (range(0, 61, 10), with_a_side_output),
}

# Of a definite matrix `s`, and of matrices `a` and `b` that need pivots.
ON_MATRICES = {
    "cholesky": lambda s, a, b: gc.linalg.cholesky(s),
    "solve": lambda s, a, b: gc.linalg.solve(a, b[..., :1]),
    "solve_several": lambda s, a, b: gc.linalg.solve(a, b),
    "solve_triangular": lambda s, a, b: gc.linalg.solve_triangular(s, b),
    "inv": lambda s, a, b: gc.linalg.inv(a),
    "det": lambda s, a, b: gc.linalg.det(a),
    "slogdet": lambda s, a, b: gc.linalg.slogdet(a),
    "eigh": lambda s, a, b: gc.linalg.eigh(s),
    "eigvalsh": lambda s, a, b: gc.linalg.eigvalsh(s),
    "qr": lambda s, a, b: gc.linalg.qr(a),
    "svd": lambda s, a, b: gc.linalg.svd(a),
    "svdvals": lambda s, a, b: gc.linalg.svdvals(a),
    "matmul": lambda s, a, b: a @ b,
}
SIDES = [*range(2, 41), 48, 56, 64, 80, 96, 112, 128, 144]


def on_matrices(f, dtype, is_gradient, count=512):
    """The gradient is in what `f` reads, of the sum of its results' cubes."""

    def loss(x):
        results = f(*x)
        return sum(gc.sum(y**3) for y in (results if isinstance(results, tuple) else [results]))

    def build(d):
        arrays = matrices(d, count), *normal(1, (2, count, d, d))
        arrays = [x.astype(dtype) for x in arrays]
        if not is_gradient:
            return f, arrays, d**3
        return lambda s, a, b: gc.grad(lambda x: loss((x, x, b)))(s), arrays, d**3

    return SIDES, build


for name, dtype, suffix in itertools.product(ON_MATRICES, ["float64", "float32"], ["", "/grad"]):
    SWEEPS[f"{name}/{dtype}{suffix}"] = on_matrices(ON_MATRICES[name], dtype, bool(suffix))


def messages(h, w):
    i, j = np.random.default_rng(0).integers(0, len(h), (2, 4000))
    return gc.zeros_like(h).at[i].add(gc.tanh(h[j] - h[i]) * w)


def normalised_pairs(x, y):
    weights = gc.exp(-gc.sum((x[:, None] - y) ** 2, -1))
    return gc.sum(weights / gc.sum(weights, 0), 1)


def laplacian(u, k):
    return k * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


def slope_of_network(x, w):
    return gc.grad(lambda x: gc.sum(gc.tanh(gc.tanh(x @ w) @ w)))(x)


def pool(d):
    return lambda x, w: gc.nn.max_pool(x * w, d)


WIDTHS = [*range(2, 19), 20, 24, 28, 32, 33, 40, 48, 56, 64, 65, 80]
# The sizes, and for each the function, the shapes of its two arguments, and its units of work.
ON_ARRAYS = {
    "conv_channels": (WIDTHS, lambda d: (gc.nn.conv, (16, 16, 16, d), (3, 3, d, d), d * d)),
    "conv_window": (range(2, 12), lambda d: (gc.nn.conv, (4, 24, 24, 16), (d, d, 16, 16), d * d)),
    "conv_batch": (range(1, 21), lambda d: (gc.nn.conv, (d, 20, 20, 8), (3, 3, 8, 16), d)),
    "convolve": (WIDTHS, lambda d: (gc.convolve, (50_000,), (d,), d)),
    "max_pool": (range(2, 9), lambda d: (pool(d), (4, 56, 56, 16), (16,), 1)),
    "messages": (WIDTHS, lambda d: (messages, (300, d), (d,), d)),
    "pair_dimension": (WIDTHS, lambda d: (normalised_pairs, (200, d), (200, d), d + 8)),
    "pair_count": (range(1000, 4001, 500), lambda d: (normalised_pairs, (d, 3), (d, 3), d * d)),
    "softmax": (WIDTHS, lambda d: (lambda x, w: gc.special.softmax(x * w, -1), (4000, d), (d,), d)),
    "stencil": (WIDTHS[6:], lambda d: (gc.vmap(laplacian, (0, None)), (64, d, d), (), d * d)),
    "network": (WIDTHS, lambda d: (slope_of_network, (2000, d), (d, d), d * (d + 16))),
}


def on_arrays(sizes, case, dtype, is_gradient):
    """The gradient is in both arguments, of the sum of the result's cubes."""

    def build(d):
        f, *shapes, work = case(d)
        args = [np.asarray(normal(i, shape, dtype, 0.3)) for i, shape in enumerate(shapes)]
        gradient = gc.grad(lambda *args: gc.sum(f(*args) ** 3), (0, 1))
        return gradient if is_gradient else f, args, work

    return sizes, build


for name, dtype, suffix in itertools.product(ON_ARRAYS, ["float64", "float32"], ["", "/grad"]):
    SWEEPS[f"{name}/{dtype}{suffix}"] = on_arrays(*ON_ARRAYS[name], dtype, bool(suffix))


def cost(build, size, budget):
    f, args, work = build(size)
    f = gc.jit(f)
    f(*args)
    return seconds_per_call(lambda: f(*args), budget) / work


def plot(curves, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6, 3.2), layout="constrained")
    for name, costs in curves.items():
        axes.semilogy(list(costs), np.divide([*costs.values()], max(costs.values())), label=name)
    axes.set(xlabel="size", ylabel="relative time for each unit of work")
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["*"], help="sweeps, or patterns of them")
    parser.add_argument("--sizes", type=int, nargs="+", help="in place of each sweep's own")
    parser.add_argument("--seconds", type=float, default=0.15, help="to time each size for")
    parser.add_argument("--plot", metavar="FILE", help="draw the sweeps")
    options = parser.parse_args()
    if unknown := [name for name in options.names if not fnmatch.filter(SWEEPS, name)]:
        parser.error(f"no sweep is named {unknown[0]}; there are {', '.join(SWEEPS)}")
    curves, largest = {}, 0
    for name in (name for pattern in options.names for name in fnmatch.filter(SWEEPS, pattern)):
        sizes, build = SWEEPS[name]
        costs = curves[name] = {n: cost(build, n, options.seconds) for n in options.sizes or sizes}
        steps = ((costs[b] / costs[a], b) for a, b in itertools.pairwise(costs))
        step, place = max(steps, default=(1, None))
        first, largest = next(iter(costs.values())), max(largest, step)
        relative = " ".join(f"{size}:{each / first:.2f}" for size, each in costs.items())
        print(f"{name}: largest step {step:.1f}, at {place}\n    {relative}", flush=True)
    if options.plot:
        plot(curves, options.plot)
    return largest > LARGEST_STEP


if __name__ == "__main__":
    sys.exit(int(main()))
