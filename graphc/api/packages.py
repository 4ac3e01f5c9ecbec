"""Whose a module is: the user's, the standard library's, an installed or a trusted package's."""

import functools
import sys
import sysconfig
from typing import Any

_TRUSTED = {"graphc", "graphc_runtime", "numpy", "scipy", "sympy", "opt_einsum"}


@functools.cache
def source_of(package: str) -> str:
    if package in _TRUSTED:
        return "trusted"
    path = str(getattr(sys.modules.get(package), "__file__", None) or "")
    if package != "__main__" and ("site-packages" in path or "dist-packages" in path):
        return "installed"
    is_standard = not path or path.startswith(sysconfig.get_path("stdlib"))
    return "standard" if is_standard and package in sys.stdlib_module_names else "user"


def imported(name: str, package: str) -> list[Any]:
    """The modules that an import of the name, absolute or relative, may give."""
    parts = package.split(".")
    names = [".".join(filter(None, [*parts[:count], name])) for count in range(len(parts) + 1)]
    return [sys.modules.get(x) for x in (*names, name.partition(".")[0])]
