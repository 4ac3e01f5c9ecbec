"""The move that makes loops over long arrays, whose steps update them, alias them and branch.

Its state is two arrays `u` and `v` and a number `s`, and `i` counts the steps.
"""

import math
import textwrap

from random_graphs.programs import actual

SHAPES = [(70,), (70,), (40, 3), (3, 40), (17, 33), (100,), ("n70",), (2, 36, 5)]
STATE = "u, v, s"
COPIES = "u, v = xp.array(u), xp.array(v)"  # or NumPy would write to another function's arrays


def updates(w, level):
    """The text of a value that depends on the number `level`."""
    shape = w.choose(SHAPES)
    u = w.let(f"xp.sin({w.input(shape)} + {level}).astype(xp.{w.dtype})")
    v = w.choose([u, w.input(shape), f"xp.zeros_like({u})"])
    lines = _Steps(w, shape).loop(depth=0, steps=w.choose([3, 1, 5, 7, 0]))
    ends = w.choose(["u", "u * v + s", "v + s", "xp.stack([u, v])", "s"])
    name = w.name("g")
    text = _function(name, STATE, ["i = xp.arange(3).sum()", *lines], ends)
    for line in text:
        w.write(line)
    exec("\n".join(text), w.namespace)
    return f"{name}({u}, {v}, xp.sum({u}[:1]) / 50){w.choose(['', '', f' + {u}.mean()'])}"


def _function(name, parameters, lines, result, opening=()):
    body = [*opening, COPIES, *lines, f"return {result}"]
    return [f"def {name}({parameters}):", *(textwrap.indent(x, "    ") for x in body)]


class _Steps:
    def __init__(self, w, shape):
        self.w, self.shape = w, tuple(map(actual, shape))

    def block(self, depth):
        kinds = [self.write] * 4 + [self.at, self.at, self.read, self.trial, self.whole]
        kinds += [self.trial, self.reshaped]
        kinds += [self.switch, self.switch, self.loop, self.loop] * (depth < 2)
        return [x for _ in range(1 + self.w.number(3)) for x in self.w.choose(kinds)(depth + 1)]

    def array(self):
        return self.w.choose("uuv")

    def keys(self):
        """Two that pick equally many elements."""
        axis = self.w.number(len(self.shape))
        form = self.w.choose(["one", "one", "one", "few", "many", "range", "fixed", "slice"])
        others = [self.w.choose([":", ":", "1", "1:", "::-1", "i % 2"]) for _ in self.shape]
        return [
            ", ".join([*others[:axis], self.index(form, axis), *others[axis + 1 :]])
            for _ in range(2)
        ]

    def index(self, form, axis, beyond=0):
        n, a, b = self.shape[axis], 1 + self.w.number(3), self.w.number(3)
        return {
            "one": f"({a} * i + {b}) % {n + beyond} - {self.w.number(2)}",
            "few": f"(i * xp.arange(3) * {a} + {b}) % {n + beyond}",
            "many": f"(i + xp.arange(20) ** 2 * {a}) % {n + beyond}",
            "range": f"i % {n - 1} + xp.arange(2)",
            "fixed": f"{b % n - self.w.number(2)}",
            "slice": f"{b % (n - 1)}:{b % (n - 1) + 2}",
        }[form]

    def write(self, depth):
        (key, other), sign = self.keys(), self.w.choose(["=", "=", "+=", "*="])
        values = [f"xp.sin({self.array()}[{other}] + s)", f"xp.array({self.array()}[{other}]) / 2"]
        return [f"{self.array()}[{key}] {sign} {self.w.choose([*values, *values, 's', '0.5'])}"]

    def at(self, depth):
        axis, mode = self.w.number(len(self.shape)), self.w.choose([None, "drop", "clip"])
        index = self.index(self.w.choose(["one", "few", "many"]), axis, 3 * bool(mode))
        method = self.w.choose(["set", "set", "add", "multiply", "max", "min"])
        place = f"{axis}, {index}, {mode!r}"
        values = f"xp.cos(xp.get_at({self.array()}, {place}) + s) / 3"
        return [f"{self.array()} = xp.update_at({self.array()}, {place}, {method!r}, {values})"]

    def read(self, depth):
        return [f"s = xp.sin(s + xp.mean({self.array()}[{self.keys()[0]}] ** 2))"]

    def trial(self, depth):
        (key, other), (second, third) = self.keys(), self.keys()
        values, place = f"xp.sin(u[{other}] * s)", f"xp.s_[{key}]"
        rival = ["r = xp.array(u)", f"r[{second}] {self.w.choose(['=', '+='])} u[{third}] * s"]
        rival += [f"s = xp.sin(s + xp.mean(r[{key}]))"] * self.w.number(2)
        late = f"u[((s > 0.7) + i) % 2] * t[{self.index('one', 0)}]"
        endings = [
            ["u = xp.where(i % 2 == 0, t, u)"],
            ["v = xp.where(s > 0.7, u, t)"],
            [],
            [*rival, "u = xp.where(s > 0.7, t, r)"],
            ["u = xp.array(xp.switch((s > 0.7) * 1, [lambda: t, lambda: u]))"],
            [*rival, "u = xp.array(xp.switch(i % 3, [lambda: r, lambda: u, lambda: t]))"],
            [f"s = xp.sin(s + xp.mean({late}))", "u = t"],
        ]
        return [
            "t = xp.array(u)",
            self.w.choose([f"t[{key}] = {values}"] * 2 + [f"t = xp.add_at(t, {place}, {values})"]),
            f"s = xp.cos(s + xp.mean(t[{other}]))",
            *self.w.choose(endings),
        ]

    def reshaped(self, depth):
        name, place = self.array(), f"(7 * i + {self.w.number(3)}) % {math.prod(self.shape)}"
        flat = f"xp.update_at({name}.reshape(-1), 0, {place}, None, 'set', s)"
        return [f"{name} = xp.array({flat}.reshape({name}.shape))"]

    def whole(self, depth):
        texts = ["u, v = v, u", "v = xp.array(u)", "s = xp.sin(s + xp.mean(u * v))", "v = u * v"]
        texts += ["u = (u + xp.roll(v, 1, -1)) / 2", "u = xp.sin(xp.roll(u, -1, 0) - v)"]
        texts += ["u = xp.pad(u, 1)[(slice(2, None),) * u.ndim] / 2 + u / 2"]
        return [self.w.choose(texts)]

    def switch(self, depth):
        names, lines = [self.w.name("b") for _ in range(self.w.choose([2, 2, 3]))], []
        for name in names:
            lines += _function(name, STATE, [] if self.w.sometimes(3) else self.block(depth), STATE)
        index = self.w.choose(["i % 3", "i - 1", "(s > 0.3) * 1", "(xp.sum(u) > 0) * 2"])
        return [*lines, f"{STATE} = xp.switch({index}, [{', '.join(names)}], {STATE})", COPIES]

    def loop(self, depth, steps=2):
        name, body, state = self.w.name("h"), self.block(depth), f"({STATE})"
        body += ["u, v = v, u"] * self.w.sometimes(4)
        lines = _function(name, "i, state", body, STATE, [f"{STATE} = state"])
        stacking = f"lambda c, i: ({name}(i, c), c[{self.w.number(2)}][-1:])"
        options = f"reverse={self.w.sometimes()}, unroll={self.w.choose([1, 1, 2])}"
        scan = f"xp.scan({stacking}, c, xp.arange({steps}), {options})"
        scan = f"{self.w.choose(['', '', 'xp.checkpoint'])}(lambda c: {scan})({state})"
        calls = [
            [f"{STATE} = xp.fori_loop(0, {steps}, {name}, {state})"],
            [f"{STATE} = xp.fori_loop(i % 2, {steps} + (s > 0), {name}, {state})"],
            [f"{state}, ys = {scan}", "s = xp.sin(s + xp.sum(ys * ys) / 99)"],
        ]
        return [*lines, *self.w.choose(calls), COPIES]
