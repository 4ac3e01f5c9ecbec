#!/usr/bin/env python3
"""`qr`, `svd`, `lstsq` and `pinv` in milliseconds, beside NumPy, JAX and PyTorch."""

import importlib
import multiprocessing

import numpy as np

from compare import error, leaves, seconds_per_call

LIBRARIES = "graphc", "numpy", "jax", "torch"

# Signs are not unique, so each case gives something that does not depend on them.
CASES = {
    "qr, 100,000 of 3 by 3": (lambda la, a: [abs(x) for x in la.qr(a)], (100_000, 3, 3)),
    "svd, 100,000 of 3 by 3": (lambda la, a: [abs(x) for x in la.svd(a)], (100_000, 3, 3)),
    "svd, 400 by 400": (lambda la, a: [abs(x) for x in la.svd(a)], (400, 400)),
    "svdvals, 3000 by 3": (lambda la, a: [la.svdvals(a)], (3000, 3)),
    "lstsq, 2000 by 100": (lambda la, a: [la.lstsq(a[:, 1:], a[:, :1])[0]], (2000, 101)),
    "pinv, 1000 of 12 by 8": (lambda la, a: [la.pinv(a)], (1000, 12, 8)),
}


def measure(library, name):
    """Run in a process of its own: the seconds for a call, and its result."""
    (f, shape), module = CASES[name], importlib.import_module(library)
    a, ready = np.random.default_rng(0).normal(size=shape), lambda result: result
    if library == "jax":
        module.config.update("jax_enable_x64", True)
        a, ready = module.numpy.asarray(a), module.block_until_ready
    linalg = (module.numpy if library == "jax" else module).linalg
    call, a = lambda a: f(linalg, a), module.tensor(a) if library == "torch" else a
    call = module.jit(call) if library in ("graphc", "jax") else call
    result = leaves(list(map(np.asarray, call(a))))
    return seconds_per_call(lambda: ready(call(a))), result


def main():
    for name in CASES:
        rows = {}
        for library in LIBRARIES:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                rows[library] = pool.apply(measure, (library, name))
        times = (
            f"{library} {1e3 * seconds:.3g}"
            + ("" if error(result, rows["numpy"][1]) < 1e-8 else " DIFFERS")
            for library, (seconds, result) in rows.items()
        )
        print(f"{name:24}", *times, sep="  ", flush=True)


if __name__ == "__main__":
    main()
