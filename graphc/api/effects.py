"""What a call does after its program has run: it stores the arguments that are updated in place."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc_runtime.errors import ArgumentError, DTypeError
from graphc_runtime.overlaps import require_apart
from graphc_runtime.signature import Signature, Slot

# From a call's arguments and the program's result to the call's own.
Completion = Callable[[Sequence[Any], Any], Any]


class ReadOnlyError(ArgumentError, ValueError):
    """A ValueError, as in NumPy."""


class Effects(NamedTuple):
    """The leaves that a compiled function writes to. Those that `are_stored` precede its result."""

    written: tuple[int, ...]
    are_stored: tuple[int, ...]

    def completion(self, signature: Signature, captured: Sequence[Any]) -> Completion:
        """What finishes a call. The program has only computed, so an error leaves all as it was."""
        slots, stored = signature.arguments, self.are_stored
        is_flat = all(tree.kind is None for _, tree in signature.trees)
        names = [*(slot.name for slot in slots), *["an array that it captures"] * len(captured)]
        targets = [(position, place, slots[place].dtype) for position, place in enumerate(stored)]

        def complete(arguments: Sequence[Any], result: Any) -> Any:
            arrays = arguments if is_flat else signature.leaves(arguments)
            if captured:
                arrays = (*arrays, *captured)
            require_apart(self.written, arrays, names)
            for _, place, dtype in targets:
                x = arrays[place]
                if not (type(x) is np.ndarray and x.dtype is dtype and x.flags.writeable):
                    _require_updatable(x, slots[place])
            for position, place, _ in targets:
                arrays[place][...] = result[position]
            return result[-1] if stored else result

        return complete


def _require_updatable(array: Any, slot: Slot) -> None:
    if not isinstance(array, np.ndarray):
        raise ArgumentError(
            f"argument {slot.name}: expected a NumPy array to update in place, got "
            f"{type(array).__name__}. Pass one, or return the new value."
        )
    if array.dtype is not slot.dtype and array.dtype.newbyteorder("=") != slot.dtype:
        raise DTypeError(
            f"argument {slot.name}: expected {slot.dtype} to update in place, got {array.dtype}."
        )
    require_writable(array, slot.name)


def require_writable(array: Any, path: str) -> None:
    if not array.flags.writeable:
        raise ReadOnlyError(
            f"argument {path}: expected an array to update in place, got a read-only one. "
            "Pass a `.copy()`."
        )
