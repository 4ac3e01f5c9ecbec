"""NumPy's own arrays inside a trace: they take Arrays, or else stay NumPy's."""

import cmath
import functools
import math
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc

X = np.array([0.5, -1.5, 2.0])
DATA = np.arange(6.0).reshape(2, 3)


def jit(f):
    return gc.jit(f, target="numpy")


def run(text, x):
    """The statements, as the body of a function that returns `y`."""
    scope = {
        "np": np,
        "math": math,
        "cmath": cmath,
        "scipy": scipy,
        "DATA": DATA,
        "__name__": __name__,
    }
    exec("def f(x):\n    " + text.replace("; ", "\n    ") + "\n    return y", scope)
    return scope["f"](x), jit(scope["f"])(x)


MAKERS = """zeros(3) ones(3) empty(3) full(3,2.) eye(3) identity(3) zeros_like(DATA) arange(3.)
    linspace(0,1,3) array([1.,2,3]) copy(DATA) diag(DATA[0]) exp(DATA) ones(3)*2 zeros(3,int)
    zeros(3,np.float32) arange(6.).reshape(2,3) zeros((3,2)).T tile(DATA,(2,1))
    zeros((2,3),order='F') meshgrid(DATA[0],DATA[1])[0] linalg.inv(np.eye(3)) r_[1.,2,3]
    array(DATA)[::-1,::-1]"""

PROGRAMS = [
    *(f"y = np.{maker}; y[...] = 1; y[..., 1] = 3 * x[2]" for maker in MAKERS.split()),
    "y = DATA.copy(); y[1] *= x",
    "y = DATA * 2; y += x",
    "y = DATA.astype(np.float32); y[0] = x",
    "y = a = np.zeros(3); a += x; a[0] = 7",
    "y = np.zeros(()); a = y; a += x[0]; a += x[1]",
    "y = np.zeros(3); np.multiply(x, 2, out=y)",
    "y = np.zeros(3); np.dot(np.eye(3), x, out=y); np.add(DATA[0], 1, out=y[::-1])",
    "y = np.zeros(2); np.add.at(y, [0, 0, 1], x)",
    "y = np.zeros((2, 3)); np.add.at(y, (0, np.argmax(x)), 1.0)",
    "y = np.zeros(3); np.copyto(y, x, where=DATA[0] > 0)",
    "y = np.zeros(3); np.putmask(y, x > 0, x)",
    "y = np.zeros((3, 3)); np.fill_diagonal(y, x); y.flat[1] = x[0]",
    "y = np.zeros((3, 3)); y.flat[::4] += x",
    "y = np.zeros((2, 3)); np.put(y, [4, 1, 0], x[:2])",
    "y = np.zeros((2, 3), complex); y.real = x; y.imag[0] = x; y[1, 1] += 1j * x[0]",
    "y = np.r_[np.poly(x), np.polysub(x, [1, 2]), np.ldexp(x, 3), np.modf(x)[0]]",
    "y = np.matvec(DATA, x) + np.vecmat(x, np.rollaxis(DATA * x, 1))",
    "y = np.zeros(3); y.fill(x[0])",
    "y = np.ones(3); y[x > 0] = 5",
    "y = np.zeros((2, 3)); row = y[0]; row[1] = x[0]; y[0, 2] = x[1]; y[1] = row",
    "a = np.zeros((3, 3)); y = a.T[::-1, None, 1:]; a[:, 1] = x; a[2, 0] = 4",
    "a = np.zeros((3, 3)); y = a.diagonal(); a[1] = x",
    "y = np.zeros((2, 3)); flat = y.ravel(); part = flat[2:5]; y[0] = x; part += x; flat[0] = 9",
    "y = np.zeros(6); y.reshape(2, 3)[:, 1] = x[:2]",
    "y = np.zeros((2, 3)); y[0] = x; y.ravel()[4] = x[0]",
    "y = np.array([x[0], 1, 2, x[1]]).reshape(2, 2); y[0] += x[:2]",
    "y = np.zeros((3, 3)); i = np.argmax(x); y[i][1] = x[0]; y[i] += x",
    "a = np.zeros((3, 3)); y = a[np.argmax(x)]; a += 2",
    "a = np.zeros(3); y = a.copy(); a[0] = x[0]; y[1] = 2; y = y + a",
    "y = np.zeros(3); a = np.asarray(y); a[0] = x[0]; np.asarray(y)[1] = x[1]",
    "a = np.zeros(3); a[0] = x[0]; y = np.array(a); a[1] = 5; y = np.stack([y, a]) * len(a)",
    "a = np.zeros(3); a[:] = x; y = scipy.sparse.csr_array(DATA) @ a",
    "y = DATA[np.argmax(x) - 1] + np.arange(3.0)[np.argsort(x)] + DATA.dot(x)[0]",
    "a = np.arange(3); y = np.zeros(a[2]) + x[a[1:]] if a.sum() == 3 and a[1] else None",
    "y = np.array([[x[0], 1], [0, x[1]]]) @ np.asanyarray([x[2], 2], dtype=np.float64)",
    "y = np.ascontiguousarray(x[::-1]) * np.float64(x[0]) + np.float32(x[1])",
    "y = np.r_[0, x, 1:3, [x[0], 4]]",
    "y = np.r_[0, x.astype(np.float32), 2.5]",
    "y = np.c_[x, DATA.T, [x[0], 1, 2]]",
    "y = np.sum([x, x], 0) + np.exp([x[0], 1, 2]) + np.linalg.norm([x[0], x[1]])",
    "y = DATA @ [x[0], 1, x[1]] + np.add.reduce([x[0], x[1]]) + np.mean((x[0], 3))",
    "y = np.einsum(DATA, [0, 1], x, [1], [0]) + np.einsum(DATA * x, [27, 2]).sum(0)",
    "y = np.full(3, x[0]) + np.full_like(DATA, x[1]) + np.linspace(0, x[2], 3)",
    "y = np.array([float(x[0]), int(x[1]), DATA[0, int(x.argmax())], *x.tolist()], dtype=float)",
    "y = np.array([complex(x[0], x[1]), cmath.exp(1j * x[0]), x[:1].item(), float('inf')])",
    "y = np.array([isinstance(v, k) for v in (x, x[0], 1.0) for k in (np.ndarray, float)]) * x[0]",
    "y = x * (type(float(2)) is float)",
    "y = x.copy(); a = y[1:].reshape(1, 2); a[0, 0] = 3; y[2] = 7; y = y * a.sum()",
    "y = np.empty(3); low = x < 1; y[low] = x[low] ** 2; y[~low] = np.log(x[~low] * DATA[0][~low])",
    "y = DATA * x; y[y > 0] *= y[y > 0] - x[0]",
    "a = x[x > 0]; y = np.array([a.sum(), a.mean(), a.std(ddof=1), a.min(), a.size, np.dot(a,a)])",
    "a = DATA.T[x > 0]; y = a.mean(axis=0) + np.var(a, 0) + np.max(a.sum(1)) + (a * x[:2]).prod()",
    "y = np.polynomial.legendre.legval(x, DATA) + np.polynomial.chebyshev.chebval(2, x)",
    "y = np.polynomial.hermite.hermvander(x, 3) + np.polynomial.laguerre.lagvander(x, 3)",
    "y = np.polynomial.hermite_e.hermeval(x, x) + np.polynomial.polynomial.polyval(x, [1, 2, 3])",
    "y = np.mgrid[:2, :3][1] * 1.0; y += np.ones_like(x, order='C') * x",
    "y = np.logaddexp.accumulate(DATA * x * 400, axis=1)",
    "y = x[:2] * np.asarray(DATA[:, :2] * scipy.sparse.csr_matrix(DATA[:, 1:]).todense())",
    "a = np.array(x[1]); y = a; a += 1; y = y * x",
    "a = DATA * 1; y = a[np.argmin(x)]; y * 1; np.divmod(a, 2, out=(a, DATA * 0)); y = y * x",
    "y = x * sum(type(a) is np.ndarray for a in (np.zeros(3), DATA, x, x[0], 1.0))",
    "y = x * sum(hasattr(a, '__len__') for a in (x, x[0]))",
    "y = x * x[x > 9].max(initial=2) * x[x > 0].min(initial=1)",
    "y = np.fromiter((v * v for v in x), float)",
    "y = np.vectorize(lambda a, b: a * b + 1)(x, DATA) + np.vectorize(lambda a: a * x[0])(DATA)",
    "y = np.array([math.exp(x[0]), math.log(x[2], 3), math.hypot(*x), math.floor(x[1])])",
    "y = np.array([max(x[1], 0), min(x), max(v * v for v in x), max([1, 2]), min(x[0], np.nan)])",
]


@pytest.mark.parametrize("text", PROGRAMS)
def test_as_in_numpy(text):
    expected, actual = run(text, X)
    assert_allclose(actual, expected, rtol=1e-14, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "y = DATA; y[0] = x",
        "y = x[x > 0]",
        "try: y = x * bool(x[0]); except Exception: y = x",
        "y = (x[x > 0] + x[x < 1]).sum()",
        "y = (x[x > 0] * x).sum()",
        "y = x * 1; y[x > 0] = x[x < 1]",
        "y = x / len(x[x > 0])",
        "y = np.asarray(DATA)[0]; y += x",
        "y = np.ones(3); a = scipy.sparse.csr_array((y, [0, 1, 2], [0, 3])); y[0] = x[0]",
        "y = np.ones(3); a = np.lib.stride_tricks.sliding_window_view(y, 2); y[0] = x[0]",
        "y = np.ones(3); a = y.view(np.int64); y[0] = x[0]",
        "a = np.ones(3); a[0] = x[0]; y = np.ma.ones(3).data; y[:] = a",
        "a = np.ones(3); a[0] = x[0]; y = np.ma.ones(3).data.dot(a)",
        "a = np.ones(3); a[0] = x[0]; y = np.polynomial.legendre.legroots(a)",
        "y = np.ones(3); y[0] = x[0]; y = y if y[1] else -y",
        "y = np.ones(3); gc.fori_loop(0, 2, lambda i, v: y.__setitem__(i, v) or v, x[0])",
        "y = np.ones(3); gc.grad(lambda v: y.__setitem__(0, v) or v)(x[0])",
    ],
)
def test_what_cannot_be_followed_is_refused(text):
    scope = {"np": np, "gc": gc, "scipy": scipy, "DATA": DATA.copy()}
    exec("def f(x):\n    " + text.replace("; ", "\n    ") + "\n    return y", scope)
    with pytest.raises(gc.TracingError):
        jit(scope["f"])(X)
    assert_array_equal(scope["DATA"], DATA, strict=True)
    assert type(scope["DATA"]) is np.ndarray


def test_a_handler_that_names_the_error_may_catch_it():
    def f(x):
        try:
            return x * bool(x[0])
        except TypeError:
            return -x

    assert_array_equal(jit(f)(X), -X)


def test_a_write_to_a_row_of_apply_along_axis_is_refused():
    with pytest.raises(gc.UnsupportedError, match="writes to its row"):
        jit(lambda a: np.apply_along_axis(lambda row: row.__isub__(1).sum(), 1, a * 1))(DATA)


def test_what_a_trace_does_to_captured_containers_stays():
    data, functions = np.zeros(4), [np.exp, np.sin, np.ones(2)]

    def f(x):
        data.shape = (2, 2)
        functions.reverse()
        return x * isinstance(functions[1], np.ufunc)

    assert gc.grad(f)(1.0) == 1
    assert data.shape == (2, 2)
    assert list(map(type, functions)) == [np.ndarray, np.ufunc, np.ufunc]


def test_cached_data_outlives_the_trace():
    @functools.cache
    def weights():
        w = np.zeros(3)
        w[1:] = 2
        return w

    traces = []
    f = jit(lambda x: traces.append(1) or weights() @ x)
    assert [f(X) for _ in range(4)] == [1] * 4 and len(traces) <= 2
    w = weights()
    assert type(w + 1) is type(w[1:]) is type(pickle.loads(pickle.dumps(w))) is np.ndarray
    w[0] = 2
    assert f(X) == 2 == jit(np.dot)(w, X)
    with pytest.raises(gc.TracingError, match="copy"):
        jit(lambda x: weights().__setitem__(0, x))(1.0)


@pytest.mark.parametrize("target", ["numpy", "c"])
def test_under_each_transform(target):
    def rotation(angle):
        r = np.eye(2)
        r[0] = np.cos(angle), -np.sin(angle)
        r[1] = [np.sin(angle), np.cos(angle)]
        return r

    def height(angle):
        step = lambda v, k: (rotation(angle * DATA[0, k]) @ v, None)  # noqa: E731
        return gc.scan(step, np.array([1.0, 0.0]), np.arange(3))[0][1]

    third = gc.jit(gc.vmap(gc.grad(gc.grad(gc.grad(height)))), target=target)
    assert_allclose(third(X), -27 * np.cos(3 * X))


def test_rows_that_a_mask_drops_add_nothing_to_a_derivative():
    def f(t):
        x = t * X
        return np.sum(np.sqrt(x[x > 0]))

    assert_allclose(gc.grad(gc.grad(gc.grad(f)))(1.0), 3 / 8 * (0.5**0.5 + 2**0.5))
    with pytest.raises(gc.GraphcError, match="selects nothing"):
        jit(lambda x: x[x > 9].max())(X)


def test_third_derivative_of_a_running_logaddexp():
    """The last is softplus, whose third derivative is s (1 - s) (1 - 2 s) in the sigmoid s."""
    third = gc.grad(gc.grad(gc.grad(lambda t: np.logaddexp.accumulate([t, 0]).sum())))
    assert_allclose(third(np.log(3)), 3 / 4 * 1 / 4 * -1 / 2)


def test_a_named_size_as_a_shape():
    def shifted(x):
        y = np.zeros(x.shape[0] + 1)
        y[1:] = x * np.arange(x.shape[0]) + np.arange(10.0)[: x.shape[0]]
        return y

    compiled = jit(shifted).compile(gc.input("x", ("n",)))
    assert_allclose(compiled(X), shifted(X))


def test_a_long_loop_of_writes_is_rolled():
    def smoothed(x):
        y = np.zeros(len(x))
        for i in range(1, len(x)):
            y[i] = 0.9 * y[i - 1] + x[i]
        return y

    x = np.sin(np.arange(1000.0))
    compiled = jit(smoothed).compile(x)
    assert_allclose(compiled(x), smoothed(x))
    assert len(gc.ir.topological(compiled._graph.outputs)) < 100
