"""Python integers and named sizes mean what they do in Python, or the call is refused."""

import functools
import numbers

import numpy as np
import pytest

import graphc as gc
import graphc_runtime
from checks import same

TOP = 2**63 - 1
# fmt: off
# An expression, arguments for which it has Python's value, and arguments for which it is refused.
INTEGERS = [
    ("a + b", (TOP - 1, 1), (TOP, 1)), ("a - b", (-TOP, 1), (-TOP, 2)),
    ("a * b", (3037000499, 3037000499), (3037000500, 3037000500)),
    ("a * b", (-2, 2**62), (2, 2**62)),
    ("a ** b", (-2, 63), (2, 63)), ("a ** 4 + b", (50_000, 0), (100_000, 0)),
    ("10 ** -a + b", (-3, 0), (3, 0)), ("-a + b", (-TOP, 0), (-TOP - 1, 0)),
    ("abs(a) + b", (-TOP, 0), (-TOP - 1, 0)), ("a << b", (0, 200), (1, 63)),
    ("a >> b", (-5, 200), (1, -1)), ("a // b", (-7, 2), (1, 0)), ("a % b", (-7, 2), (1, 0)),
    ("a // b", (TOP, -1), (-TOP - 1, -1)), ("round(a * 1.5) * b", (3, 2), (TOP, 1)),
    ("np.ones((), np.int32) * a + b", (2**31 - 1, 0), (2**31, 0)),
    ("np.uint8(3) + a + b", (255, 0), (-1, 0)),
    ("(np.int64(1) * a) ** b", (2, 3), (2, -1)),
]
# fmt: on


def function_of(text, parameters):
    return eval(f"lambda {parameters}: {text}", {"np": np})


def test_integers_are_pythons_or_refused(cpu_target):
    functions = [function_of(text, "a, b") for text, _, _ in INTEGERS]

    def f(pairs):
        return [each(*pair) for each, pair in zip(functions, pairs, strict=True)]

    good, compiled = [x[1] for x in INTEGERS], gc.jit(f, cpu_target)
    with np.errstate(over="ignore"):
        assert compiled(good) == f(good)
    for place, (_, _, bad) in enumerate(INTEGERS):
        with pytest.raises(gc.RangeError):
            compiled([*good[:place], bad, *good[place + 1 :]])


@pytest.mark.cuda
def test_an_overflow_is_refused_on_cuda():
    f = gc.jit(lambda x, n: x / n**4, "cuda")
    assert f(1e8, 100) == 1
    with pytest.raises(gc.RangeError, match="64 bits"):
        f(1e20, 100_000)


def test_the_refusal_names_its_line_also_when_saved(tmp_path):
    def scale(x, k):
        return x * 10**-k

    gc.jit(scale).compile(1.0, 3).save(tmp_path / "f.gc")
    for f in (gc.jit(scale), graphc_runtime.load(tmp_path / "f.gc")):
        with pytest.raises(gc.RangeError, match=r"negative powers.*\n.*in scale"):
            f(1.0, 3)


def test_integers_in_loops_and_branches(cpu_target):
    def factorial(n):
        return gc.while_loop(lambda s: s[0] <= n, lambda s: (s[0] + 1, s[0] * s[1]), (1, 1))[1]

    f = gc.jit(factorial, cpu_target)
    assert f(20) == 2432902008176640000
    with pytest.raises(gc.RangeError, match="multiply"):
        f(21)
    share = gc.jit(lambda x, n: gc.cond(x > 0, lambda: 12 // n, lambda: 0), cpu_target)
    assert share(-1.0, 0) == 0 and share(1.0, 5) == 2
    same(gc.jit(gc.vmap(share, (0, None)), cpu_target)(-np.ones(3), 0), np.zeros(3, int))


def test_comparisons_and_bounds_take_any_python_integer():
    x = np.array([0, 255], np.uint8)

    def f(x, n):
        return x < n, x == -n, np.clip(x, -n, n)

    for got, want in zip(gc.jit(f, "numpy")(x, 300), f(x, 300), strict=True):
        same(got, want)


# Each gives a function of a vector, a length at which it is right, and one at which it is refused.
SIZES = [
    ("x.sum() * (2 if x.shape[0] % 2 == 0 else 3)", 3, 4),
    ("x.sum() * (2 if x.shape != (5,) else 3)", 3, 5),
    ("x.sum() * (2 if x.size in (1, 2) else 3)", 3, 2),
    ("np.array_equal(x, np.arange(3.0))", 4, 3),
    ("x.sum() / len(x[:5])", 7, 3),
    ("x.sum() * x[2:].size", 2, 1),
    ("np.ones_like(x[-5:]).sum() * x[0]", 5, 4),
    ("x[0] / x.shape[0] ** 7", 100, 1000),
    ("x[0] * (100 // (x.shape[0] - 2))", 3, 2),
]


@pytest.mark.parametrize(("text", "right", "refused"), SIZES)
@pytest.mark.parametrize("is_by_hand", [False, True])
def test_named_sizes_are_pythons_or_refused(text, right, refused, is_by_hand):
    f, x = function_of(text, "x"), gc.input("x", "n")
    compiled = gc.compile([x], f(x), "numpy") if is_by_hand else gc.jit(f, "numpy").compile(x)
    assert compiled(np.arange(right) + 1.0) == pytest.approx(f(np.arange(right) + 1.0))
    with pytest.raises(gc.ShapeError, match=f"n = {refused}"):
        compiled(np.arange(float(refused)))


def test_a_length_is_checked_through_what_is_made_from_the_slice():
    f = gc.jit(gc.grad(lambda x: x.sum() / len(2 * x[:5])), "numpy").compile(gc.input("x", "n"))
    with pytest.raises(gc.ShapeError, match="bounds must lie"):
        f(np.ones(3))


def test_conditions_stay_with_their_own_function():
    x = gc.input("x", "n")
    gc.jit(lambda x: x[:5] * (1 if x.size == 2 else 2), "numpy").compile(x)
    gc.compile([x], [np.var(x[3:]), np.argmax(x)], "numpy")
    total = gc.compile([x], x.sum(), "numpy")
    assert (total(np.ones(2)), total(np.ones(0))) == (2, 0)


@pytest.mark.parametrize("use", [lambda n: n in {1, 2}, lambda n: {3: 1}.get(n), lambda n: n // 0])
def test_what_no_call_could_check_is_refused_at_once(use):
    with pytest.raises(gc.GraphcError):
        use(gc.input("x", "n").shape[0])


@pytest.mark.parametrize("x", [2.0, 3, np.float32(2), np.array(2.0), np.ones(1)], ids=repr)
def test_a_traced_number_is_a_scalar(x):
    def f(x):
        found = [np.isscalar(y) for y in (x, x + 1, np.sum(x), gc.asarray(x), np.zeros_like(x))]
        return [*found, isinstance(x, numbers.Real), isinstance(x, numbers.Integral)]

    assert gc.jit(f, "numpy")(x) == f(x)


def with_meanings_of_their_own():
    import pandas as pd
    from scipy import sparse

    square = np.ones((2, 2))
    yield from (square.view(np.matrix), np.ma.masked_array(square), sparse.csr_array(square))
    yield from (pd.DataFrame(square), pd.Series([1.0, 2]), pd.array([1.0, None]))


@pytest.mark.parametrize(
    "other", list(with_meanings_of_their_own()), ids=lambda x: type(x).__name__
)
@pytest.mark.parametrize("text", ["x * other", "other * x", "np.add(other, x)"])
def test_objects_with_their_own_arithmetic_are_refused(other, text):
    with pytest.raises(gc.GraphcError):
        gc.jit(functools.partial(function_of(text, "other, x"), other), "numpy")(np.ones((2, 2)))
    with pytest.raises(gc.DTypeError, match=type(other).__name__):
        gc.jit(lambda x: x * x, "numpy")(other)


def test_such_objects_can_be_converted_explicitly():
    matrix, _, _, frame, *_ = with_meanings_of_their_own()
    f = gc.jit(lambda x: gc.asarray(matrix) * x + gc.array(frame), "numpy")
    same(f(np.eye(2)), np.eye(2) + 1)
