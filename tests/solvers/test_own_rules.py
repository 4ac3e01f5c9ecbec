"""custom_vjp, custom_linear_solve, custom_root, and tangent rules that iterate."""

import mpmath as mp
import numpy as np
import pytest

import graphc as gc
from checks import MODES, check_derivatives, same, sample, stacked
from graphc import derive, ir
from graphc.derive.rules import are_linear
from primitive_cases import CASES, ROWS_BY_NAME, input_of

SYMMETRIC = np.array([[4.0, 1.0, 0.0], [1.0, 3.0, -1.0], [0.0, -1.0, 2.0]])
LOPSIDED = SYMMETRIC + np.triu(np.ones((3, 3)), 1)
B = np.array([1.0, -2.0, 0.5])


def richardson(matvec, b):
    """It stops on a test of its residual, so reverse mode cannot transpose it."""
    return gc.while_loop(
        lambda x: np.sum((matvec(x) - b) ** 2) > 1e-28 * (b @ b),
        lambda x: x + 0.25 * (b - matvec(x)),
        0 * b,
    )


def direct(matvec, b):
    return np.linalg.solve(gc.jacobian(matvec)(b), b)


def with_reverse_rule(backward, forward=lambda x: (x, None), value=lambda x: x):
    f = gc.custom_vjp(value)
    f.defvjp(forward, backward)
    return f


def test_reverse_rule_in_every_stack_of_modes():
    def sine(x):
        return gc.stop_gradient(np.sin(x))  # so only the rule has a slope

    f = with_reverse_rule(lambda x, g: (np.cos(x) * g,), lambda x: (f(x), x), sine)
    points = np.array([0.3, -1.2])
    check_derivatives("c", lambda t, p: f(t + p) ** 2, lambda t, p: mp.sin(t + p) ** 2, points, 3)


def test_reverse_rule_on_trees_with_fixed_arguments():
    def product(power, pair, count, unused):
        return {"y": (pair[0] * pair[1]) ** power, "count": count + 1}

    def backward(power, pair, g):
        common = g["y"] * power * (pair[0] * pair[1]) ** (power - 1)
        return (common * pair[1], None), None, None

    f = gc.custom_vjp(product, nondiff_argnums=0)
    f.defvjp(lambda power, pair, *rest: (product(power, pair, *rest), pair), backward)
    loss = gc.grad(
        lambda pair: gc.vmap(lambda a: f(2, (a, pair[1]), 3, [a, a])["y"])(pair[0]).sum()
    )
    first, second = gc.jit(loss)((B, 2.0))
    same(first, 8 * B), same(second, 0.0)


def test_rule_that_clips_is_for_reverse_mode_alone():
    clipped = with_reverse_rule(lambda _, g: (np.clip(g, -1.0, 1.0),))

    def loss(x):
        return gc.scan(lambda total, x: (total + clipped(x) ** 2, None), 0.0, x)[0]

    x = np.array([0.25, 3.0])
    same(gc.grad(loss)(x), [0.5, 1.0])
    same(gc.jacobian(lambda x: 5 * clipped(x))(2.0), 1.0)
    # The gradient is clip(2 x), whichever mode takes its derivative.
    for mode in MODES:
        same(gc.jacobian(gc.grad(loss), mode=mode)(x), np.diag([2.0, 0.0]))
    with pytest.raises(gc.UnsupportedError, match=r"not linear in the cotangent.*mode='reverse'"):
        gc.grad(loss, mode="forward")(x)


def test_under_a_derivative_the_value_comes_from_the_forward_rule():
    f = with_reverse_rule(lambda _, g: (2 * g,), lambda x: (2 * x, None))

    def loss(x):
        return gc.scan(lambda total, x: (total + f(x) ** 2, None), 0.0, x)[0]

    same(gc.jit(loss)(B), B @ B)
    for mode in MODES:
        value, gradient = gc.jit(gc.value_and_grad(loss, mode=mode))(B)
        same(value, 4 * B @ B), same(gradient, 8 * B)
    same(gc.vjp(f, B)[0], 2 * B)
    same(gc.grad(lambda x: (x.sum(), f(x)), has_aux=True)(B)[1], 2 * B)
    same(gc.jit(gc.value_and_grad(lambda w, x: w * f(x)))(1.0, 3.0)[0], 3.0)  # f is not derived


def test_reverse_rule_keeps_what_was_discarded():
    root = with_reverse_rule(lambda y, g: (g / (2 * y),), lambda x: (np.sqrt(x),) * 2, np.sqrt)
    gradient = gc.grad(lambda x: np.sum(np.where(x > 0, root(x), 0)))(np.array([4.0, -1.0]))
    same(gradient, [0.25, 0.0])


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (lambda x: x, lambda _, g: (g,), r"give \(result, residuals\)"),
        (lambda x: (x, None), lambda _, g: g, "a tuple of 1"),
        (lambda x: (x, None), lambda _, g: (g[:1],), r"expected float64\[3\], got float64\[1\]"),
    ],
)
def test_bad_reverse_rules(forward, backward, message):
    with pytest.raises(gc.GraphcError, match=message):
        gc.grad(lambda x: with_reverse_rule(backward, forward)(x).sum())(B)


def test_tangent_rule_that_iterates():
    solve = gc.custom_jvp(lambda b: richardson(lambda u: LOPSIDED @ u, b))
    solve.defjvp(lambda b, t: (solve(*b), richardson(lambda u: LOPSIDED @ u, *t)))
    inverse = np.linalg.inv(LOPSIDED)
    same(gc.jacobian(solve, mode="forward")(B), inverse, atol=1e-13)
    hessian = stacked(lambda b: np.sum(solve(b) ** 2), ["forward"] * 2)(B)
    same(hessian, 2 * inverse.T @ inverse)
    with pytest.raises(gc.UnsupportedError, match="custom_linear_solve"):
        gc.jacobian(solve, mode="reverse")(B)


def test_tangent_rule_that_calls_a_solver_goes_backward():
    solve = gc.custom_jvp(lambda b: np.linalg.solve(SYMMETRIC, b))
    solve.defjvp(lambda b, t: (solve(*b), gc.solvers.cg(lambda u: SYMMETRIC @ u, *t)))
    same(gc.jacobian(solve, mode="reverse")(B), np.linalg.inv(SYMMETRIC))


def test_rule_in_a_branch_that_an_instance_does_not_take():
    half = gc.custom_jvp(lambda x: x / 2)
    half.defjvp(lambda x, t: (x[0] / 2, t[0] * gc.solvers.root(lambda y: y * y - x[0], 1.0)))
    branch = gc.vmap(lambda x: gc.cond(x > 0, half, lambda x: x, x))
    same(gc.grad(lambda x: branch(x).sum())(np.array([9.0, -1.0])), [3.0, 1.0])


@pytest.mark.parametrize(
    ("matrix", "options"),
    [
        (LOPSIDED, {"solve": richardson, "transpose_solve": richardson}),
        (SYMMETRIC, {"solve": richardson, "symmetric": True}),
        (LOPSIDED, {"solve": direct}),
    ],
)
def test_linear_solve(matrix, options):
    def f(t, p):
        x = gc.custom_linear_solve(lambda u: matrix @ u + (t + p) * u, B * np.cos(t), **options)
        return x[0] * x[2]

    def exact(t, p):
        x = mp.lu_solve(mp.matrix(matrix) + (t + p) * mp.eye(3), mp.matrix(B) * mp.cos(t))
        return x[0] * x[2]

    check_derivatives("numpy", f, exact, np.array([0.5, 0.1]), 2)


def test_linear_solve_on_a_tree_with_more_results():
    def f(a, b):
        def solve(_, b):
            return ({"u": b["u"] / a, "v": b["v"] / 2}, (3 * a, 7))

        def matvec(x):
            return {"u": a * x["u"], "v": 2 * x["v"]}

        x, aux = gc.custom_linear_solve(matvec, {"u": b, "v": B}, solve, has_aux=True)
        return x["u"] + x["v"].sum() + aux[0], aux[1]

    (value, count), slopes = gc.value_and_grad(f, (0, 1), has_aux=True)(2.0, 3.0)
    same([value, count, *slopes], [1.5 - 0.25 + 6, 7, -0.75, 0.5])


def test_linear_solve_refuses():
    with pytest.raises(gc.ArgumentError, match="expected matvec to be linear"):
        gc.custom_linear_solve(lambda u: u + 1, B, richardson)
    with pytest.raises(gc.UnsupportedError, match="transpose_solve"):
        gc.vjp(lambda b: gc.custom_linear_solve(lambda u: 3 * u, b, richardson), B)[1](B)


def test_root_by_bisection_which_has_no_slope_of_its_own():
    def bisect(f, _):
        def halve(_, ends):
            middle = sum(ends) / 2
            is_low = f(middle) < 0
            return np.where(is_low, middle, ends[0]), np.where(is_low, ends[1], middle)

        return gc.fori_loop(0, 55, halve, (0.0, 4.0))[0], 55

    def cube_root(t, p):
        def f(x):
            return x**3 - t - p

        return gc.custom_root(f, 1.0, bisect, lambda g, y: y / g(1.0), has_aux=True)[0]

    check_derivatives("numpy", cube_root, lambda t, p: mp.cbrt(t + p), np.array([2.0, 9.0]), 3)


def test_every_tangent_is_seen_to_be_linear():
    """Otherwise a Hessian-vector product would be refused as an operator."""
    builders = [(row, [(3,)] * row.arity) for row in ROWS_BY_NAME.values() if "f" in row.kinds]
    builders += [(x.build, x.shapes) for each in CASES.values() for x in each if "f" in x.kinds]
    for build, shapes in builders:
        xs = [input_of(shape, float)._node for shape in shapes]
        if (y := build(*xs)).dtype.kind == "f":
            ts, gradients = list(map(ir.variable_like, xs)), derive.adjoints([y], [y], xs)
            assert are_linear(
                derive.tangents([y, *gradients], dict(zip(xs, ts, strict=True))), ts
            ), y


def test_a_batch_does_not_copy_a_shared_matrix():
    matrix = sample((40, 40)) + 20 * np.eye(40)
    solve = gc.vmap(lambda a, b: gc.custom_linear_solve(lambda u: a @ u, b, direct), (None, 0))
    gradient = gc.jit(gc.grad(lambda a, b: solve(a, b).sum()), target="numpy")
    compiled, sides = gradient.compile(matrix, sample((50, 40))), sample((50, 40))
    inverse = np.linalg.inv(matrix)
    same(compiled(matrix, sides), -np.outer(inverse.sum(0), inverse @ sides.sum(0)))
    nodes = ir.with_bodies(ir.topological(compiled._graph.outputs))
    assert max(ir.element_count(x) for x in nodes if not x.op.is_view(x)) <= 50 * 40
