"""Time graphc beside its peers, after checking that they compute the same thing.

    compare.py [WORKLOAD ...] [--libraries graphc jax ...] [--rounds 2] [--size n=100] [--json F]

Each library runs in a process of its own, in turn, so that no idle thread pool slows another.
"first" is the time from an empty cache to the first result; "call" is the median of warm calls.
"""

import argparse
import ast
import contextlib
import importlib
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import libraries
import workloads
from science import SAMPLED

# The modules that add to `workloads.WORKLOADS`.
COLLECTIONS = ["science", "gradbench", "control", "meshes", "equations"]


def leaves(tree):
    return [np.array(leaf).ravel() for leaf in workloads.flatten(tree)]


def seconds_per_call(call, budget=1.0):
    start = time.perf_counter()
    call()
    repeats = max(1, int(0.005 / (time.perf_counter() - start)))
    samples = []
    while len(samples) < 5 or time.perf_counter() - start < budget:
        before = time.perf_counter()
        for _ in range(repeats):
            call()
        samples.append((time.perf_counter() - before) / repeats)
    return statistics.median(samples)


def measure(library, name, sizes):
    """Run in the child process: a record for each spelling that this library is timed on."""
    ad = libraries.LIBRARIES[library]()
    args, spellings = workloads.WORKLOADS[name](ad, **sizes)
    for spelling in ["plain"] if library in ("graphc", "casadi") else spellings:
        start = time.perf_counter()
        try:
            call = ad.prepare(name, spellings[spelling], args)
            result = leaves(call())
        except libraries.Unsupported:
            continue
        except Exception as error:  # another spelling may still work
            print(f"{spelling}: {type(error).__name__}: {error}".splitlines()[0])
            continue
        first = time.perf_counter() - start
        yield {
            "spelling": spelling,
            "first": first,
            "call": seconds_per_call(call),
            "result": result,
        }


def run(library, name, options):
    """The records of one child process, which starts with empty caches. A failure is printed."""
    with tempfile.TemporaryDirectory() as folder:
        records = Path(folder, "records")
        kept = options.keep or folder
        caches = {
            "GRAPHC_CACHE_DIR": f"{folder}/graphc",
            "TORCHINDUCTOR_CACHE_DIR": f"{kept}/torch",
        }
        caches["PYTENSOR_FLAGS"] = f"base_compiledir={kept}/pytensor"
        env = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")} | caches
        command = [sys.executable, __file__, name, "--child", library, str(records)]
        command += ["--size", *options.size] + (["--more", options.more] if options.more else [])
        try:
            child = subprocess.run(
                command, env=env, capture_output=True, text=True, timeout=options.timeout
            )
            trouble = child.returncode and (child.stderr.strip().splitlines() or ["crashed"])[-1]
            trouble = trouble or " ".join(child.stdout.split())
        except subprocess.TimeoutExpired:
            trouble = f"not finished in {options.timeout} s"
        if trouble:
            print(f"  {library}: {trouble[:160]}")
        return pickle.loads(records.read_bytes()) if records.exists() else []


def error(result, reference):
    """The worst relative error of any result; infinite where the shapes differ or one is NaN."""
    if [a.shape for a in result] != [b.shape for b in reference]:
        return np.inf
    pairs = zip(result, reference, strict=True)
    errors = [np.linalg.norm(a - b) / (np.linalg.norm(b) or 1) for a, b in pairs]
    return np.inf if np.isnan(errors).any() else max(errors)


def standard_errors(result, reference):
    """By how many the mean or the mean square of any result's samples differs, at worst."""
    if [a.shape for a in result] != [b.shape for b in reference]:
        return np.inf
    pairs = [(a**k, b**k) for a, b in zip(result, reference, strict=True) for k in (1, 2)]
    # The reference alone sets the scale, so that wild samples cannot excuse themselves.
    return np.max([abs(a.mean() - b.mean()) / np.sqrt(2 * b.var() / len(b)) for a, b in pairs])


def agrees(name, result, reference):
    if name in SAMPLED:
        return bool(standard_errors(result, reference) < 4.5)
    return bool(error(result, reference) < (1e-3 if reference[0].dtype == np.float32 else 1e-9))


def compare(name, options):
    """Print one workload's rows and return them, the fastest round of each."""
    print(name, flush=True)
    rows, reference = {}, None
    for _ in range(options.rounds):
        for library in sorted(options.libraries, key=lambda library: library == "graphc"):
            for record in run(library, name, options):
                result = record.pop("result")
                reference = reference or result
                record |= {"library": library, "agrees": agrees(name, result, reference)}
                key = library, record["spelling"]
                if key not in rows or record["call"] < rows[key]["call"] or not record["agrees"]:
                    rows[key] = record
    for row in rows.values():
        print(
            f"  {row['library']:14}{row['spelling']:13}call {row['call'] * 1e6:11.1f} us"
            f"   first {row['first']:6.2f} s{'' if row['agrees'] else '   WRONG RESULT'}"
        )
    return list(rows.values())


def speedup(rows):
    """The fastest peer's time over graphc's; 0 where graphc gave no result, or a wrong one."""
    ours = [row["call"] for row in rows if row["library"] == "graphc" and row["agrees"]]
    peers = [row["call"] for row in rows if row["library"] != "graphc" and row["agrees"]]
    return min(peers) / ours[0] if ours and peers else 0.0


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--libraries", nargs="+", default=list(libraries.LIBRARIES))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--size", nargs="*", default=[], metavar="NAME=VALUE")
    parser.add_argument("--timeout", type=int, default=300, help="seconds for one process")
    parser.add_argument("--more", metavar="MODULE", help="a module that adds workloads")
    parser.add_argument(
        "--keep", metavar="FOLDER", help="for torch.compile's and PyTensor's caches"
    )
    parser.add_argument("--json", type=Path)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    return parser.parse_args()


def run_as_child(options):
    """Save after each spelling, so that one that fails does not lose those before it."""
    library, path = options.child
    sizes = {k: ast.literal_eval(v) for k, v in (s.split("=") for s in options.size)}
    records = []
    with contextlib.suppress(libraries.Unsupported):
        for record in measure(library, options.names[0], sizes):
            records.append(record)
            Path(path).write_bytes(pickle.dumps(records))


def main():
    options = parse_options()
    for module in filter(None, [*COLLECTIONS, options.more]):
        importlib.import_module(module)
    if options.child:
        run_as_child(options)
        return
    table = {}
    for name in options.names or workloads.WORKLOADS:
        rows = compare(name, options)
        table[name] = {"rows": rows, "speedup": speedup(rows)}
        if speedup(rows):
            print(f"  graphc is {speedup(rows):.2f} times as fast as the fastest peer")
        elif "graphc" in options.libraries and all(row["library"] != "graphc" for row in rows):
            print("  graphc cannot run this workload")
    if options.json:
        options.json.write_text(json.dumps(table, indent=1))


if __name__ == "__main__":
    main()
