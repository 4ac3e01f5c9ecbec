"""`fori_loop`, and `unroll`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
from checks import same, sample


def horner(lower, upper, x, **options):
    return gc.fori_loop(lower, upper, lambda i, y: y * x + i, 1.0, **options)


def reference(lower, upper):
    return np.poly1d([1, *range(lower, upper)])


@pytest.mark.parametrize("bounds", [(0, 5), (-2, 3), (4, 4), (5, 1)])
def test_fixed_and_traced_bounds(bounds, cpu_target):
    def both(lower, upper, x):
        ways = [lambda x: horner(*bounds, x), lambda x: horner(lower, upper, x)]
        ways += [lambda x: horner(*bounds, x, unroll=True), lambda x: horner(*bounds, x, unroll=2)]
        return [[f(x), gc.grad(gc.grad(f, mode="reverse"), mode="reverse")(x)] for f in ways]

    want = [reference(*bounds)(0.7), reference(*bounds).deriv(2)(0.7)]
    assert_allclose(gc.jit(both, cpu_target)(*bounds, 0.7), [want] * 4)
    assert_allclose(horner(*bounds, 0.7), want[0])


def test_bounds_that_are_named_sizes_or_differ_in_a_batch(target):
    x, ends = gc.input("x", "n"), gc.input("ends", 3, "int32")
    sums = [gc.fori_loop(k, x.shape[0], lambda i, s: s + x[i] * x[i - 1], 0.0) for k in (0, 2)]
    each = gc.vmap(lambda end: gc.fori_loop(0, end, lambda i, s: s + i, np.int32(0)))(ends)
    f = gc.compile([x, ends], [*sums, each], target)
    for values in (sample(1), sample(6)):
        got, products = f(values, np.int32([0, 4, 9])), values * np.roll(values, 1)
        assert_allclose(got[:2], [products.sum(), products[2:].sum()])
        same(got[2], np.int32([0, 6, 36]))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("unroll", "length"), [(3, 7), (True, 7), (9, 7), (3, "n")])
def test_an_unrolled_scan(unroll, length, reverse, cpu_target):
    x, values = gc.input("x", (length, 2)), sample((7, 2))
    last, ys = gc.scan(lambda c, v: (c * v, c * v), np.ones(2), x, reverse=reverse, unroll=unroll)
    f = gc.compile([x], [ys, gc.adjoint(gc.sum(last), x)], cpu_target)
    products = np.cumprod(values[::-1], 0)[::-1] if reverse else np.cumprod(values, 0)
    assert_allclose(f(values), [products, values.prod(0) / values])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: gc.fori_loop(0, 2.0, max, x), gc.DTypeError, "as the upper bound"),
        (lambda x: gc.fori_loop([0], 2, max, x), gc.ShapeError, "as the lower bound"),
        (lambda x: gc.fori_loop(0, 2, lambda i, y: y[1:], x), gc.ShapeError, "keep its type"),
        (lambda x: gc.fori_loop(0, 2, lambda i, y: y > 0, x), gc.DTypeError, "keep its type"),
        (lambda x: gc.fori_loop(0, x.argmax(), max, x, unroll=2), gc.OptionError, "known now"),
        (lambda x: gc.fori_loop(0, 2, max, x, unroll=1.5), gc.OptionError, "as unroll"),
    ],
)
def test_errors_name_the_line(call, error, text):
    with pytest.raises(error, match=f"(?s)fori_loop: .*{text}.*gc.fori_loop"):
        gc.jit(call)(np.ones(3))


def test_errors_say_what_to_change():
    def raises(error, words, f):
        with pytest.raises(error, match=words):
            gc.jit(f)(np.ones(9))

    forgot = "forget to `return`"
    raises(gc.ArgumentError, forgot, lambda u: gc.fori_loop(0, 3, lambda i, u: None, u))
    raises(gc.ArgumentError, forgot, lambda u: gc.scan(lambda u, x: None, u, u))
    raises(
        gc.ShapeError,
        r"branch 0 gives float64\[9\] and branch 2 gives float64\[8\]",
        lambda u: gc.switch(u[0] > 0, [np.sin, np.cos, np.diff], u),
    )
    raises(
        gc.TracingError,
        r"`i \+ np.arange\(3\)`\.",
        lambda u: gc.fori_loop(0, 3, lambda i, u: u.at[i : i + 3].set(0.0), u),
    )
