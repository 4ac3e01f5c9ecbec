"""Routines that get a C function of their own for each set of fixed sizes."""

from collections import defaultdict
from collections.abc import Hashable

from graphc.codegen.expressions import scalar_type
from graphc.loops import program
from graphc.loops.program import Access, Argument, Program, RoutineCall

SPECIALISED = ("product", "dot_products", "copy_matrix", "lanes_triangular")
# Knowing these gains little, so calls that differ only in them share a function.
_MINOR = ("outputs", "terms", "accumulates")


class Specialisations:
    def __init__(self, loops: Program) -> None:
        self._minor: dict[Hashable, set[tuple[str, Argument]]] = defaultdict(set)
        for stage in (stage for kernel in loops.kernels for stage in kernel.all_stages):
            for call in program.statements(stage.body):
                if isinstance(call, RoutineCall) and call.routine in SPECIALISED:
                    own = ((x, value) for x, value in call.arguments.items() if x in _MINOR)
                    self._minor[key_of(call)].update(own)

    def fixed(self, call: RoutineCall) -> dict[str, int]:
        """The arguments that its function is not passed."""
        names = [name for name, _ in self._minor[key_of(call)]]
        every = call.arguments.items()
        return {name: x for name, x in every if isinstance(x, int) and names.count(name) < 2}


def key_of(call: RoutineCall) -> Hashable:
    """What the calls of one function have in common."""
    every = call.arguments.items()
    major = ((name, x) for name, x in every if isinstance(x, int) and name not in _MINOR)
    return call.routine, call.dtype, *major


def wished_name(call: RoutineCall) -> str:
    sizes = ((x, call.arguments.get(x)) for x in ("m", "n", "k", "height", "width"))
    sides = (str(size if isinstance(size, int) else x) for x, size in sizes if size is not None)
    return f"{call.routine}_{'x'.join(sides)}"


def definition(name: str, general: str, call: RoutineCall, fixed: dict[str, int]) -> str:
    def parameter(key: str, argument: Argument) -> str:
        stars = "**" if isinstance(argument, list) else "*" if isinstance(argument, Access) else ""
        kind = f"{'' if key == 'to' else 'const '}{scalar_type(call.dtype)} {stars}"
        return f"{kind}{key}" if stars else f"int64_t {key}"

    parameters = ", ".join(parameter(k, x) for k, x in call.arguments.items() if k not in fixed)
    arguments = ", ".join(str(fixed.get(key, key)) for key in call.arguments)
    return f"PART {name}({parameters}) {{\n    {general}({arguments});\n}}"
