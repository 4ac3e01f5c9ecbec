"""Every pass from graph to graph but derivatives and batching. `pipeline` lists them."""

from graphc.simplify.inlining import Inlining, inline_calls
from graphc.simplify.outlining import TracedCall, outline
from graphc.simplify.pipeline import compute, finish, prepare, prune
from graphc.simplify.rolling import roll, without_rolling
from graphc.simplify.scans import with_scans
from graphc.simplify.shifted_slices import as_windows

__all__ = [
    "Inlining",
    "TracedCall",
    "as_windows",
    "compute",
    "finish",
    "inline_calls",
    "outline",
    "prepare",
    "prune",
    "roll",
    "with_scans",
    "without_rolling",
]
