"""Swing a cart's pole upright with the least effort, by Hermite-Simpson collocation.

The unknowns are the state and the push at each node, and the dynamics are constraints between
neighbours. graphc finds their sparse Jacobian, and the Lagrangian's Hessian, by itself.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import graphc as gc

DURATION, LENGTH, CART, POLE, GRAVITY = 2.0, 0.5, 1.0, 0.3, 9.81
DOWN, UP = np.zeros(4), np.array([1, np.pi, 0, 0])  # place, angle, and their speeds


def rates(x, push):
    s, c = np.sin(x[:, 1]), np.cos(x[:, 1])
    inertia, force = CART + POLE * s**2, push + POLE * LENGTH * s * x[:, 3] ** 2
    along = (force + POLE * GRAVITY * c * s) / inertia
    around = -(force * c + (CART + POLE) * GRAVITY * s) / (LENGTH * inertia)
    return np.stack([x[:, 2], x[:, 3], along, around], 1)


def defects(path):
    x, push = path["state"], path["push"]
    h, f = DURATION / (len(x) - 1), rates(x, push)
    middle = rates((x[:-1] + x[1:]) / 2 + h / 8 * (f[:-1] - f[1:]), (push[:-1] + push[1:]) / 2)
    return x[1:] - x[:-1] - h / 6 * (f[:-1] + 4 * middle + f[1:])


def effort(path):
    return np.trapezoid(path["push"] ** 2, dx=DURATION / (len(path["push"]) - 1))


def draw(state, push):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
    for k in np.linspace(0, len(state) - 1, 25).astype(int):
        (place, angle), colour = state[k, :2], plt.cm.viridis(k / len(state))
        tip = place + LENGTH * np.sin(angle), -LENGTH * np.cos(angle)
        left.plot([place, tip[0]], [0, tip[1]], "o-", color=colour, markevery=[1])
    left.set(aspect="equal", title="The pole, from dark to light")
    right.plot(np.linspace(0, DURATION, len(push)), push), right.set(xlabel="time", title="Push")
    figure.savefig("swing_up.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--method", choices=["trust-constr", "ipopt"], default="trust-constr")
    options = parser.parse_args()
    guess = {"state": np.linspace(DOWN, UP, options.nodes), "push": np.zeros(options.nodes)}
    ends = np.stack([DOWN, UP])
    constraints = [
        gc.optim.Constraint(defects, 0, 0),
        gc.optim.Constraint(lambda path: path["state"][[0, -1]], ends, ends),
    ]
    lower, upper = {"state": None, "push": -20}, {"state": None, "push": 20}
    fit = gc.optim.minimize(
        effort, guess, method=options.method, constraints=constraints, lower=lower, upper=upper
    )
    print(f"{fit.status} in {fit.steps} steps, with an effort of {fit.loss:.4f}; see swing_up.png")
    draw(**fit.params)
    assert fit.status == "converged" and abs(defects(fit.params)).max() < 1e-6


if __name__ == "__main__":
    main()
