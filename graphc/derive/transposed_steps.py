"""The body of a loop, split for reverse mode: a step for the values, and one for the cotangents."""

from collections.abc import Mapping, Sequence

from graphc import ir
from graphc.derive.loop_masks import Inputs, MaskedStep
from graphc.derive.loop_tangents import positions_by_role, spread
from graphc.derive.residuals import Residuals, choose_residuals, inner_residuals
from graphc.derive.transposing import Transposing
from graphc.ir import Node
from graphc.simplify.loop_fusion import fuse_loops
from graphc_runtime.sizes import Size, estimate

Pair = tuple[list[Node], list[Node]]


class Transposition:
    """The way forward carries the *states*, from `initial`, and takes slices of `xs`.

    The way back carries the *totals*: the cotangents of the linear carries, the sums so far for the
    linear constants, and their masks. It takes slices of `seeds`, the cotangents of the ys, and
    stacks those of the linear xs. `positions` has the operand for each of these cotangents.
    """

    def __init__(
        self, node: Node, cotangents: Mapping[int, Node], linear: list[int], around: Transposing
    ) -> None:
        body, operands = node.params.body, node.operands
        variables, outputs = body.opened()
        linear = spread(body, linear, lambda at: _reached(outputs, [variables[i] for i in at]))
        places = positions_by_role(body)
        carries, xs, constants = ([i for i in each if i in linear] for each in places)
        states, given, fixed = ([i for i in each if i not in linear] for each in places)
        self.positions = [*carries, *constants, *xs]
        self.initial, self.xs = ([operands[i] for i in each] for each in (states, given))
        self.bind = {variables[i]: operands[i] for i in fixed}
        self._following = {variables[i]: outputs[i] for i in states}
        self.is_inner = around.in_loop
        self._slices = [variables[i] for i in given]
        # Inner loops ask which of their constants this loop, or one around it, may change.
        steady = ir.side_table("steady variables")
        self._changing = [
            x for x, y in self.bind.items() if around.in_loop and y not in steady and ir.is_long(y)
        ]
        steady |= dict.fromkeys({*self.bind, *self._slices}.difference(self._changing))
        inside = around._replace(in_loop=True)
        stacked = {i: c for i, c in cotangents.items() if i >= body.carries}

        def step(totals: list[Node], seeds: list[Node]) -> Pair:
            ends = [*(outputs[i] for i in carries), *(variables[i] for i in constants)]
            ends += [outputs[i] for i in stacked]
            shares = inside.transpose(
                ends, [*totals, *seeds], [variables[i] for i in self.positions]
            )
            return shares[: len(totals)], shares[len(totals) :]

        start = [cotangents.get(i) or ir.zeros_like(operands[i]) for i in carries]
        start += [around.so_far(operands[i]) or ir.zeros_like(operands[i]) for i in constants]
        totals, seeds = [
            Inputs([], each) if around.carries_masks else Inputs(each)
            for each in (start, [*stacked.values()])
        ]
        self.back = back = MaskedStep(step, totals, seeds, self.bind)
        self.totals = [back.starts[x] for x in back.ends]
        self._seeds = [x for x in back.starts if x not in back.ends]
        self.seeds = [back.starts[x] for x in self._seeds]
        ends = [*back.ends.values(), *back.stacked]
        self.residuals = self._residuals(ends, node.params.spec.length)
        # An inner loop or switch that gives residuals must be the one that updates the states, or
        # else the next derivative has two copies of them to add up.
        self._forward = fuse_loops([*self._following.values(), *self.residuals.kept.values()])

    def _residuals(self, ends: list[Node], length: Size | None) -> Residuals:
        given = ends, self._following, self.back.starts
        if not self.is_inner or length is None:
            return choose_residuals(*given)
        return inner_residuals(*given, self._changing, estimate(length)) or choose_residuals(*given)

    def forward_step(self, states: Sequence[Node], slices: Sequence[Node]) -> Pair:
        """The next states, and the residuals."""
        values = dict(zip((*self._following, *self._slices), (*states, *slices), strict=True))
        found = ir.substitute(self._forward, values)
        return found[: len(states)], found[len(states) :]

    def recovered(self, states: Sequence[Node]) -> list[Node]:
        """Those of the last states that the way back carries too, after the totals."""
        values = dict(zip(self._following, states, strict=True))
        return [values[x] for x in self.residuals.recovered]

    def backward_step(self, carries: Sequence[Node], slices: Sequence[Node]) -> Pair:
        """The carries before a step, and its ys. The slices are of the history, the xs and the
        seeds."""
        outputs, kept, recovered = self.residuals
        after, before = ([pair[side] for pair in recovered.values()] for side in (0, 1))
        own = *self.back.ends, *after, *kept, *self._slices, *self._seeds
        outputs = [*outputs[: len(self.totals)], *before, *outputs[len(self.totals) :]]
        found = ir.substitute(outputs, dict(zip(own, (*carries, *slices), strict=True)))
        return found[: len(carries)], found[len(carries) :]


def _reached(outputs: list[Node], sources: list[Node]) -> list[bool]:
    reached = {*sources, *ir.dependents(outputs, sources)}
    return [output in reached for output in outputs]
