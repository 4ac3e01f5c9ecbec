"""The C that checks a call's named sizes, and finds what memory they need."""

from collections.abc import Iterable, Sequence

import graphc_templates
from graphc.codegen.names import Names, comment_text
from graphc.export.interface import Interface
from graphc.export.text import function, listed
from graphc.loops.program import OwnName, Program
from graphc_runtime.sizes import Monomial, Polynomial, Size, magnitude, names, product, spell

MOST_THREADS = 1024

_HELPERS = """\
static inline __attribute__((unused)) int64_t graphc_larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* Floor division. As in NumPy, dividing by zero gives zero. */
static inline __attribute__((unused)) int64_t graphc_quotient(int64_t a, int64_t b) {
    return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}"""

_ANY_MEET = """\
/* Whether one of the arrays from `first` on shares a byte with an earlier one. */
static inline bool graphc_any_meet(
    const void *const *starts, const int64_t *bytes, int first, int count) {
    bool any = false;
    for (int i = first; i < count; i++)
        for (int j = 0; j < i && bytes[i] > 0; j++) {
            uintptr_t distance = (uintptr_t)starts[i] + bytes[i] - 1 - (uintptr_t)starts[j];
            any |= bytes[j] > 0 && distance < (uintptr_t)(bytes[i] + bytes[j] - 1);
        }
    return any;
}"""


class Sizes:
    """Spells sizes in functions that are given the named ones as the array `sizes`."""

    def __init__(self, interface: Interface, program: Program, library: str) -> None:
        self._interface, self._program = interface, program
        ours = ["sizes", "threads", "bytes", "most", "queue", "arrays", "workspace", "room"]
        self._names = Names([*ours, *graphc_templates.defined_names(library)])

    def __call__(self, size: Size) -> str:
        return spell(size, self._name, "graphc_quotient({}, {})")

    def declarations(self) -> list[str]:
        return ["(void)sizes;"] * (not self._program.size_names) + [
            f"const int64_t {self._name(name)} = sizes[{position}];"
            for position, name in enumerate(self._program.size_names)
        ]

    def workspace_function(
        self,
        has_threads: bool,
        choices: Sequence[str],
        largest: Iterable[Size],
        padding: int,
        extra: int = 0,
    ) -> str:
        """The temporaries, `extra`, the greatest of `choices` and, if that is any, `padding`.

        The choices are C, and none can be greater than all of `largest` are.
        """
        body = self.declarations()
        if has_threads:
            body.append(f"if (threads < 1 || threads > {MOST_THREADS}) return -1;")
        body += [f"if ({self._name(name)} < 0) return -1;" for name in self._program.size_names]
        body += self._overflow_check(largest)
        for size, why in self._interface.requirements().items():
            body.append(f"if ({self(size)} < 0) return -1; /* {comment_text(why)} */")
        body.append("int64_t bytes = 0;")
        body += [f"bytes = graphc_larger(bytes, {x});" for x in dict.fromkeys(choices)]
        body.append(f"bytes += {self(self._program.temporary_bytes + extra)};")
        body.append(f"return bytes > 0 ? bytes + {padding} : 0;")
        parameters = "const int64_t *sizes" + ", int64_t threads" * has_threads
        header = [
            "/* With room to align it. It is -1 for sizes that the function does not allow. */",
            f"static int64_t graphc_workspace_bytes({parameters})",
        ]
        text = function(header, body)
        return f"{_HELPERS}\n\n{text}"

    def overlap_function(self) -> str:
        """A kernel that wrote over its own operands would give wrong values without a sign."""
        signature = self._interface.signature
        slots, first_written = (*signature.arguments, *signature.results), len(signature.arguments)
        starts = [f"arrays[{position}]" for position in range(len(slots))]
        lengths = [self(product(slot.shape) * slot.dtype.itemsize) for slot in slots]
        body = [
            *self.declarations(),
            *["(void)arrays;"] * (not slots),
            *listed("const void *const graphc_starts[] = {", [*starts, "workspace"], "};"),
            *listed("const int64_t bytes[] = {", [*lengths, "room"], "};"),
            f"return graphc_any_meet(graphc_starts, bytes, {first_written}, {len(slots) + 1});",
        ]
        header = [
            "static bool graphc_overlaps(",
            "    void *const *arrays, const int64_t *sizes, const void *workspace, int64_t room)",
        ]
        return f"{_ANY_MEET}\n\n{function(header, body)}"

    def _overflow_check(self, largest: Iterable[Size]) -> list[str]:
        """One sum, in floating point, that no count of the program's exceeds."""
        program = self._program
        counts = [*largest, program.temporary_bytes, *self._interface.requirements()]
        counts += [buffer.count * buffer.dtype.itemsize for buffer in program.arrays]
        counts += [size for kernel in program.kernels for size in (kernel.rows or 0, kernel.tasks)]
        terms: dict[Monomial, int] = {}
        for bound in map(magnitude, counts):
            for monomial, c in bound.terms.items() if isinstance(bound, Polynomial) else ():
                terms[monomial] = max(c, terms.get(monomial, 0))
        total = Polynomial(terms)
        if not names(total).intersection(program.size_names):
            return []
        text = spell(total, lambda name: f"({self._name(name)} + 1.0)", "")
        return [f"const double most = {text};", "if (most > (double)(PTRDIFF_MAX / 4)) return -1;"]

    def _name(self, name: str) -> str:
        return name if isinstance(name, OwnName) else self._names.of(name, name)
