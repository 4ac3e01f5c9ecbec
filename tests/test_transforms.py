"""The transforms and the graph functions, on trees, at once and compiled."""

import inspect
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import graphc as gc
from checks import MODES, mode_stacks, same, sample, stacked

X, Y, M = sample(3), sample(3, seed=1), sample((2, 3), seed=2)


class Pair(NamedTuple):
    first: object
    second: object


@dataclass(frozen=True)
class Layer:
    weight: object
    bias: object = None


def same_trees(got, want):
    assert repr(gc.tree_map(np.shape, got)) == repr(gc.tree_map(np.shape, want))
    gc.tree_map(same, got, want)


@pytest.fixture
def check(target):
    """`f` gives `want` when called and when compiled, in the same NumPy types."""

    def check(f, args, want):
        at_once = f(*args)
        compiled = gc.jit(f, target=target)(*args)
        same_trees(at_once, want)
        same_trees(compiled, want)
        assert gc.tree_map(type, at_once) == gc.tree_map(type, compiled)

    return check


@pytest.mark.parametrize("mode", MODES)
def test_a_gradient_has_its_variables_structure_and_dtypes(check, mode):
    def f(p):
        return gc.sum(p["layer"].weight @ p["pair"].first) * p["pair"].second[0]

    single = X.astype(np.float32)
    p = {"pair": Pair(single, [2.0, Y]), "layer": Layer(M)}
    pair = Pair(2 * M.sum(0).astype(np.float32), [np.sum(M @ single), np.zeros(3)])
    layer = Layer(2.0 * np.stack([single, single], dtype=float))
    check(gc.grad(f, mode=mode), [p], {"pair": pair, "layer": layer})


def test_argnums_keywords_and_aux(check):
    def f(x, y, *, scale):
        return scale * gc.sum(x * y * y), {"product": x * y}

    def derivatives(x, y):
        return (
            gc.grad(f, -1, has_aux=True)(x, y, scale=2),
            gc.value_and_grad(f, (1, 0, 1), has_aux=True)(x, y, scale=1),
        )

    aux = {"product": X * Y}
    both = ((np.sum(X * Y * Y), aux), (2 * X * Y, Y * Y, 2 * X * Y))
    check(derivatives, [X, Y], ((4 * X * Y, aux), both))


def test_other_arguments_and_aux_may_be_anything():
    marker = object()

    def f(x, label, thing, mask, table):
        assert label == "a" and thing is marker and mask[0] and type(table.sum()) is np.float64
        return gc.sum(x[mask] * table[(x > 0) * 1][mask]), (label, thing, table)

    mask, table = np.array([True, False, True]), np.array([5.0, 7.0])
    gradient, aux = gc.grad(f, has_aux=True)(X, "a", marker, mask, table)
    same(gradient, mask * table[(X > 0) * 1])
    assert aux[:2] == ("a", marker) and type(aux[2]) is np.ndarray


def test_python_numbers_stay_weak():
    value, slope = gc.value_and_grad(lambda s: gc.sum(s * np.ones(2, np.float32)))(3.0)
    same(value, np.float32(6))
    same(slope, 2.0)


def test_a_constant_function_has_zero_derivatives(check):
    check(gc.grad(lambda x: 0), [X], np.zeros(3))
    check(gc.hessian(gc.sum), [X], np.zeros((3, 3)))


@pytest.mark.parametrize("mode", MODES)
def test_jacobian_blocks(check, mode):
    def f(m, x):
        return {"y": m @ x, "count": gc.sum(x > 0)}

    for_m = np.einsum("ij,k->ijk", np.eye(2), X)
    want = {"y": (for_m, M), "count": (np.zeros((2, 3)), np.zeros(3))}
    check(gc.jacobian(f, (0, 1), mode=mode), [M, X], want)


def test_hessian_blocks(check):
    def f(p):
        return gc.sum(p["x"] ** 3) * p["s"]

    want = {"x": {"x": np.diag(12 * X), "s": 3 * X**2}, "s": {"x": 3 * X**2, "s": np.zeros(())}}
    check(gc.hessian(f), [{"x": X, "s": 2.0}], want)
    cubes = np.einsum("i,ij,ik->ijk", 6 * X, np.eye(3), np.eye(3))
    check(gc.hessian(lambda x: (x**3, x), has_aux=True), [X], (cubes, X))


def test_jvp(check):
    def f(x, v):
        return gc.jvp(lambda p, s: (p["x"] ** 2 * s, p["x"] > 0), [{"x": x}, 2.0], [{"x": v}, 1])

    x = X.astype(np.float32)
    slope = (4 * x * Y + x**2).astype(np.float32)
    check(f, [x, Y], ((2 * x**2, x > 0), (slope, np.zeros(3, bool))))


def test_vjp(check):
    def f(m, x):
        value, pullback, aux = gc.vjp(lambda m, x: ([m @ x, x > 0], -x), m, x, has_aux=True)
        return value, pullback([np.array([1, 2]), None]), aux

    seed = np.array([1.0, 2.0])
    check(f, [M, X], ([M @ X, X > 0], (np.outer(seed, X), seed @ M), -X))


def test_a_pullback_holds_copies_and_can_be_transformed(target):
    x = X.copy()
    _, pullback = gc.vjp(lambda x: x * x, x)
    x[:] = 50
    same(pullback(Y)[0], 2 * X * Y)
    same(gc.vmap(pullback)(np.eye(3))[0], np.diag(2 * X))
    same(gc.jit(pullback, target=target)(Y)[0], 2 * X * Y)


def test_stop_gradient(check):
    def f(x):
        return gc.sum(x * gc.stop_gradient({"x": x})["x"])

    check(gc.value_and_grad(f), [X], (X @ X, X))
    check(gc.hessian(f), [X], np.zeros((3, 3)))


@pytest.mark.parametrize("modes", mode_stacks(2)[2:], ids="-".join)
def test_perturbations_are_not_confused(check, modes):
    def outer(x):
        return x * gc.grad(lambda y: gc.sin(x + y), mode=modes[0])(x)

    check(gc.grad(outer, mode=modes[1]), [0.4], np.array(np.cos(0.8) - 0.8 * np.sin(0.8)))


def test_equal_arguments_and_captured_data_are_distinct(check):
    check(
        lambda x: gc.grad(lambda a, b: gc.sum(a * b * b * X), (0, 1))(x, x), [X], (X**3, 2 * X**3)
    )


def test_nothing_goes_stale():
    weight = np.ones(3)
    slope = gc.grad(lambda x: x @ weight)
    slope(X)
    weight[:] = Y
    same(slope(X), Y)


def test_a_captured_input_or_variable_gives_arrays(target):
    w, v = gc.input("w", 3), gc.variable(Y)
    slopes = [gc.grad(lambda x, c=c: gc.sum(c * x * x))(X) for c in (w, v)]
    outputs = [*slopes, gc.adjoint(gc.sum(slopes[1]), v)]
    same(gc.compile([w], outputs, target=target)(X), [2 * X * X, 2 * Y * X, 2 * X])


def test_a_jitted_function_between_derivatives(target):
    f = gc.jit(lambda x: x * gc.exp(x), target=target)
    for order in range(1, 4):
        f = gc.jit(gc.grad(f), target=target)
        same(f(0.3), (0.3 + order) * np.exp(0.3))


def test_vmap_axes(check):
    def f(p, s):
        return {"sum": p["a"] + p["b"][0] * p["b"][1], "scale": s * 2, "fixed": s + Y}

    axes = {"fixed": 0, "scale": None, "sum": -1}
    mapped = gc.vmap(f, in_axes=({"b": (-1, None), "a": 0}, None), out_axes=axes)
    want = {"sum": (M + M * X).T, "scale": 2 * X, "fixed": np.stack([X + Y] * 2)}
    check(mapped, [{"a": M, "b": (M.T, X)}, X], want)


def test_vmap_nests_and_mixes_with_derivatives(check):
    check(gc.vmap(gc.vmap(gc.multiply, (None, 0)), (0, None)), [X, Y], np.outer(X, Y))
    check(gc.grad(lambda x: gc.sum(gc.vmap(lambda row: row @ x)(M))), [X], M.sum(0))
    check(gc.vmap(stacked(gc.sin, MODES)), [X], -np.sin(X))


def test_vmap_indexes_unmapped_data_and_maps_keywords():
    def f(p, i, *, shift, label):
        return p["table"][i] + shift * len(label)

    got = gc.vmap(f, (None, 0))({"table": X}, np.array([2, 0, 2]), shift=Y, label="ab")
    same(got, X[[2, 0, 2]] + 2 * Y)
    same(gc.vmap(lambda: 1.5, axis_size=2)(), [1.5, 1.5])
    same(gc.vmap(gc.sum)(np.zeros((0, 3))), np.zeros(0))


@pytest.mark.parametrize("mode", MODES)
def test_adjoint_and_tangent_of_trees(target, mode):
    x, v = gc.input("x", 3), gc.variable(np.float32(2))
    y = {"a": x * x * v, "b": x > 0}
    outputs = [
        gc.adjoint(y, [x, v, x], {"b": None, "a": x}, mode=mode),
        gc.tangent(y["a"], (x, v, x), (Y, 1, Y)),
    ]
    want = [[4 * X**2, np.float32(np.sum(X**3)), 4 * X**2], 8 * X * Y + X**2]
    same_trees(gc.compile([x], outputs, target=target)(X), want)


def test_transformed_functions_keep_their_parameters():
    def loss(params, batch=None):
        """Documented."""

    f = gc.vmap(gc.hessian(gc.value_and_grad(loss)))
    assert (f.__name__, f.__doc__) == ("loss", "Documented.")
    assert list(inspect.signature(f).parameters) == ["params", "batch"]


# fmt: off
MISTAKES = [
    ("gc.grad(gc.sin)(X)", gc.ShapeError, r"scalar result, got float64\[3\]"),
    ("gc.grad(lambda x: (x, x))(1.0)", TypeError, "has_aux"),
    ("gc.grad(lambda x: None)(1.0)", TypeError, "scalar result"),
    ("gc.grad(lambda x: x > 0)(1.0)", gc.DTypeError, "no derivative"),
    ("gc.grad(gc.sin)(1)", gc.DTypeError, "no derivative"),
    ("gc.jacobian(len)({'a': X, 'k': X > 0})", gc.DTypeError, r"args\[0\]\['k'\]"),
    ("gc.grad(gc.sin, 1)(1.0)", gc.ArgumentError, "argnums"),
    ("gc.grad(gc.sin, has_aux=True)(1.0)", gc.ArgumentError, "pair"),
    ("gc.grad(gc.sin, mode='back')", gc.OptionError, "'back'"),
    ("gc.grad(x)", gc.ArgumentError, "gc.adjoint"),
    ("gc.jvp(gc.sin, X, X)", gc.ArgumentError, "tuples"),
    ("gc.jvp(gc.sin, (X,), (1.0,))", gc.ShapeError, r"tangents\[0\]: expected float64\[3\]"),
    ("gc.jvp(gc.sin, (X,), (X, X))", gc.TreeError, "tuple of 1"),
    ("gc.vjp(gc.sin, X)[1](M)", gc.ShapeError, "seed"),
    ("gc.vmap(gc.add)(X, M)", gc.ShapeError, r"3 in args\[0\], 2 in args\[1\]"),
    ("gc.vmap(gc.sin)(1.0)", gc.AxisError, r"args\[0\]"),
    ("gc.vmap(gc.sin, None)(X)", gc.ShapeError, "axis_size"),
    ("gc.vmap(gc.sin, (0, 0))(X)", gc.TreeError, "in_axes"),
    ("gc.vmap(gc.sin, out_axes=None)(X)", gc.ShapeError, "varies"),
    ("gc.adjoint(x, x)", gc.ShapeError, "scalar"),
    ("gc.adjoint(gc.sum(x), x + 1)", TypeError, "merged away"),
    ("gc.adjoint(gc.sum(x), X)", TypeError, "ndarray"),
    ("gc.tangent(x, gc.input('k', (), int), 1)", TypeError, "no derivative"),
]
# fmt: on


@pytest.mark.parametrize(("text", "error", "message"), MISTAKES)
def test_mistake(text, error, message):
    with pytest.raises(error, match=message) as caught:
        eval(text, {"gc": gc, "X": X, "M": M, "x": gc.input("x", 3)})
    assert isinstance(caught.value, gc.GraphcError)


def test_arrays_inside_other_arguments_are_not_written_and_take_traced_indices():
    def f(x, data):
        data["table"][0] = 100.0
        return x * data["table"][gc.astype(x, np.int64)]

    data = {"table": np.arange(3.0), "label": "any object"}
    assert gc.grad(f)(2.5, data) == 2
    assert list(data["table"]) == [0, 1, 2]
