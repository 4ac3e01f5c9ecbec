"""Check the workloads on a GPU against target "c", and time them beside JAX and torch.compile.

    gpu.py [WORKLOAD ...] [--libraries graphc jax torch.compile] [--out gpu.jsonl]
    gpu.py --check [WORKLOAD ...]      graphc alone, at small sizes, with no times

It ends within its budget, and takes the most telling workloads first. Each figure is added to a
file as soon as it is known, as a line of JSON that names the card. Each library has one process.

Arguments and results stay on the device. "of copy" sets their bytes, over the time of a call,
against the bandwidth of a plain copy on the same card.
"""

import argparse
import collections
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import gpu_runs
import workloads
from workers import Failed, Worker

# In order of worth: sizes for --check, and sizes that fill a GPU and do not fit in its cache.
SIZES = {
    "broadcast_grad": ({"rows": 70, "columns": 512}, {"rows": 1 << 17}),
    "burgers": ({"n": 100}, {"n": 1 << 18}),
    "element_hessians": ({"n": 100}, {"n": 1 << 19}),
    "ensemble_fit": ({"n": 8, "rtol": 1e-6}, {"n": 1 << 16}),
    "ode_batch": ({"steps": 5, "n": 40}, {"n": 100_000}),
    "wide_mlp": ({"n": 40, "sizes": (150, 130, 130, 10)}, {"n": 1 << 13}),
    "gaussian_process": ({"n": 40}, {}),
    "tiny_hessian": ({}, {}),
    "pair_forces": ({"n": 70}, {"n": 1 << 13}),
    "spring_forces": ({"n": 500, "nodes": 60}, {"n": 1 << 22, "nodes": 1 << 19}),
    "adam_step": ({}, {}),
    "mixture": ({"n": 300}, {"n": 1 << 21}),
    "rosenbrock": ({"n": 1000}, {"n": 1 << 24}),
    "logsigmoid_hvp": ({"n": 3001}, {"n": 1 << 24}),
    "gradient_in_loss": ({"n": 100}, {"n": 1 << 19}),
    "laplacian": ({"n": 10}, {"n": 1 << 15}),
    "score_matching": ({"n": 40}, {"n": 1 << 16}),
    "kdv": ({"n": 100}, {"n": 1 << 18}),
    "sixth_derivative": ({"n": 100}, {"n": 1 << 17}),
    "ode_hessian": ({"steps": 10}, {}),
}
LEADING = 4  # the workloads after these go to torch.compile last, since it compiles for so long


class Bench:
    """The processes, the time that is left, and the figures so far."""

    def __init__(self, options, folder):
        self._options, self._folder = options, Path(folder)
        self._deadline = time.monotonic() + options.budget
        self._workers = collections.defaultdict(Worker)
        self._moved = {}  # by workload, the bytes of its arguments and results
        self._card = self._bandwidth = None
        self.rows = []

    @property
    def seconds_left(self):
        return self._deadline - time.monotonic()

    def close(self):
        for worker in self._workers.values():
            worker.close()

    def open_card(self):
        self._card, self._bandwidth = self._call("graphc", gpu_runs.card_and_bandwidth)
        print(f"{self._card}: a copy moves {self._bandwidth / 1e9:.0f} GB/s", flush=True)
        self._write({"copy_bytes_per_second": self._bandwidth})

    def check(self, name, library):
        row = {"workload": name, "library": library, "spelling": "plain"}
        self._note(row, lambda: self._call(library, gpu_runs.check, name, sizes_of(name)[0]))

    def time(self, name, library):
        small, large = sizes_of(name)
        row = {"workload": name, "library": library, "spelling": "plain", "sizes": large}
        try:
            spellings = self._call(library, gpu_runs.spellings_of, library, name, small)
            if name not in self._moved:
                job = gpu_runs.save_reference, name, large, self._folder / name
                self._moved[name] = self._call("graphc", *job)
        except Failed as failure:
            self._add(row | {"problem": str(failure)})
            return
        for spelling in spellings:
            own = row | {"spelling": spelling}
            self._note(own, lambda own=own: self._measured(**own))

    def _measured(self, workload, library, spelling, sizes):
        job = gpu_runs.measure, library, workload, sizes, spelling, self._folder / workload
        if figures := self._call(library, *job):
            figures["of_copy"] = self._moved[workload] / self._bandwidth / figures["seconds"]
        return figures

    def _call(self, library, *job):
        if self.seconds_left <= 0:
            raise Failed("out of time")
        return self._workers[library].call(min(self._options.timeout, self.seconds_left), *job)

    def _note(self, row, figures_of):
        try:
            figures = figures_of()
        except Failed as failure:
            figures = {"problem": str(failure)}
        if figures:
            self._add(row | figures)

    def _add(self, row):
        self.rows.append(row)
        print(described(row), flush=True)
        if not self._options.check:
            self._write(row)

    def _write(self, row):
        with self._options.out.open("a") as file:
            print(json.dumps({"card": self._card, **row}), file=file)


def sizes_of(name):
    return SIZES.get(name, ({}, {}))


def in_order(names, libraries):
    """The pairs of a workload and a library, so that a run that is cut short loses the least."""
    pairs = [(name, library) for name in names for library in libraries]
    return sorted(pairs, key=lambda x: x[1] == "torch.compile" and x[0] not in names[:LEADING])


def described(row):
    text = f"{row['workload']:18}{row['library']:15}{row['spelling']:9}"
    if "problem" in row:
        return text + row["problem"]
    if "seconds" in row:
        text += f"{row['seconds'] * 1e6:11.1f} us{row['of_copy']:8.1%} of copy   "
    text += "agrees" if row["agrees"] else "WRONG RESULT"
    return text if row["launches"] is None else f"{text}   launches: {row['launches']}"


def speedups(rows):
    """By workload, the fastest peer's time over graphc's. Only right results count."""
    best = collections.defaultdict(dict)
    for row in (row for row in rows if row.get("agrees")):
        own, is_ours = best[row["workload"]], row["library"] == "graphc"
        own[is_ours] = min(row["seconds"], own.get(is_ours, row["seconds"]))
    return {name: own[False] / own[True] for name, own in best.items() if len(own) == 2}


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    every = list(gpu_runs.RUNNERS)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=list(SIZES))
    parser.add_argument("--libraries", nargs="+", choices=every, default=every)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--budget", type=float, default=580, help="seconds for the whole run")
    parser.add_argument("--timeout", type=float, default=75, help="seconds for one figure")
    parser.add_argument("--out", type=Path, default="gpu.jsonl", help="figures are added to this")
    options = parser.parse_args()
    if unknown := set(options.names).difference(workloads.WORKLOADS):
        parser.error(f"no workload {min(unknown)}; there are {', '.join(workloads.WORKLOADS)}")
    return options


def run(bench, options):
    """Gives whether graphc was right wherever it was tried. A check must try everything."""
    if not options.check:
        bench.open_card()
    left = collections.deque(
        in_order(options.names, ["graphc"] if options.check else options.libraries)
    )
    while left and bench.seconds_left > 0:
        (bench.check if options.check else bench.time)(*left.popleft())
    if left:
        print("The budget has left no time for", ", ".join(f"{x} ({y})" for x, y in left))
    for name, ratio in ({} if options.check else speedups(bench.rows)).items():
        print(f"{name}: graphc is {ratio:.2f} times as fast as the fastest peer")
    is_right = all(row.get("agrees") for row in bench.rows if row["library"] == "graphc")
    return is_right and not (options.check and left)


def main():
    options = parse_options()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the card's memory
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, folder)
        try:
            return 0 if run(bench, options) else 1
        except Failed as failure:
            return str(failure)
        finally:
            bench.close()


if __name__ == "__main__":
    sys.exit(main())
