"""Check every workload on the GPU against target "c", and time it beside JAX and torch.compile.

    gpu.py [WORKLOAD ...] [--libraries graphc jax torch.compile]
    gpu.py --check [WORKLOAD ...]      graphc alone, at small sizes, with no times

Arguments and results stay on the device. A time is the median, by device events, over runs of
back-to-back calls. "of copy" sets the bytes of the arguments and results, over that time, against
the bandwidth of a plain copy on the same card. Each library runs in a process of its own.
"""

import argparse
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import graphc as gc
import libraries
import workloads
from compare import error, leaves
from graphc_runtime.cuda import driver
from graphc_runtime.cuda.device import open_device

# Sizes for --check, and sizes that fill a GPU and do not fit in its cache.
SIZES = {
    "rosenbrock": ({"n": 1000}, {"n": 1 << 24}),
    "broadcast_grad": ({"rows": 70, "columns": 512}, {"rows": 1 << 17}),
    "logsigmoid_hvp": ({"n": 3001}, {"n": 1 << 24}),
    "gradient_in_loss": ({"n": 100}, {"n": 1 << 19}),
    "burgers": ({"n": 100}, {"n": 1 << 18}),
    "sixth_derivative": ({"n": 100}, {"n": 1 << 17}),
    "laplacian": ({"n": 10}, {"n": 1 << 15}),
    "kdv": ({"n": 100}, {"n": 1 << 18}),
    "score_matching": ({"n": 40}, {"n": 1 << 16}),
    "element_hessians": ({"n": 100}, {"n": 1 << 19}),
    "ode_batch": ({"steps": 5, "n": 40}, {"n": 100_000}),
    "ode_hessian": ({"steps": 10}, {}),
    "wide_mlp": ({"n": 40, "sizes": (150, 130, 130, 10)}, {"n": 1 << 13}),
    "gaussian_process": ({"n": 40}, {}),
    "mixture": ({"n": 300}, {"n": 1 << 21}),
    "pair_forces": ({"n": 70}, {"n": 1 << 13}),
    "spring_forces": ({"n": 500, "nodes": 60}, {"n": 1 << 22, "nodes": 1 << 19}),
}
COPY_BYTES = 1 << 29


def on_graphc(f, args):
    """Each of these gives a call, a way to wait for its result, and a way to fetch a leaf."""
    compiled, args = gc.jit(f, "cuda"), gc.to_device(args)
    return lambda: compiled(*args), None, np.asarray


def on_jax(f, args):
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")  # float32, as for the others
    compiled, args = jax.jit(f), jax.device_put(args, jax.devices("gpu")[0])
    return lambda: compiled(*args), jax.block_until_ready, np.asarray


def on_torch(f, args):
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    torch.set_default_device("cuda")
    args = gc.tree_map(torch.as_tensor, args)
    compiled = torch.compile(make_fx(lambda *a: f(*a))(*args), fullgraph=True, dynamic=False)
    return lambda: compiled(*args), None, lambda tensor: tensor.cpu().numpy()


RUNNERS = {"graphc": on_graphc, "jax": on_jax, "torch.compile": on_torch}


def seconds_per_call(call, wait=None):
    """The events are on the default stream; a library that works on another must `wait`."""
    device = open_device(0)

    def seconds(repeats):
        start, end = device.pycuda.Event(), device.pycuda.Event()
        start.record()
        for _ in range(repeats):
            result = call()
        if wait:
            wait(result)
        end.record().synchronize()
        return end.time_since(start) / 1000 / repeats

    with device:
        repeats = int(np.clip(0.05 / max(seconds(3), 1e-6), 1, 200))
        return statistics.median(seconds(repeats) for _ in range(9))


def card_and_bandwidth():
    """Bytes read and written in a second, by a copy within the device."""
    device = open_device(0)
    with device:
        source, target = (device.pool.take(COPY_BYTES, "copy") for _ in range(2))
    copy = device.pycuda.memcpy_dtod
    seconds = seconds_per_call(lambda: copy(target.address, source.address, COPY_BYTES))
    return driver.card(0).name(), 2 * COPY_BYTES / seconds


def build(library, name, sizes):
    return workloads.WORKLOADS[name](libraries.LIBRARIES[library](), **sizes)


def reference(name, sizes):
    """The results on target "c", and the bytes of these and the arguments; None if it has none."""
    try:
        args, spellings = build("graphc", name, sizes)
        results = leaves(gc.jit(spellings["plain"], "c")(*args))
    except (AttributeError, gc.UnsupportedError) as missing:
        print(f"{name}: skipped, as it does not run on target 'c': {missing}")
        return None
    return results, sum(x.nbytes for x in [*workloads.flatten(args), *results])


def agrees(results, expected):
    return error(results, expected) < (1e-3 if expected[0].dtype == np.float32 else 1e-9)


def check(name, sizes, expected):
    """Whether graphc is right, from arguments on the host and on the device."""
    args, spellings = build("graphc", name, sizes)
    f = gc.jit(spellings["plain"], "cuda").compile(*args)
    is_right = all(agrees(leaves(f(*each)), expected) for each in (args, gc.to_device(args)))
    print(f"{name:18}{f.stats.kernels:3} launches   {'agrees' if is_right else 'WRONG RESULT'}")
    return is_right


def spellings_of(library, name):
    """graphc is timed on the spelling that a user writes first, and a peer on all."""
    return ["plain"] if library == "graphc" else list(build(library, name, sizes_of(name, True))[1])


def measure(library, name, sizes, spelling):
    args, spellings = build(library, name, sizes)
    call, wait, fetch = RUNNERS[library](spellings[spelling], args)
    results = leaves(list(map(fetch, workloads.flatten(call()))))
    return results, seconds_per_call(call, wait)


def in_child(function, *args):
    """So that no library holds the device's memory while another runs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def attempt(function, library, *args):
    """In a child; None, after printing why, if the library fails."""
    try:
        return in_child(function, library, *args)
    except Exception as failure:
        print(f"  {library}: {type(failure).__name__}: {str(failure).strip()[:160]}")
        return None


def compare(name, sizes, expected, copy_seconds, chosen):
    """Print one workload's rows. Gives whether graphc, if it was chosen, is right."""
    print(name, sizes or "", flush=True)
    best = {}
    for library in chosen:
        for spelling in attempt(spellings_of, library, name) or []:
            if measured := attempt(measure, library, name, sizes, spelling):
                results, seconds = measured
                is_right = agrees(results, expected)
                if is_right:
                    best[library] = min(seconds, best.get(library, seconds))
                print(
                    f"  {library:14}{spelling:9}{seconds * 1e6:11.1f} us"
                    f"{copy_seconds / seconds:7.1%} of copy{'' if is_right else '   WRONG RESULT'}"
                )
    ours = best.pop("graphc", None)
    if ours and best:
        print(f"  graphc is {min(best.values()) / ours:.2f} times as fast as the fastest peer")
    return ours is not None or "graphc" not in chosen


def sizes_of(name, is_small):
    small, large = SIZES.get(name, ({}, {}))
    return small if is_small else large


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--libraries", nargs="+", choices=RUNNERS, default=list(RUNNERS))
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names).difference(workloads.WORKLOADS):
        parser.error(f"no workload {min(unknown)}; there are {', '.join(workloads.WORKLOADS)}")
    return options


def main():
    options, outcomes = parse_options(), []
    if not options.check:
        card, bandwidth = in_child(card_and_bandwidth)
        print(f"{card}: a copy moves {bandwidth / 1e9:.0f} GB/s")
    for name in options.names or workloads.WORKLOADS:
        sizes = sizes_of(name, options.check)
        if known := reference(name, sizes):
            expected, moved = known
            if options.check:
                outcomes.append(check(name, sizes, expected))
            else:
                outcomes.append(
                    compare(name, sizes, expected, moved / bandwidth, options.libraries)
                )
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except gc.DeviceError as problem:
        sys.exit(problem.message)
