"""The check by which a solver fails a call, saying how far it got and in which instance."""

from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import Node, Operands, Sizes
from graphc.ir.ops.arithmetic import ADD, MULTIPLY
from graphc.ir.ops.elementwise import NOT, Elementwise, cast, equals
from graphc.ir.ops.layout import broadcast
from graphc.ir.ops.leaves import iota, is_zero, size_value, zeros_like
from graphc.ir.types import Type
from graphc_runtime.dtypes import FLOAT64, INT64, Data
from graphc_runtime.errors import user_line
from graphc_runtime.signature import CheckSite, convergence_error
from graphc_runtime.sizes import Size, product


class ConvergenceCheck(Elementwise):
    """Its first operand, which fails the call unless it is 0. The error shows the other two: a
    figure, and the number of the instance. Its axes all come from batching."""

    class Params(NamedTuple):
        site: CheckSite

    folds = False  # it may be in a branch that is never taken

    def infer(self, operands: Operands, params: Any) -> Type:
        assert [x.dtype for x in operands] == [INT64, FLOAT64, INT64]
        return INT64, operands[0].shape

    def simplify(self, node: Node) -> Node | None:
        return node.operands[0] if is_zero(node.operands[0]) else None

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        for at in np.flatnonzero(values[0])[:1]:
            raise convergence_error(values[1].flat[at], values[2].flat[at], node.params.site)
        return values[0]

    def may_fail(self, node: Node) -> bool:
        return True

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        (failed, figure, instance), site = operands, node.params.site
        stride = broadcast(size_value(product(node.shape)), (size,), ())
        instance = ADD(instance, broadcast(MULTIPLY(iota(size), stride), failed.shape, [0]))
        inner = [x for x in node.shape if isinstance(x, int)]
        batch = (0, *inner) if len(inner) == node.ndim else (0,)
        return self(failed, figure, instance, site=site._replace(batch=batch))


CONVERGENCE_CHECK = ConvergenceCheck("check_convergence", np.asarray, 3, kinds="if", cost=3)


def check_convergence(has_failed: Node, figure: Node, problem: str) -> Node:
    """The condition, which is an error of the call if it holds. `{}` in the message stands for the
    figure."""
    flag, site = cast(has_failed, INT64), CheckSite(user_line(), "", problem, batch=())
    return NOT(
        equals(CONVERGENCE_CHECK(flag, cast(figure, FLOAT64), zeros_like(flag), site=site), 0)
    )
