"""What is asked of a random program, and how the answers are judged.

Values must be NumPy's. On the "numpy" target the modes must agree with each other and with finite
differences of NumPy's values; on the others, derivatives must be those of the "numpy" target.

A difference is excused only if the reference itself moves as far: when the arguments change by a
few rounding errors, when float32 becomes float64, or when the step of a finite difference doubles.
Each excuse is counted. None serves for a result that only correctly rounded operations make, whose
bits must be the "numpy" target's, or for two readers that see different values of one node.
"""

import functools
import itertools

import numpy as np

import graphc as gc
from graphc import ir, simplify
from random_graphs.libraries import Graphc, NumPy

STEP, SHORT_STEP = 2.0**-14, 2.0**-20
JUMP = 0.05  # in values of order one, far more than any rounding
FEW = 24  # entries, up to which whole Jacobians and Hessians are taken
MODES = ("forward", "reverse")
HESSIAN_PRODUCTS = ("forward of reverse", "reverse of forward", "reverse of reverse")
ILL_CONDITIONED, NEAR_A_KINK, AMONG_KINKS = "ill-conditioned", "near a kink", "among kinks"
TURNS_ON_ROUNDING = "no finite differences: turns on rounding"
CORRECTLY_ROUNDED = {ir.ADD, ir.SUBTRACT, ir.MULTIPLY, ir.DIVIDE, ir.SQRT, ir.NEGATIVE, ir.ABSOLUTE}
CORRECTLY_ROUNDED |= {ir.CAST, ir.SELECT, ir.MAXIMUM, ir.MINIMUM, ir.MAX, ir.MIN, ir.GATHER}
CORRECTLY_ROUNDED |= {ir.LOOP, ir.RESULT}


class Case:
    """A program with its arguments, a direction for each that is real, and weights for a loss."""

    def __init__(self, program, is_first_order=False):
        self.program = program._replace(wanted=MODES) if is_first_order else program
        self.is_first_order, self.excuses = is_first_order, set()
        self.is_single = "float32" in repr(program)
        rng = np.random.default_rng(program.seed)
        self.values = [x.sample(rng) for x in program.inputs]
        self.expected = self.on_numpy(self.values)
        self.real = [place for place, x in enumerate(self.values) if x.dtype.kind == "f"]
        self.directions = [_like(self.values[place], rng) for place in self.real]
        self.weights = [_like(y, rng) for y in self.expected if y.dtype.kind == "f"]
        self.arguments = [*self.values, *self.directions, *self.weights]
        self.inputs, self.outputs = self._graph()

    def on_numpy(self, values, library=None):
        with np.errstate(all="ignore"):
            return list(map(np.asarray, self.program.function(library or NumPy())(*values)))

    def _graph(self):
        inputs = [x.array() for x in self.program.inputs]
        results = self.program.function(Graphc())(*inputs)
        xs, ys = [inputs[i] for i in self.real], [y for y in results if y.dtype.kind == "f"]
        vs = [gc.input(f"direction{i}", x.shape, x.dtype) for i, x in enumerate(xs)]
        ws = [gc.input(f"weight{i}", y.shape, y.dtype) for i, y in enumerate(ys)]
        outputs = {"value": results}
        if ys:
            outputs["forward"] = forward = gc.tangent(ys, xs, vs)
            outputs["reverse"] = reverse = gc.adjoint(ys, xs, ws, "reverse")
            seconds = {
                "forward of forward": lambda: gc.tangent(forward, xs, vs),
                "forward of reverse": lambda: gc.tangent(reverse, xs, vs),
                "reverse of forward": lambda: gc.adjoint(forward, xs, ws, "reverse"),
                "reverse of reverse": lambda: gc.adjoint(reverse, xs, vs, "reverse"),
            }
            # Those of loops are slow to build, so each program takes its own.
            is_sparing = self.is_first_order or "def " in self.program.body
            names = self.program.wanted if is_sparing else seconds
            outputs |= {name: seconds[name]() for name in names if name in seconds}
        if ys and max(self.values[0].size, self.weights[0].size) <= FEW:
            outputs |= self._blocks(inputs, ws[0])
        return [*inputs, *vs, *ws], outputs

    def _blocks(self, inputs, weight):
        """Whole derivatives of the first real result in the first argument."""

        def f(x):
            results = self.program.function(Graphc())(x, *inputs[1:])
            return next(y for y in results if y.dtype.kind == "f")

        blocks = {
            "forward jacobian": gc.jacobian(f, mode="forward"),
            "reverse jacobian": gc.jacobian(f, mode="reverse"),
            "hessian": gc.hessian(lambda x: gc.sum(weight * f(x))),
        }
        return {name: [blocks[name](inputs[0])] for name in self.program.wanted if name in blocks}

    @property
    def wanted(self):
        return {k: v for k, v in self.outputs.items() if k in ("value", *self.program.wanted)}

    @functools.cached_property
    def _evaluate(self):
        return gc.compile(self.inputs, self.outputs, "numpy")

    @functools.cached_property
    def reference(self):
        return self._evaluate(*self.arguments)

    @functools.cached_property
    def _nearby(self):
        """The references at arguments that differ by a few rounding errors."""
        rng, found = np.random.default_rng(0), []
        error = 8 * np.finfo(np.float32 if self.is_single else np.float64).eps
        for _ in range(6):
            moved = [
                np.asarray(x + x * error * _like(x, rng), x.dtype) if x.dtype.kind == "f" else x
                for x in self.arguments
            ]
            found.append(
                self._evaluate(*moved) | {"value": self.on_numpy(moved[: len(self.values)])}
            )
        return found

    def _noise(self, name):
        centre = self.expected if name == "value" else self.reference[name]
        pairs = (pair for x in self._nearby for pair in zip(x[name], centre, strict=True))
        return max(_largest(_difference(*pair)) for pair in pairs)

    def _loss_to_float32(self, name):
        """How far the reference is from itself in float64, as NumPy's long products are."""
        inputs = [
            x._replace(dtype=x.dtype.replace("float32", "float64")) for x in self.program.inputs
        ]
        body = self.program.body.replace("float32", "float64")
        wide = Case(self.program._replace(inputs=tuple(inputs), body=body), self.is_first_order)
        arguments = [x.astype(y.dtype) for x, y in zip(self.arguments, wide.arguments, strict=True)]
        if name == "value":
            pairs = zip(wide.on_numpy(arguments[: len(inputs)]), self.expected, strict=True)
        else:
            pairs = zip(wide._evaluate(*arguments)[name], self.reference[name], strict=True)
        return max(_largest(_difference(*pair)) for pair in pairs)

    def _agree(self, got, want, name, against):
        tolerance = 2e-4 if self.is_single else 1e-11
        for place, (ours, theirs) in enumerate(zip(got, want, strict=True)):
            note = f"{name}[{place}], against {against}"
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), note
            error = _largest(_difference(ours, theirs))
            allowed = tolerance * (_largest(theirs) + 0.01) * (theirs.dtype.kind == "f")
            if not error <= allowed:
                assert error <= 8 * self._noise(name) or error <= 2 * self._loss_to_float32(name), (
                    f"{note}: off by {error}\n{ours}\n{theirs}"
                )
                self.excuses.add(ILL_CONDITIONED)

    def check_target(self, results):
        for y, got, want in zip(
            self.outputs["value"], results["value"], self.reference["value"], strict=True
        ):
            if _is_correctly_rounded(y):
                np.testing.assert_array_equal(got, want, "value, bit for bit")
        for name, got in results.items():
            if name == "value":
                self._agree(got, self.expected, name, "NumPy")
            else:
                self._agree(got, self.reference[name], name, "the numpy target")

    def check_reference(self):
        found = self.reference
        self._agree(found["value"], self.expected, "value", "NumPy")
        if "forward" not in found:
            return
        for first, second in itertools.pairwise(name for name in HESSIAN_PRODUCTS if name in found):
            self._agree(found[second], found[first], second, first)
        try:
            self._check_differences(found, STEP)
        except AssertionError:
            if self._loss_to_float32("value") > JUMP:
                # Such as `x != float32(x)`. Differences are in float64, so of another function.
                self.excuses.add(TURNS_ON_ROUNDING)
                return
            # A step can cross so many kinks, as in a long sort, that none shows.
            self._check_differences(found, SHORT_STEP)
            self.excuses.add(AMONG_KINKS)

    def _check_differences(self, found, step):
        slopes, bends = self._differences(self.directions, step)
        for name, got in found.items():
            estimates = bends if " of " in name else slopes
            if name in ("forward", "forward of forward"):
                for ours, estimate in zip(got, estimates, strict=True):
                    self._near(ours, *estimate, name)
            elif name == "reverse" or name in HESSIAN_PRODUCTS:
                self._near_in_total(got, self.directions, estimates, self.weights, name)
        if "hessian" in found or "reverse jacobian" in found:
            self._check_blocks(found, step)

    def _check_blocks(self, found, step):
        v, *others = self.directions
        slopes, bends = self._differences([v, *map(np.zeros_like, others)], step)
        if (name := "reverse jacobian") in found:
            self._agree(found[name], found["forward jacobian"], name, "forward jacobian")
            self._near(np.tensordot(found[name][0], v, v.ndim), *slopes[0], name)
        if "hessian" in found:
            square = np.multiply.outer(v, v)
            self._near_in_total(found["hessian"], [square], bends[:1], self.weights[:1], "hessian")

    def _differences(self, directions, step):
        """For each real result, the first and the second derivative, each with its uncertainty."""
        centre = [x.astype(float) if x.dtype.kind == "f" else x for x in self.values]
        still = NumPy(is_wide=True)
        points = {0: self.on_numpy(centre, still)}
        for steps in (-2, -1, 1, 2):
            moved = list(centre)
            for place, direction in zip(self.real, directions, strict=True):
                moved[place] = centre[place] + steps * step * direction.astype(float)
            points[steps] = self.on_numpy(moved, NumPy(True, still.stopped))
        slopes, bends = [], []
        for place in (i for i, y in enumerate(self.expected) if y.dtype.kind == "f"):
            y = {steps: results[place] for steps, results in points.items()}
            first = [(y[k] - y[-k]) / (2 * k * step) for k in (1, 2)]
            second = [(y[k] - 2 * y[0] + y[-k]) / (k * step) ** 2 for k in (1, 2)]
            doubt = abs(first[0] - first[1]) + step * abs(second[0] - second[1])
            slopes.append(((4 * first[0] - first[1]) / 3, 8 * doubt, _largest(y[0])))
            bends.append(((4 * second[0] - second[1]) / 3, 8 * doubt / step, _largest(y[0])))
        return slopes, bends

    def _near(self, got, estimate, doubt, size, name):
        tolerance = 5e-4 if self.is_single else 2e-6 if " of " in name or "hess" in name else 1e-8
        error = abs(got - estimate) - tolerance * (_largest(estimate) + size + 1)
        if np.all(error <= 0):
            return
        if np.all(error <= doubt):
            self.excuses.add(NEAR_A_KINK)
            return
        note = f"{name}, against finite differences\n{got}\n{estimate}"
        assert np.max(error - doubt) <= 8 * self._noise(name), note
        self.excuses.add(ILL_CONDITIONED)

    def _near_in_total(self, gradients, directions, estimates, weights, name):
        """A gradient along the directions, against the weighted sum of the estimates."""
        terms = [g.astype(float) * v for g, v in zip(gradients, directions, strict=True)]
        pairs = list(zip(estimates, weights, strict=True))
        total = sum(np.sum(estimate * w) for (estimate, _, _), w in pairs)
        doubt = sum(np.sum(doubt * abs(w)) for (_, doubt, _), w in pairs)
        size = sum((size + _largest(estimate)) * w.size**0.5 for (estimate, _, size), w in pairs)
        self._near(sum(map(np.sum, terms)), total, doubt, size, name)


def _is_correctly_rounded(y):
    return all(
        (x.dtype.kind != "f" and x.op not in (ir.FFT, ir.RFFT))
        or not x.operands
        or isinstance(x.op, ir.Layout)
        or x.op in CORRECTLY_ROUNDED
        for x in ir.with_bodies(ir.topological(simplify.finish([y._node])))
    )


def check_one_value(cases, target):
    """Several readers take each real result and derivative, which is itself not returned, so that
    each may compute it anew. They must all have seen the same bits."""
    one = gc.input("one", (), np.float32)
    found = [y for x in cases for ys in x.wanted.values() for y in ys if y.dtype.kind == "f"]
    readers = [(y * one, y + one, one - gc.flip(y), gc.stack([y, y]) - one) for y in found]
    compiled = gc.compile([[x.inputs for x in cases], one], readers, target)
    for y, *others in compiled([x.arguments for x in cases], 1.0):
        for got, want in zip(others, (y + 1, 1 - np.flip(y), np.stack([y, y]) - 1), strict=True):
            np.testing.assert_array_equal(got, want, "one node has two values")


def _like(x, rng):
    return np.asarray(rng.uniform(-1, 1, x.shape), x.dtype)


def _difference(a, b):
    """NaN if either is, so that no comparison passes: the programs give only numbers."""
    return np.where(a == b, 0, np.maximum(abs(a.astype(float) - b), 1e-300 + (b.dtype.kind != "f")))


def _largest(x):
    return float(np.max(abs(np.asarray(x, float)), initial=0))
