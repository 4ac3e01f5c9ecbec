"""Mistakes while building get graphc's errors, which name the cause, the fix and the line."""

import math
import subprocess
import sys
import threading

import numpy as np
import pytest

import graphc as gc
from checks import same
from graphc.tracing import tracing

# fmt: off
MISTAKES = {
    gc.TracingError: {
        "1 if s > 0 else 0": "gc.where", "float(s)": "astype", "int(s)": "astype",
        "math.sin(s)": "NumPy's functions", "np.array([s, s])": "gc.array",
        "np.asarray(x)": "gc.array", "np.ones(3)[i]": "gc.asarray", "x[x > 0]": "gc.where",
        "np.where(x > 0)": "depends on values", "gc.zeros(i[0])": "static_argnums",
        "x[i[0]:]": "np.arange", "gc.arange(s)": "value", "s.item()": "no value",
        "list(s)": "no axes", "x.at[x > 0].set(x[0])": "gc.where", "np.bincount(i)": "minlength",
        "np.repeat(i, i)": "counts", "x.at[i > 0, [0]].set(1)": "mask",
        "bool(gc.constant(1.0))": "no value", "format(s, '.3f')": "print it outside",
        "np.r_[0, i]": "gc.hstack", "np.delete(x, i)": "NumPy data",
        "np.insert(x, i[0], 0)": "depend on the value",
    },
    gc.UnsupportedError: {
        "np.unique(x)": "numpy.unique", "np.gcd(i, i)": "gcd",
        "np.linalg.eig(x)": "numpy.linalg.eig.*eigh", "np.add.reduceat(x, [0])": "add.reduceat",
        "x.nonzero()": "depends on values.*gc.where", "np.polyadd(i, i)": "nearest.*polyder",
        "np.ones(3).__iadd__(s)": "gc.zeros", "np.sum(x, out=np.ones(()))": "out=",
        "x.ravel('K')": "order",
    },
    gc.ShapeError: {
        "x + np.ones(2)": r"add: cannot broadcast float32\[2,3\] with float64\[2\]: 3 is not 2",
        "x @ x": r"matmul: cannot contract float32\[2,3\] with float32\[2,3\]: 3 is not 2",
        "x @ np.ones((1, 2))": "3 is not 1", "x @ 2": "scalar", "np.dot(x, x)": "dot",
        "x.reshape(4)": "reshape", "x.reshape(-1, 4)": "reshape", "x.reshape(-1, -1)": "reshape",
        "x.reshape(-2, -3)": "reshape", "x[:0].reshape(0, -1)": "reshape", "x[:0].max()": "empty",
        "x[::0]": "step", "np.stack([x, s])": "one shape", "gc.array([x[0], [1]])": "one shape",
        "np.concatenate([x, x.T])": "cannot join", "np.concatenate([x, i])": "cannot join",
        "gc.stack([])": "at least one", "np.broadcast_to(x, 3)": "cannot broadcast",
        "gc.zeros(-1)": "negative", "gc.input('x', (-1,))": "negative", "gc.full(2, x)": "full",
        "np.einsum('i', x)": "do not fit", "np.einsum('ii', x)": "differ",
        "np.einsum('ij->k', x)": "adds", "np.einsum('ij,jk', x)": "2 operands",
        "np.einsum('i1', x)": "letters", "np.einsum('...j->j', x)": "needs",
        "np.einsum('ijk...', x)": "do not fit", "x.at[0].set(x)": "assignment",
        "np.split(x, 2, 1)": "equal", "np.tensordot(x, x, 1)": "tensordot", "np.diag(s)": "diag",
        "np.argmax(x[:0])": "empty", "np.interp(s, x, x)": "interp", "np.convolve(x, x)": "vectors",
    },
    gc.AxisError: {
        "x.sum(2)": "axis 2", "x.sum((0, -2))": "repeated", "x.transpose(0)": "2 axes",
        "np.trace(i)": "trace", "np.concatenate([s, s])": "concatenate", "i.mT": "axis -2",
        "np.moveaxis(x, (0, 1), 0)": "moveaxis",
    },
    gc.DTypeError: {
        "x & x": "bitwise_and", "-(x > 0)": "negative", "x // 1j": "complex", "gc.sin('a')": "str",
        "gc.sum(None)": "NoneType", "x.astype('m8[s]')": "timedelta",
        "gc.input('x', 3, 'real')": "dtype", "x + np.ma.array([1, 2, 3])": "mask",
        "gc.array([[1], [1, 2]])": "array", "np.add(x, x, dtype=int)": "result int64",
    },
    gc.IndexingError: {
        "gc.take(x, None)": "take", "x[i, [0, 1, 2]]": "broadcast", "np.delete(x, 6)": "6 is out",
        "np.delete(x, [0, 6])": "delete", "np.insert(x, 7, 0)": "7 is out", "np.ix_(x)": "vectors",
    },
    gc.OptionError: {"np.quantile(x, 0.5, method='weibull')": "linear"},
    gc.RangeError: {
        "i + 2 ** 31": "int32", "i ** -1": "negative", "s * 10 ** 400": "float64",
        "gc.full(2, np.nan, int)": "int64", "gc.arange(0, 3, 0)": "step",
        "gc.array([1, 2 ** 40], np.int32)": "int32", "gc.arange(np.nan)": "finite",
        "np.percentile(x, 101)": "0 to 100", "np.quantile(x, [np.nan])": "0 to 1",
        "np.histogram(x, 0)": "one bin",
    },
    gc.ArgumentError: {
        "gc.add(x)": "2 operands", "gc.sum(x, axes=0)": "axes", "x.sum(0.5)": "integer",
        "gc.input(3)": "name", "gc.input('x', (2.5,))": "integer", "gc.stack(3)": "list",
        "np.add(x, x, where=x > 0)": "out=", "np.expand_dims(x, None)": "integer",
        "np.einsum('ij', x, casting='no')": "^einsum: .*casting",
    },
}
# fmt: on


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (text, error, message)
        for error, cases in MISTAKES.items()
        for text, message in cases.items()
    ],
)
def test_mistake(text, error, message):
    x, s, i = gc.input("x", (2, 3), np.float32), gc.input("s"), gc.input("i", 2, np.int32)
    with pytest.raises(error, match=message):
        eval(text, {"gc": gc, "np": np, "math": math, "x": x, "s": s, "i": i})


def test_an_error_ends_with_the_users_line():
    def layer(x, w):
        return x @ w

    with pytest.raises(ValueError) as caught:
        layer(gc.input("x", ("n", 3), np.float32), np.ones((4, 8), np.float32))
    first, second = str(caught.value).splitlines()
    assert first == "matmul: cannot contract float32[n,3] with float32[4,8]: 3 is not 4."
    assert second.startswith("  at test_errors.py:") and second.endswith("layer:  return x @ w")


def test_filling_numpy_data_names_the_fix():
    with pytest.raises(gc.TracingError, match=r"gc\.zeros"):
        gc.grad(lambda x: np.ma.zeros(2).data.__setitem__(0, x))(1.0)


def test_forty_axes(target):
    x = np.arange(4.0).reshape((1,) * 38 + (2, 2))
    f = gc.grad(lambda x: (x[..., ::-1] ** 2 * np.ones(x.shape)).sum())
    assert gc.jit(f, target=target)(x).ravel().tolist() == [0, 2, 4, 6]


def test_a_trace_is_not_seen_by_other_threads_or_after_an_error():
    results = []
    with tracing():
        thread = threading.Thread(target=lambda: results.append(gc.ones(2)))
        thread.start()
        thread.join()
    with pytest.raises(ZeroDivisionError):
        gc.grad(lambda x: 1 / 0)(1.0)
    same([results[0], gc.ones(2)], np.ones((2, 2)))


def test_import_loads_no_optional_library():
    code = "import graphc, sys; print({'sympy', 'scipy', 'opt_einsum', 'cffi'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
