"""A random program, as Python text that runs on NumPy and on graphc, and what writes one."""

import re
import textwrap
from typing import NamedTuple

import numpy as np
from hypothesis import strategies

import graphc as gc
from random_graphs.libraries import Graphc

# Awkward for vectors, unrolling and tiles. Hypothesis shrinks towards the first.
WIDTHS = [2, 3, 1, 4, 5, 2, 3, 7, 8, 9, 13, 15, 16, 17, 20, 31, 32, 33, 64, 70, 0]
ROWS = [3, 2, 1, 7, 8, 15, 16, 17, 31, 33, 63, 65, 100, 257, 1031, 4099, 20011, 0]
LARGEST = 200_000  # elements in a value, over all the runs of the body that it is in


def actual(size):
    """The value of a size in the call. A name tells its own: `n17` will be 17."""
    return size if isinstance(size, int) else eval(str(size).replace("n", ""))


class Input(NamedTuple):
    name: str
    shape: tuple
    dtype: str
    below: int = 0  # integers are from -below to below - 1
    has_gaps: bool = False  # a third of it is NaN

    def array(self):
        def size(text):
            names = {name: gc.input("size", name).shape[0] for name in re.findall(r"n\d+", text)}
            return eval(text, names)

        return gc.input(self.name, [size(str(x)) for x in self.shape], self.dtype)

    def sample(self, rng):
        shape = [actual(size) for size in self.shape]
        if self.below:
            return rng.integers(-self.below, self.below, shape, self.dtype)
        values = rng.uniform(-1, 1, shape)
        if self.has_gaps:
            values = np.where(rng.random(shape) < 1 / 3, np.nan, values)
        return np.asarray(values > 0 if self.dtype == "bool" else values, self.dtype)

    def __str__(self):
        notes = f", from {-self.below} to {self.below - 1}" * bool(self.below)
        notes += ", with NaN" * self.has_gaps
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]{notes}"


class Program(NamedTuple):
    inputs: tuple
    body: str
    wanted: tuple  # the derivatives to compile; the "numpy" target takes more
    seed: int  # of the arguments

    def __repr__(self):
        head = f"def f({', '.join(x.name for x in self.inputs)}):"
        lines = [*(f"# {x}" for x in self.inputs), self.body]
        notes = f"# seed {self.seed}, compiled with: {', '.join(self.wanted) or 'no derivative'}"
        return "\n".join(["", notes, head, textwrap.indent("\n".join(lines), "    ")])

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))

    def function(self, xp):
        namespace = {"xp": xp}
        exec(repr(self), namespace)
        return namespace["f"]


class Value(NamedTuple):
    """A name in the program, with the type that it will have."""

    name: str
    shape: tuple
    dtype: np.dtype

    def __str__(self):
        return self.name

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def lengths(self):
        return tuple(map(actual, self.shape))

    @property
    def size(self):
        return int(np.prod(self.lengths))


class Writer:
    """Writes lines, and traces each to learn its type. Every choice is Hypothesis's."""

    def __init__(self, draw, themes):
        self.draw = draw
        self.moves = self.choose(themes)
        self.dtype = self.choose(["float64", "float32", "float64"])
        self.inputs, self.lines, self.pool = [], [], []
        self.namespace = {"xp": Graphc()}
        self.depth, self.runs = 0, 1  # of the body being written
        self.made = self.bodies = 0

    def choose(self, options):
        return options[self.number(len(options))]

    def number(self, count):
        return self.draw(strategies.integers(0, count - 1))

    def sometimes(self, one_in=2):
        return self.number(one_in) == one_in - 1

    def axis(self, x):
        return self.number(x.ndim)

    def length(self, options=WIDTHS, beside=1):
        """A size for an axis whose elements have `beside` others each."""
        length = self.choose([x for x in options if self.fits(x * beside)] or [1])
        return f"n{length}" if self.sometimes(4 if options is ROWS else 12) else length

    def fits(self, size):
        return size * self.runs <= LARGEST

    def input(self, shape, dtype=None, below=0, has_gaps=False):
        if dtype is None:
            dtype = self.choose(["int64", "int32"]) if below else self.dtype
        shape = tuple(size if isinstance(size, int) else str(size) for size in shape)
        self.inputs.append(Input(f"x{len(self.inputs)}", shape, str(dtype), below, has_gaps))
        return self._bind(self.inputs[-1].name, self.inputs[-1].array())

    def name(self, letter="v"):
        name = f"{letter}{len(self.namespace) - len(self.inputs)}"
        self.namespace[name] = None
        return name

    def parameter(self, shape, dtype):
        name = self.name("p")
        return self._bind(name, Input(name, shape, dtype).array())

    def write(self, line):
        self.lines.append("    " * self.depth + line)

    def run(self, line):
        self.write(line)
        try:
            exec(line, self.namespace)
        except Exception as error:
            error.add_note(f"In the last line of{self.program()}")
            raise

    def program(self, wanted=(), seed=0):
        return Program(tuple(self.inputs), "\n".join(self.lines), wanted, seed)

    def let(self, expression):
        name = self.name()
        self.run(f"{name} = {expression}")
        return self._bind(name, self.namespace[name])

    def define(self, parameters, runs, result):
        """A function that makes some moves on its parameters, and on the values around it.

        `result` writes what it returns, from the last value.
        """
        name, first, outer = self.name("f"), len(self.lines), (self.pool, self.runs)
        self.write(f"def {name}({', '.join(map(str, parameters))}):")
        self.depth, self.runs = self.depth + 1, self.runs * max(1, runs)
        self.bodies += 1
        self.pool = [*(x for x in self.pool if self.fits(x.size)), *parameters]
        for _ in range(1 + self.number(3)):
            self.move(len(parameters))
        self.write(f"return {result(self.pool[-1])}")
        self.depth, (self.pool, self.runs) = self.depth - 1, outer
        exec(textwrap.dedent("\n".join(self.lines[first:])), self.namespace)
        return name

    def move(self, latest=3):
        """Add a value that comes from one of the latest. A move gives None if it does not suit."""
        x = self.choose(self.pool[::-1][:latest] + self.pool[-1:])
        self.made += 1
        for _ in range(4):
            if (result := self.choose(self.moves)(self, x)) is not None:
                result = self.let(result) if isinstance(result, str) else result
                if result.ndim <= 4 and self.fits(result.size):
                    self.pool.append(result)
                return

    def loose_ends(self):
        """The last value, and those that no line reads."""
        text = "\n".join(self.lines)
        return [x for x in self.pool[1:-1] if len(re.findall(rf"\b{x}\b", text)) < 2] + self.pool[
            -1:
        ]

    def _bind(self, name, array):
        self.namespace[name] = array
        shape = tuple(size if isinstance(size, int) else str(size) for size in array.shape)
        return Value(name, shape, array.dtype)
