"""Parts of neural networks: ordinary graphc code, with no derivative rules of its own."""

from graphc.functions.elementwise import log_sigmoid, relu, sigmoid, softplus, tanh
from graphc.nn.functions import elu, gelu, leaky_relu, one_hot, silu
from graphc.nn.layers import Chain, Dense, Embedding
from graphc.nn.storage import load, save

# fmt: off
__all__ = [
    "Chain", "Dense", "Embedding", "elu", "gelu", "leaky_relu", "load", "log_sigmoid", "one_hot",
    "relu", "save", "sigmoid", "silu", "softplus", "tanh",
]
# fmt: on
