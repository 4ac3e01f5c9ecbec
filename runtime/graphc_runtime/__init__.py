"""What a compiled function needs at run time, with no part of the compiler."""

from graphc_runtime.components import Components
from graphc_runtime.errors import CompilerError, FormatError, GraphcError
from graphc_runtime.function import Function, load

__all__ = ["CompilerError", "Components", "FormatError", "Function", "GraphcError", "load"]
