#!/usr/bin/env python3
"""Loops that update a state, and gradients of stencils, beside JAX. Then each again with ten times
the steps, and with ten times the state: how much longer it takes, and how much more workspace."""

import argparse
import multiprocessing

import numpy as np

from compare import error, leaves, seconds_per_call

SCALES = {"steps": (10, 1), "state": (1, 10)}


def programs(ad, control, xp, more_steps, more_state):
    """Each function, with its arguments."""
    random = np.random.default_rng(0)

    def laplacian(u):
        return sum(xp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u

    def periodic(k, u):
        return u + k * laplacian(u)

    def walls(k, u):
        u = periodic(k, u)
        return u.at[0].set(1.0).at[-1].set(0.0).at[:, 0].set(0.0).at[:, -1].set(u[:, -2])

    def interior(k, u):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return u.at[1:-1, 1:-1].add(k[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1]))

    def nested(k, u):
        return 0.99 * control.fori_loop(0, 10, lambda _, u: periodic(k, u), u)

    def burgers(k, u):
        left, right = xp.roll(u, 1), xp.roll(u, -1)
        return u - 0.05 * u * (right - left) + k * (left + right - 2 * u)

    def gradient(step, steps, rows, *columns):
        def loss(k, u):
            return xp.sum(control.fori_loop(0, steps * more_steps, lambda _, u: step(k, u), u) ** 2)

        shape = (rows * more_state, *columns)
        return ad.grad(loss), (random.uniform(0.1, 0.2, shape), random.normal(size=shape))

    def ising(spins, rows, columns, draws):
        def flip(s, chosen):
            (i, j, draw), (m, n) = chosen, s.shape
            cost = 2 * s[i, j] * (s[(i + 1) % m, j] + s[i - 1, j] + s[i, (j + 1) % n] + s[i, j - 1])
            return s.at[i, j].set(xp.where(draw < xp.exp(-0.4 * cost), -s[i, j], s[i, j])), None

        return control.scan(flip, spins, (rows, columns, draws))[0]

    def fill(a):
        def step(i, u):
            return u.at[i].set(xp.tanh(u[i - 1]) + a[i])

        return control.fori_loop(0, len(a), step, xp.zeros(len(a) * more_state)).sum()

    lattice, flips = (512 * more_state, 512), 100_000 * more_steps
    sites = [random.integers(0, size, flips) for size in lattice]
    entries = (random.random(20_000 * more_steps),)
    return {
        "ising": (ising, (random.choice([-1.0, 1.0], lattice), *sites, random.random(flips))),
        "fill": (fill, entries),
        "fill, gradient": (ad.grad(fill), entries),
        "periodic, gradient": gradient(periodic, 200, 128, 128),
        "walls, gradient": gradient(walls, 200, 128, 128),
        "interior, gradient": gradient(interior, 200, 128, 128),
        "nested, gradient": gradient(nested, 20, 128, 128),
        "burgers, gradient": gradient(burgers, 500, 4096),
    }


def measure(library, name, scale=(1, 1)):
    """Run in a process of its own: the seconds for a call, the workspace, and the result."""
    if library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        f, args = programs(jax, jax.lax, jax.numpy, *scale)[name]
        f, args = jax.jit(f), jax.device_put(args)
        call, workspace = lambda: jax.block_until_ready(f(*args)), None
    else:
        import graphc as gc

        f, args = programs(gc, gc, gc, *scale)[name]
        f = gc.jit(f).compile(*args)
        call, workspace = lambda: f(*args), f.stats.workspace_bytes
    result = leaves(call())
    return seconds_per_call(call), workspace, result


def alone(*args):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, args)


def main():
    import graphc as gc

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(programs(gc, gc, gc, 1, 1)))
    for name in parser.parse_args().names:
        (ours, bytes_, result), (theirs, _, expected) = alone("graphc", name), alone("jax", name)
        line = f"{name:20}{1e3 * ours:7.2f} ms {bytes_ / 1e6:6.2f} MB  JAX {1e3 * theirs:7.2f} ms"
        line += f"  ratio {theirs / ours:5.1f}" + " DIFFERS" * (not error(result, expected) < 1e-8)
        for label, scale in SCALES.items():
            seconds, larger, _ = alone("graphc", name, scale)
            line += f"  10x {label}: {seconds / ours:4.1f}x, {larger / 1e6:6.1f} MB"
        print(line, flush=True)


if __name__ == "__main__":
    main()
