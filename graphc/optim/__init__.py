"""Optimisers, a loop that drives them (`train`), and SciPy's solvers on trees (`minimize`)."""

from graphc.optim.minimizing import minimize
from graphc.optim.optimizers import SGD, Adam
from graphc.optim.runs import Result
from graphc.optim.training import train

__all__ = ["SGD", "Adam", "Result", "minimize", "train"]
