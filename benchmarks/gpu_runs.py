"""What `gpu.py` has each library do, in that library's own process.

Each library queues its work on streams of its own, which another's events would not see. So a time
is the host's, over many calls back to back, from an idle device until it is idle again.
"""

import pickle
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import equations  # noqa: F401, which adds ensemble_fit
import graphc as gc
import libraries
import workloads
from compare import agrees, leaves
from graphc_runtime.cuda import driver
from graphc_runtime.cuda.device import open_device

COPY_BYTES = 1 << 29
SAMPLES, SAMPLE_SECONDS, MOST_CALLS = 7, 0.05, 2000


class Prepared(NamedTuple):
    call: Callable  # queues the work, and gives its results
    wait: Callable  # given the last call's results, returns when all calls are done
    fetch: Callable = np.asarray  # copies one array to the host
    launches: Callable = lambda: None


def on_graphc(ad, name, f, args):
    compiled, args = gc.jit(f, "cuda").compile(*args), gc.to_device(args)
    return Prepared(lambda: compiled(*args), _idle, launches=lambda: compiled.stats.get("launches"))


def on_jax(ad, name, f, args):
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")  # float32, as for the others
    compiled, args = jax.jit(f), jax.device_put(args, jax.devices("gpu")[0])
    return Prepared(lambda: compiled(*args), jax.block_until_ready)


def on_torch(ad, name, f, args):
    import torch

    torch.compiler.reset()  # or it would stop compiling after a few functions
    torch.cuda.empty_cache()
    with torch.device("cuda"):
        call = ad.prepare(name, f, args)
    return Prepared(call, lambda _: torch.cuda.synchronize(), lambda x: x.cpu().numpy())


RUNNERS = {"graphc": on_graphc, "jax": on_jax, "torch.compile": on_torch}


def seconds_per_call(call, wait):
    def seconds(repeats):
        start = time.perf_counter()
        for _ in range(repeats):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / repeats

    seconds(2)  # a library may still tune or record its work in the first calls
    repeats = int(np.clip(SAMPLE_SECONDS / seconds(2), 1, MOST_CALLS))
    return statistics.median(seconds(repeats) for _ in range(SAMPLES))


def card_and_bandwidth(size=COPY_BYTES):
    """The card's name, and the bytes that a copy within it reads and writes in a second."""
    device = open_device(0)
    with device:
        source, target = (device.pycuda.mem_alloc(size) for _ in range(2))
        device.pycuda.memset_d8(source, 1, size)
        seconds = seconds_per_call(lambda: device.pycuda.memcpy_dtod(target, source, size), _idle)
        source.free(), target.free()
    return driver.card(0).name(), 2 * size / seconds


def save_reference(name, sizes, path):
    """Writes the results on target "c". Gives the bytes of these and of the arguments."""
    args, spellings = workloads.WORKLOADS[name](libraries.graphc(), **sizes)
    results = leaves(gc.jit(spellings["plain"], "c")(*args))
    Path(path).write_bytes(pickle.dumps(results))
    return sum(x.nbytes for x in [*workloads.flatten(args), *results])


def check(name, sizes):
    """Whether graphc is right, from arguments on the host and on the device; and its launches."""
    args, spellings = workloads.WORKLOADS[name](libraries.graphc(), **sizes)
    expected = leaves(gc.jit(spellings["plain"], "c")(*args))
    f = gc.jit(spellings["plain"], "cuda").compile(*args)
    is_right = all(agrees(name, leaves(f(*each)), expected) for each in (args, gc.to_device(args)))
    return {"agrees": is_right, "launches": f.stats["launches"]}


def spellings_of(library, name, sizes):
    """graphc is timed on the spelling that a user writes first, and a peer on all that it can."""
    try:
        spellings = workloads.WORKLOADS[name](libraries.LIBRARIES[library](), **sizes)[1]
    except libraries.Unsupported:
        return []
    return ["plain"] if library == "graphc" else list(spellings)


def measure(library, name, sizes, spelling, reference):
    """The figures of one spelling; None if the library has no sensible way to run it."""
    ad = libraries.LIBRARIES[library]()
    args, spellings = workloads.WORKLOADS[name](ad, **sizes)
    try:
        call, wait, fetch, launches = RUNNERS[library](ad, name, spellings[spelling], args)
    except libraries.Unsupported:
        return None
    seconds = seconds_per_call(call, wait)
    results = leaves(list(map(fetch, workloads.flatten(call()))))
    is_right = agrees(name, results, pickle.loads(Path(reference).read_bytes()))
    return {"seconds": seconds, "agrees": is_right, "launches": launches()}


def _idle(_):
    """Waits for every stream of the device, graphc's own among them."""
    device = open_device(0)
    with device:
        device.wait()
