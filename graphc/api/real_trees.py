"""Trees as derivatives see them: a complex leaf is two real ones.

So the gradient of a real loss in a complex variable is `d/dre + 1j * d/dim`, and every transform,
rule and solver takes complex numbers without knowing of them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.tracing import Array, is_weak, to_node
from graphc_runtime.trees import Labelled, Labels, Structure, flatten


class _Complex(Structure):
    """A leaf that stands for two."""

    def _build(self, leaves: Iterator[Any]) -> Any:
        return _joined(next(leaves), next(leaves))

    def match(self, tree: Any, name: str) -> list[Any]:
        return _parts(
            tree if isinstance(tree, Node | Array | complex | float) else _data(tree, name)
        )

    def paths(self, name: str) -> list[str]:
        return [f"{name}.real", f"{name}.imag"]

    def labels(self) -> list[Labels]:
        return [(), ()]


def flatten_reals(tree: Any, split: bool = False) -> tuple[list[Any], Structure]:
    """As `flatten`, with the two parts of each complex leaf in its place."""
    leaves, structure = flatten(tree, split=split)
    if not any(kinds := list(map(is_complex, leaves))):
        return leaves, structure
    reals = [part for x in leaves for part in (_parts(x) if is_complex(x) else [x])]
    return reals, _marked(structure, iter(kinds))


def is_complex(leaf: Any) -> bool:
    is_array = isinstance(leaf, Array | Node | np.ndarray | np.generic)
    return leaf.dtype.kind == "c" if is_array else isinstance(leaf, complex)


def has_complex(structure: Structure) -> bool:
    return isinstance(structure, _Complex) or any(map(has_complex, structure.children))


def _marked(structure: Structure, kinds: Iterator[bool]) -> Structure:
    if structure.kind is None:
        return _Complex() if next(kinds) else structure
    return structure._replace(children=tuple(_marked(x, kinds) for x in structure.children))


def _data(value: Any, name: str) -> Any:
    return value if isinstance(value, np.ndarray | np.generic) else Array(to_node(value, name))


def _parts(z: Any) -> list[Any]:
    if isinstance(z, Node):
        return list(ir.parts(z))
    if isinstance(z, Array):
        return [Array(x, is_weak(z)) for x in ir.parts(z._node)]
    return [z.real, z.imag]


def _joined(real: Any, imag: Any) -> Any:
    if isinstance(real, Labelled):
        return real._of(_joined(real._array, imag._array), real._labels)
    if type(real) is float and type(imag) is float:
        return complex(real, imag)
    if isinstance(real, Node):
        return ir.COMPLEX(real, imag)
    if isinstance(real, Array) or isinstance(imag, Array):
        return Array(ir.COMPLEX(to_node(real, "real"), to_node(imag, "imag")), is_weak(real))
    result = np.empty(np.shape(real), np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result if isinstance(real, np.ndarray) else result[()]
