#!/usr/bin/env python3
"""Fourier transforms in microseconds, beside JAX and `scipy.fft`.

fourier.py [--single] [TEXT ...]    the cases whose names hold one of the texts, or all
"""

import argparse
import functools
import importlib
import multiprocessing
import os

import numpy as np
import scipy.fft

from compare import error, seconds_per_call

LIBRARIES = "graphc", "jax", "scipy"

SINGLE = 64, 1024, 4096, 2**16, 2**20, 1000, 3**7, 10**5, 97, 1009, 100_003
BATCHED = (4096, 16), (1024, 128), (1024, 120), (1024, 127), (1024, 143), (128, 1024), (32, 8192)
GRIDS = (128, 128), (120, 120), (101, 101), (1024, 1024), (32, 32, 32), (128, 128, 128)
CASES = [
    *((name, (n,)) for n in SINGLE for name in ("fft", "rfft")),
    *((name, shape) for shape in BATCHED for name in ("fft", "rfft", "irfft")),
    *((name, shape) for shape in GRIDS for name in ("fftn", "rfftn", "irfftn")),
]


def measure(library, name, shape, dtype):
    """Run in the library's own process: the seconds for a call, and its error."""
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    options = {"irfft": {"n": shape[-1]}, "irfftn": {"s": shape, "axes": range(len(shape))}}
    options = options.get(name, {})
    if not name.startswith("r"):
        x = getattr(scipy.fft, name.removeprefix("i"))(x)
    exact, module = getattr(scipy.fft, name)(x, **options), importlib.import_module(library)
    if library == "scipy":
        workers = len(os.sched_getaffinity(0))
        call = functools.partial(getattr(scipy.fft, name), x, workers=workers, **options)
    elif library == "jax":
        module.config.update("jax_enable_x64", True)
        f = module.jit(functools.partial(getattr(module.numpy.fft, name), **options))
        call = lambda x=module.numpy.asarray(x): f(x).block_until_ready()  # noqa: E731, B008
    else:
        call = functools.partial(module.jit(lambda x: getattr(np.fft, name)(x, **options)), x)
    found = error([np.ravel(call())], [exact.ravel()])
    return seconds_per_call(call, 0.2), found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("texts", nargs="*", metavar="TEXT", default=[""])
    parser.add_argument("--single", action="store_true", help="in float32")
    options = parser.parse_args()
    dtype = np.float32 if options.single else np.float64
    pools = {library: multiprocessing.get_context("spawn").Pool(1) for library in LIBRARIES}
    print(f"{'':22}", *(f"{library:>9}" for library in LIBRARIES), "  against the faster")
    for name, shape in CASES:
        title = f"{name} {'x'.join(map(str, shape))}"
        if any(text in title for text in options.texts):
            rows = [pool.apply(measure, (x, name, shape, dtype)) for x, pool in pools.items()]
            (ours, *theirs), errors = zip(*rows, strict=True)
            note = "" if max(errors) < 100 * np.finfo(dtype).eps else "  DIFFERS"
            times = (f"{1e6 * seconds:9.1f}" for seconds in (ours, *theirs))
            print(f"{title:22}", *times, f"{min(theirs) / ours:6.2f}x{note}", flush=True)


if __name__ == "__main__":
    main()
