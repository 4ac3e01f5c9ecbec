#!/usr/bin/env python3
"""How `burgers` scales: its memory and time per point as points are added, and with threads."""

import multiprocessing
import os
import resource

import libraries
import workloads
from compare import seconds_per_call

SIZES = (10_000, 1_000_000)


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


def measure(threads):
    """Run in a process of its own: for each size, the memory that a call adds, and its time."""
    os.environ["GRAPHC_NUM_THREADS"] = str(threads)
    ad, calls, growth = libraries.graphc(), {}, {}
    for n in SIZES:
        args, spellings = workloads.burgers(ad, n=n)
        compiled = ad.jit(spellings["plain"]).compile(*args)
        calls[n] = lambda compiled=compiled, args=args: compiled(*args)
        before = resident_bytes()
        calls[n]()
        growth[n] = resident_bytes() - before, compiled.stats.workspace_bytes
    rounds = [{n: seconds_per_call(calls[n]) for n in SIZES} for _ in range(2)]
    return {n: (*growth[n], min(times[n] for times in rounds)) for n in SIZES}


def main():
    for threads in (1, 2):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            for n, (growth, workspace, seconds) in pool.apply(measure, (threads,)).items():
                print(
                    f"threads {threads}  points {n:9,}  {seconds / n * 1e9:6.0f} ns a point  "
                    f"workspace {workspace / 1e6:.2f} MB  resident +{growth / 1e6:.2f} MB"
                )


if __name__ == "__main__":
    main()
