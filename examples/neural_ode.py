"""Learn a damped pendulum's equation from its paths: a neural differential equation.

A small network is the right-hand side. It is trained on short paths through the integrator, and
then follows a path ten times as long from a start that it has not seen.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import graphc as gc

SHORT, LONG, WIDTH = np.linspace(0, 1.5, 4), np.linspace(0, 15, 200), 16


def pendulum(t, y):
    return np.stack([y[1], -np.sin(y[0]) - 0.2 * y[1]])


def true_path(start, times):
    return solve_ivp(pendulum, times[[0, -1]], start, t_eval=times, rtol=1e-9, atol=1e-9).y.T


def network(t, y, weights):
    first, bias, second = weights
    return np.tanh(y @ first + bias) @ second


def loss(weights, paths):
    """All the paths are one system, and so take the same steps."""
    found = gc.solvers.odeint(network, paths[0], SHORT, weights, rtol=1e-5, atol=1e-6)
    return np.mean((found - paths) ** 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    options, random = {"maxiter": parser.parse_args().steps}, np.random.default_rng(0)
    paths = np.stack([true_path(y, SHORT) for y in random.uniform(-2.5, 2.5, (48, 2))], axis=1)
    shapes = (2, WIDTH), (WIDTH,), (WIDTH, 2)
    flat, unravel = gc.ravel_tree([random.normal(0, 0.3, shape) for shape in shapes])
    objective = gc.jit(gc.value_and_grad(lambda flat: loss(unravel(flat), paths)))
    fit = minimize(objective, flat, method="BFGS", jac=True, tol=1e-8, options=options)

    start = np.array([2.3, 0.0])
    learnt, true = gc.solvers.odeint(network, start, LONG, unravel(fit.x)), true_path(start, LONG)
    error = abs(learnt - true).max()
    print(f"loss {objective(flat)[0]:.2g} -> {fit.fun:.2g}; the long path is right to {error:.2g}")
    figure, panel = plt.subplots(figsize=(6, 4.5), layout="constrained")
    panel.plot(paths[..., 0], paths[..., 1], ".-", color="lightgrey")
    panel.plot(*true.T, label="True"), panel.plot(*learnt.T, "--", label="Learnt")
    panel.set(xlabel="Angle", ylabel="Speed"), panel.legend()
    figure.savefig("neural_ode.png")
    assert error < 0.1


if __name__ == "__main__":
    main()
