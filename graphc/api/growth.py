"""Refusing a tower of derivatives that will pass the limit on nodes, before most of it is built.

The innermost derivative is taken first, while the others wait. So each knows how many are to come,
and how fast the graph has grown so far.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from graphc import ir
from graphc_runtime.trees import flatten

FEWEST_LEVELS, FEWEST_NODES = 5, 1000  # below either, the growth is still irregular


@dataclass
class Level:
    """One derivative, within `waiting` others of the same kind."""

    kind: tuple[str, str]  # the transform and its mode
    waiting: int
    sizes: tuple[int, ...] = ()  # of the graph after each derivative so far

    def check(self, derivative: Any) -> None:
        if self.waiting + len(self.sizes) < FEWEST_LEVELS:
            return
        nodes = [x for x in flatten(derivative)[0] if isinstance(x, ir.Node)]
        self.sizes += (len(ir.topological(nodes)),)
        if self.waiting and len(self.sizes) >= FEWEST_LEVELS and self.sizes[-1] >= FEWEST_NODES:
            ir.check_size(self._forecast(self.waiting))
            if self.kind[1] == "reverse":
                ir.check_size(ir.REVERSE_GROWTH * self._forecast(self.waiting - 1))

    def _forecast(self, levels: int) -> float:
        """Exponential if the growth has stopped slowing, and otherwise a power of the order."""
        order, size = len(self.sizes), self.sizes[-1]
        first, *_, last = (b / a for a, b in itertools.pairwise(self.sizes[-4:]))
        if last < 0.99 * first:
            steps = math.log((order + levels) / order) / math.log(order / (order - 1))
        else:
            steps = levels
        return size * math.exp(min(math.log(last) * steps, 100))


_ENCLOSING: ContextVar[Level | None] = ContextVar("level", default=None)


@contextmanager
def level(name: str, mode: str) -> Iterator[Level]:
    """While a function is traced and then derived."""
    outer = _ENCLOSING.get()
    outer = outer if outer and outer.kind == (name, mode) else None
    own = Level((name, mode), outer.waiting + 1 if outer else 0)
    token = _ENCLOSING.set(own)
    try:
        yield own
    finally:
        _ENCLOSING.reset(token)
    if outer:
        outer.sizes = max(outer.sizes, own.sizes, key=len)
