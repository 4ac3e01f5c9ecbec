"""The targets by name. Each turns a finished graph into something that runs on bound arguments."""

import functools
import re
from collections.abc import Callable

from graphc.api.numpy_target import NumPyTarget
from graphc.api.target_protocol import Target
from graphc.ir import Node
from graphc_runtime.errors import OptionError
from graphc_runtime.signature import Signature


def find_target(name: str) -> Callable[[list[Node], list[Node], Signature], Target]:
    """The back end is imported here, so that `import graphc` does not wait for it."""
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

    return functools.partial(CudaTarget, device=int(cuda[1]) if cuda[1] else None)
