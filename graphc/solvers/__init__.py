"""Linear systems, roots, minima and differential equations, differentiable to any order.

No derivative is taken through a solver's iterations. One that fails raises `gc.ConvergenceError`,
or with `on_failure="nan"` gives NaN for that instance.
"""

from graphc.solvers.equations import odeint
from graphc.solvers.krylov import cg, gmres
from graphc.solvers.roots import argmin, fixed_point, root

__all__ = ["argmin", "cg", "fixed_point", "gmres", "odeint", "root"]
