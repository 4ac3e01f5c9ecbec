#!/usr/bin/env python3
"""Python's share of a warm CUDA call with arguments on the device, in microseconds of CPU time.

Run it with `tests/gpu_simulator/run python benchmarks/host_share.py [WORKLOAD ...]`. The simulator
is told to run no kernels, so what is left is graphc, PyCUDA and the driver's checks of each call.
"""

import os
import sys
import time

import graphc as gc
from libraries import LIBRARIES
from workloads import WORKLOADS

CALLS, ROUNDS = 2000, 15


def microseconds(name):
    arguments, ways = WORKLOADS[name](LIBRARIES["graphc"]())
    f, arguments = gc.jit(ways["plain"], "cuda"), gc.to_device(arguments)
    rounds = []
    for _ in range(ROUNDS + 1):
        start = time.process_time()
        for _ in range(CALLS):
            f(*arguments)
        rounds.append((time.process_time() - start) / CALLS * 1e6)
    return sorted(rounds[1:])[ROUNDS // 2]


if __name__ == "__main__":
    if "GPU_SIMULATOR" not in os.environ:
        sys.exit("Run this with tests/gpu_simulator/run; gpu.py times a real device.")
    os.environ["GPU_SIMULATOR_KERNELS"] = "0"
    for name in sys.argv[1:] or ["tiny_hessian", "burgers"]:
        print(f"{name:20} {microseconds(name):6.1f} µs")
