"""Loops of derivatives in which what was discarded stays discarded.

A structural-zero mask is read off a derivative's structure, which carries and ys hide. So each
mask goes through the loop as a boolean beside its derivative, and is put back on the other side.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphc import ir, simplify
from graphc.ir import Axes, LoopSpec, Node
from graphc_runtime.dtypes import BOOL

MOST_COMPARED = 1 << 24  # elements of a mask, while compiling


class Inputs(NamedTuple):
    """The carries of a loop, or its xs."""

    values: Sequence[Node] = ()
    derivatives: Sequence[Node] = ()

    @property
    def every(self) -> list[Node]:
        return [*self.values, *self.derivatives]


class MaskedStep:
    """A step that stacks only derivatives, traced on variables, with the masks that it needs.

    `starts` has the first value of each carry and the whole of each of the xs, `ends` has each
    carry's next value, and `stacked` has the ys. In all three the masks come last. A carried mask
    has the first `shared` axes, and those along which it may vary.
    """

    def __init__(
        self, step: ir.Step, carries: Inputs, xs: Inputs, bind: Mapping[Node, Node], shared: int = 0
    ) -> None:
        self._bind = bind
        initial, given = carries.every, xs.every
        self.states = [ir.variable_like(x, "carry") for x in initial]
        self.slices = [ir.variable("slice", x.dtype, x.shape[1:]) for x in given]
        self.starts = dict(zip((*self.states, *self.slices), (*initial, *given), strict=True))
        self.moving, sliced = self.states[len(carries.values) :], self.slices[len(xs.values) :]
        self.derivatives = [*self.moving, *sliced]
        self._flags: dict[Node, Node] = {}
        more = [x for x in self.derivatives if ir.mask_of(self.starts[x])]
        while True:
            self._flags |= {x: ir.variable("mask", BOOL, x.shape) for x in more}
            following, ys = step(self._masked(self.states), self._masked(self.slices))
            self.ends = dict(zip(self.states, following, strict=True))
            unflagged = (x for x in self.moving if x not in self._flags)
            if not (more := [x for x in unflagged if ir.mask_of(self.ends[x])]):
                break
        self._discarding = {x for x in self.moving if ir.mask_of(self.ends[x])}
        self._masked_ys = [place for place, y in enumerate(ys) if ir.mask_of(y)]
        self.stacked = [*ys, *(ir.whole_mask(ys[place]) for place in self._masked_ys)]
        self.derivative_ys = len(ys)
        self.starts |= {flag: ir.whole_mask(self.starts[x]) for x, flag in self._flags.items()}
        carried = (x for x in self.moving if x in self._flags)
        self.ends |= {self._flags[x]: ir.whole_mask(self.ends[x]) for x in carried}
        self._steady = self._drop_steady_masks()
        self._axes = self._narrow_masks(shared)

    @property
    def dense_mask_elements(self) -> int:
        """How many each step computes, of the masks that its derivatives read."""
        read = set(ir.topological([*map(self.ends.__getitem__, self.states), *self.stacked]))
        flags = (x for x in self._flags.values() if x in read and x in self.ends)
        return sum(ir.element_count(x) for x in flags if ir.lineage(self.ends[x])[-1] is not x)

    def _masked(self, variables: list[Node]) -> list[Node]:
        return [ir.WITH_MASK(x, self._flags[x]) if x in self._flags else x for x in variables]

    def _drop_steady_masks(self) -> dict[Node, Node]:
        """Those that are constants, and that a step leaves as they are, need not be carried. Gives
        each by its derivative."""
        carried = (flag for flag in self._flags.values() if flag in self.ends)
        steady = {x: self.starts[x] for x in carried if ir.is_computable([self.starts[x]])}
        while True:
            ends = dict(
                zip(
                    steady,
                    ir.substitute([self.ends[x] for x in steady], {**self._bind, **steady}),
                    strict=True,
                )
            )
            if not (moving := [x for x in steady if not _are_equal(ends[x], steady[x])]):
                break
            steady = {x: mask for x, mask in steady.items() if x not in moving}
        ends = {x: y for x, y in self.ends.items() if x not in steady}
        found = ir.substitute([*ends.values(), *self.stacked], steady)
        self.ends, self.stacked = dict(zip(ends, found, strict=False)), found[len(ends) :]
        self.starts = {x: y for x, y in self.starts.items() if x not in steady}
        dropped = {x: steady[flag] for x, flag in self._flags.items() if flag in steady}
        self._flags = {x: flag for x, flag in self._flags.items() if x not in dropped}
        return dropped

    def _narrow_masks(self, shared: int) -> dict[Node, Axes]:
        """Take from each mask the axes along which it is the same at every step."""
        flags = list(self._flags.values())
        axes = {x: {*range(shared), *_varying(self.starts[x], x)} for x in flags}
        while True:
            kept = {x: tuple(sorted(axes[x])) for x in flags}
            new = {x: ir.variable("mask", BOOL, tuple(x.shape[a] for a in kept[x])) for x in flags}
            wide = {x: ir.broadcast(new[x], x.shape, kept[x]) for x in flags}
            found = ir.substitute([*self.ends.values(), *self.stacked], wide)
            ends = dict(zip(self.ends, found, strict=False))
            wider = {x: axes[x].union(_varying(ends[x], x)) for x in flags if x in ends}
            if all(axes[x] == wider[x] for x in wider):
                break
            axes |= wider

        def narrowed(x: Node, value: Node) -> tuple[Node, Node]:
            if x not in new:
                return x, value
            steps = value.ndim - x.ndim
            return new[x], ir.restrict(value, [*range(steps), *(a + steps for a in kept[x])])

        self.starts = dict(narrowed(*pair) for pair in self.starts.items())
        self.ends, self.stacked = dict(narrowed(*pair) for pair in ends.items()), found[len(ends) :]
        self._flags = {x: new[flag] for x, flag in self._flags.items()}
        return {new[x]: kept[x] for x in flags}

    def run(
        self, spec: LoopSpec, without: Sequence[Node], ys: Sequence[Node]
    ) -> tuple[dict[Node, Node], list[Node]]:
        """The last value of each carry, and these ys, from a loop without some variables."""
        own = [x for x in self.ends if x not in without]
        taken = [x for x in self.starts if x not in self.ends and x not in without]

        def step(now: list[Node], row: list[Node]) -> tuple[list[Node], list[Node]]:
            values = dict(zip((*own, *taken), (*now, *row), strict=True))
            found = ir.substitute([*(self.ends[x] for x in own), *ys], values)
            return found[: len(own)], found[len(own) :]

        first, sources = [self.starts[x] for x in own], [self.starts[x] for x in taken]
        last, stacks = ir.loop(spec, step, first, sources, self._bind)
        return dict(zip(own, last, strict=True)), stacks

    def with_masks(
        self, spec: LoopSpec, last: Mapping[Node, Node], stacks: Sequence[Node]
    ) -> tuple[list[Node], list[Node]]:
        """The step's own results, from the loop's, among which the masks are."""
        surely_steps = isinstance(spec.length, int) and spec.length > 0 and not spec.predicated
        carries, ys = [last[x] for x in self.states], list(stacks[: self.derivative_ys])
        for place, x in enumerate(self.states):
            if x in self._steady:
                carries[place] = ir.WITH_MASK(last[x], self._steady[x])
            elif (flag := self._flags.get(x)) and (x in self._discarding or not surely_steps):
                mask = ir.broadcast(last[flag], x.shape, self._axes[flag])
                carries[place] = ir.WITH_MASK(last[x], mask)
        for place, mask in zip(self._masked_ys, stacks[self.derivative_ys :], strict=True):
            ys[place] = ir.WITH_MASK(ys[place], mask)
        return carries, ys


def _are_equal(a: Node, b: Node) -> bool:
    """Whether they are known to be, now."""
    if a is b or not ir.is_computable([a]) or ir.element_count(a) > MOST_COMPARED:
        return a is b
    first, second = simplify.compute([a, b])
    return np.array_equal(first, second)


def _varying(value: Node, like: Node) -> list[int]:
    """The axes of `like` along which the value, or each slice of it, may vary."""
    steps = value.ndim - like.ndim
    return [axis - steps for axis in ir.unbroadcast(value)[1] if axis >= steps]
