#!/usr/bin/env python3
"""In a new process with a warm cache: the time to trace and derive each workload, and from there to
its first result."""

import importlib
import multiprocessing
import os
import sys
import tempfile
import time

import graphc as gc
import libraries
import workloads
from compare import COLLECTIONS

for module in COLLECTIONS:
    importlib.import_module(module)


def measure(name):
    args, spellings = workloads.WORKLOADS[name](libraries.LIBRARIES["graphc"]())
    times = []

    def traced(*args):
        result = spellings["plain"](*args)
        times.append(time.perf_counter())
        return result

    start = time.perf_counter()
    gc.jit(traced).compile(*args)(*args)
    return times[0] - start, time.perf_counter() - times[0]


def main():
    with tempfile.TemporaryDirectory() as os.environ["GRAPHC_CACHE_DIR"]:
        for name in sys.argv[1:] or workloads.WORKLOADS:
            try:
                for _ in "cold", "warm":
                    with multiprocessing.get_context("spawn").Pool(1) as pool:
                        trace, rest = pool.apply(measure, [name])
                print(f"{name:24}trace {trace:.2f} s, then {rest:.2f} s", flush=True)
            except (gc.GraphcError, AttributeError) as error:
                print(f"{name:24}{error}".splitlines()[0])


if __name__ == "__main__":
    main()
