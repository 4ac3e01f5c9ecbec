"""What is discarded contributes nothing, and other points where the usual formulas break down."""

import numpy as np
import pytest

import graphc as gc
from checks import MODES, mode_stacks, same, stacked

DATA = np.array([[1.0, 2.0], [np.nan, 5.0], [-3.0, 0.5]])
PRESENT = np.array([True, False, True])
GRAM = DATA[PRESENT].T @ DATA[PRESENT]
W = np.array([0.25, -1.0])
TWO_ZEROS = np.zeros((4, 4))
TWO_ZEROS[0, 2] = TWO_ZEROS[2, 0] = 6.0

# A function, a point, and its first derivatives there.
# fmt: off
CASES = {
    "branch taken": (lambda x: gc.where(x > 0, gc.sqrt(x), 2 * x), 4.0, 1 / 4, -1 / 32, 3 / 256),
    "branch not taken": (lambda x: gc.where(x > 0, gc.sqrt(x), 2 * x), -9.0, 2.0, 0.0, 0.0),
    "guarded operand": (lambda x: gc.sqrt(gc.where(x > 0, x, 0)), -1.0, 0.0, 0.0, 0.0),
    "clamped operand": (lambda x: gc.sqrt(gc.maximum(x, 0)), -1.0, 0.0, 0.0),
    "slice": (lambda x: gc.sum(gc.sqrt(x)[1:]), [-1.0, 4.0], [0, 0.25], [[0, 0], [0, -1 / 32]]),
    "empty slice": (lambda x: gc.sum(gc.sqrt(x)[2:]) + x[1] ** 2, [-1.0, 4.0], [0, 8],
                    [[0, 0], [0, 2]]),
    "empty gather": (lambda x: gc.sum(gc.sqrt(x)[np.array([], int)]) + x[1] ** 2, [-1.0, 4.0],
                     [0, 8], [[0, 0], [0, 2]]),
    "one entry": (lambda x: gc.log(x)[0], [2.0, 0.0], [0.5, 0], [[-0.25, 0], [0, 0]]),
    "mask": (lambda x: gc.sum(gc.log1p(x)[PRESENT]), [3.0, -1.0, 1.0], [1 / 4, 0, 1 / 2],
             np.diag([-1 / 16, 0, -1 / 4])),
    "padding": (lambda x: gc.sum(gc.sqrt(gc.concatenate([x, np.zeros(2)]))), [4.0],
                [0.25], [[-1 / 32]]),
    "rows after a product": (lambda w: gc.sum(gc.where(PRESENT, (DATA @ w) ** 2, 0.0)), W,
                             2 * GRAM @ W, 2 * GRAM),
    "two zero factors": (gc.prod, [0.0, 4.0, 0.0, 1.5], np.zeros(4), TWO_ZEROS),
    "polynomial at zero": (lambda x: gc.sum(np.array([7, -2, 3, 0.5]) * x ** np.arange(4)), 0.0,
                           -2.0, 6.0, 3.0),
    "empty product": (lambda x: gc.prod(x[np.array([], int)]) * gc.sum(x * x), W,
                      2 * W, 2 * np.eye(2)),
    "repeated reads": (lambda x: gc.sum(x[[1, 0, -1]] ** 3), W,
                       [3, 6] * W**2, np.diag([6, 12] * W)),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_derivatives_in_every_stack_of_modes(target, name):
    f, x, *wanted = CASES[name]
    stacks = mode_stacks(len(wanted))

    def derivatives(x):
        return [stacked(f, modes)(x) for modes in stacks]

    for results in (derivatives(np.array(x)), gc.jit(derivatives, target=target)(np.array(x))):
        for modes, got in zip(stacks, results, strict=True):
            same(got, np.array(wanted[len(modes) - 1], float), str(modes))


@pytest.mark.parametrize("mode", MODES)
def test_an_undefined_output_leaves_the_others_alone(mode):
    x = np.array([-2.0, 4.0])
    blocks = gc.jacobian(lambda x: (gc.sum(x**3), gc.sqrt(x)), mode=mode)(x)
    same(blocks[0], 3 * x**2)
    same(blocks[1], [[np.nan, 0], [0, 0.25]])


@pytest.mark.parametrize("mode", MODES)
def test_a_value_that_happens_to_be_zero_is_not_discarded(target, mode):
    slope = gc.grad(lambda x: gc.sqrt(x) ** 2, mode=mode)
    for got in (slope(0.0), gc.jit(slope, target=target)(0.0)):
        assert np.isnan(got) or got == 1


@pytest.mark.parametrize("modes", mode_stacks(2), ids="-".join)
def test_rows_that_a_mask_passed_at_run_time_drops(target, modes):
    def loss(w, data, present):
        return gc.sum(gc.where(present, (data @ w) ** 2, 0.0))

    got = gc.jit(stacked(loss, modes), target=target)(W, DATA, PRESENT)
    same(got, 2 * GRAM @ W if len(modes) == 1 else 2 * GRAM)
