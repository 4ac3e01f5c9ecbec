"""Sparse Jacobians and Hessians of any function, with the pattern read off its graph."""

from graphc.sparse.transforms import hessian, jacobian

__all__ = ["hessian", "jacobian"]
