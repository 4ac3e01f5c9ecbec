"""Matrix functions: their scalar functions, and the pass that finds them in what users wrote."""

from graphc.derive.spectral.axes import decomposition_of
from graphc.derive.spectral.forms import with_matrix_functions
from graphc.derive.spectral.scalar_functions import ScalarFunction

__all__ = ["ScalarFunction", "decomposition_of", "with_matrix_functions"]
