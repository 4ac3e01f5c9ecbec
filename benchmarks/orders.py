#!/usr/bin/env python3
"""Time against the order of a derivative: `sixth_derivative` at other orders, beside JAX.

orders.py [--plot docs/orders.png]
"""

import argparse
import multiprocessing
import os
import tempfile

import libraries
import workloads
from compare import error, leaves, seconds_per_call

# Each line: its library, its spelling, and the highest order that it is run to.
LINES = {
    "graphc, nested grad": ("graphc", "plain", 12),
    "JAX, nested grad": ("jax", "plain", 7),
    "JAX, nested jvp": ("jax", "forward", 8),
    "JAX, jet": ("jax", "taylor", 12),
}
ORDERS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12)


def measure(library, spelling, highest):
    """Run in a process of its own: the time and the result at each order."""
    ad, records = libraries.LIBRARIES[library](), {}
    for order in (order for order in ORDERS if order <= highest):
        args, spellings = workloads.sixth_derivative(ad, order=order)
        call = ad.prepare("orders", spellings[spelling], args)
        result = leaves(call())
        records[order] = seconds_per_call(call, 0.3), result
    return records


def plot(lines, path):
    import matplotlib.pyplot as plt

    figure, panel = plt.subplots(figsize=(6.5, 4), layout="constrained")
    for name, records in lines.items():
        panel.semilogy(list(records), [1e3 * t for t, _ in records.values()], "o-", label=name)
    panel.set(xlabel="order", ylabel="ms for 4,096 points", xticks=ORDERS)
    panel.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot")
    options, lines = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as os.environ["GRAPHC_CACHE_DIR"]:
        for name, line in LINES.items():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                lines[name] = pool.apply(measure, line)
    ours = lines["graphc, nested grad"]
    for name, records in lines.items():
        agrees = all(error(result, ours[order][1]) < 1e-9 for order, (_, result) in records.items())
        times = "  ".join(f"{order}: {1e3 * t:.2f}" for order, (t, _) in records.items())
        print(f"{name:20} ms  {times}{'' if agrees else '   RESULTS DIFFER'}")
    if options.plot:
        plot(lines, options.plot)


if __name__ == "__main__":
    main()
