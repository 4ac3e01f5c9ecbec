"""What the caller of an exported function sees: parameters, their documentation, and statuses."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphc.codegen.expressions import scalar_type
from graphc.codegen.names import ParameterNames
from graphc.codegen.source import comment
from graphc.export.patterns import SparseResult
from graphc.export.text import WIDTH, filled, function, listed
from graphc_runtime.dtypes import BOOL, FLOAT16
from graphc_runtime.layouts import Layout
from graphc_runtime.signature import CheckSite, Signature, Slot
from graphc_runtime.sizes import Polynomial, Size, is_never_negative, spell
from graphc_runtime.trees import Labels

STATUSES = {
    "SUCCESS": "success",
    "BAD_SIZE": "a size is negative, too large, or not one that the function allows",
    "BAD_INDEX": "an index or an integer is out of range",
    "SMALL_WORKSPACE": "the workspace is too small",
}
LAST_STATUSES = {  # after each target's own
    "OVERLAP": "a result or the workspace overlaps another array",
    "NOT_CONVERGED": "a solver has not found a solution, or its derivative",
}


class Parameter(NamedTuple):
    type: str  # which ends with a space or a star
    name: str


class Function(NamedTuple):
    note: list[str]
    returns: str
    name: str
    parameters: list[Parameter]
    body: list[str]

    def prototype(self) -> list[str]:
        parameters = ["".join(parameter) for parameter in self.parameters]
        return listed(f"{self.returns} {self.name}(", parameters or ["void"], ")")


WORKSPACE = [Parameter("void *", "workspace"), Parameter("size_t ", "workspace_bytes")]


class Interface:
    """With `by_value`, an argument that has no axes is a number, not a pointer to one."""

    def __init__(
        self, name: str, signature: Signature, statuses: dict[str, str], by_value: bool
    ) -> None:
        self.name, self.signature, self.statuses = name, signature, statuses
        self.status_type = f"{name}_status"
        ours = (f"{name}_{x}" for x in ("status", "threaded", "threaded_workspace_bytes"))
        self._names = ParameterNames([*ours, "workspace", "workspace_bytes", "threads", "stream"])
        self.arrays = [
            Parameter(f"{_c_type(x)} " if by_value and not x.shape else f"const {_c_type(x)} *", y)
            for x, y in self._named(signature.arguments, "argument")
        ]
        self.sizes = [Parameter("int64_t ", self._size_name(x)) for x in signature.size_sources]
        results = self._named(signature.results, "result")
        self.arrays += [Parameter(f"{_c_type(slot)} *", name) for slot, name in results]
        pairs = zip(results, signature.result_tree.patterns(), strict=True)
        self._sparse = [SparseResult(name, own, pattern) for (_, own), pattern in pairs if pattern]

    def requirements(self) -> dict[Size, str]:
        """What must not be negative, besides the named sizes, and why."""
        axes = {
            size: f"an axis of {slot.name}"
            for slot in self.signature.arguments
            for size in slot.shape
        }
        every = axes | {x.size: x.need for x in self.signature.assumptions}
        return {_reduced(size): why for size, why in every.items() if not is_never_negative(size)}

    def array_table(self) -> list[str]:
        """The lines that document each array, and then the sizes."""
        signature, width = self.signature, max((len(x.name) for x in self.arrays), default=0)
        roles = ["in "] * len(signature.arguments) + ["out"] * len(signature.results)
        trees = [*(tree for _, tree in signature.trees), signature.result_tree]
        labels = [each for tree in trees for each in tree.labels()]
        slots, lines = (*signature.arguments, *signature.results), []
        for (_, name), role, slot, parts in zip(self.arrays, roles, slots, labels, strict=True):
            kind = _c_type(slot) + "".join(f"[{self._size(size)}]" for size in slot.shape)
            kind += ", the bits of float16" * (slot.dtype == FLOAT16)
            alias = "" if name == slot.name else f"  ({slot.name})"
            lines.append(f"  {role}  {name:{width}}  {kind}{alias}")
            lines += [f"         {line}" for line in _parts(parts, len(slot.shape))]
        if self.sizes:
            lines += ["", f"Sizes, each 0 or more: {', '.join(x.name for x in self.sizes)}."]
        return lines + list(self._conditions())

    def quotes(self, sites: Sequence[CheckSite]) -> list[str]:
        """For each status that a line of the user's can cause, a comment that quotes them."""
        causes = {
            "BAD_SIZE": [x.origin for x in self.signature.assumptions if x.origin],
            "BAD_INDEX": [x.origin for x in sites if x.origin and x.batch is None],
            "NOT_CONVERGED": [x.origin for x in sites if x.origin and x.batch is not None],
        }
        return [
            comment([f"{self._status(key)} can arise", *dict.fromkeys(f"  {x}" for x in origins)])
            for key, own in causes.items()
            if (origins := sorted(own, key=lambda x: (x.file, x.line)))
        ]

    def failure(self, sites: Sequence[CheckSite]) -> str:
        """The status once the check with the number `check` has failed."""
        tests = [f"check == {i}" for i, x in enumerate(sites, 1) if x.batch is not None]
        by_solver = f"{' || '.join(tests)} ? {self._status('NOT_CONVERGED')} : " if tests else ""
        return by_solver + self._status("BAD_INDEX")

    def forwarding(self, constants: Sequence[str], last: str) -> list[str]:
        """The body of a function that hands its parameters on, as arrays, to `graphc_start`."""
        pointers = [
            f"&{name}" if kind[-1] != "*" else f"(void *){name}" if "const" in kind else name
            for kind, name in self.arrays
        ]
        pointers += [f"(void *){name}.values" for name in constants]
        passed = ["graphc_arrays", "graphc_sizes", "workspace", "workspace_bytes", last]
        return [
            *listed("void *const graphc_arrays[] = {", pointers or ["NULL"], "};"),
            *self._size_array(),
            f"return graphc_start({', '.join(passed)});",
        ]

    def measuring(self, *more: str) -> list[str]:
        """The body of a function that gives the size of the workspace."""
        return [
            *self._size_array(),
            f"int64_t graphc_bytes = graphc_workspace_bytes({', '.join(['graphc_sizes', *more])});",
            "return graphc_bytes < 0 ? 0 : (size_t)graphc_bytes;",
        ]

    def header(self, functions: Sequence[Function], *preamble: str) -> str:
        statuses = [f"    {self._status(key)}, /* {x} */" for key, x in self.statuses.items()]
        statuses[0] = f"    {self._status('SUCCESS')} = 0,"
        declarations = ["\n".join([comment(x.note), *x.prototype()]) + ";" for x in functions]
        patterns = [x.declarations() for x in self._sparse]
        return filled(
            "header.h",
            name=self.name,
            statuses="\n".join(statuses),
            declarations="\n\n".join([*preamble, *patterns, *declarations]),
        )

    def definitions(self, functions: Sequence[Function]) -> str:
        cases = [f'case {self._status(key)}: return "{x}";' for key, x in self.statuses.items()]
        text = function(
            [f"const char *{self.name}_status_text({self.status_type} status)"],
            ["switch (status) {", *cases, "}", 'return "not a status of this function";'],
        )
        bodies = [function(x.prototype(), x.body) for x in functions]
        return "\n\n".join([*bodies, text, *(x.definitions() for x in self._sparse)])

    def _named(self, slots: Sequence[Slot], role: str) -> list[tuple[Slot, str]]:
        return [(slot, self._names.of((role, i), slot.name)) for i, slot in enumerate(slots)]

    def _size_name(self, name: str) -> str:
        return self._names.of(("size", name), name)

    def _size(self, size: Size) -> str:
        return spell(size, self._size_name, "floor({2} / {3})")

    def _conditions(self) -> Iterator[str]:
        """A size that is bounded from both sides gets one line."""
        pending = self.requirements()
        while pending:
            size = next(iter(pending))
            why, relation = pending.pop(size), "==" if pending.pop(-size, None) else ">="
            yield f"  {self._compared(size, relation)}  ({why})"

    def _compared(self, size: Size, relation: str) -> str:
        terms = size.terms if isinstance(size, Polynomial) else {}
        gains = {monomial: c for monomial, c in terms.items() if c > 0}
        larger = Polynomial(gains) if any(gains) else gains.get((), 0)
        return f"{self._size(larger)} {relation} {self._size(larger - size)}"

    def _size_array(self) -> list[str]:
        return listed(
            "const int64_t graphc_sizes[] = {", [x.name for x in self.sizes] or ["0"], "};"
        )

    def _status(self, key: str) -> str:
        return f"{self.name.upper()}_{key}"


def paragraph(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH - 6, break_long_words=False)


def _reduced(size: Size) -> Size:
    """Without a common factor, which does not change its sign."""
    return size // math.gcd(*size.terms.values()) if isinstance(size, Polynomial) else size


def _c_type(slot: Slot) -> str:
    """A float16 is passed as its bits, since C11 has no type for it."""
    if slot.dtype.kind == "u":
        return f"{slot.dtype}_t"
    return "bool" if slot.dtype == BOOL else scalar_type(slot.dtype)


def _parts(labels: Labels, axes: int) -> Iterator[str]:
    """Where each part of a Components lies. The labels are those of its last axes."""
    is_square = len(labels) == axes and len(set(labels)) == 1
    for axis, layout in enumerate(labels[:1] if is_square else labels, axes - len(labels)):
        if layout is not None and axes > 1:
            yield "along each axis:" if is_square else f"along axis {axis}:"
        for path, start, part in _leaves(layout) if layout else ():
            shape = "".join(f"[{size}]" for size in part.shape)
            yield f"{'  ' * (axes > 1)}from {start}: {path}{shape}"


def _leaves(layout: Layout) -> list[tuple[str, int, Layout]]:
    places = ((path, start, part) for path, (start, part) in layout.places.items() if not part.kind)
    return sorted(places, key=lambda place: place[1])
