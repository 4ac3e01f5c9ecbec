"""What users trace with: `Array`, its storage and indexing, and NumPy's protocols.

This layer promotes and broadcasts, and gives users their errors, so that `ir` need only assert.
"""

# These and their imports complete Array's methods.
from graphc.tracing import assignment as assignment, python_numbers as python_numbers
from graphc.tracing.array import Array, is_weak
from graphc.tracing.context import is_tracing, tracing
from graphc.tracing.named_sizes import NamedSize
from graphc.tracing.operands import to_node

__all__ = ["Array", "NamedSize", "is_tracing", "is_weak", "to_node", "tracing"]
