"""Where to put a good conductor, so that a heated plate stays coolest: topology optimisation.

The plate is cooled through a short part of one edge. Its temperature solves a linear system that is
never formed: conjugate gradients need only the stencil. The gradient is one more such solve.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import brentq

import graphc as gc

SHARE, POOR = 0.35, 2e-3  # of the plate that may conduct well; the conductivity of the rest


def blurred(x):
    """So that the design has no detail of a single cell."""
    x = np.pad(x, 1, mode="edge")
    x = (x[:-2] + 2 * x[1:-1] + x[2:]) / 4
    return (x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]) / 4


def temperature(design):
    k, cells = POOR + (1 - POOR) * blurred(design) ** 3, len(design)
    down, across = (k[1:] + k[:-1]) / 2, (k[:, 1:] + k[:, :-1]) / 2  # on the faces between cells
    sink = np.zeros(design.shape)
    sink[0, 9 * cells // 20 : 11 * cells // 20] = 2.0

    def on_cells(first, second, sign):
        """Each cell's sum of the values on its faces. Those before it take the sign."""
        first, second = np.pad(first, ((1, 1), (0, 0))), np.pad(second, ((0, 0), (1, 1)))
        return first[1:] + second[:, 1:] + sign * (first[:-1] + second[:, :-1])

    def heat_lost(u):
        return sink * k * u - on_cells(down * np.diff(u, axis=0), across * np.diff(u, axis=1), -1)

    diagonal, heat = sink * k + on_cells(down, across, 1), np.full(design.shape, 1 / design.size)
    return gc.solvers.cg(heat_lost, heat, rtol=1e-6, preconditioner=lambda r: r / diagonal)


def mean_temperature(design):
    u = temperature(design)
    return np.mean(u), u


def improved(design, slopes):
    """The optimality criteria: cells grow with their worth, at a price that keeps the share."""

    def at(log_price):
        wished = design * np.sqrt(np.maximum(-slopes, 0) / np.exp(log_price))
        return np.clip(np.clip(wished, design - 0.15, design + 0.15), 1e-3, 1)

    return at(brentq(lambda log_price: at(log_price).mean() - SHARE, -40, 20))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=120)
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    objective = gc.jit(gc.value_and_grad(mean_temperature, has_aux=True))
    design, history = np.full((options.cells,) * 2, SHARE), []
    for _ in range(options.steps):
        (mean, u), slopes = objective(design)
        design = improved(design, slopes)
        history.append(mean)
    print(f"mean temperature {history[0]:.3g} -> {history[-1]:.3g}; see heat_sink.png")
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    left.imshow(blurred(design), cmap="Greys"), left.set_title("Conductor")
    figure.colorbar(right.imshow(u, cmap="inferno")), right.set_title("Temperature")
    figure.savefig("heat_sink.png")
    assert history[-1] < history[0] / 4


if __name__ == "__main__":
    main()
