"""Seeded random graphs over most operations, at sizes that are awkward for vectors and tiles.

Each graph is a loss of a few inputs, with its gradient and sometimes more derivatives. Values stay
of order one, so that targets can be compared with a tolerance near the rounding of their dtype.
"""

from typing import NamedTuple

import numpy as np

import graphc as gc

ROWS = [1, 2, 7, 16, 17, 31, 33, 100, 257, 1031]
WIDTHS = [1, 2, 3, 5, 8, 9, 13, 20, 33, 64, 70]
LARGEST = 200_000


class Case(NamedTuple):
    inputs: list
    outputs: list
    arguments: list


class Builder:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.choose([np.float32, np.float64, np.float64])
        self.row_count = self.choose(ROWS)
        self.is_named = self.row_count > 2 and self.rng.random() < 0.35
        self.rows = gc.input("size", "n").shape[0] if self.is_named else self.row_count
        self.inputs, self.arguments = [], []
        shapes = [(self.rows,), (self.rows, self.width()), (self.width(), self.rows)]
        shapes += [(self.rows, self.width()), (self.rows, self.width(), self.width())]
        self.pool = [self.input(self.choose(shapes)) for _ in range(2)]

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def width(self):
        return self.choose(WIDTHS)

    def actual(self, size):
        """The value that a size will have."""
        return size if isinstance(size, int) else eval(str(size), {"n": self.row_count})

    def input(self, shape, high=None):
        actual = [self.actual(size) for size in shape]
        if high is None:
            dtype = self.dtype if self.rng.random() < 0.95 else np.float64
            value = self.rng.uniform(-1, 1, actual).astype(dtype)
        else:
            value = self.rng.integers(-high, high, actual, self.choose([np.int32, np.int64]))
        self.inputs.append(gc.input(f"x{len(self.inputs)}", shape, value.dtype))
        self.arguments.append(value)
        return self.inputs[-1]

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def partner(self, x):
        """Something that broadcasts against x: an earlier value if one fits, or a new input."""
        fitting = [y for y in self.pool if y.shape == x.shape[x.ndim - y.ndim :] and y is not x]
        if fitting and self.rng.random() < 0.7:
            return self.choose(fitting)
        return self.input([size if self.rng.random() < 0.6 else 1 for size in x.shape])

    def unary(self, x):
        functions = [gc.tanh, gc.sin, gc.nn.sigmoid, gc.nn.softplus, gc.square, gc.negative]
        functions += [lambda x: 1 / (2 + x * x), lambda x: gc.sqrt(1 + x * x), gc.nn.log_sigmoid]
        return self.choose(functions)(x)

    def binary(self, x):
        return self.choose([gc.add, gc.subtract, gc.multiply, gc.multiply])(x, self.partner(x))

    def select(self, x):
        # The condition is on an input, so that rounding cannot tip it.
        flags = self.input([size if self.rng.random() < 0.7 else 1 for size in x.shape]) > 0
        return gc.where(flags, x, self.partner(x) if self.rng.random() < 0.5 else 0.5)

    def layer(self, x):
        axis, width = self.choose([x.ndim - 1, x.ndim - 1, self.axis(x)]), self.width()
        scale = self.actual(x.shape[axis]) ** -0.5
        if axis == 0 and x.ndim == 2:
            return gc.tanh(self.input((width, x.shape[0])) @ x * scale)
        return gc.tanh(gc.moveaxis(x, axis, -1) @ self.input((x.shape[axis], width)) * scale)

    def matrix_for_each_row(self, x):
        x = x if x.ndim == 3 else x.reshape(x.shape[0], 1, -1)
        return x @ self.input((x.shape[0], x.shape[2], self.width())) / self.actual(x.shape[2])

    def gram(self, x):
        rest = "abc"[: x.ndim - 1]
        subscripts = self.choose([f"i{rest},j{rest}->ij", f"{rest}i,{rest}j->ji"])
        return gc.einsum(subscripts, x, gc.sin(x)) / self.actual(x.size)

    def reduce(self, x):
        axes = tuple({self.axis(x), self.axis(x)})
        total = gc.mean(x, axes, keepdims=True)
        return x - total if self.rng.random() < 0.5 else gc.squeeze(total, axes)

    def extremum(self, x):
        y = self.input(x.shape)  # not of computed values, whose near ties could go either way
        return x * self.choose([gc.max, gc.min])(y * 2, self.axis(x), keepdims=True)

    def product(self, x):
        axis = self.axis(x)
        return gc.prod(1 + x / self.actual(x.shape[axis]) / 4, axis)

    def window(self, x):
        axis = self.axis(x)
        if self.actual(x.shape[axis]) < 3:
            return x
        before = (slice(None),) * axis
        if self.rng.random() < 0.4:
            return x[*before, 1:] * x[*before, :-1]
        return x[*before, self.choose([0, -1, slice(None, None, -1), slice(1, None, 2), slice(2)])]

    def join(self, x):
        if self.rng.random() < 0.5:
            return gc.stack([x, gc.cos(x)], int(self.rng.integers(x.ndim + 1)))
        return gc.concatenate([x, 2 * x], self.axis(x))

    def transpose(self, x):
        return gc.transpose(x, self.rng.permutation(x.ndim).tolist())

    def reshape(self, x):
        return x.reshape(self.choose([(-1,), (x.shape[0], -1), (-1, x.shape[-1])]))

    def gather(self, x):
        axis = self.axis(x)
        size = self.actual(x.shape[axis])
        if isinstance(x.shape[axis], int) and self.rng.random() < 0.3:
            return gc.take(x, self.rng.integers(0, size, 3), axis)
        if x.ndim == 2 and axis == 1:
            return x[gc.arange(x.shape[0]), self.input(x.shape[:1], size)]
        shape = self.choose([(self.rows,), (self.rows, 2), (self.width(),), ()])
        return gc.take(x, self.input(shape, size), axis)

    def pairs(self, x):
        return gc.mean(gc.exp(-((x[:, None] - x[None]) ** 2)), 1) if self.fits(x.size**2) else x

    def ramp(self, x):
        return x + gc.arange(x.shape[-1]).astype(x.dtype) / self.actual(x.shape[-1])

    def slope(self, x):
        return gc.grad(lambda x: gc.sum(gc.sin(self.layer(x))))(x)

    def recur(self, x):
        forcing, rate = self.input((3, *x.shape)), self.partner(x).astype(x.dtype)

        def step(state, force):
            return self.unary(state * rate) / 2 + force.astype(x.dtype), state

        last, states = gc.scan(step, x, forcing, reverse=self.rng.random() < 0.5)
        return last * gc.mean(states, 0)

    def branch(self, x):
        return gc.cond(self.input(()) > 0, self.unary, lambda x: x - gc.mean(x), x)

    def fits(self, size):
        return self.actual(size) <= LARGEST

    def grow(self):
        moves = [self.unary, self.binary, self.layer] * 4 + [self.reduce, self.window] * 2
        moves += [self.select, self.matrix_for_each_row, self.gram, self.extremum, self.product]
        moves += [self.join, self.transpose, self.reshape, self.gather, self.pairs, self.ramp]
        x = self.choose(self.pool[-3:])
        y = (
            self.choose([*moves, self.slope, self.recur, self.branch])(x)
            if x.ndim
            else self.binary(self.pool[0]) * x
        )
        if y.ndim <= 4 and self.fits(y.size):
            self.pool.append(y)


def random_case(seed):
    builder = Builder(seed)
    for _ in range(builder.rng.integers(3, 14)):
        builder.grow()
    variables = [x for x in builder.inputs if x.dtype.kind == "f"]
    loss = gc.mean(builder.pool[-1] ** 2) + gc.mean(builder.pool[-2])
    outputs = [loss, builder.pool[-1], builder.choose(builder.pool), *gc.adjoint(loss, variables)]
    if builder.rng.random() < 0.4:
        slope = outputs[3]
        direction = builder.input(slope.shape)
        outputs.append(gc.tangent(slope, variables[0], direction))
        outputs.append(gc.adjoint(gc.sum(slope * direction), variables[-1]))
    return Case(builder.inputs, outputs, builder.arguments)


def assert_agree(got, want, arguments):
    """Each result is near the reference, by the size of the largest entry of either."""
    is_single = any(x.dtype == np.float32 for x in arguments)
    tolerance, floor = (2e-4, 2e-6) if is_single else (1e-11, 1e-14)
    for position, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        error = np.max(np.abs(ours - theirs), initial=0)
        assert error <= tolerance * np.max(np.abs(theirs), initial=0) + floor, f"result {position}"
