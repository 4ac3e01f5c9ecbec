"""A rubber beam sags under its weight: a neo-Hookean body, solved by Newton's method.

Only the energy is written. The forces are its gradient, and the stiffness is its sparse Hessian.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.sparse.linalg import spsolve
from scipy.spatial import Delaunay

import graphc as gc

LENGTH, SHEAR, BULK, WEIGHT = 6, 1.0, 4.0, 0.01


def density(strain):
    """The energy in a unit of area, for each triangle's deformation gradient."""
    swell = np.log(np.linalg.det(strain))
    return SHEAR * ((np.sum(strain**2, (1, 2)) - 2) / 2 - swell) + BULK / 2 * swell**2


class Beam:
    def __init__(self, cells):
        grid = np.mgrid[: LENGTH * cells + 1, : cells + 1] / cells
        self.rest, self.held = grid.reshape(2, -1).T, cells + 1  # the first points are in the wall
        self.triangles = Delaunay(self.rest).simplices
        edges = self.edges(self.rest)
        self.unshape, self.areas = np.linalg.inv(edges), abs(np.linalg.det(edges)) / 2

    def edges(self, points):
        return (points[self.triangles[:, 1:]] - points[self.triangles[:, :1]]).transpose(0, 2, 1)

    def points(self, free):
        return np.concatenate([self.rest[: self.held], free])

    def stored(self, free):
        return density(self.edges(self.points(free)) @ self.unshape)

    def energy(self, free, weight):
        heights = self.points(free)[self.triangles, 1].mean(1)
        return np.sum(self.areas * (self.stored(free) + weight * heights))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=16, help="across the beam")
    beam = Beam(parser.parse_args().cells)
    slopes, stiffness = gc.grad(beam.energy), gc.sparse.hessian(beam.energy)
    system = gc.jit(lambda *args: (slopes(*args), stiffness(*args)))
    free = beam.rest[beam.held :]
    for weight in np.linspace(0, WEIGHT, 6)[1:]:  # each solution starts the next
        for _ in range(7):
            gradient, matrix = system(free, weight)
            free = free - spsolve(matrix, gradient.ravel()).reshape(free.shape)
    print(f"{free.size} unknowns and {matrix.nnz} entries; the tip sinks by {1 - free[-1, 1]:.3f}")
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    axes.triplot(*beam.rest.T, beam.triangles, color="0.85", linewidth=0.3, zorder=0)
    figure.colorbar(axes.tripcolor(*beam.points(free).T, beam.triangles, beam.stored(free)))
    axes.set(aspect="equal", title="Elastic energy")
    figure.savefig("hyperelastic.png")
    assert abs(gradient).max() < 1e-10 and free[-1, 1] < 0


if __name__ == "__main__":
    main()
