"""Parts of neural networks."""

from graphc.arrays.elementwise import log_sigmoid, relu, sigmoid, softplus

__all__ = ["log_sigmoid", "relu", "sigmoid", "softplus"]
