"""Keeping what a graph was lowered to, so that a later process need not lower it again.

An entry of the cache is named after the finished graph, its signature, the target's settings and
the text of graphc itself. So a stale one is never found, and the cache's checksum rejects a damaged
one. The code that was built from its source is another entry.
"""

import functools
import hashlib
import io
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import graphc_runtime
import graphc_templates
from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import Data
from graphc_runtime.signature import Signature
from graphc_runtime.toolchain import cache

T = TypeVar("T")


def remembered(
    lowered: Callable[[], T],
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    signature: Signature,
    settings: Any,
) -> T:
    """`lowered()`, or what it once gave for the same graph and settings."""
    slots = signature.arguments, signature.results, list(signature.size_sources)
    graph = ir.digest(inputs, outputs, (slots, settings, sys.version, np.__version__))
    if ir.is_checking() or not _runs_its_files():  # the checkers are to see every pass
        return lowered()
    name = hashlib.sha256(_own_version() + graph.encode()).hexdigest()
    nodes = ir.with_bodies(ir.topological(outputs))
    constants = [node.params.data for node in nodes if node.op is ir.CONSTANT]
    room = cache.limit()
    with cache.workplace() as folder:
        entry = folder.parent / f"{name[:32]}.lowered"
        if (contents := cache.read(entry)) is not None:
            found: T = _Reader(contents, constants).load()
            return found
        result, file = lowered(), io.BytesIO()
        _Writer(file, constants).dump(result)
        cache.write(entry, file.getvalue(), folder, room)
        return result


class _Writer(pickle.Pickler):
    """It leaves out the graph's constants, which may be large or private: the reader has them."""

    def __init__(self, file: io.BytesIO, constants: list[Data]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._places = {id(data): place for place, data in enumerate(constants)}

    def persistent_id(self, value: Any) -> int | None:
        return self._places.get(id(value))


class _Reader(pickle.Unpickler):
    def __init__(self, contents: bytes, constants: list[Data]) -> None:
        super().__init__(io.BytesIO(contents))
        self._constants = constants

    def persistent_load(self, place: int) -> Data:
        return self._constants[place]


@functools.cache
def _own_files() -> list[str]:
    return [
        os.path.join(folder, name)
        for package in (sys.modules["graphc"], graphc_runtime, graphc_templates)
        for folder, _, names in sorted(os.walk(package.__path__[0]))
        for name in sorted(names)
        if name.endswith((".py", ".h", ".c"))
    ]


def _runs_its_files() -> bool:
    """Not so if graphc was upgraded or edited under this process, or is not kept as source."""
    try:
        changes = [os.stat(path).st_ctime for path in _own_files()]
    except OSError:
        return False
    return __file__ in _own_files() and max(changes) <= ir.IMPORTED_AT


@functools.cache
def _own_version() -> bytes:
    digest = hashlib.sha256()
    for path in _own_files():
        digest.update(hashlib.sha256(Path(path).read_bytes()).digest())
    return digest.digest()
