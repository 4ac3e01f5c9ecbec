"""Every pass from graph to graph but derivatives and batching. `pipeline` lists them."""

from graphc.simplify.inlining import Inlining, inline_calls
from graphc.simplify.outlining import TracedCall, outline
from graphc.simplify.pipeline import compute, finish, prepare, prune

__all__ = [
    "Inlining",
    "TracedCall",
    "compute",
    "finish",
    "inline_calls",
    "outline",
    "prepare",
    "prune",
]
