"""What users trace with: `Array`, and NumPy's functions as builders of graph nodes.

This layer promotes and broadcasts, and gives users their errors, so that `ir` need only assert.
"""

# These and their imports complete Array's methods.
from graphc.arrays import python_numbers as python_numbers, ufuncs as ufuncs
from graphc.arrays.array import Array, is_weak
from graphc.arrays.named_sizes import NamedSize
from graphc.arrays.operands import to_node
from graphc.arrays.tracing import is_tracing, tracing

__all__ = ["Array", "NamedSize", "is_tracing", "is_weak", "to_node", "tracing"]
