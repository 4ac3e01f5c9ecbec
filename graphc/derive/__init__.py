"""Graph to graph: tangents, adjoints, Jacobians and batching."""

from graphc.derive.batching import batch
from graphc.derive.differentiation import adjoints, tangents
from graphc.derive.jacobians import MODES, check_mode, gradients, hessians, jacobians

__all__ = [
    "MODES",
    "adjoints",
    "batch",
    "check_mode",
    "gradients",
    "hessians",
    "jacobians",
    "tangents",
]
