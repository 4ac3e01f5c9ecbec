"""The targets by name. Each turns a finished graph into something that runs on bound arguments."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphc.api.numpy_target import NumPyTarget
from graphc.api.target_protocol import Target
from graphc.ir import Node
from graphc_runtime.errors import OptionError
from graphc_runtime.signature import Signature


class Options(NamedTuple):
    """How to compile: what `jit` and `compile` both take."""

    target: str
    find_nan: bool = False
    flush_subnormals: bool = False
    allow_tf32: bool = False

    def checked(self) -> "Options":
        find_target(self.target)
        for name in ("flush_subnormals", "allow_tf32"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise OptionError(f"{name}: expected True or False, got {value!r}.")
        return self._replace(
            flush_subnormals=bool(self.flush_subnormals), allow_tf32=bool(self.allow_tf32)
        )


def find_target(
    name: str, allow_tf32: bool = False
) -> Callable[[list[Node], list[Node], Signature, bool], Target]:
    """It takes inputs, outputs, their signature and whether to flush subnormals.

    The back end is imported here, so that `import graphc` does not wait for it.
    """
    if isinstance(name, str) and name == "numpy":
        return NumPyTarget
    if isinstance(name, str) and name == "c":
        from graphc.api.c_target import CTarget

        return CTarget
    cuda = isinstance(name, str) and re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)
    if not cuda:
        raise OptionError(
            f"target: expected 'c', 'numpy', 'cuda' or a device such as 'cuda:1', got {name!r}."
        )
    from graphc.api.cuda_target import CudaTarget

    device = int(cuda[1]) if cuda[1] else None
    return functools.partial(CudaTarget, device=device, allow_tf32=allow_tf32)
