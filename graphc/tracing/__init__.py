"""What users trace with: `Array`, its storage and indexing, and NumPy's protocols.

This layer promotes and broadcasts, and gives users their errors, so that `ir` need only assert.
"""

from graphc.tracing.array import Array, NamedSize
from graphc.tracing.context import is_tracing, tracing
from graphc.tracing.operands import to_node
from graphc.tracing.tracer import is_weak

__all__ = ["Array", "NamedSize", "is_tracing", "is_weak", "to_node", "tracing"]
