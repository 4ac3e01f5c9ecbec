"""Parts of neural networks: ordinary graphc code, with no derivative rules of its own."""

from graphc.functions.elementwise import log_sigmoid, relu, sigmoid, softplus, tanh
from graphc.nn.convolution import avg_pool, conv, max_pool
from graphc.nn.functions import elu, gelu, leaky_relu, one_hot, silu
from graphc.nn.layers import Chain, Conv, Dense, Embedding, LayerNorm
from graphc.nn.storage import load, save

# fmt: off
__all__ = [
    "Chain", "Conv", "Dense", "Embedding", "LayerNorm", "avg_pool", "conv", "elu", "gelu",
    "leaky_relu", "load", "log_sigmoid", "max_pool", "one_hot", "relu", "save", "sigmoid", "silu",
    "softplus", "tanh",
]
# fmt: on
