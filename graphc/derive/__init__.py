"""Graph to graph: tangents, adjoints, Jacobians and their parts, and batching."""

# ruff: noqa: F401
from graphc.derive.batching import batch
from graphc.derive.checkpoints import for_instances
from graphc.derive.diagonals import diagonal
from graphc.derive.downstream import UNMASKED
from graphc.derive.forward import tangents
from graphc.derive.gradients import check_mode, gradients
from graphc.derive.jacobians import hessians, jacobians, laplacians
from graphc.derive.partials import stands_for, substitute
from graphc.derive.reverse import adjoints, transpose, with_forward_values
