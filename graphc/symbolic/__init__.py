"""To and from SymPy, which is slow to import and so is loaded on first use."""

from collections.abc import Callable
from typing import Any

__all__ = ["from_sympy", "to_sympy"]


def from_sympy(symbols: Any, expression: Any) -> Callable[..., Any]:
    """The function of arrays that gives `expression`, as `sympy.lambdify` does.

    It takes an argument for each entry of `symbols`; a nested list or a matrix of symbols unpacks
    its argument. `expression` may be a matrix, or a tree of expressions and matrices.
    """
    from graphc.symbolic.reading import Formula

    return Formula(symbols, expression)


def to_sympy(y: Any) -> Any:
    """The expression for an Array, or a NumPy array of them if it has axes; likewise for a tree.

    The input `x` becomes `Symbol("x")`, and its entries `x_0_1` and so on, as in `sympy.symarray`.
    """
    from graphc.symbolic.writing import expressions

    return expressions(y)
