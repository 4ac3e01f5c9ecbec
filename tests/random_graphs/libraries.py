"""The two meanings of `xp` in a random program: graphc, and NumPy with SciPy and Python's loops."""

import numpy as np
from scipy import special

import convolutions
import graphc as gc
from graphc import ir


class Graphc:
    """graphc's namespace, and a few functions that use its own rules and transforms."""

    s_ = np.s_

    shifted = staticmethod(convolutions.shifted)

    def __getattr__(self, name):
        return getattr(gc, name, None) or getattr(gc.nn, name, None) or getattr(gc.special, name)

    @staticmethod
    def add_at(x, key, values):
        return x.at[key].add(values)

    @staticmethod
    def get_at(x, axis, index, mode):
        return x.at[(*[slice(None)] * axis, index)].get(mode=mode, fill_value=0.5)

    @staticmethod
    def update_at(x, axis, index, mode, method, values):
        return getattr(x.at[(*[slice(None)] * axis, index)], method)(values, mode=mode)

    @staticmethod
    def solve_lower(a, b):
        return gc.linalg.solve_triangular(a, b, lower=True)

    @staticmethod
    def ruled(a, b):
        return _ruled(a, b)

    @staticmethod
    def layer_slope(x, weight):
        return gc.grad(lambda x: gc.sum(gc.sin(x @ weight)))(x)

    @staticmethod
    def called(f):
        """`f` as a `call`, as a jitted function is after many."""

        def call(x):
            variable = ir.variable_like(x._node)
            outputs = ir.outlined("f", [f(gc.Array(variable))._node], [variable])
            return gc.Array(*ir.substitute(outputs, {variable: x._node}))

        return call

    @staticmethod
    def layer_hessian(x, weight):
        return gc.hessian(lambda x: gc.sum(gc.sin(x @ weight)))(x)


@gc.custom_jvp
def _ruled(a, b):
    """Its derivative comes from the rules alone."""
    return gc.stop_gradient(gc.sin(a) * gc.exp(-b * b))


_ruled.defjvps(
    lambda t, y, a, b: t * _ruled(a + np.pi / 2, b),
    lambda t, y, a, b: -2 * b * y * t,
)


class NumPy:
    """The oracle, which shares no code with graphc.

    If `is_wide`, float32 means float64. `stop_gradient` gives the values in `stopped`, in turn, so
    that finite differences hold them still.
    """

    sigmoid, log_sigmoid = special.expit, special.log_expit

    def __init__(self, is_wide=False, stopped=()):
        self.float32 = np.float64 if is_wide else np.float32
        self.stopped, self._to_replay = [], iter(stopped)

    def __getattr__(self, name):
        return getattr(np, name, None) or getattr(special, name)

    def stop_gradient(self, x):
        self.stopped.append(next(self._to_replay, x))
        return self.stopped[-1]

    @staticmethod
    def relu(x):
        return np.maximum(x, 0)

    @staticmethod
    def softplus(x):
        return np.logaddexp(x, 0)

    @staticmethod
    def argsort(x, axis):
        return np.argsort(x, axis, stable=True)

    @staticmethod
    def add_at(x, key, values):
        result = np.array(x)
        np.add.at(result, key, values)
        return result

    @staticmethod
    def get_at(x, axis, index, mode):
        rows, places = np.moveaxis(x, axis, 0), np.atleast_1d(index)
        outside = rows[-1] if mode == "clip" else np.full_like(rows[0], 0.5)
        found = np.stack([rows[i] if i < len(rows) else outside for i in places], axis)
        return found if np.ndim(index) else found.squeeze(axis)

    @staticmethod
    def update_at(x, axis, index, mode, method, values):
        joins = {"set": lambda _, new: new, "max": np.maximum, "min": np.minimum}
        result, join = np.array(x), joins.get(method) or getattr(np, method)
        rows, values = np.moveaxis(result, axis, 0), np.asarray(values)
        given = np.moveaxis(values, axis, 0) if np.ndim(index) else [values]
        for i, new in zip(np.atleast_1d(index), given, strict=True):
            if (i := min(i, len(rows) - 1) if mode == "clip" else i) < len(rows):
                rows[i] = join(rows[i], new)
        return result

    conv = shifted = staticmethod(convolutions.shifted)
    max_pool = staticmethod(convolutions.max_pool)
    avg_pool = staticmethod(convolutions.avg_pool)

    @staticmethod
    def solve_lower(a, b):
        return np.linalg.solve(np.tril(a), b)

    @staticmethod
    def ruled(a, b):
        return np.sin(a) * np.exp(-b * b)

    @staticmethod
    def layer_slope(x, weight):
        return np.cos(x @ weight) @ weight.T

    @staticmethod
    def layer_hessian(x, weight):
        return -(weight * np.sin(x @ weight)) @ weight.T

    @staticmethod
    def called(f):
        return f

    @staticmethod
    def cond(condition, if_true, if_false, x):
        return if_true(x) if condition else if_false(x)

    checkpoint = called

    @staticmethod
    def switch(index, branches, *operands):
        return branches[np.clip(index, 0, len(branches) - 1)](*operands)

    @staticmethod
    def fori_loop(lower, upper, step, state):
        for i in range(lower, upper):
            state = step(i, state)
        return state

    @staticmethod
    def while_loop(goes_on, step, state):
        while goes_on(state):
            state = step(state)
        return state

    @staticmethod
    def scan(step, carry, rows, reverse, unroll=1):
        if not len(rows):
            return carry, _none_like(step(carry, _example(rows))[1])
        results = []
        for row in rows[:: -1 if reverse else 1]:
            carry, result = step(carry, row)
            results.append(result)
        return carry, np.stack(results[:: -1 if reverse else 1])

    @staticmethod
    def vmap(f, axis):
        def mapped(x):
            rows = np.moveaxis(x, axis, 0)
            return (
                np.stack([f(row) for row in rows]) if len(rows) else _none_like(f(_example(rows)))
            )

        return mapped


def _example(rows):
    return np.zeros(rows.shape[1:], rows.dtype)


def _none_like(row):
    return np.zeros((0, *row.shape), row.dtype)
