"""Hamiltonian Monte Carlo on a banana-shaped density, checked against its exact moments.

One chain is written, with its draws, leapfrog steps and Metropolis test. `vmap` makes many of it,
and `jit` compiles them from the first step to the last.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import graphc as gc

BEND, WIDTH = 0.5, 0.5  # x is standard normal, and y is normal around a parabola
STEP, LEAPS, WARM_UP = 0.15, 30, 100
MOMENTS = {
    "x": (lambda x, y: x, 0),
    "y": (lambda x, y: y, 0),
    "x²": (lambda x, y: x**2, 1),
    "y²": (lambda x, y: y**2, 2 * BEND**2 + WIDTH**2),
    "x²y": (lambda x, y: x**2 * y, 2 * BEND),
}


def potential(q):
    x, y = q
    return (x**2 + ((y - BEND * (x**2 - 1)) / WIDTH) ** 2) / 2


def leapfrog(q, p, step):
    def leap(_, state):
        q, p = state
        q = q + step / 2 * p
        p = p - step * gc.grad(potential)(q)
        return q + step / 2 * p, p

    return gc.fori_loop(0, LEAPS, leap, (q, p))


def transition(q, key):
    for_momentum, for_step, for_test = gc.random.split(key, 3)
    p = gc.random.normal(for_momentum, q.shape)
    step = gc.random.uniform(for_step, minval=STEP / 2, maxval=3 * STEP / 2)  # against resonance
    new_q, new_p = leapfrog(q, p, step)
    gain = potential(new_q) + new_p @ new_p / 2 - potential(q) - p @ p / 2
    is_accepted = gain < gc.random.exponential(for_test)
    q = np.where(is_accepted, new_q, q)
    return q, (q, is_accepted)


def chain(key, length):
    _, (path, accepted) = gc.scan(transition, np.zeros(2), gc.random.split(key, WARM_UP + length))
    return path[WARM_UP:], np.mean(accepted)


def plot(paths):
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    grid = np.meshgrid(np.linspace(-3.5, 3.5, 200), np.linspace(-3, 6, 200))
    left.plot(*paths[:4].reshape(-1, 2).T, ".", markersize=2, alpha=0.4)
    left.contour(*grid, potential(grid), [0.5, 2, 4.5], colors="k", linewidths=0.7)
    left.set(xlabel="x", ylabel="y", title="Four chains, and contours of the density")
    _, edges, _ = right.hist(paths[..., 0].ravel(), 80, density=True, log=True, label="all chains")
    right.plot(edges, np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), "k", label="exact")
    right.set(xlabel="x", title="Marginal density"), right.legend()
    figure.savefig("hamiltonian_monte_carlo.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=256)
    parser.add_argument("--length", type=int, default=2000)
    options = parser.parse_args()
    sample = gc.jit(gc.vmap(lambda key: chain(key, options.length)))
    paths, accepted = sample(gc.random.split(gc.random.key(0), options.chains))
    print(f"{accepted.mean():.1%} of proposals accepted; see hamiltonian_monte_carlo.png")
    for name, (moment, exact) in MOMENTS.items():
        means = moment(*paths.T).mean(0)  # the chains are independent, though their steps are not
        error = means.std(ddof=1) / np.sqrt(len(means))
        print(f"mean of {name:4}{means.mean():7.4f} ± {error:.4f}, exact {exact:.4f}")
        assert abs(means.mean() - exact) < 4 * error
    plot(paths)


if __name__ == "__main__":
    main()
