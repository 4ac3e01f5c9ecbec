"""The long run of random programs. From the repository's root:

    PYTHONPATH=tests python -m random_graphs c=1000 sanitised+clang+fine=200

Each argument joins names from `runs.CHANGES`, and gives a number of different programs. A program
that fails is printed as a Python function, and the run goes on.
"""

import argparse
import gc
import hashlib
import itertools
import sys
import traceback
from collections import Counter
from pathlib import Path

from random_graphs.runs import batches, check, draw, named, shrink

AT_ONCE = 100  # programs from one seed


def main():
    options = _options()
    gc.set_threshold(100_000)  # graphs are many small objects, with few cycles
    wanted = dict(options.runs)
    tallies = {name: Counter() for name in wanted}
    seen = set(options.seen.read_text().split() if options.seen and options.seen.exists() else ())
    for seed in itertools.count(options.seed):
        # They take turns, so that a run that is stopped has some of each.
        name = min(wanted, key=lambda name: tallies[name]["programs"] / wanted[name])
        setting, tally = named(name), tallies[name]
        if tally["programs"] == wanted[name]:
            break
        drawn = {_digest(x): x for x in draw(seed, AT_ONCE, setting)}
        fresh = [key for key in drawn if key not in seen][: wanted[name] - tally["programs"]]
        for batch in batches([drawn[key] for key in fresh], setting):
            found = _outcomes(batch, setting)
            if found["failed"] and options.shrink:
                shrink(seed, AT_ONCE, batch, setting)
            tally.update(found, programs=len(batch))
        seen.update(fresh)
        if options.seen:
            options.seen.write_text("\n".join(seen))
        print(f"seed {seed}, {name}: {dict(tally)}", flush=True)
    return any(tally["failed"] for tally in tallies.values())


def _options():
    def run(text):
        name, count = text.split("=")
        try:
            named(name)
        except KeyError as error:
            raise argparse.ArgumentTypeError(f"no setting is named {error}") from None
        if int(count) < 1:
            raise ValueError(count)
        return name, int(count)

    parser = argparse.ArgumentParser(description="Check random programs against NumPy.")
    parser.add_argument("runs", nargs="+", type=run, metavar="setting=count")
    parser.add_argument("--seed", type=int, default=1000, help="the first of those used in turn")
    parser.add_argument("--seen", type=Path, help="a file of programs to leave out, and to add to")
    parser.add_argument("--shrink", action="store_true", help="stop at a failure, and shorten it")
    return parser.parse_args()


def _digest(program):
    """The same for programs that differ only in their arguments' values or their derivatives."""
    return hashlib.sha256(repr((program.inputs, program.body)).encode()).hexdigest()[:16]


def _outcomes(batch, setting):
    """Counts of the excuses and the failures. A batch that fails is halved to find the cause."""
    try:
        return check(batch, setting)
    except Exception:
        report = traceback.format_exc()
    middle = len(batch) // 2
    halves = [batch[:middle], batch[middle:]] if middle else []
    found = sum((_outcomes(half, setting) for half in halves), Counter())
    if not found["failed"]:
        print("Failed:", *map(repr, batch), report, sep="\n", flush=True)
        found["failed"] = len(batch)
    return found


sys.exit(main())
