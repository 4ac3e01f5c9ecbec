"""A function that is flat at an infinite argument has slope 0 in what led there."""

import mpmath as mp
import numpy as np
import pytest

import graphc as gc
from checks import MODES, mode_stacks, same, stacked

S, INF = gc.special, np.inf
STACKS = [*mode_stacks(2), ("auto",) * 3, ("reverse",) * 3]
LOGITS, MASK = np.array([0.5, 7.0, -1.0]), np.array([True, False, True])

# fmt: off
FLAT = {
    "log_ndtr": (S.log_ndtr, lambda z: mp.log(mp.ncdf(z))),
    "ndtr": (lambda z: S.ndtr(-z) + S.erf(z) + S.erfc(2 * z),
             lambda z: mp.ncdf(-z) + mp.erf(z) + mp.erfc(2 * z)),
    "tanh": (lambda z: np.tanh(z**5) + S.expit(-z), lambda z: mp.tanh(z**5) + mp.sigmoid(-z)),
    "exp": (lambda z: np.exp(-(z**2)) + np.expm1(-z), lambda z: mp.exp(-z * z) + mp.expm1(-z)),
    "arctan": (np.arctan, mp.atan),
    "softplus": (lambda z: gc.nn.softplus(-z) + S.log_expit(z) + gc.nn.silu(-z),
                 lambda z: -z * mp.sigmoid(-z)),
    "towers": (lambda z: np.exp(-np.exp(z)) + np.exp(-(z**1.5)),
               lambda z: mp.exp(-mp.exp(z)) + mp.exp(-(z**1.5))),
    "a power": (lambda z: 2.0**-z, lambda z: 2**-z),
    "quotients": (lambda z: 1 / (1 + np.exp(z)) + (1 + z * z) ** -0.5,
                  lambda z: mp.sigmoid(-z) + (1 + z * z) ** -0.5),
    "in a loop": (lambda z: gc.scan(lambda _, w: (0, np.tanh(w * z)), 0, 1.0 + MASK)[1],
                  lambda z: 2 * mp.tanh(2 * z) + mp.tanh(z)),
}
# fmt: on


def check(f, exact, argument, stacks, target="numpy"):
    with mp.workdps(40):
        want = [float(x) for x in mp.diffs(exact, 0, 3)]
    derivatives = gc.jit(lambda *xs: [stacked(f, modes, gc.grad)(*xs) for modes in stacks], target)
    for modes, got in zip(stacks, derivatives(0.0, argument), strict=True):
        same(got, want[len(modes)], str(modes))


@pytest.mark.parametrize("name", FLAT)
def test_an_infinite_bound(name):
    f, exact = FLAT[name]

    def total(t, bounds):
        return np.sum(f((bounds - t) / (2 + t) * np.exp(t)))

    check(total, lambda t: exact((1 - t) / (2 + t) * mp.exp(t)), np.array([1, INF]), STACKS)


def test_masked_logits_over_a_temperature(target):
    def f(t, mask):
        z = np.where(mask, LOGITS + t, -INF)
        return S.softmax(z / (2 + t))[0] + S.log_softmax(z * (3 + t))[2] + S.logsumexp(z / (1 + t))

    def exact(t):
        total = mp.exp((t + 0.5) / (1 + t)) + mp.exp((t - 1) / (1 + t))
        return mp.sigmoid(1.5 / (2 + t)) + mp.log(mp.sigmoid(-1.5 * (3 + t))) + mp.log(total)

    check(f, exact, MASK, STACKS if target == "numpy" else [MODES, MODES[::-1]], target)


def test_a_scale_for_each_logit():
    """The rows of the variable part before the function that levels off."""
    p = np.exp([0.5, -INF, -1]) / np.exp([0.5, -1]).sum()
    got = gc.grad(lambda scales: S.logsumexp(np.where(MASK, LOGITS, -INF) * scales))(np.ones(3))
    same(got, p * LOGITS)


@pytest.mark.parametrize("mode", MODES)
def test_a_pole_is_not_taken_for_flat(mode):
    """These have the slope 1 or -1 at 0, so 0 would be wrong."""
    for f in (
        lambda x: np.exp(np.log(x) * (1 + x)),
        lambda x: np.arctan((1 + x) / x),
        lambda x: S.expit(S.logit(x)),
        lambda x: 1 / (1 + np.exp(-np.log(x))),
        lambda x: np.arctan(x ** (x - 1)),
    ):
        assert not np.isfinite(gc.grad(f, mode=mode)(0.0))
