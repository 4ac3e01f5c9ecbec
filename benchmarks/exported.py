#!/usr/bin/env python3
"""Exported `burgers`, built with -O3 -march=native and OpenMP, beside the jitted one."""

import argparse
import ctypes
import multiprocessing
import os
import shlex
import subprocess
import tempfile

import numpy as np

import libraries
import workloads
from compare import seconds_per_call

FLAGS = ("-std=c11", "-O3", "-march=native", "-fopenmp", "-shared", "-fPIC")


def build(compiled, folder):
    compiled.export(folder, "burgers")
    compiler = shlex.split(os.environ.get("CC", "cc"))
    command = [*compiler, *FLAGS, "burgers.c", "-o", "burgers.so", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    return ctypes.CDLL(os.path.join(folder, "burgers.so"))


def exported_call(library, arguments, expected, threads):
    """A function that calls the library, whose results have been compared with `expected`."""
    library.burgers_threaded_workspace_bytes.restype = ctypes.c_size_t
    workspace = np.empty(library.burgers_threaded_workspace_bytes(threads), np.uint8)
    results = [np.zeros_like(x) for x in expected]
    pointers = [x.ctypes.data_as(ctypes.c_void_p) for x in (*arguments, *results, workspace)]

    def call():
        return library.burgers_threaded(*pointers, ctypes.c_size_t(workspace.size), threads)

    assert call() == 0
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * abs(want).max())
    return call


def measure(threads, points, rounds):
    """Run in a process of its own: the best time of each, over rounds in which they take turns."""
    os.environ["GRAPHC_NUM_THREADS"] = str(threads)
    ad = libraries.graphc()
    args, spellings = workloads.burgers(ad, n=points)
    jitted = ad.jit(spellings["plain"]).compile(*args)
    with tempfile.TemporaryDirectory() as folder:
        library = build(jitted, folder)
    arguments, expected = workloads.flatten(args), workloads.flatten(jitted(*args))
    calls = [lambda: jitted(*args), exported_call(library, arguments, expected, threads)]
    return np.min([[seconds_per_call(call) for call in calls] for _ in range(rounds)], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, os.cpu_count() or 1}))
    parser.add_argument("--points", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for threads in options.threads:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            jitted, exported = pool.apply(measure, (threads, options.points, options.rounds))
        print(
            f"threads {threads}  jitted {jitted * 1e3:.2f} ms  exported {exported * 1e3:.2f} ms  "
            f"ratio {exported / jitted:.2f}"
        )


if __name__ == "__main__":
    main()
