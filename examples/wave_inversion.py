"""Find a slow lens in a medium from waves that crossed it: full-waveform inversion.

Each shot is a leapfrog simulation of the wave equation. The gradient of the misfit goes back
through every step of every shot, and L-BFGS follows it from a uniform medium.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import graphc as gc

CELLS, STEPS, DT, MARGIN = 64, 220, 0.5, 10
Y, X = np.mgrid[:CELLS, :CELLS]
TRUTH = 1 - 0.15 * np.exp(-((X - 27) ** 2 + (Y - 35) ** 2) / 50)


def ring(count):
    """Cells on a circle, just inside the absorbing margin."""
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    places = CELLS / 2 + (CELLS / 2 - MARGIN) * np.stack([np.sin(angles), np.cos(angles)], axis=1)
    return places.round().astype(int)


SOURCES, RECEIVERS = ring(8), ring(48)
depth = np.maximum(0, MARGIN - np.minimum.reduce([X, Y, CELLS - 1 - X, CELLS - 1 - Y]))
DAMPING = 0.25 * (depth / MARGIN) ** 2
phase = (0.08 * np.pi * (DT * np.arange(STEPS) - 15)) ** 2
PULSE = (1 - 2 * phase) * np.exp(-phase)  # a Ricker wavelet


def shot(speed, source):
    """What each receiver records at each step."""

    def step(state, kick):
        before, u = state
        around = sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        after = 2 * u - (1 - DAMPING) * before + (DT * speed) ** 2 * (around - 4 * u)
        after /= 1 + DAMPING
        after[source[0], source[1]] += kick
        return (u, after), after[RECEIVERS[:, 0], RECEIVERS[:, 1]]

    calm = gc.zeros(speed.shape)
    return gc.scan(step, (calm, calm), PULSE)[1]


def survey(speed):
    return gc.vmap(shot, in_axes=(None, 0))(speed, SOURCES)


def misfit(flat, observed):
    return np.sum((survey(flat.reshape(CELLS, CELLS)) - observed) ** 2)


def draw(found, observed):
    figure, panels = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    for panel, speed, title in zip(panels, (TRUTH, found), ("True speed", "Found"), strict=False):
        image = panel.imshow(speed, vmin=0.85, vmax=1.02)
        panel.plot(*RECEIVERS.T[::-1], "k.", *SOURCES.T[::-1], "r*")
        panel.set_title(title)
    figure.colorbar(image, ax=panels[:2])
    panels[2].imshow(observed[0], aspect="auto", cmap="RdBu", vmin=-0.5, vmax=0.5)
    panels[2].set(title="The first shot", xlabel="Receiver", ylabel="Step")
    figure.savefig("wave_inversion.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=40)
    options = {"maxiter": parser.parse_args().iterations}
    observed, start = gc.jit(survey)(TRUTH), np.ones(CELLS**2)
    objective = gc.jit(gc.value_and_grad(misfit))
    bounds = [(0.5, 1.4)] * len(start)  # faster than that, the steps are not stable
    fit = minimize(objective, start, observed, "L-BFGS-B", True, bounds=bounds, options=options)
    found = fit.x.reshape(CELLS, CELLS)
    error = np.linalg.norm(found - TRUTH) / np.linalg.norm(1 - TRUTH)
    print(f"misfit {objective(start, observed)[0]:.3g} -> {fit.fun:.3g} in {fit.nfev} gradients")
    print(f"the lens is found to {error:.1%}; see wave_inversion.png")
    draw(found, observed)
    assert error < 0.2


if __name__ == "__main__":
    main()
