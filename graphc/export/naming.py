"""Which names an exported function may have, and how the code around it makes way."""

import ctypes
import re

import graphc_templates
from graphc.codegen.names import KEYWORDS
from graphc_runtime.errors import ArgumentError, OptionError

# With the folder on a compiler's path, a header of such a name would hide the system's.
_HEADERS = """
    alloca assert complex ctype cuda cuda_runtime endian errno features fenv float inttypes limits
    locale math memory omp pthread sched setjmp signal stdalign stdarg stdatomic stdbool stddef
    stdint stdio stdlib string strings tgmath threads time unistd wchar wctype
"""
_OURS = re.compile(
    r"main|isnan|isinf|isfinite|signbit|NULL|Call|Index|size_t|ptrdiff_t|u?int\w*_t|graphc(_\w*)?"
    r"|(kernel|join|stage)_\d+|(product|dot_products|copy_matrix)_(\d+|[mnk]|height|width)x\w+"
)
_CUDA = re.compile(
    r"cuda[A-Z]\w*|dim3|u?(char|short|int|long|float|double)[1-4]|min|max"
    r"|(r?norm([34]d)?|r(sqrt|cbrt|hypot)|(sin|cos|sincos)pi|erf(c?inv|cx)|normcdf(inv)?)f?"
)


def check_name(name: object, is_cuda: bool) -> None:
    if not isinstance(name, str):
        raise ArgumentError(f"export: expected a string as the name, got {type(name).__name__}.")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,199}", name):
        raise OptionError(
            "export: expected a name that is a C identifier (a letter, then up to 199 letters, "
            f"digits and underscores), got {name!r}."
        )
    if owner := _owner(name, is_cuda):
        raise OptionError(f"export: the name {name!r} is taken by {owner}; try 'my_{name}'.")


def renaming(name: str, program: str, library: str) -> dict[str, str]:
    """The lines before and after a program that leave a helper's name to the exported function.

    So a helper that is added later cannot take a name that someone has used.
    """
    if name not in graphc_templates.defined_names(library):
        return {"rename": "", "restore": ""}
    is_macro = re.search(rf"(?m)^#\s*define {name}\b", program)
    rename = f"#define {name} graphc_helper /* a helper has the function's name */\n\n"
    return {"rename": "" if is_macro else rename, "restore": f"#undef {name}\n\n"}


def _owner(name: str, is_cuda: bool) -> str | None:
    if name in KEYWORDS.split():
        return "C or C++"
    if _OURS.fullmatch(name):
        return "the code around it"
    if is_cuda and _CUDA.fullmatch(name):
        return "CUDA"
    # A function called `exp` or `read` would replace the C library's for the whole program.
    if name in _HEADERS.split() or hasattr(ctypes.CDLL(None), name):
        return "a library of the system"
    return None
