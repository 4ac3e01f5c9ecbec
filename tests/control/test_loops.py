"""Loops and branches: their values, their derivatives and their structure."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
from graphc.loops import checker

RNG = np.random.default_rng(0)
MODES = ("forward", "reverse")


def all_modes(f, order):
    """The derivative of each order up to this one, in every mix of modes."""
    found = [f]
    for stack in itertools.chain(*(itertools.product(MODES, repeat=k + 1) for k in range(order))):
        derivative = f
        for mode in stack:
            derivative = gc.grad(derivative, mode=mode)
        found.append(derivative)
    return lambda x: [derivative(x) for derivative in found]


def exact(f, x, order):
    with mp.workdps(50):
        return [float(mp.diff(f, mp.mpf(x), k)) for k in range(order + 1) for _ in range(2**k)]


def run(f, target, *args):
    compiled = gc.jit(f, target=target).compile(*args)
    results = compiled(*args)
    if target != "numpy":
        checker.check(compiled._target.program, compiled._sizes)
    return results


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_of_trees(reverse, target):
    xs, w = {"a": RNG.normal(size=(7, 3)), "k": np.arange(7)}, RNG.normal(size=(3, 3))

    def step(carry, x):
        h = np.tanh(carry[0] @ w + x["a"])
        return (h, carry[2], carry[1] + x["k"]), [h.sum(), h > 0]

    carry, ys = (np.ones(3), 0, 1), []
    for i in range(7)[:: -1 if reverse else 1]:
        carry, y = step(carry, {key: value[i] for key, value in xs.items()})
        ys.insert(0 if reverse else len(ys), y)
    got = run(lambda xs: gc.scan(step, (np.ones(3), 0, 1), xs, reverse=reverse), target, xs)
    gc.tree_map(assert_allclose, got, (carry, [np.array(y) for y in zip(*ys, strict=True)]))


def test_scan_to_third_order(cpu_target):
    def ours(p):
        last, ys = gc.scan(lambda y, x: (gc.sin(y * p + x), y * y), p, p * np.arange(4.0))
        return last + gc.sum(ys * np.arange(4.0))

    def theirs(p):
        y, total = p, 0
        for i in range(4):
            y, total = mp.sin(y * p + p * i), total + i * y * y
        return y + total

    assert_allclose(run(all_modes(ours, 3), cpu_target, 0.7), exact(theirs, 0.7, 3), rtol=1e-10)


def test_scan_over_a_named_length(target):
    x = gc.input("x", "n")
    product, _ = gc.scan(lambda total, row: (total * row, None), 1.0, x)
    f = gc.compile([x], [product, gc.adjoint(product, x)], target)
    for n in (0, 1, 2, 5):
        values = np.arange(2.0, n + 2)
        gc.tree_map(assert_allclose, f(values), [values.prod(), values.prod() / values])


@pytest.mark.parametrize("n", [3, 70])
def test_a_batch_of_loops_with_shared_and_own_parameters(n, target):
    def decay(y, rate, shared):
        return gc.sum(gc.scan(lambda y, _: (y[::-1] * rate * shared, None), y, length=9)[0])

    def total(*args):
        return gc.sum(gc.vmap(decay, (0, 0, None))(*args))

    y, rate = RNG.normal(size=(n, 2)), RNG.uniform(0.8, 1.2, n)

    def both(*args):
        return gc.grad(total, (0, 1, 2))(*args), gc.vmap(gc.grad(decay, 2), (0, 0, None))(*args)

    (for_y, for_rate, for_shared), each = run(both, target, y, rate, 0.9)
    value = y.sum(1) * (rate * 0.9) ** 9
    assert_allclose(for_y, np.outer((rate * 0.9) ** 9, [1, 1]))
    assert_allclose(for_rate, 9 * value / rate)
    assert_allclose(each, 9 * value / 0.9)
    assert_allclose(for_shared, 9 * value.sum() / 0.9)


def test_a_recurrent_network(target):
    w, h, xs = (
        RNG.normal(size=(20, 20)) / 5,
        RNG.normal(size=(37, 20)),
        RNG.normal(size=(4, 37, 20)),
    )

    def unrolled(w):
        state = h
        for x in xs:
            state = np.tanh(state @ w + x)
        return np.sum(state**2)

    def looped(w):
        return gc.sum(gc.scan(lambda state, x: (gc.tanh(state @ w + x), None), h, xs)[0] ** 2)

    value, gradient = run(gc.value_and_grad(looped), target, w)
    direction = RNG.normal(size=w.shape)
    assert_allclose(value, unrolled(w))
    assert_allclose(np.sum(gradient * direction), unrolled(w + 1e-30j * direction).imag * 1e30)


def halved_until_small(x):
    return gc.while_loop(lambda c: c[0] > 1, lambda c: (c[0] / 2, c[1] * x), (x, 1.0))[1]


def test_while_loop_to_second_order(cpu_target):
    got = run(all_modes(halved_until_small, 2), cpu_target, 11.0)
    assert_allclose(got, exact(lambda x: x**4, 11.0, 2))


def test_instances_of_a_while_loop_stop_at_their_own_steps(target):
    x = np.linspace(0.5, 40, 50)
    steps = np.maximum(0, np.ceil(np.log2(x)))

    def results(x):
        batched = gc.vmap(halved_until_small)
        total = gc.grad(lambda x: gc.sum(batched(x)), mode="reverse")
        return batched(x), total(x), gc.vmap(gc.grad(halved_until_small, mode="reverse"))(x)

    slope = steps * x ** (steps - 1)
    assert_allclose(run(results, target, x), [x**steps, slope, slope])


def test_reverse_mode_through_many_steps_of_a_while_loop(cpu_target):
    def f(x, steps):
        return gc.while_loop(lambda c: c[0] < steps, lambda c: (c[0] + 1, c[1] * x), (0, 1.0))[1]

    slope = gc.jit(gc.grad(f, mode="reverse"), target=cpu_target)
    for steps in (0, 1, 256, 257, 700):
        assert_allclose(slope(1.001, steps), steps * 1.001 ** (steps - 1))


def root_or_square(x):
    return gc.cond(x > 0, gc.sqrt, lambda x: x * x * x, x)


def test_cond_ignores_the_other_branch_at_every_order(cpu_target):
    f, points = all_modes(root_or_square, 2), np.array([4.0, -3.0])
    want = [exact(mp.sqrt, 4.0, 2), exact(lambda x: x**3, -3.0, 2)]

    def results(x):
        total = gc.grad(lambda x: gc.sum(gc.vmap(root_or_square)(x)), mode="reverse")
        return [f(x[0]), f(x[1])], gc.stack(gc.vmap(f)(x), 1), total(x)

    alone, batched, slopes = run(results, cpu_target, points)
    assert_allclose([alone, batched], [want, want])
    assert_allclose(slopes, [0.25, 27])


def test_a_branch_that_is_not_taken_checks_no_index(target):
    def entry(x, i):
        return gc.cond(i < 3, lambda: x[i], lambda: -1)

    def results(x, i):
        return entry(x, i[0]), entry(x, i[1]), gc.vmap(entry, (None, 0))(x, i)

    first, second, both = run(results, target, np.arange(3.0) + 5, np.array([7, 1]))
    assert (first, second, list(both)) == (-1, 6, [-1, 6])


def test_loops_and_branches_nest(target):
    def collatz(n):
        def step(c):
            return gc.cond(c[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, c[0]), c[1] + 1

        return gc.while_loop(lambda c: c[0] > 1, step, (n, 0))[1]

    def results(n):
        guarded = gc.vmap(lambda n: gc.cond(n > 1, collatz, lambda n: 0 * n - 1, n))
        return gc.scan(lambda _, n: (None, collatz(n)), None, n)[1], guarded(n)

    steps, guarded = run(results, target, np.array([1, 2, 3, 6, 7]))
    assert (list(steps), list(guarded)) == ([0, 1, 7, 8, 16], [-1, 1, 7, 8, 16])


def test_outside_jit_and_with_a_python_number_as_carry():
    total, sums = gc.scan(lambda c, x: (c + x, c), 0, np.ones(3, np.float32))
    assert (total, total.dtype, list(sums)) == (3, np.float32, [0, 1, 2])
    assert gc.while_loop(lambda x: x < 10, lambda x: x * 1.5, 1) == 1.5**6
    assert gc.cond(False, lambda x: x, lambda x: -x, 2.0) == -2


def oscillator(y, p, steps):
    def step(y, _):
        return y + 0.01 * gc.stack([y[1], -p[0] * gc.sin(y[0]) - p[1] * y[1]]), None

    return gc.sum(gc.scan(step, y, length=steps)[0] ** 2)


def test_source_and_forward_mode_do_not_grow_with_the_steps():
    def compiled(steps, mode):
        return gc.jit(gc.grad(lambda p: oscillator(np.ones(2), p, steps), mode=mode)).compile(
            np.ones(2)
        )

    few, many = compiled(100, "forward"), compiled(10**6, "forward")
    assert few.stats == many.stats
    few, many = compiled(100, "reverse"), compiled(10**6, "reverse")
    assert few.source.count("\n") == many.source.count("\n")
    assert many.stats.workspace_bytes < 1.01 * 16 * 10**6  # the two entries of each state


@pytest.mark.parametrize("machine", ["c", "cuda"])
@pytest.mark.parametrize(
    "f", [lambda x: oscillator(gc.stack([x, x]), np.ones(2), 50), halved_until_small]
)
def test_each_instance_of_a_batch_stays_in_one_kernel(f, machine):
    program = gc.jit(gc.vmap(f), target=machine).compile(gc.input("x", "n"))._target.program
    assert program.order == program.kernels
    assert sum(kernel.repeat is not None for kernel in program.kernels) == 1


def test_four_directions_of_a_small_loop_are_the_lanes_of_one_vector():
    def f(p):
        return gc.scan(lambda y, _: (y * p[0] * p[1] + p[2] * p[3], None), 1.0, length=3)[0]

    p = np.array([2.0, 1.0, 3.0, 1.0])
    gradient = gc.jit(gc.grad(f, mode="forward")).compile(p)
    assert "#define FEW_LANES" in gradient.source
    assert "#define FEW_LANES" not in gc.jit(gc.vmap(f)).compile(np.ones((9, 4))).source
    assert "over float64[4]" in gradient.source.partition("for (int64_t step0")[2]
    assert_allclose(gradient(p), [27, 54, 7, 21])  # of a**3 + b * (a**2 + a + 1)


def test_liveness_masks_stay_in_their_instance_s_kernel():
    def f(x):
        return gc.scan(lambda c, _: (c + x / (1 + c * c), None), 1.0, length=9)[0]

    gradients = gc.vmap(gc.grad(f, mode="reverse"))
    program = gc.jit(gradients, target="cuda").compile(np.ones(99))._target.program
    assert program.order == program.kernels


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (
            lambda x: gc.scan(lambda c, r: (gc.stack([c]), None), x[0], x),
            ValueError,
            "keep its type",
        ),
        (lambda x: gc.scan(lambda c, r: (c > 0, None), x[0], x), TypeError, "keep its type"),
        (lambda x: gc.scan(lambda c, r: ((c, c), None), (x[0],), x), TypeError, "carry"),
        (lambda x: gc.scan(lambda c, r: c, x[0], x), TypeError, "a pair"),
        (lambda x: gc.scan(lambda c, r: (c, r), x[0], (x, x[1:])), ValueError, "3 rows"),
        (lambda x: gc.scan(lambda c, r: (c, r), x[0]), TypeError, "`length`"),
        (lambda x: gc.cond(x > 0, gc.sin, gc.cos, x), ValueError, "gc.where"),
        (lambda x: gc.cond(x[0] > 0, gc.sin, gc.sum, x), ValueError, "one type"),
        (lambda x: gc.while_loop(lambda c: c > 0, lambda c: c - 1, x), ValueError, "a scalar"),
    ],
)
def test_mistakes(call, kind, text):
    with pytest.raises(kind, match=text) as error:
        call(gc.input("x", 3))
    assert isinstance(error.value, gc.GraphcError)


def test_a_scan_whose_steps_are_all_the_same(target):
    def f(x):
        ones = gc.scan(lambda c, row: (c + row, gc.ones(2)), 0.0, x)[1]
        copies = gc.scan(lambda c, _: (c, 2 * x), (), length=3)[1]
        return ones * x[:, None], copies

    x = np.arange(4.0)
    wanted = np.outer(x, [1, 1]), np.outer([2, 2, 2], x)
    for got, want in zip(gc.jit(f, target=target)(x), wanted, strict=True):
        np.testing.assert_array_equal(got, want)
