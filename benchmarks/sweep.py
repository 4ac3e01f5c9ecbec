#!/usr/bin/env python3
"""Look for cliffs: one loss over many widths, row counts, dtypes and activations, beside JAX.

    sweep.py [--widths 8 20 ...] [--rows 1 100 ...] [--plot docs/sweep.png]

The loss holds the input gradient of a 2-w-w-1 network, and its parameter gradient is timed. The
activations take turns across the grid. JAX keeps the better of its two spellings.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time

import numpy as np

import libraries
from compare import error, leaves, seconds_per_call
from workloads import along, layers, mlp, normal

ACTIVATIONS = ["tanh", "sigmoid", "sin", "log_sigmoid"]
DTYPES = ["float32", "float64"]


def spellings(ad, activation):
    def loss(slope):
        def f(params, x):
            def net(x):
                return mlp(params, x, getattr(ad, activation))[:, 0]

            return ad.mean(slope(net, x) ** 2 + net(x) ** 2)

        return ad.value_and_grad(f)

    return [
        loss(lambda net, x: ad.sum(ad.grad(lambda s: ad.sum(net(s)))(x), 1)),
        loss(lambda net, x: along(ad, net, ad.ones_like(x))(x)),
    ]


def measure(library, cases):
    """Run in a process of its own: the time and the result of each case."""
    ad, records = libraries.LIBRARIES[library](), []
    for dtype, width, rows, activation in cases:
        args = layers((2, width, width, 1), dtype), normal(0, (rows, 2), dtype)
        times = []
        for f in spellings(ad, activation)[: 1 if library == "graphc" else None]:
            call = ad.prepare("sweep", f, args)
            start = time.perf_counter()
            result = leaves(call())
            is_long = time.perf_counter() - start > 2
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start if is_long else seconds_per_call(call, 0.15))
        records.append((min(times), result))
    return records


def plot(ratios, options):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    colours = plt.cm.viridis(np.linspace(0, 0.9, len(options.widths)))
    for panel, dtype in zip(panels, DTYPES, strict=True):
        for width, colour in zip(options.widths, colours, strict=True):
            line = [ratios[dtype, width, rows] for rows in options.rows]
            panel.loglog(options.rows, line, "o-", color=colour, label=str(width))
        panel.axhline(1, color="black", linewidth=0.8)
        panel.set(title=dtype, xlabel="rows")
        panel.set_yticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    panels[0].set_ylabel("JAX's time / graphc's")
    figure.legend(*panels[0].get_legend_handles_labels(), title="width", loc="outside right")
    figure.savefig(options.plot, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", nargs="+", type=int, default=[8, 13, 20, 33, 64, 127, 255, 512])
    parser.add_argument("--rows", nargs="+", type=int, default=[10**k for k in range(6)])
    parser.add_argument("--plot")
    options = parser.parse_args()
    grid = itertools.product(*map(enumerate, (DTYPES, options.widths, options.rows)))
    cases = [(d, w, n, ACTIVATIONS[(i + j + k) % 4]) for (i, d), (j, w), (k, n) in grid]

    records = {}
    with tempfile.TemporaryDirectory() as os.environ["GRAPHC_CACHE_DIR"]:
        for library in ("jax", "graphc"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                records[library] = pool.apply(measure, (library, cases))
    ratios = {}
    for case, (theirs, want), (ours, got) in zip(cases, *records.values(), strict=True):
        agrees = error(got, want) < (1e-3 if case[0] == "float32" else 1e-9)
        ratios[case[:3]] = theirs / ours if agrees else np.nan
        print(
            "{} width {:3} rows {:6} {:11}".format(*case),
            f"graphc {ours * 1e6:10.1f} us  jax {theirs * 1e6:10.1f} us  {theirs / ours:5.2f}x",
            "" if agrees else "WRONG RESULT",
        )
    print(f"least {min(ratios.values()):.2f}x, median {statistics.median(ratios.values()):.2f}x")
    if options.plot:
        plot(ratios, options)


if __name__ == "__main__":
    main()
