"""A compiled function as C or CUDA files that need nothing of graphc or Python."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graphc.export import c, cuda, folders
from graphc.export.naming import check_name
from graphc.ir import Node
from graphc_runtime.errors import ArgumentError
from graphc_runtime.signature import Signature


def export(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    signature: Signature,
    is_cuda: bool,
    folder: str | os.PathLike[str],
    name: str,
    quote_source: bool = False,
    flushes: bool = False,
) -> list[Path]:
    """Write a finished graph's header, source and CMakeLists.txt, and give their paths."""
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(f"export: expected the path of a folder, got {type(folder).__name__}.")
    check_name(name, is_cuda)
    arguments, results = (
        tuple(x.of_reals() for x in each) for each in (signature.arguments, signature.results)
    )
    signature = replace(signature, arguments=arguments, results=results)
    files = (cuda if is_cuda else c).files(inputs, outputs, signature, name, quote_source, flushes)
    return folders.write(Path(folder), name, files)
