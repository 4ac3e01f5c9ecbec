"""What the host asks of the driver: graphs, loops that run ahead, chunks, and the default pool.

Only the simulator counts those calls. On a card, these tests check the values alone.
"""

import gc as collector
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import every_command
import graphc as gc
import graphc_runtime
from gpu_simulator.counts import counting
from graphc.simplify import inlining
from graphc_runtime.cuda import chunks, driver
from graphc_runtime.cuda.device import open_device

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error")]

X = np.cos(np.arange(1500.0)).reshape(300, 5)


@pytest.fixture(autouse=True)
def default_pool(monkeypatch):
    """Other tests have it off, so that every overrun shows."""
    monkeypatch.setattr(open_device(0).pool, "_reuses", True)


def test_every_command_with_changing_arguments(monkeypatch):
    monkeypatch.setattr(inlining, "FEW_NODES", 0)
    f = every_command.compiled(every_command.every_command)
    assert f._target.plan.functions and "launches" not in f.stats
    launches = set()
    for turn, rate in enumerate([0.5, 0.5, 0.5, 0.8, 0.1, 0.3, 0.9, 0.5]):
        x, place = (X + turn)[: 300 - 100 * (turn == 4)], [gc.to_device, np.asarray][turn == 5]
        with counting() as counted:
            every_command.check(f, x, rate, np.int32([turn % 2, -1, turn]), place)
        launches.add(f.stats["launches"])
        if counted:
            assert f.stats["launches"] == counted.kernels
            assert (counted.graph_launches > 0) == (turn not in (0, 4))  # the first of its sizes
    assert len(launches) > 2


def test_a_file_whose_kernels_take_every_array(tmp_path):
    f = graphc_runtime.load(Path(__file__).with_name("every_array.gc"))
    assert "void *arrays[" in f.source
    f.save(tmp_path / "again.gc")
    for each in f, graphc_runtime.load(tmp_path / "again.gc"):
        for place in np.asarray, gc.to_device, gc.to_device:
            every_command.check(each, X, 0.5, np.int32([3, -1, 3]), place)


def test_a_graph_follows_addresses_and_scalars():
    x, rate = gc.input("x", X.shape), gc.input("rate", ())
    f = gc.compile([x, rate], (x - gc.mean(x)) * rate - gc.max(x * rate), "cuda")
    expected, arguments = f.stats["launches"], [gc.to_device(X + i) for i in range(7)]
    with counting() as first:
        f(arguments[0], 1.0)
    with counting() as same:
        for _ in range(5):
            f(arguments[0], 1.0)
    cases = [(i % 7, 1.0 + i % 3) for i in range(16)]
    with counting() as changing:  # none has run when the next is queued
        results = [f(arguments[i], rate) for i, rate in cases]
    for (i, rate), result in zip(cases, results, strict=True):
        assert_allclose(result, (X - X.mean()) * rate - (X.max() + i) * rate, atol=1e-12)
    if not first:
        return
    assert (first.kernels, first.graphs_made) == (expected, 0)
    assert (same.kernels, same.graph_launches, same.graphs_made) == (5 * expected, 5, 1)
    assert (changing.graph_launches, changing.graphs_made, changing.waits) == (16, 3, 0)
    assert changing.node_updates > 0 and same.pageable_bytes == changing.pageable_bytes == 0

    collector.collect()
    results[0].get()
    with counting() as dropped:
        del f
        results[0].get()
    assert (dropped.graphs_alive, dropped.modules_alive) == (-4, -1)


def test_scalars_go_by_value_or_stay_on_the_device():
    values = [np.True_, np.int8(-3), np.int32(-7), np.int64(-(2**40)), np.float32(-0.1), -np.pi]
    inputs = [gc.input(f"s{i}", (), np.asarray(x).dtype) for i, x in enumerate(values)]
    x = gc.input("x", (3,))
    f = gc.compile([x, *inputs], [x * s for s in inputs], "cuda")
    ones = gc.to_device(np.ones(3))
    for given in values, values, gc.to_device(values):
        with counting() as counted:
            results = f(ones, *given)
        assert not counted or (counted.pageable_bytes, counted.waits) == (0, 0)
        assert_array_equal(results, np.outer(list(map(float, values)), np.ones(3)))


def test_a_loop_waits_once_for_several_steps():
    """Each step clears an array and scatters into it, which a step in vain must not do."""

    def step(carry):
        v, count = carry
        return gc.grad(lambda u: gc.sum(u[order] * (v + 1)))(v), count + 1

    rows = np.cos(np.arange(2100.0))  # enough for a step to be several kernels
    x, order, last = gc.input("x", (2100,)), gc.input("order", (2100,), np.int32), gc.input("k", ())
    result, steps = gc.while_loop(lambda carry: carry[1] < last, step, (x, 0.0))
    f = gc.compile([x, order, last], [result, steps], "cuda")
    assert any(launch.clears for launch in f._target.plan.launches)
    x, shift = gc.to_device(rows), np.roll(np.arange(2100, dtype=np.int32), -1)
    for count, looks in {0: 1, 1: 1, 4: 1, 5: 2, 8: 2, 9: 3, 3: 1, 65: 6}.items():
        with counting() as counted:
            result, steps = f(x, gc.to_device(shift), float(count))
        assert_allclose(result, np.roll(rows, count) + count, atol=1e-12)
        assert float(steps) == count
        if counted:
            assert f.stats["launches"] == counted.kernels
            assert counted.waits <= looks + 1  # and one for the check of the indices
    with pytest.raises(gc.IndexingError):
        f(x, shift + 1, np.inf)


def test_chunks_overlap_their_copies_with_their_kernels(monkeypatch):
    x, w = gc.input("x", ("n", 5)), gc.input("w", (5,))
    f = gc.compile([x, w], [gc.sum(x * w, 1), gc.sum(x * x)], "cuda")
    batch, weights = np.arange(400_015.0).reshape(-1, 5) % 7, np.arange(5.0)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 18)
    for rows, is_large in (len(batch), True), (2000, False):
        with counting() as counted:
            sums, total = f(batch[:rows], weights)
        assert_array_equal(sums, batch[:rows] @ weights)
        assert total == np.sum(batch[:rows] ** 2)
        if counted:
            assert f.stats["launches"] == counted.kernels
            assert (counted.pinned_bytes, counted.overlaps > 0) == (is_large * rows * 48, is_large)


def test_memory_that_another_stream_still_reads_is_not_reused():
    device, kept = open_device(0), gc.to_device(np.zeros(1000))
    with device:
        stream = device.pycuda.Stream(1)
        for turn in range(40):  # more than the pool lets lie
            lent = gc.to_device(np.full(1000, turn + 1.0))
            address = lent.__cuda_array_interface__["data"][0]
            driver.order(driver.LEGACY_STREAM, stream.handle)
            device.pycuda.memcpy_dtod_async(kept.address + 8 * turn, address, 8, stream)
            del lent
        stream.synchronize()
        del stream
    assert_array_equal(kept.get()[:40], np.arange(1.0, 41))
