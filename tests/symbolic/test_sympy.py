"""`from_sympy` and `to_sympy`, against SymPy's own values and derivatives."""

import numpy as np
import pytest
import sympy as sp

import graphc as gc
from checks import same, sample, stacked
from graphc import ir
from graphc.symbolic import reading
from primitive_cases import CASES, ROWS_BY_NAME, domain_of, input_of, on_arrays, value_of

x, y = sp.symbols("x y")
R = sp.Rational


def number(expression, **values):
    return float(sp.sympify(expression).xreplace({sp.Symbol(k): v for k, v in values.items()}))


def test_every_function_has_sympys_value():
    from sympy.codegen import cfunctions

    pairs = ["Add", "Pow", "atan2", "Mod", "Max", "Min", "hypot", "beta"]
    relations = [x < y, x <= y, x > y, x >= y, sp.Eq(x, y), sp.Ne(x, y)]
    logic = [(x < y) & (x > 0), (x > y) ^ (x > 0), sp.ITE(x < y, y < 0, x > 0)]
    cases = [getattr(sp, name, getattr(cfunctions, name, None))(x, y) for name in pairs]
    cases += [sp.Piecewise((1, test), (0, True)) for test in [*relations, *logic]]
    cases += [sp.polygamma(2, x), sp.gamma(-x), sp.gamma(-y), x / y / sp.sqrt(x) * sp.pi, -x / 3]
    cases += [sp.beta(-x, y), sp.KroneckerDelta(x, y), sp.KroneckerDelta(8 * x, 3)]
    cases += [sp.diff(sp.Max(x, 0) ** 3, x, 3)]
    for name in reading.FUNCTIONS:
        f = getattr(sp, name, getattr(cfunctions, name, None))
        if (
            isinstance(f, sp.FunctionClass)
            and 1 in f.nargs
            and name not in ("Piecewise", "Not", "ITE")
        ):
            cases.append(f(y if name in ("acosh", "asec", "acsc", "acoth") else x))
    got = gc.from_sympy([x, y], cases)(0.375, 1.75)
    for case, value in zip(cases, got, strict=True):
        same(value, number(case, x=R(3, 8), y=R(7, 4)), str(case))


def test_derivatives_of_a_piecewise_matrix(cpu_target):
    bent = sp.Piecewise((sp.sqrt(x) * sp.erf(y), x > 0), (sp.exp(x * y), True))
    matrix = sp.Matrix([[bent, 2], [sp.sin(x) / y, sp.loggamma(x + 3)]])
    f, points = gc.from_sympy([x, y], matrix), np.array([-1.5, 0.25, 2.0])

    def derivatives(x):
        return [stacked(f, ["reverse", "forward", "forward"][:k])(x, 0.5) for k in range(4)]

    for order, got in enumerate(gc.jit(gc.vmap(derivatives), cpu_target)(points)):
        exact = matrix.diff(x, order).subs(y, R(1, 2))
        same(got, np.array([exact.subs(x, R(point)).evalf() for point in points], float))


def test_arguments_are_unpacked_broadcast_and_promoted():
    t, a = sp.Symbol("t"), sp.MatrixSymbol("a", 2, 2)
    q = sp.Function("q")(t)
    f = gc.from_sympy([[q, q.diff(t)], a, sp.Matrix([x, y])], q * q.diff(t) * a * sp.Matrix([x, y]))
    square = sample((2, 2))
    same(f([2, 3], square, np.array([1.0, -1.0])), 6 * square @ [[1.0], [-1.0]])
    pair, data = gc.from_sympy(x, sp.Matrix([sp.sqrt(2) / x, 1])), np.array([1, 2, 4], np.float32)
    same(pair(data), np.array([[2**0.5 / data], [[1, 1, 1]]], np.float32))
    same(gc.from_sympy(x, {"inverse": 1 / x})(np.array([2]))["inverse"], [0.5])
    same(gc.from_sympy(x, sp.Piecewise((x, x > 0)))(-1.0), np.nan)


def test_keywords_tuples_and_functions_of_matrices():
    assert gc.from_sympy([x, y], sp.Tuple(x - y, x))(5.0, y=2.0) == (3, 5)
    with pytest.raises(gc.ArgumentError, match="got 1 and x"):
        gc.from_sympy([x, y], x - y)(5.0, x=2.0)
    a, data = sp.MatrixSymbol("a", 5, 5), sample((5, 5, 3))
    f = gc.from_sympy([a], sp.Determinant(a) + sp.Trace(a * a.T))
    same(f(data), np.linalg.det(data.T) + np.sum(data**2, (0, 1)))


def test_inverses_are_numerical():
    a, b = sp.MatrixSymbol("a", 7, 7), sp.MatrixSymbol("b", 7, 1)
    f = gc.from_sympy([a, b], [a.I, 2 * (a + a.T).I * b, sp.Trace(a**-2)])
    data, column = sample((7, 7)), sample((7, 1))
    inverse = np.linalg.inv(data)
    wants = inverse, np.linalg.solve(data + data.T, 2 * column), np.trace(inverse @ inverse)
    for got, want in zip(f(data, column), wants, strict=True):
        same(got, want)


def test_solves_and_determinants_are_written_without_pivots():
    a, b = gc.input("a", (3, 3)), gc.input("b", (3,))
    matrix, vector = sp.Matrix(sp.symarray("a", (3, 3))), sp.Matrix(sp.symarray("b", 3))
    inverse = matrix.adjugate() / matrix.det()
    pairs = [
        (np.linalg.solve(a, b), inverse * vector),
        (gc.grad(lambda b: np.linalg.solve(a, b)[0])(b), inverse[0, :].T),
        (np.linalg.slogdet(a)[1][None], sp.Matrix([sp.log(abs(matrix.det()))])),
    ]
    point = dict(zip([*matrix, *vector], map(R, sample(12)), strict=True))
    for got, want in pairs:
        same(*(np.array(y.xreplace(point), float) for y in (sp.Matrix(gc.to_sympy(got)), want)))
    fixed, t = sample((5, 5), int), gc.input("x")
    f = gc.to_sympy(gc.value_and_grad(lambda t: np.linalg.det(t * np.eye(5) - fixed))(t))
    want = sp.Matrix(fixed).charpoly(x).as_expr()
    assert (f[0].expand(), f[1].expand()) == (want, want.diff(x))


def test_shared_subexpressions_stay_shared_both_ways():
    def chain(module, value):
        for _ in range(400):  # written out, 2 ** 400 terms; and deeper than Python's stack
            value = module.sin(value) + module.cos(value)
        return value

    expression = gc.to_sympy(chain(np, gc.input("x")))
    same(gc.from_sympy(x, expression)(0.5), chain(np, 0.5))


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        (sp.erfi(x), gc.UnsupportedError, "SymPy's erfi; the nearest by name is erf"),
        (sp.Integral(x, (x, 0, x)), gc.UnsupportedError, "Integral; call `.doit"),
        (x + y, gc.ArgumentError, "y is not among the symbols"),
        (sp.Function("sin")(x), gc.ArgumentError, r"sin\(x\) is not among the symbols"),
        ("x + 1", gc.ArgumentError, "expected an expression"),
    ],
    ids=range(5),
)
def test_what_cannot_be_read_is_named(expression, error, message):
    with pytest.raises(error, match=message):
        gc.from_sympy(x, expression)


def test_wrong_arguments():
    f = gc.from_sympy([[x, y]], x * y)
    with pytest.raises(gc.ArgumentError, match="got 2"):
        f(1.0, 2.0)
    with pytest.raises(gc.ShapeError, match=r"expected 2 entries for \[x, y\], got 3"):
        f(np.ones(3))


def test_formulas_read_as_written():
    a = gc.input("x")
    assert gc.to_sympy(gc.sin(a) ** 2 / 2 - 3 * a) == sp.sin(x) ** 2 / 2 - 3 * x
    assert gc.to_sympy(gc.where(a < 1, a, 2.0)) == sp.Piecewise((x, x < 1), (2, True))
    branches = gc.to_sympy(gc.cond(a > 0, gc.sin, gc.exp, a))
    assert (branches.subs(x, 1), branches.subs(x, -1)) == (sp.sin(1), sp.exp(-1))
    v, symbols = gc.input("v", (3,)), sp.symarray("v", 3)
    got = gc.to_sympy(gc.hessian(lambda v: gc.prod(v) + gc.sum((np.tri(3) @ v) ** 2))(v))
    want = sp.hessian(np.prod(symbols) + np.sum(np.cumsum(symbols) ** 2), symbols)
    assert (sp.Matrix(got) - want).expand() == sp.zeros(3)


def test_every_row_is_written_with_its_value():
    for name, row in ROWS_BY_NAME.items():
        if "f" in row.kinds and name != "rint":
            point = np.linspace(*domain_of(row), 7)[1 : 1 + row.arity]
            expression = gc.to_sympy(on_arrays(row)(*map(gc.input, "xy"[: row.arity])))
            got = expression.xreplace(dict(zip((x, y), map(sp.Float, point), strict=False)))
            want = value_of(name)(*point[:, None])[0]
            same(float(bool(got) if row.result else got), float(want), name, rtol=1e-9)


WRITTEN = "broadcast transpose slice pad concatenate sum prod max recurrence scatter_add contract"


@pytest.mark.parametrize("name", WRITTEN.split())
def test_arrays_make_the_round_trip(name):
    for build, reference, shapes, _ in CASES[name]:
        names = "ab"[: len(shapes)]
        result = on_arrays(build)(*map(gc.input, names, shapes))
        f = gc.from_sympy(list(map(sp.symarray, names, shapes)), gc.to_sympy(result))
        data = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]
        same(f(*data), reference(*data))


def test_what_cannot_be_written_is_named():
    with pytest.raises(gc.ShapeError, match="expected fixed sizes"):
        gc.to_sympy(gc.sum(gc.input("x", ("n",))))
    with pytest.raises(gc.UnsupportedError, match="no counterpart of rint"):
        gc.to_sympy(on_arrays(ir.RINT)(input_of((), float)))
    with pytest.raises(gc.UnsupportedError, match="an index depends on an input"):
        gc.to_sympy(gc.input("x", (3,))[gc.input("i", (), int)])


def test_closed_forms_are_written_without_their_guards():
    x, y = gc.input("x"), gc.input("y")
    a, b = sp.symbols("x y")
    got = gc.to_sympy([gc.nn.silu(x), gc.adjoint(gc.hypot(x, y), x), gc.adjoint(x**y, x)])
    assert got == [a / (1 + sp.exp(-a)), a / sp.sqrt(a**2 + b**2), b * a ** (b - 1)]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_narrow_integers_wrap(dtype):
    def f(k, t):
        return ((k + 100) >> 1) * 5 + t.astype(dtype)

    formula = gc.to_sympy(f(gc.input("k", (), dtype), gc.input("t")))
    ks = np.array([3, 90, 200]).astype(dtype)
    got = [number(formula, k=sp.Integer(int(k)), t=R(7, 2)) for k in ks]
    assert got == list(f(ks, np.array(3.5)))
