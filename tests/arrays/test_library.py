"""The function library against NumPy: values, shapes and dtypes."""

import itertools

import numpy as np
import pytest
from scipy import special

import graphc as gc
from checks import DTYPES, like_numpy, same, sample
from graphc.functions import elementwise
from graphc.tracing import is_tracing, tracing
from graphc_runtime.dtypes import to_dtype

DATA = {
    "s": sample(()),
    "v": sample(4, seed=1),
    "m": sample((3, 4), seed=2),
    "q": sample((4, 4), seed=3),
    "t": sample((2, 3, 4), seed=4),
    "c": sample((3, 1), seed=5),
    "f": sample((3, 4), np.float32, seed=6),
    "i": sample((3, 4), np.int32, seed=7),
    "b": sample((3, 4), bool, seed=8),
    "z": sample((0, 4)),
}

# fmt: off
EXPRESSIONS = {
    "operators": [
        "m + v", "c - v", "2 * f", "1 / f", "i / 2", "i // 2", "7 % (i * 2 + 1)", "m // 0.3", "-i",
        "+f", "abs(m)", "f ** 2", "2 ** f", "i ** 3", "abs(m) ** 0.5", "m ** -2", "m ** 7", "m < v",
        "0 >= i", "i == 1", "m != m", "b & (m > 0)", "True | b", "i ^ 5", "~b", "~i", "b + b",
        "b * b", "b + 1", "b * 2.5", "f + i", "f * np.float64(2)", "np.ones(4) - f",
        "[1, 2, 3, 4] * v", "i < 2 ** 40", "i == -10 ** 30", "i > 0.5", "b < b[0]",
        "divmod(i, 2)[1]",
    ],
    "selection": [
        "np.where(b, f, 0)", "np.where(m, 1, 2.5)", "np.where(b[0], c, i)", "np.clip(f, -1, 1)",
        "np.clip(i, None, 0.5)", "m.clip(v)", "m.clip(max=c)", "np.maximum(b, b[0])",
        "np.add.outer(v, m)", "np.logical_xor(m > 0, i)", "np.isfinite(1 / i)", "np.isinf(1 / i)",
    ],
    "reductions": [
        "np.sum(t)", "t.sum(1)", "t.sum((0, -1), keepdims=True)", "t.sum(())", "i.sum()",
        "b.sum(0)", "f.sum(dtype=np.float64)", "b.sum(dtype=bool)", "i.prod(1)", "np.prod(z, 0)",
        "z.sum(0)", "f.mean(0)", "i.mean()", "b.mean(1, keepdims=True)", "np.max(t, (0, 2))",
        "np.amin(i, 0)", "b.max(0)", "b.min()", "z.max(1)", "np.max(z, 0, initial=-1)",
        "m.max(initial=1.9)", "m.sum(0, where=b, initial=2)", "m.mean(1, where=m < 1)",
        "m.min(0, where=b, initial=9)", "m.any(0)", "np.all(b, 1)", "z.all()", "np.add.reduce(m)",
        "np.logaddexp.reduce(m)", "np.logaddexp.reduce(m, axis=None, keepdims=True)",
        "np.maximum.reduce(t, axis=2)", "np.trace(q)", "i.trace(1)", "np.trace(t, -1, 2, 1)",
        "np.sum(s)",
    ],
    "shapes": [
        "t.reshape(4, -1)", "np.reshape(m, (2, 6), order='F')", "s.reshape(1, 1)", "t.ravel()",
        "m.T.flatten()", "t.T", "t.mT", "t.transpose(1, 2, 0)", "t.transpose()",
        "t.swapaxes(0, -1)", "np.moveaxis(t, (0, 1), (2, 0))", "c.squeeze()",
        "np.expand_dims(m, (0, -1))", "np.broadcast_to(c, (2, 3, 5))", "np.concatenate([m, z, i])",
        "np.concatenate((f, b), -1)", "np.concatenate([m, v], None)", "np.concatenate(t)",
        "np.stack([v, v * 2], -1)", "np.stack([s, 1])", "np.vstack([v, m])", "np.hstack([c, m])",
        "np.hstack([s, v, 1])", "np.diagonal(t, 1, 2, 0)", "m.diagonal(-1)", "m.diagonal(9)",
        "m.astype(int)", "np.copy(f)", "i.astype(bool)", "z.reshape(4, 0)",
        "np.size(t, 1) * np.ndim(t) * v / np.shape(m)[0]",
    ],
    "products": [
        "m @ v", "v @ q", "v @ v", "t @ q", "m @ t.mT", "t[:, None] @ t.mT", "i @ i.T", "b @ b.T",
        "f @ b.T", "z.T @ z", "np.ones((2, 3)) @ m", "np.dot(t, t.mT)", "v.dot(v)", "np.dot(s, m)",
        "np.dot(t, v)", "np.outer(m, v)", "c @ c.T",
    ],
    "einsum": [
        "np.einsum('ij,kj', m, q)", "np.einsum('ba', m)", "np.einsum('ii', q)",
        "np.einsum('ii->i', q)", "np.einsum('kk,ck->c', q, m)", "np.einsum('...j,j', t, v)",
        "np.einsum('i...,...->i...', t, v)", "np.einsum('ij,ij->i', c, m)", "np.einsum('ij->', i)",
        "np.einsum('ij,kj->', b, b)", "np.einsum('ij,k->j', m, v)", "np.einsum(',i->i', s, v)",
        "np.einsum('aij, jk, k, i -> a', t, q, v, c[:, 0], optimize=True)",
        "np.einsum('iii', np.stack([q] * 4))", "np.einsum('i,i,i->i', v, v, v)",
    ],
    "creation": [
        "xp.array([[s, 1], [v[0], 2.5]])", "xp.array([i[0], i[1]], np.float32)", "xp.asarray(f)",
        "xp.array(s, ndmin=2)", "np.zeros_like(i)", "np.ones_like(f, shape=2)",
        "np.full_like(i, 2.5)", "xp.full((2, 4), v)", "np.linspace(s, v, 5)",
        "np.linspace(f[0, 0], 1, 3, endpoint=False)", "np.linspace(s, 2, 1)",
    ],
}
CONSTANTS = [
    "xp.zeros((2, 3))", "xp.zeros((), int)", "xp.ones(2, np.float32)", "xp.full(3, 7)",
    "xp.full([2], True)", "xp.arange(4)", "xp.arange(9, 1, -3)", "xp.arange(3, 1)",
    "xp.arange(0, 1, 0.3)", "xp.arange(3, dtype=np.float32)", "xp.arange(np.int64(2))",
    "xp.linspace(0, 1, 7)", "xp.linspace(-5, 5, 4, dtype=int)", "xp.linspace(0, 1, 0)", "xp.eye(3)",
    "xp.eye(2, 4, 1, dtype=bool)", "xp.identity(2, np.int32)", "xp.array([[1, 2.5]])",
    "xp.array([])",
]
# fmt: on


@pytest.mark.parametrize("group", EXPRESSIONS)
def test_on_arrays(target, group):
    like_numpy(target, EXPRESSIONS[group], **DATA)


@pytest.mark.parametrize("text", CONSTANTS)
def test_creation_gives_numpy_outside_a_trace_and_arrays_inside(text):
    got, want = (eval(text, {"xp": xp, "np": np}) for xp in (gc, np))
    assert isinstance(got, np.ndarray) and got.flags.writeable
    same(got, want)
    with tracing():
        array = eval(text, {"xp": gc, "np": np})
    assert isinstance(array, gc.Array) and not is_tracing()
    same(gc.compile([], array, target="numpy")(), want)


def test_functions_of_numpy_data_give_numpy_results():
    large = sample((40, 40))
    for name in ("tanh", "sum", "transpose", "trace", "zeros_like"):
        got, want = getattr(gc, name)(large), getattr(np, name)(large)
        assert isinstance(got, type(want)) and not np.shares_memory(got, large)
        same(got, want)
    same(gc.add(np.ones(2, np.int8), np.ones(2, np.uint16)), np.full(2, 2, np.int32))
    same(gc.exp(np.zeros(2, ">f2")), np.ones(2, np.float16))


UFUNCS = {getattr(np, name) for name in elementwise.__all__} - {np.where, np.clip}


@pytest.mark.parametrize("ufunc", sorted(UFUNCS, key=str), ids=lambda ufunc: ufunc.__name__)
def test_promotion_of_every_ufunc(ufunc):
    operands = [np.array([1, 0, 3]).astype(dtype) for dtype in DTYPES] + [True, 2, 0.5]
    for values in itertools.product(operands, repeat=ufunc.nin):
        function, note = getattr(gc, ufunc.__name__), repr(values)
        try:
            with np.errstate(all="ignore"):
                want = np.asarray(ufunc(*values))
        except TypeError:
            with pytest.raises(gc.DTypeError):
                function(*values)
            continue
        got = np.asarray(function(*values))
        if ufunc is np.reciprocal and want.dtype.kind == "i":  # NumPy leaves 1 / 0 open
            got, want = got.ravel()[::2], want.ravel()[::2]
        rtol = 1e-3 if want.dtype == np.float16 else None
        same(got, want.astype(to_dtype(want.dtype, "test")), note, rtol=rtol)
        if any(map(np.ndim, values)):
            traced = ufunc(*(gc.constant(x) if np.ndim(x) else x for x in values))
            assert isinstance(traced, gc.Array) and traced.dtype == got.dtype, note


def test_python_numbers_are_weak_as_arguments(target):
    def f(x, k, rate, count):
        return x * (1 - rate), x * np.exp(rate), k + 2 * count, x * count**-1, x * (rate > 0)

    arguments = np.ones(2, np.float32), np.ones(2, np.int32), 0.25, 3
    for got, want in zip(gc.jit(f, target=target)(*arguments), f(*arguments), strict=True):
        same(got, want)


def test_a_weak_integer_is_compared_whole(target):
    same(gc.jit(lambda k, limit: k < limit, target=target)(np.int32(5), 2**32), True)


def test_activations(target):
    def f(x):
        return gc.nn.relu(x), gc.nn.softplus(x), special.expit(x), special.log_expit(x)

    x = sample(5, np.float32)
    wanted = np.maximum(x, 0), np.logaddexp(x, 0), special.expit(x), special.log_expit(x)
    for got, want in zip(gc.jit(f, target=target)(x), wanted, strict=True):
        same(got, want)


def test_captured_data_is_copied():
    data = np.arange(1000.0)
    y = gc.sum(gc.constant(2.0) * data)
    data[:] = 0
    same(gc.compile([], y, target="numpy")(), 999_000.0)


def test_iteration_and_repr():
    x = gc.input("x", (2, 3), np.float32)
    assert [row.shape for row in x] == [(3,), (3,)]
    assert (len(x), x.ndim, x.size, repr(x)) == (2, 2, 6, "Array(float32[2,3])")
    assert np.result_type(x, 1.0) == np.float32


def test_the_public_namespace():
    assert {"tanh", "grad", "nn", "Array", "pi", "GraphcError", "tree_map"} <= set(gc.__all__)
    assert not {"sum", "max", "abs", "input", "compile", "ir", "arrays"} & set(gc.__all__)
