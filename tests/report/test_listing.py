"""A graph prints as a short typed listing."""

import numpy as np

import graphc as gc


def test_each_operation_has_a_typed_line():
    x = gc.input("x", ("n", 3), np.float32)
    assert str(np.sum(np.tanh(x)[1:] - 2, axis=1)).splitlines() == [
        "x: float32[n,3] = input",
        "%0: float32[n,3] = tanh(x)",
        "%1: float32[n - 1,3] = slice(%0, axis=0, start=1)",
        "%2: float32[n - 1,3] = %1 - 2.0",
        "%3: float32[n - 1] = sum(%2, axes=[1])",
        "return %3",
    ]


def test_a_product_s_subscripts_mean_what_they_do_to_numpy():
    values = {"a": np.arange(24.0).reshape(2, 3, 4), "b": np.arange(40.0).reshape(2, 5, 4)}
    a, b = (gc.input(name, x.shape) for name, x in values.items())
    line = str(np.einsum("bik,bjk->bij", a, b)).splitlines()[2]
    got = eval(line.partition(" = ")[2], {"einsum": np.einsum}, values)
    np.testing.assert_array_equal(got, values["a"] @ values["b"].swapaxes(1, 2))


def test_a_loop_s_body_is_indented():
    start, rows = gc.input("start", ()), gc.input("rows", (7,))
    last, _ = gc.scan(lambda carry, row: (np.sin(carry) - row, None), start, rows)
    assert str(last).splitlines()[2:] == [
        "%0 = loop of 7 steps:",
        "    %1: float64[] = carry, at first start",
        "    %2: float64[] = row of rows",
        "    %3: float64[] = sin(%1)",
        "    %4: float64[] = %3 - %2",
        "    carry %4",
        "%5: float64[] = %0[0]",
        "return %5",
    ]


def test_a_triangular_solve_names_its_options():
    a, b = gc.input("a", (9, 9)), gc.input("b", (9,))
    assert ", lower=False)" in str(gc.linalg.solve_triangular(a, b, lower=False))


def test_a_long_graph_keeps_its_ends():
    y = gc.input("x", ())
    for _ in range(100):
        y = np.sin(y)
    lines = str(y).splitlines()
    assert len(lines) == 40 and "... 63 more lines ..." in lines  # of 102, 39 are shown
    assert (lines[0], lines[-1]) == ("x: float64[] = input", "return %99")


def test_names_stay_apart_and_on_their_line():
    first, second = gc.input("a\n\x1b", ()), gc.input("a\n\x1b", ())
    assert str(first - second).splitlines()[2] == r"%0: float64[] = a\n\x1b - a\n\x1b#2"
