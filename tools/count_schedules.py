"""Count, without a GPU, what decides how well CUDA programs can run on an H100.

    python tools/count_schedules.py [--machine-code] [NAME ...]

The programs are the workloads of benchmarks/gpu.py at its sizes, and single large operations. All
are counted with graphc's own routines, as if NVIDIA's libraries were not installed. The machine
code needs nvcc.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import graphc as gc
from graphc.loops import program
from graphc.loops.program import Kernel, Loop, Role, Space, Store
from graphc.schedule.phases import is_phased
from graphc_runtime.sizes import estimate

sys.path += [str(Path(__file__).parent), str(Path(__file__).parents[1] / "benchmarks")]

import sass

import gpu
import libraries
import workloads

LARGE = 4_000_000  # operations or elements, from which a kernel ought to fill the device

LONG, SIDE = (1 << 22,), (1000, 1000)
OPERATIONS = {
    "cumsum": (np.cumsum, LONG),
    "cumprod's gradient": (gc.grad(lambda x: np.cumprod(x).sum()), LONG),
    "sort": (np.sort, LONG),
    "argmax": (np.argmax, LONG),
    "fft": (np.fft.rfft, LONG),
    "fft2": (np.fft.rfft2, (2048, 2048)),
    "column sums": (lambda a: a.sum(0), (64, 1 << 18)),
    "row sums": (lambda a: a.sum(1), (64, 1 << 18)),
    "few long rows": (lambda a: np.tanh(a) * a[:, :1], (32, 1 << 18)),
    "transpose": (lambda a: a.T + 1, (4096, 4096)),
    "matrix by vector": (lambda a: a @ a[0], (4096, 4096)),
    "vector by matrix": (lambda a: a[0] @ a, (4096, 4096)),
    "product": (lambda a: a @ a, SIDE),
    "long product": (lambda a: a.T @ a, (8192, 256)),
    "cholesky": (np.linalg.cholesky, SIDE),
    "solve": (lambda a: np.linalg.solve(a, a[0]), SIDE),
    "inverse": (np.linalg.inv, SIDE),
    "qr": (np.linalg.qr, SIDE),
    "eigh": (np.linalg.eigh, SIDE),
    "svd": (np.linalg.svd, SIDE),
}


class PlanCounts(NamedTuple):
    launches: int | None  # in one call; None if values decide
    fewest_blocks: int | None  # that any large operation can use
    strided_stores: int  # to results, in which neighbouring threads are not neighbours in memory
    spilled_scratch: int  # bytes for each block


class CodeCounts(NamedTuple):
    multiply_adds_per_load: float | None  # the fewest, in any loop of a matrix product
    barriers_in_loops: int  # the most, in any innermost loop that is not a product's
    register_spills: int  # instructions that load from local memory, or store to it


def compiled(name: str) -> gc.Compiled:
    if name in OPERATIONS:
        f, shape = OPERATIONS[name]
        return gc.jit(f, "cuda").compile(gc.input("a", shape))
    ad = libraries.LIBRARIES["graphc"]()
    args, spellings = workloads.WORKLOADS[name](ad, **gpu.SIZES[name][1])
    return gc.jit(spellings["plain"], "cuda").compile(*args)


def plan_counts(f: gc.Compiled) -> PlanCounts:
    plan = f._target.plan.with_libraries(lambda _: False)
    kernels = list(_own_kernels(f._target.program.order))
    blocks = [_blocks(kernel, kernels) for kernel in kernels if _size(kernel) >= LARGE]
    return PlanCounts(
        plan.count(plan.order),
        min(blocks, default=None),
        sum(map(_strided_stores, kernels)),
        max(estimate(kernel.spill_bytes) for kernel in kernels),
    )


def code_counts(f: gc.Compiled) -> CodeCounts:
    kernels = sass.kernels(f.source).values()
    products = [loop.multiply_adds_per_load for kernel in kernels for loop in kernel.products]
    others = [loop.barriers for kernel in kernels if not kernel.products for loop in kernel.loops]
    spills = sum(kernel.total.local_loads + kernel.total.local_stores for kernel in kernels)
    return CodeCounts(round(min(products), 2) if products else None, max(others, default=0), spills)


def _own_kernels(order: list[program.Item]) -> Iterator[Kernel]:
    every = list(program.items(order))
    delegates = (item for item in every if isinstance(item, program.Delegate))
    unused = {x for item in delegates for x in item.commands if isinstance(x, Kernel)}
    return (item for item in every if isinstance(item, Kernel) and item not in unused)


def _size(kernel: Kernel) -> int:
    """From the graph, and not from what the schedule says of itself."""
    return sum(estimate(comp.work) for comp in kernel.region.comps)


def _blocks(kernel: Kernel, kernels: list[Kernel]) -> int:
    """A routine in phases counts by the widest of its innermost steps, which does its main work."""
    operation = kernel.region.comps[0]
    if not is_phased(operation.node):
        return estimate(kernel.tasks)
    return max((x.depth, estimate(x.tasks)) for x in kernels if x.region.comps[0] is operation)[1]


def _strided_stores(kernel: Kernel) -> int:
    every = (x for stage in kernel.all_stages for x in program.statements(stage.body))
    loops = (x for x in every if isinstance(x, Loop) and x.role in (Role.LANES, Role.EXACT_LANES))
    stores = (x for loop in loops for x in program.statements(loop.body) if isinstance(x, Store))
    places = (x.access for x in stores if x.access.buffer.space is Space.RESULT)
    return sum(access.stride not in (-1, 0, 1) for access in places)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=[*gpu.SIZES, *OPERATIONS])
    parser.add_argument("--machine-code", action="store_true")
    options = parser.parse_args()
    columns = PlanCounts._fields + CodeCounts._fields * options.machine_code
    print("| Program |", " | ".join(name.replace("_", " ") for name in columns), "|")
    for name in options.names:
        f = compiled(name)
        counts = plan_counts(f) + (code_counts(f) if options.machine_code else ())
        cells = ("" if x is None else f"{x:,}" for x in counts)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
