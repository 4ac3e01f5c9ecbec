"""Optimisers, a loop that drives them (`train`), and SciPy's solvers and IPOPT on trees."""

from graphc.optim.constraints import Constraint
from graphc.optim.fitting import least_squares
from graphc.optim.minimizing import minimize
from graphc.optim.optimizers import SGD, Adam
from graphc.optim.runs import Result
from graphc.optim.training import train

__all__ = ["SGD", "Adam", "Constraint", "Result", "least_squares", "minimize", "train"]
