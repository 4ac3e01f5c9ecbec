"""`graphc.chunks`: functions over the rows of Dask arrays, here and on a cluster."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc
import graphc_runtime

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

from graphc.chunks import map_rows, sum_rows  # noqa: E402

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(1000, 3)), RNG.normal(size=1000)
PARAMS = {"w": np.array([1.0, -2.0, 0.5]), "b": 0.25}
RAGGED = (300, 1, 0, 99, *[50] * 12)


def squares(p, x, y):
    return np.sum((x @ p["w"] + p["b"] - y) ** 2)


def check_value_and_gradient(result, x=X, y=Y):
    (value, gradient), error = result, x @ PARAMS["w"] + PARAMS["b"] - y
    assert_allclose(value, error @ error)
    assert_allclose([*gradient["w"], gradient["b"]], [*(2 * error @ x), 2 * error.sum()])


@pytest.fixture
def data():
    """Cut differently, and along the columns too."""
    return da.from_array(X, (RAGGED, 2)), da.from_array(Y, 128)


def test_ragged_chunks_are_summed_after_one_trace(data, cpu_target):
    traces = []
    total = sum_rows(gc.value_and_grad(lambda *a: traces.append(1) or squares(*a)), cpu_target)
    check_value_and_gradient(total(PARAMS, *data))
    check_value_and_gradient(total(PARAMS, data[0][:77], data[1][:77]), X[:77], Y[:77])
    assert len(traces) == 1


def test_a_map_gives_a_lazy_tree(data):
    def f(p, batch):
        return {
            "slope": gc.vmap(gc.grad(lambda v: np.sin(v @ p.w)))(batch["x"]),
            "up": batch["y"] > 0,
        }

    p = gc.Components(w=PARAMS["w"])
    got = map_rows(f)(p, {"x": data[0], "y": data[1].astype(np.float16)})
    np.asarray(p)[:] = 0  # too late to matter
    assert got["slope"].shape == X.shape and got["up"].dtype == bool
    assert_allclose(got["slope"].compute(), np.outer(np.cos(X @ PARAMS["w"]), PARAMS["w"]))
    assert_array_equal(got["up"].compute(), Y > 0)


def test_len_is_the_number_of_all_rows(data):
    total = sum_rows(lambda y: (len(y), np.sum(y > 0)), "numpy")
    assert total(data[1]) == (1000, np.sum(Y > 0))


def test_a_long_python_loop_may_need_a_total_at_each_step():
    def f(y):
        centre = 0.0
        for _ in range(60):
            centre = centre + np.mean(np.tanh(y - centre)) / 9
        return centre

    assert_allclose(sum_rows(f, "numpy")(da.from_array(Y, 1000)), f(Y))


def test_a_compiled_function_is_split_by_its_graph(data):
    inputs = gc.input("x", ("n", 3)), gc.input("y", "n")
    total = sum_rows(gc.jit(gc.value_and_grad(squares)).compile(PARAMS, *inputs))
    check_value_and_gradient(total(PARAMS, *data))
    with pytest.raises(gc.ShapeError, match=r"argument x: expected float64\[n,3\]"):
        total(PARAMS, data[1], data[1])


def test_a_loaded_function_takes_all_the_rows_at_once(data, tmp_path):
    gc.jit(lambda y: (np.sin(y), y.mean())).compile(gc.input("y", "n")).save(tmp_path / "f.gc")
    loaded = graphc_runtime.load(tmp_path / "f.gc")
    assert_allclose(map_rows(loaded)(data[1])[0], np.sin(Y))
    assert_allclose(sum_rows(loaded)(data[1])[1], Y.mean())
    with pytest.raises(gc.LimitError, match="no graph to split"):
        sum_rows(loaded)(da.ones(10**9, chunks=10**8))


def test_empty_chunks_are_passed_over(data):
    assert sum_rows(lambda x: np.max(x * x) * 0 + x.shape[0], "numpy")(data[0]) == len(X)
    assert sum_rows(np.sum, "numpy")(data[0][:0]) == 0


@pytest.mark.parametrize("rows", [1000, 100])
def test_a_sum_has_numpy_s_dtypes_for_any_number_of_chunks(rows):
    def f(y):
        return np.any(y > 0), np.sum(y > 0, dtype=np.int32), np.sum(y, dtype=np.float32)

    got = sum_rows(f, "numpy")(da.from_array(Y, rows))
    assert [x.dtype for x in got] == [np.bool_, np.int32, np.float32]


@pytest.mark.parametrize("method", ["scipy", "L-BFGS-B", "trust-ncg", "trust-exact"])
def test_solvers_drive_a_sum(method):
    data = da.from_array(X, (400, 3)), da.from_array(Y, 400)
    if method == "scipy":
        both = sum_rows(gc.value_and_grad(lambda v, *a: squares({"w": v[:3], "b": v[3]}, *a)))
        found = scipy.optimize.minimize(both, np.zeros(4), data, jac=True).x
    else:
        found = gc.ravel_tree(gc.optim.minimize(sum_rows(squares), PARAMS, data, method).params)[0]
    assert_allclose(found, np.linalg.lstsq(np.c_[X, np.ones(1000)], Y)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda x, y: sum_rows(np.sum)(X), gc.ArgumentError, "expected a Dask array"),
        (lambda x, y: gc.grad(sum_rows(squares))(PARAMS, x, y), gc.TracingError, "inside"),
        (lambda x, y: sum_rows(3), gc.ArgumentError, "sum_rows: expected a function"),
        (lambda x, y: sum_rows(squares)(PARAMS, x, y[1:]), gc.ShapeError, "as many rows"),
        (lambda x, y: sum_rows(np.sum)(y.sum()), gc.ShapeError, "as many rows"),
        (lambda x, y: sum_rows(np.sum)(y[y > 0]), gc.ShapeError, "compute_chunk_sizes"),
        (lambda x, y: sum_rows(np.sum)(y.astype("m8[s]")), gc.DTypeError, "timedelta"),
        (lambda x, y: sum_rows(np.sin, "numpy")(y), gc.ShapeError, "the same shape for each"),
        (lambda x, y: map_rows(np.sum, "numpy")(y), gc.ShapeError, "a row for each row"),
        (lambda x, y: map_rows(lambda x: x @ np.ones(4))(x), gc.ShapeError, "3 is not 4"),
    ],
)
def test_mistakes(data, use, error, message):
    with pytest.raises(error, match=message):
        use(*data)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("setting", "started"), [("", 0), ("3", 2)])
def test_a_chunk_takes_one_thread_unless_told(setting, started):
    script = """
import os, sys, graphc as gc, numpy as np
assert "dask" not in sys.modules
import dask, dask.array as da
from graphc.chunks import sum_rows
before = len(os.listdir("/proc/self/task"))
with dask.config.set(scheduler="synchronous"):
    total = sum_rows(lambda x: np.sum(np.sin(x)))(da.ones(10**6, chunks=500_000))
np.testing.assert_allclose(total, 10**6 * np.sin(1))
print(len(os.listdir("/proc/self/task")) - before)
"""
    environment = os.environ | {"GRAPHC_NUM_THREADS": setting}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=environment)) == started


def test_a_cluster_gives_the_same_bits_when_a_worker_is_killed(tmp_path):
    def fatal(block, block_id=None):
        """Kills the worker that first reaches the middle chunk."""
        if block_id == (8,) and not (tmp_path / "killed").exists():
            (tmp_path / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    options |= {"local_directory": str(tmp_path), "env": {"CC": "no-such-cc"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        x = da.random.default_rng(0).normal(size=(100_000, 3), chunks=(6001, 3)).persist()
        y = da.sin(x.sum(axis=1)).persist()
        total = sum_rows(gc.value_and_grad(squares))
        calm = total(PARAMS, x, y)
        check_value_and_gradient(calm, x.compute(), y.compute())
        workers = set(client.run(os.getpid).values())
        troubled = total(PARAMS, x, y.map_blocks(fatal, meta=np.empty(0)))
        assert int((tmp_path / "killed").read_text()) in workers
        assert_array_equal(gc.ravel_tree(troubled)[0], gc.ravel_tree(calm)[0])

        with pytest.raises(gc.IndexingError, match="out of range"):
            map_rows(lambda y, table: table[y.astype(int) + 9])(y, np.ones(3)).compute()
        slope = gc.jit(gc.grad(lambda v: np.sum(np.sin(v))))
        slope(Y)
        assert_allclose(client.submit(slope, Y).result(), np.cos(Y))
