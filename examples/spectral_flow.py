"""Stir a fluid so that it draws a picture: a gradient through a pseudo-spectral flow.

    w_t + u w_x + v w_y = viscosity (w_xx + w_yy)
    d_t + u d_x + v d_y = diffusivity (d_xx + d_yy)

The vorticity w of a periodic, plane flow carries itself and a dye d. Derivatives are taken in
Fourier space, and products on the grid. L-BFGS looks for the first vorticity that turns a round
blot of dye into a star. Each gradient goes back through every transform of every step.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import graphc as gc

DURATION, VISCOSITY, DIFFUSIVITY = 1.0, 1e-2, 1e-3


class Flow:
    def __init__(self, cells):
        kx, ky = np.fft.fftfreq(cells, 1 / cells)[:, None], np.fft.rfftfreq(cells, 1 / cells)
        squares = kx**2 + ky**2
        self.d_dx, self.d_dy = 1j * kx, 1j * ky
        self.to_stream = 1 / np.where(squares == 0, np.inf, squares)
        self.kept = (abs(kx) < cells / 3) & (ky < cells / 3)  # so that products do not alias
        self.decay = np.array([VISCOSITY, DIFFUSIVITY])[:, None, None] * squares
        self.large_eddies = np.exp(-squares / 50)
        self.steps = cells

    def rates(self, spectra):
        """Of the vorticity and the dye, which are stacked."""
        stream = self.to_stream * spectra[0]
        u, v = np.fft.irfft2(self.d_dy * stream), -np.fft.irfft2(self.d_dx * stream)
        carried = u * np.fft.irfft2(self.d_dx * spectra) + v * np.fft.irfft2(self.d_dy * spectra)
        return -(self.kept * np.fft.rfft2(carried)) - self.decay * spectra

    def run(self, stirring, dye):
        """The vorticity and the dye, at the start and at the end."""
        dt = DURATION / self.steps

        def step(number, state):  # by Adams and Bashforth, after one of Euler's
            spectra, before = state
            rates = self.rates(spectra)
            return spectra + dt * (rates + 0.5 * (number > 0) * (rates - before)), rates

        start = np.stack([self.large_eddies * np.fft.rfft2(stirring), np.fft.rfft2(dye)])
        end, _ = gc.fori_loop(0, self.steps, step, (start, np.zeros_like(start)))
        return np.fft.irfft2(start), np.fft.irfft2(end)


def blot(cells, points):
    """Dye inside a curve with five points of this length. Its area is the same for any."""
    x, y = np.mgrid[:cells, :cells] * 2 * np.pi / cells - np.pi
    edge = 1.6 * (1 + points * np.cos(5 * np.arctan2(y, -x))) / np.sqrt(1 + points**2 / 2)
    return (1 + np.tanh(4 * (edge - np.hypot(x, y)))) / 2


def draw(gradient, start, end):
    figure, panels = plt.subplots(1, 4, figsize=(13, 3.5), layout="constrained")
    titles = "The gradient at rest", "The vorticity that was found", "Dye at first", "Dye at last"
    for panel, field, title in zip(panels, (gradient, *start, end[1]), titles, strict=True):
        limit = abs(field).max()
        colours = ("magma", 0, 1) if title.startswith("Dye") else ("RdBu_r", -limit, limit)
        panel.imshow(field, colours[0], vmin=colours[1], vmax=colours[2], interpolation="bicubic")
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig("spectral_flow.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", type=int, default=64)
    parser.add_argument("--iterations", type=int, default=40)
    options = parser.parse_args()
    flow, dye, star = Flow(options.cells), blot(options.cells, 0), blot(options.cells, 0.35)

    def misfit(stirring):
        start, end = flow.run(stirring.reshape(dye.shape), dye)
        return np.sum((end[1] - star) ** 2) + 1e-5 * np.sum(start[0] ** 2), (start, end)

    evaluate, rest = gc.jit(gc.value_and_grad(misfit, has_aux=True)), np.zeros(dye.size)

    def objective(stirring):
        (value, _), gradient = evaluate(stirring)
        return value, gradient

    first, gradient = objective(rest)
    limits = {"maxiter": options.iterations}
    fit = minimize(objective, rest, method="L-BFGS-B", jac=True, options=limits)
    print(f"misfit {first:.3g} -> {fit.fun:.3g} in {fit.nfev} gradients; see spectral_flow.png")
    draw(gradient.reshape(dye.shape), *evaluate(fit.x)[0][1])
    assert fit.fun < first / 10


if __name__ == "__main__":
    main()
