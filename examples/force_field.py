"""Learn a pair potential from the forces on atoms, without ever seeing an energy.

The forces are the gradient of the model's energy, so training differentiates a gradient.
"""

import matplotlib.pyplot as plt
import numpy as np

import graphc as gc

ATOMS = 4
FIRST, SECOND = np.triu_indices(ATOMS, 1)

network = gc.nn.Chain(gc.nn.Dense(1, 12, gc.nn.silu), gc.nn.Dense(12, 1))


def morse(distance):
    return (1 - np.exp(-1.5 * (distance - 1.2))) ** 2


def learnt(params):
    return lambda distance: network(params, 2 * (distance[..., None] - 1.2))[..., 0]


def distances(positions):
    return np.linalg.norm(positions[..., FIRST, :] - positions[..., SECOND, :], axis=-1)


def forces(potential, clusters):
    return -gc.vmap(gc.grad(lambda positions: gc.sum(potential(distances(positions)))))(clusters)


def loss(params, clusters, observed):
    return gc.mean((forces(learnt(params), clusters) - observed) ** 2)


def main():
    rng = np.random.default_rng(0)
    tetrahedron = 0.48 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    clusters, unseen = tetrahedron + 0.12 * rng.normal(size=(2, 200, ATOMS, 3))
    data = clusters, forces(morse, clusters)
    fit = gc.optim.minimize(loss, network.init(rng), data, "SSBFGS", steps=300)

    truth = forces(morse, unseen)
    error = np.linalg.norm(forces(learnt(fit.params), unseen) - truth) / np.linalg.norm(truth)
    print(f"after {fit.steps} steps, the forces on unseen clusters are within {error:.2%}")
    assert error < 0.01

    r = np.linspace(distances(clusters).min(), distances(clusters).max(), 200)
    energy = learnt(fit.params)(r)
    figure, axes = plt.subplots(layout="constrained")
    axes.plot(r, energy - energy.min(), label="learnt, up to a constant")
    axes.plot(r, morse(r), "k:", label="Morse")
    axes.set(xlabel="distance", ylabel="pair energy")
    axes.legend()
    figure.savefig("force_field.png")


if __name__ == "__main__":
    main()
