"""What a report is about: a compiled function, at each of its stages."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphc.ir import Node
from graphc.loops.program import Program
from graphc_runtime.errors import Origin
from graphc_runtime.signature import Signature
from graphc_runtime.toolchain.nvcc import Usage


class Device(NamedTuple):
    """What nvcc says of a CUDA program's kernels, by their names."""

    usage: Mapping[str, Usage]
    note: str
    architecture: str


class Subject(NamedTuple):
    signature: Signature
    inputs: Sequence[Node]
    written: Sequence[Node]  # the values that were differentiated, or else the outputs
    outputs: Sequence[Node]  # of the finished graph
    origins: Mapping[Node, Origin]  # of its nodes, when it was compiled
    caller: Origin | None  # the line that asked for that
    target: str
    program: Program | None  # None for NumPy
    source: str
