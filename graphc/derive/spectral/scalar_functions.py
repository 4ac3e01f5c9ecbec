"""The function in a matrix function: a body on one number, with its derivatives."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from graphc import ir
from graphc.derive.batching import batch
from graphc.ir import Node
from graphc.simplify import finish
from graphc_runtime.sizes import Shape

# Of a node in a variable: the node's axes and then the variable's. Forward mode uses this module,
# so the caller supplies it.
Jacobian = Callable[[Node, Node], Node]


@dataclass(frozen=True)
class ScalarFunction:
    """See `ir/ops/matrix_functions.py`."""

    body: ir.Body
    jacobian: Jacobian = field(compare=False, repr=False)

    @property
    def shape(self) -> Shape:
        return self.body.outputs[0].shape

    @ir.as_a_pass("deriving")
    def slope(self, position: int) -> "ScalarFunction | None":
        known, key = ir.side_table("slopes of scalar functions"), (self, position)
        if key not in known:
            variables, (y,) = self.body.opened()
            slope = ir.cast(self.jacobian(y, variables[position]), y.dtype)
            is_zero = ir.is_zero(slope)
            known[key] = None if is_zero else replace(self, body=ir.Body.of(variables, [slope]))
        found: ScalarFunction | None = known[key]
        return found

    @ir.as_a_pass("deriving")
    def series(self, values: Node, arguments: Sequence[Node], terms: int) -> list[Node]:
        known, key = ir.side_table("series of scalar functions"), (self, values.shape, terms)
        if key not in known:
            known[key] = self._series(values.shape, terms)
        variables, outputs = known[key]
        return ir.substitute(outputs, dict(zip(variables, [values, *arguments], strict=True)))

    def _series(self, shape: Shape, terms: int) -> tuple[list[Node], list[Node]]:
        variables, (y,) = self.body.opened()
        outputs, function = [y], self.slope(0) if terms > 1 else None
        for degree in range(1, terms):
            derivative = function.body.at(variables)[0] if function else ir.zeros_like(y)
            outputs.append(ir.times(1 / math.factorial(degree), derivative))
            function = function.slope(0) if function and degree + 1 < terms else None
        outputs.append(_rounding(y, variables[0]) if terms > 1 else y)
        for count, size in enumerate(reversed(shape)):  # the arguments lack the values' own axis
            stacked = {
                x: ir.variable("stacked", x.dtype, (size, *x.shape))
                for x in (variables if count else variables[:1])
            }
            outputs, variables = (
                batch(outputs, stacked, size),
                [stacked.get(x, x) for x in variables],
            )
        return variables, finish([ir.move_axis(x, len(shape) - 1, x.ndim - 1) for x in outputs])


def _rounding(y: Node, x: Node) -> Node:
    """A running bound on the error of y, in units of eps. Its size would not do as one, since
    `log(1 + x)` loses digits that it does not show."""
    errors = {x: ir.ABSOLUTE(x)}
    for node in ir.dependents([y], [x]):
        if node.dtype.kind == "f":
            sources = [operand for operand in dict.fromkeys(node.operands) if operand in errors]
            shares = (_passed_on(node, operand, errors[operand]) for operand in sources)
            errors[node] = functools.reduce(ir.ADD, map(ir.ABSOLUTE, [node, *filter(None, shares)]))
    return errors.get(y, ir.ABSOLUTE(y))


def _passed_on(node: Node, operand: Node, error: Node) -> Node | None:
    """What an error in one operand does to the node."""
    given: ir.MaybeNodes = [
        error if x is operand else ir.zeros_like(x) if node.op.linear and x.has_floats else None
        for x in node.operands
    ]
    return node.op.tangent(node, given)
