"""Train a message-passing network on the forces in small metal clusters, never seeing an energy.

The forces are the gradient of the model's energy, so training differentiates a gradient. All the
clusters form one graph, given as a list of edges.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import graphc as gc
from graphc.nn import Chain, Dense, silu

CLUSTERS, WIDTH = 64, 16
OCTAHEDRON = 0.8 * np.concatenate([np.eye(3), -np.eye(3)])
CENTRES = np.linspace(0.6, 2.2, 8)

# An edge runs from each atom to every other one of its cluster.
PAIRS = np.argwhere(~np.eye(len(OCTAHEDRON), dtype=bool))
TO, FROM = (len(OCTAHEDRON) * np.arange(CLUSTERS)[:, None, None] + PAIRS).reshape(-1, 2).T

edge_filter = Dense(len(CENTRES), WIDTH)
update = Chain(Dense(WIDTH, WIDTH, silu), Dense(WIDTH, WIDTH))
readout = Chain(Dense(WIDTH, WIDTH, silu), Dense(WIDTH, 1))


def lengths(positions):
    return np.linalg.norm(positions[FROM] - positions[TO], axis=-1)


def received(messages, atoms):
    return gc.zeros((atoms, *messages.shape[1:])).at[TO].add(messages)


def embedded_atoms(positions):
    """The truth. Its square root ties three atoms and more, so no pair potential can match it."""
    r = lengths(positions)
    density = received(np.exp(-3 * (r - 1.1)), len(positions))
    return np.sum(0.1 * np.exp(-5 * (r - 1.1))) - 2 * np.sum(np.sqrt(density))


def energy(params, positions):
    basis = np.exp(-8 * (lengths(positions)[:, None] - CENTRES) ** 2)
    features = gc.ones((len(positions), WIDTH))
    for filters, weights in params["rounds"]:
        messages = features[FROM] * edge_filter(filters, basis)
        features = features + update(weights, received(messages, len(positions)) / 3)
    return np.sum(readout(params["readout"], features))


def forces(params, positions):
    return -gc.grad(energy, 1)(params, positions)


def loss(params, positions, observed):
    return np.mean((forces(params, positions) - observed) ** 2)


def clusters(rng):
    positions = (OCTAHEDRON + 0.08 * rng.normal(size=(CLUSTERS, 6, 3))).reshape(-1, 3)
    return positions, -gc.grad(embedded_atoms)(positions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    steps, rng = parser.parse_args().steps, np.random.default_rng(0)
    rounds = [(edge_filter.init(rng), update.init(rng)) for _ in range(2)]
    start = {"rounds": rounds, "readout": readout.init(rng)}
    fit = gc.optim.minimize(loss, start, clusters(rng), steps=steps)

    unseen, truth = clusters(rng)
    found = forces(fit.params, unseen)
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
    print(f"after {fit.steps} steps, the forces in unseen clusters are within {error:.2%}")
    assert error < 0.01

    figure, axes = plt.subplots(layout="constrained")
    axes.plot(truth.ravel(), found.ravel(), ".", markersize=3)
    axes.axline((0, 0), slope=1, color="k", linestyle=":")
    axes.set(xlabel="true force", ylabel="the network's force", aspect="equal")
    figure.savefig("force_field.png")


if __name__ == "__main__":
    main()
