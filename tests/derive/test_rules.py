"""Every primitive's derivatives to fourth order, in all 30 stacks of modes, against mpmath."""

import numpy as np
import pytest

import graphc as gc
from checks import MODES, check_derivatives, same, sample
from graphc import ir
from linalg_cases import BLOCKWISE
from primitive_cases import CASES, COMPILED_CASES, ROWS_BY_NAME, domain_of, exact_of, on_arrays

FLOATING_ROWS = [name for name, row in ROWS_BY_NAME.items() if "f" in row.kinds and not row.result]
FLOATING_CASES = [name for name in COMPILED_CASES if any("f" in c.kinds for c in CASES[name])]


def check_row(target, name):
    """Along a line through points of the row's domain, on which each operand has its own speed."""
    row = ROWS_BY_NAME[name]
    points = np.random.default_rng(1).uniform(*domain_of(row), (5, row.arity))

    def along_line(f):
        return lambda t, point: f(*(x + t * (1 - 1.75 * i) for i, x in enumerate(point)))

    check_derivatives(target, along_line(on_arrays(row)), along_line(exact_of(name)), points)


def check_case(target, case, order=4):
    """Along a curve through the operands, of a weighted sum of the result's cubes."""
    curves = [[sample(s, seed=3 * i + k) for k in range(3)] for i, s in enumerate(case.shapes)]

    def along_curve(f):
        def composite(t, start):
            t = t + start
            y = f(*(a + (b + c * t) * t for a, b, c in curves))
            return np.sum(y * y * y * sample(y.shape, seed=99))

        return composite

    f, exact = along_curve(on_arrays(case.build)), along_curve(case.reference)
    check_derivatives(target, f, exact, np.array([0.125]), order)


@pytest.mark.parametrize("name", FLOATING_ROWS)
def test_row(target, name):
    check_row(target, name)


def check_cases(target, name, order):
    for case in CASES[name]:
        if "f" in case.kinds:
            check_case(target, case, order)


@pytest.mark.parametrize("name", FLOATING_CASES)
def test_case(target, name):
    check_cases(target, name, order=3)


@pytest.mark.slow
@pytest.mark.parametrize("name", FLOATING_CASES)
def test_case_to_fourth_order(target, name):
    check_cases(target, name, order=4)


@pytest.mark.parametrize("name", [name for name in BLOCKWISE if CASES[name][0].kinds == "f"])
def test_blockwise_case(name):
    check_case("numpy", *CASES[name], order=3)


def test_the_checker_catches_a_wrong_tangent(monkeypatch):
    monkeypatch.setattr(ir.SIN, "rules", [lambda t, y, x: ir.scale(t, ir.COSH(x))])
    with pytest.raises(AssertionError, match=r"first: \('forward',\)"):
        check_row("numpy", "sin")


def test_the_checker_catches_a_rule_that_is_right_only_at_first_order(monkeypatch):
    monkeypatch.setattr(ir.EXP, "rules", [lambda t, y, x: ir.scale(t, ir.STOP_GRADIENT(y))])
    with pytest.raises(AssertionError, match=r"first: \('forward', 'forward'\)"):
        check_row("numpy", "exp")


def test_the_checker_catches_a_wrong_transpose(monkeypatch):
    def unmoved(node, cotangent, position):
        return ir.reshape(cotangent, node.operands[0].shape)

    monkeypatch.setattr(ir.TRANSPOSE, "transpose", unmoved)
    with pytest.raises(AssertionError, match=r"first: \('reverse',\)"):
        check_case("numpy", CASES["transpose"][0])


@pytest.mark.parametrize("mode", MODES)
def test_slopes_keep_their_accuracy_in_the_tails(target, mode):
    x = np.array([-45.0, 45.0])
    slopes = gc.vmap(gc.jacobian(lambda x: (gc.nn.sigmoid(x), gc.tanh(x)), mode=mode))
    for_sigmoid, for_tanh = gc.jit(slopes, target=target)(x)
    same(for_sigmoid, 0.25 / np.cosh(x / 2) ** 2, atol=0)
    same(for_tanh, 1 / np.cosh(x) ** 2, atol=0)


def test_casts_between_floats_carry_derivatives():
    for mode in MODES:
        slope = gc.grad(lambda x: x.astype(np.float64) ** 3, mode=mode)
        same(gc.grad(slope, mode=mode)(np.float32(1.5)), np.float32(9))
