"""Comparisons that many tests share. Expected values never come from graphc."""

import itertools

import mpmath
import numpy as np

import graphc as gc

MODES = ("forward", "reverse")
DTYPES = [np.dtype(name) for name in ("bool", "int32", "int64", "float32", "float64")]


def same(got, want, note="", rtol=None, atol=None):
    """One shape, one dtype, and values that differ only by rounding."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), note
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want, err_msg=note)
        return
    rtol = (2e-5 if want.real.dtype == np.float32 else 1e-11) if rtol is None else rtol
    np.testing.assert_allclose(got, want, rtol, rtol / 10 if atol is None else atol, err_msg=note)


def sample(shape, dtype=np.float64, seed=0):
    values = np.random.default_rng(seed).uniform(-2, 2, shape)
    kind = np.dtype(dtype).kind
    if kind == "c":
        return (values + 1j * sample(shape, seed=seed + 100)).astype(dtype)[()]
    return np.asarray({"b": values > 0, "i": 3 * values, "f": values}[kind]).astype(dtype)


def like_numpy(target, expressions, names=None, **data):
    """Expressions, given as text, mean on Arrays what they mean on the NumPy `data`.

    They are compiled as one program. `names` gives some arguments shapes with named sizes.
    """
    shapes = {key: value.shape for key, value in data.items()} | (names or {})
    inputs = {key: gc.input(key, shapes[key], value.dtype) for key, value in data.items()}
    outputs = [eval(text, {"np": np, "xp": gc, **inputs}) for text in expressions]
    results = gc.compile(list(inputs.values()), outputs, target=target)(*data.values())
    for text, got in zip(expressions, results, strict=True):
        with np.errstate(all="ignore"):
            same(got, eval(text, {"np": np, "xp": np, **data}), text)


def mode_stacks(order):
    """Every stack of up to `order` modes, innermost first."""
    return [s for k in range(1, order + 1) for s in itertools.product(MODES, repeat=k)]


def stacked(f, modes, transform=gc.jacobian):
    for mode in modes:
        f = transform(f, mode=mode)
    return f


def check_derivatives(target, f, exact, points, order=4):
    """The derivatives of `f(t, point)` at t = 0, in every stack of modes, are those of `exact`."""
    stacks = mode_stacks(order)

    def derivatives(t, point):
        return [stacked(f, modes, gc.grad)(t, point) for modes in stacks]

    results = gc.jit(gc.vmap(derivatives), target=target)(np.zeros(len(points)), points)
    with mpmath.workdps(40):
        series = [list(mpmath.diffs(lambda t, p=p: exact(t, p), 0, order)) for p in points.tolist()]
    for modes, got in zip(stacks, results, strict=True):
        want = np.array([float(terms[len(modes)]) for terms in series])
        same(got, want, f"innermost first: {modes}", rtol=1e-10, atol=1e-11 * (1 + abs(want).max()))
