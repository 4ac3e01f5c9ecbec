#!/usr/bin/env python3
"""Imports, and the loading of a saved `burgers`, in fresh processes that have imported NumPy."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import libraries
import workloads

PROCESSES = 9
TIMED = """
import time, numpy
for statement in {statements!r}:
    start = time.perf_counter()
    exec(statement)
    print(time.perf_counter() - start)
"""


def report(*statements):
    command = [sys.executable, "-c", TIMED.format(statements=statements)]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(PROCESSES)]
    for statement, times in zip(statements, zip(*runs, strict=True), strict=True):
        print(f"{statement.partition('(')[0]:24} {statistics.median(times) * 1e3:.0f} ms")


def main():
    ad = libraries.graphc()
    args, spellings = workloads.burgers(ad)
    report("import graphc")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "burgers.gc")
        ad.jit(spellings["plain"]).compile(*args).save(path)
        report("import graphc_runtime", f"graphc_runtime.load({str(path)!r})")


if __name__ == "__main__":
    main()
