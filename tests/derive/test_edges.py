"""Failures that users of differentiation tools have met, each restated as one test.

Expected values come from closed forms or mpmath, never from graphc.
"""

import math

import mpmath as mp
import numpy as np
import pytest

import graphc as gc
from checks import MODES, same, stacked


def check(f, x, *wanted, **tolerances):
    """Compare the first, second, ... derivatives of f at x with `wanted`, in the pure and the
    alternating stacks of modes. The last stack of each order is also compiled."""
    for order, want in enumerate(wanted, start=1):
        patterns = (MODES[:1], MODES[1:], MODES, MODES[::-1])
        for modes in dict.fromkeys((pattern * order)[:order] for pattern in patterns):
            close(stacked(f, modes)(x), want, f"innermost first: {modes}", **tolerances)
        close(gc.jit(stacked(f, modes))(x), want, f"compiled: {modes}", **tolerances)


def close(got, want, note="", atol=1e-13):
    same(got, np.asarray(want, float), note, atol=atol)


def exact(f, x, order):
    """The derivatives 1..order of an mpmath function, rounded to float64."""
    with mp.workdps(80):
        return [float(mp.diff(f, mp.mpf(x), n)) for n in range(1, order + 1)]


# --- nesting


def test_inner_derivative_closing_over_outer_variable():
    """An inner derivative does not pick up the perturbation of a variable it closes over."""
    t = 0.4
    for mode in MODES:

        def outer(x, mode=mode):
            return x * gc.jacobian(lambda y: gc.sin(x + y), mode=mode)(x)

        check(outer, t, math.cos(2 * t) - 2 * t * math.sin(2 * t))


def test_compiled_function_between_every_derivative():
    """Compiling after each differentiation does not stop the next one."""
    f = gc.jit(lambda x: x * gc.exp(x))
    for order in range(1, 5):
        f = gc.jit(gc.grad(f))
        close(f(0.3), (0.3 + order) * math.exp(0.3))


# --- NaN from values that do not reach the result


def test_untaken_square_root_branch_to_third_order():
    """A square root of a negative number in the branch not taken is silent at every order."""

    def f(x):
        return gc.where(x > 0, gc.sqrt(x), 2 * x)

    check(f, 4.0, 1 / 4, -1 / 32, 3 / 256)
    check(f, -9.0, 2.0, 0.0, 0.0)


def test_masked_missing_rows_before_a_matrix_product():
    """Data rows holding NaN, masked after a matrix product, do not reach the weight derivatives."""
    data = np.array([[1.0, 2.0], [np.nan, 5.0], [-3.0, 0.5]])
    present = np.array([True, False, True])
    w = np.array([0.25, -1.0])

    def loss(w):
        return gc.sum(gc.where(present, gc.matmul(data, w) ** 2, 0.0))

    gram = data[present].T @ data[present]
    check(loss, w, 2 * gram @ w, 2 * gram)


def test_singular_entry_dropped_by_indexing():
    """An entry with an infinite slope that indexing discards has derivative zero."""
    keep = np.array([True, False, True])
    check(lambda x: gc.sum(gc.log1p(x)[keep]), np.array([3.0, -1.0, 1.0]), [1 / 4, 0.0, 1 / 2])


def test_undefined_output_leaves_other_jacobian_blocks_alone():
    """One output being NaN does not spoil the Jacobian of a different output."""
    x = np.array([-2.0, -0.5])
    for mode in MODES:
        blocks = gc.jacobian(lambda x: (gc.sum(x**3), gc.sum(gc.sqrt(x))), mode=mode)(x)
        close(blocks[0], 3 * x**2, note=mode)


# --- smooth functions at points where the usual formula breaks down


def test_polynomial_with_runtime_integer_exponents_at_zero():
    """A compiled polynomial whose exponents are an integer argument is smooth at zero."""
    coefficients = np.array([7.0, -2.0, 3.0, 0.5])
    polynomial = gc.jit(lambda x, exponents: gc.sum(coefficients * x**exponents))
    check(lambda x: polynomial(x, np.arange(4)), 0.0, -2.0, 6.0, 3.0)


# --- cancellation and overflow in the tails


def test_log_softmax_gradient_of_a_dominant_logit():
    """The gradient of a near-certain class's log-probability is tiny but still sums to zero."""
    rest = 1 / (1 + math.exp(42))
    check(lambda z: gc.special.log_softmax(z)[1], np.array([-2.0, 40.0]), [-rest, rest], atol=0)


# --- linear algebra and fused operations

SQUARE = np.array([[4.0, 1.0, -1.0], [0.5, 3.0, 2.0], [1.0, -2.0, 5.0]])
DIRECTION = np.array([[1.0, 0.0, 2.0], [-1.0, 0.5, 0.0], [0.0, 3.0, 1.0]])
RIGHT_SIDE = np.array([1.0, -2.0, 0.5])


def solution_derivatives(a, b, order):
    """The derivatives in t, at zero, of the solution of (a + t b) x = RIGHT_SIDE."""
    step, x = -np.linalg.solve(a, b), np.linalg.solve(a, RIGHT_SIDE)
    return [math.factorial(n) * np.linalg.matrix_power(step, n) @ x for n in range(1, order + 1)]


def test_solve_to_third_order():
    """Higher derivatives of a linear solve include the change in the factorisation."""
    wanted = solution_derivatives(SQUARE, DIRECTION, 3)
    check(lambda t: gc.linalg.solve(SQUARE + t * DIRECTION, RIGHT_SIDE), 0.0, *wanted)


def test_determinant_of_a_rank_deficient_matrix():
    """The determinant is a polynomial, so it stays smooth where two eigenvalues vanish."""

    def determinant(t):
        return gc.linalg.det(np.diag([3.0, 2.0, 0.0, 0.0]) + t * np.eye(4))

    # (3 + t)(2 + t) t^2 = 6 t^2 + 5 t^3 + t^4
    check(determinant, 0.0, 0.0, 12.0, 30.0)


def test_eigenvector_derivatives_ignore_the_matrix_scale():
    """Scaling a symmetric matrix by a huge factor does not change its eigenvector derivatives."""
    wanted = exact(lambda t: (1 + t / mp.sqrt(1 + t * t)) / 2, 0.75, 2)
    for scale in (1.0, 1e18):

        def weight(t, scale=scale):
            a = np.array([[0.0, 1.0], [1.0, 0.0]]) + t * np.diag([1.0, -1.0])
            return gc.linalg.eigh(scale * a)[1][0, 1] ** 2

        check(weight, 0.75, *wanted)


def test_cross_entropy_hessian():
    """The Hessian of softmax cross-entropy is the covariance of the predicted distribution."""
    logits = np.array([0.5, 0.5, -1.0])
    p = np.exp(logits) / np.exp(logits).sum()

    def loss(z):
        return -gc.sum(gc.nn.one_hot(2, 3) * gc.special.log_softmax(z))

    check(loss, logits, p - [0, 0, 1], np.diag(p) - np.outer(p, p))


# --- repeated and computed indices


def test_gather_with_repeated_indices():
    """An entry read several times, by positive or negative index, collects every contribution."""
    x, reads = np.array([1.5, 2.0, -0.5]), np.array([1, 0, 3])
    index = np.array([2, 0, 2, -1])
    check(lambda x: gc.sum(x[index] ** 3), x, 3 * reads * x**2, np.diag(6 * reads * x))


def test_einsum_with_a_subscript_repeated_in_one_operand():
    """A contraction that reads a diagonal sends its derivative to the diagonal only."""
    table = np.arange(6.0).reshape(3, 2)
    first = np.einsum("ab,ac->cab", np.eye(3), table)
    check(lambda a: gc.einsum("kk,kc->c", a, table), SQUARE, first)


def test_sort_at_second_order():
    """The permutation found by a sort is a constant at second order too."""
    x, weights = np.array([0.5, -2.0, 3.0, 1.0]), np.array([1.0, 2.0, 4.0, 8.0])
    met = weights[[1, 0, 3, 2]]
    check(lambda x: gc.sum(gc.sort(x) ** 3 * weights), x, 3 * met * x**2, np.diag(6 * met * x))


# --- broadcasting, size-one and empty axes


def test_einsum_broadcasting_a_size_one_axis():
    """Each operand of a broadcasting contraction gets a gradient of its own shape."""
    long, short = np.array([1.0, 2.0, 4.0]), np.array([-3.0])
    check(lambda a: gc.einsum("k,k->", a, short), long, [-3.0, -3.0, -3.0])
    check(lambda b: gc.einsum("k,k->", long, b), short, [7.0])


def test_product_of_an_empty_selection():
    """A product over no entries is the constant one."""
    x, nothing = np.array([2.0, -1.0]), np.array([], dtype=int)
    check(lambda x: gc.prod(x[nothing]) * gc.sum(x * x), x, 2 * x, 2 * np.eye(2))


# --- integers and booleans


def test_boolean_factor_from_a_broadcast_comparison():
    """A boolean array made by a broadcast comparison acts as a constant factor."""

    def f(a):
        return gc.sum(a**2 * (a == gc.max(a, axis=0, keepdims=True)))

    check(f, np.array([[1.0, 5.0, -1.0], [3.0, 2.0, -4.0]]), [[0.0, 10.0, -2.0], [6.0, 0.0, 0.0]])


def test_integer_argument_never_gives_a_truncated_gradient():
    """Differentiating at an integer array is refused."""
    with pytest.raises(TypeError, match="carry no derivative"):
        gc.grad(lambda n: gc.sum(n / 4))(np.array([3, 8]))


# --- in-place updates


def test_filling_a_zero_buffer_entry_by_entry():
    """Results stored one at a time in a preallocated array are differentiable."""

    def f(t):
        powers = gc.zeros(3)
        for k in range(3):
            powers[k] = t ** (k + 1)
        return gc.sum(powers)

    check(f, 2.0, 17.0, 14.0, 6.0)


def test_pullback_after_the_caller_changes_the_input():
    """A pullback refers to the input as it was, even if the caller overwrites that array later."""
    x = np.array([1.0, 2.0, 3.0])
    _, pullback = gc.vjp(lambda x: x * x, x)
    x[:] = 50.0
    close(pullback(np.ones(3))[0], [2.0, 4.0, 6.0])


# --- custom rules


def test_custom_rule_survives_staging_at_second_order():
    """A custom rule is used by the outer derivative too, inside compiled functions and loops."""

    @gc.custom_jvp
    def grow(x):
        return gc.exp(gc.stop_gradient(x))

    @grow.defjvp
    def grow_rule(primals, tangents):
        value = grow(primals[0])
        return value, value * tangents[0]

    def looped(x):
        return gc.scan(lambda state, _: (grow(state), state), x, None, length=2)[0]

    wanted = exact(lambda x: mp.exp(mp.exp(x)), 0.25, 2)
    check(gc.jit(lambda x: grow(grow(x))), 0.25, *wanted)
    check(looped, 0.25, *wanted)


# --- loops


def test_loop_history_to_fourth_order():
    """Derivatives beyond the second are right through the stacked outputs of a loop."""

    def f(x):
        _, history = gc.scan(lambda state, _: (state * state, state * state), x, None, length=3)
        return history[-1] + history[0]

    check(f, 0.9, *exact(lambda x: x**8 + x**2, 0.9, 4))


# --- simplification, fusion and code generation


def test_sum_of_row_products_is_not_one_reduction():
    """A sum of products keeps both of its reductions when compiled."""
    f = gc.jit(gc.value_and_grad(lambda a: gc.sum(gc.prod(a, axis=1))))
    value, gradient = f(np.array([[2.0, 3.0], [5.0, 7.0]]))
    close(value, 41.0)
    close(gradient, [[3.0, 2.0], [7.0, 5.0]])


def test_root_of_a_square_at_a_negative_number():
    """The square root of a square simplifies, if at all, to the absolute value."""
    f = gc.jit(lambda x: gc.sqrt(gc.square(x)))
    close(f(-3.0), 3.0)
    check(f, -3.0, -1.0, 0.0)


def test_update_that_reads_its_own_reversal():
    """A compiled in-place update reads all the old values before it writes any new one."""

    @gc.jit
    def f(x):
        y = x + 1
        y[np.arange(5)] = 3 * y
        y += y[::-1]
        return y

    x = np.arange(5.0) ** 2
    close(f(x), 3 * (x + x[::-1] + 2))
    check(f, x, 3 * (np.eye(5) + np.eye(5)[::-1]))


def test_constants_reach_generated_code_with_every_bit():
    """A constant that needs seventeen digits is unchanged in a compiled value and gradient."""
    for constant in (math.nextafter(1.0, 2.0), 0.1 + 0.2):
        value, slope = gc.jit(gc.value_and_grad(lambda x, c=constant: c * x))(2.0)
        assert (float(value), float(slope)) == (2 * constant, constant)
