"""The ground state of helium, by variational Monte Carlo.

Walkers sample the square of a wavefunction of Hylleraas's form, by Metropolis steps in a compiled
loop. Its energy at each walker needs a Laplacian. Stochastic reconfiguration then tunes its three
parameters, from those of two electrons that ignore each other. Units are hartrees and bohrs.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import graphc as gc

EXACT, HARTREE_FOCK = -2.9037, -2.8617
STRIDE, MOVES = 0.35, 20  # the size of a move, and the moves between two measurements


def distances(r):
    """From the nucleus to each electron, and between the two."""
    return (np.sqrt(np.sum(x**2)) for x in (r[0], r[1], r[0] - r[1]))


def log_psi(params, r):
    (charge, apart, uneven), (r1, r2, r12) = params, distances(r)
    return -charge * (r1 + r2) + np.log1p(apart * r12 + uneven * (r1 - r2) ** 2)


def local_energy(params, r):
    r1, r2, r12 = distances(r)
    bend = gc.laplacian(log_psi, 1)(params, r) + np.sum(gc.grad(log_psi, 1)(params, r) ** 2)
    return -bend / 2 - 2 / r1 - 2 / r2 + 1 / r12


def walk(params, r, key):
    def move(i, state):
        r, log = state
        for_move, for_test = gc.random.split(gc.random.fold_in(key, i))
        trial = r + STRIDE * gc.random.normal(for_move, r.shape)
        trial_log = log_psi(params, trial)
        is_accepted = 2 * (log - trial_log) < gc.random.exponential(for_test)
        return np.where(is_accepted, trial, r), np.where(is_accepted, trial_log, log)

    return gc.fori_loop(0, MOVES, move, (r, log_psi(params, r)))[0]


@gc.jit
def measure(params, walkers, key):
    """The walkers after some moves, the energy of each, and the slopes of its `log_psi`."""

    def one(r, key):
        r = walk(params, r, key)
        return r, local_energy(params, r), gc.grad(log_psi)(params, r)

    return gc.vmap(one)(walkers, gc.random.split(key, len(walkers)))


def reconfigured(params, energies, slopes):
    """A step down the energy's gradient, in the metric of the wavefunction."""
    covariance = np.cov(slopes.T, energies)
    return params - 0.1 * np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])


def plot(history, before, after):
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    left.plot(history, label="mean of the walkers")
    left.axhline(HARTREE_FOCK, color="k", linestyle=":", label="Hartree-Fock")
    left.axhline(EXACT, color="k", linewidth=0.8, label="exact")
    left.set(xlabel="step", ylabel="energy (hartree)"), left.legend()
    for walkers, label in ((before, "at the start"), (after, "tuned")):
        apart = np.linalg.norm(walkers[:, 0] - walkers[:, 1], axis=1)
        right.hist(apart, 40, range=(0, 4), density=True, histtype="step", label=label)
    right.set(xlabel="distance between the electrons (bohr)", ylabel="density"), right.legend()
    figure.savefig("helium.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--walkers", type=int, default=16_000)
    parser.add_argument("--steps", type=int, default=60, help="of tuning")
    parser.add_argument("--measurements", type=int, default=200)
    options = parser.parse_args()
    start, settling, tuning, measuring = gc.random.split(gc.random.key(0), 4)
    params, walkers = np.array([2.0, 0, 0]), gc.random.normal(start, (options.walkers, 2, 3)) / 2
    for key in gc.random.split(settling, 10):
        walkers, *_ = measure(params, walkers, key)
    before, history, means = walkers, [], 0
    for key in gc.random.split(tuning, options.steps):
        walkers, energies, slopes = measure(params, walkers, key)
        params = reconfigured(params, energies, slopes)
        history.append(energies.mean())
    for key in gc.random.split(measuring, options.measurements):
        walkers, energies, _ = measure(params, walkers, key)
        means = means + energies / options.measurements
    energy, error = means.mean(), means.std(ddof=1) / np.sqrt(len(means))  # walkers are independent
    print(f"energy {energy:.4f} ± {error:.4f} hartree, exact {EXACT}; see helium.png")
    print("parameters", params.round(3))
    plot(history, before, walkers)
    assert EXACT - 4 * error < energy < -2.90 + 4 * error


if __name__ == "__main__":
    main()
