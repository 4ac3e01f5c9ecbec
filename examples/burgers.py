"""A physics-informed network for Burgers' equation, scored against the exact solution.

    u_t + u u_x = (0.01 / pi) u_xx,    u(0, x) = -sin(pi x),    u(t, -1) = u(t, 1) = 0

The set-up is that of Raissi, Perdikaris and Karniadakis (2019): 8 tanh layers of 20, 100 points of
the initial and boundary conditions, and 10,000 collocation points. Their optimiser is
`--method L-BFGS-B`; the default, self-scaled BFGS, gets much further in the same time.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import qmc

import graphc as gc

VISCOSITY = 0.01 / np.pi
TIMES, PLACES = np.linspace(0, 0.99, 100), np.linspace(-1, 1, 256)

hidden = [gc.nn.Dense(20, 20, gc.tanh) for _ in range(7)]
network = gc.nn.Chain(gc.nn.Dense(2, 20, gc.tanh), *hidden, gc.nn.Dense(20, 1))


def u(params, t, x):
    return network(params, gc.stack([2 * t - 1, x], axis=-1))[..., 0]


def residual(params, t, x):
    u_t, u_x = gc.grad(u, 1), gc.grad(u, 2)
    u_xx = gc.grad(u_x, 2)
    return u_t(params, t, x) + u(params, t, x) * u_x(params, t, x) - VISCOSITY * u_xx(params, t, x)


def loss(params, inside, edge, edge_values):
    residuals = gc.vmap(residual, in_axes=(None, 0, 0))(params, *inside)
    return gc.mean(residuals**2) + gc.mean((u(params, *edge) - edge_values) ** 2)


def training_points(rng, count):
    """Collocation points (t, x), then 100 of the grid's points on the edge, and u at those."""
    t = np.concatenate([np.zeros_like(PLACES), TIMES, TIMES])
    x = np.concatenate([PLACES, -np.ones_like(TIMES), np.ones_like(TIMES)])
    t, x = rng.choice(np.stack([t, x]), 100, replace=False, axis=1)
    square = qmc.LatinHypercube(2, seed=rng).random(count)
    inside = square[:, 0].copy(), 2 * square[:, 1] - 1
    return inside, (t, x), np.where(t == 0, -np.sin(np.pi * x), 0)


def exact_solution():
    """On the grid, by the Cole-Hopf transform and Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(150)
    y = PLACES[:, None] - np.sqrt(4 * VISCOSITY * TIMES)[:, None, None] * nodes
    heat = weights * np.exp(-np.cos(np.pi * y) / (2 * np.pi * VISCOSITY))
    return -np.sum(np.sin(np.pi * y) * heat, axis=-1) / np.sum(heat, axis=-1)


def solve(seed, points, steps, method):
    rng = np.random.default_rng(seed)
    data, params = training_points(rng, points), network.init(rng)
    options = {"maxcor": 50, "ftol": 0} if method == "L-BFGS-B" else {}
    return gc.optim.minimize(loss, params, data, method, steps=steps, tol=0, options=options)


def draw(predicted, exact, history, path):
    figure, (field, cuts, losses) = plt.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
    figure.colorbar(field.pcolormesh(TIMES, PLACES, predicted.T, cmap="RdBu_r", vmin=-1, vmax=1))
    field.set(xlabel="t", ylabel="x", title="The network's u(t, x)")
    for row in (25, 50, 75):
        cuts.plot(PLACES, predicted[row], label=f"t = {TIMES[row]:.2f}")
        cuts.plot(PLACES, exact[row], "k:", label="exact" if row == 75 else None)
    cuts.set(xlabel="x", ylabel="u")
    cuts.legend()
    losses.semilogy(history)
    losses.set(xlabel="step", ylabel="loss")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--points", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--method", default="SSBFGS")
    parser.add_argument("--picture", default="burgers.png")
    options, exact, errors = parser.parse_args(), exact_solution(), []
    for seed in options.seeds:
        fit = solve(seed, options.points, options.steps, options.method)
        predicted = u(fit.params, *np.meshgrid(TIMES, PLACES, indexing="ij"))
        errors.append(np.linalg.norm(predicted - exact) / np.linalg.norm(exact))
        compiling, evaluating, total = fit.seconds.values()
        print(
            f"seed {seed}: relative L2 error {errors[-1]:.1e}, loss {fit.loss:.1e}, "
            f"{fit.steps} steps in {total:.1f} s ({compiling:.1f} compiling, "
            f"{evaluating:.1f} in compiled code, {total - compiling - evaluating:.1f} optimiser)"
        )
        if fit.status == "interrupted":
            break
    print(f"median error {np.median(errors):.1e}")
    draw(predicted, exact, fit.history, options.picture)
    return errors


if __name__ == "__main__":
    errors = main()
