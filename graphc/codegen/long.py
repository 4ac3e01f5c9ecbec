"""The C of a very long program, whose size would otherwise cost the C compiler minutes.

Such a program comes from a Python loop, so its stages repeat. Each is printed as a function of its
pointers, offsets and numbers, and stages with the same text share one. What is left of the kernels
is a list of calls, which is not worth optimising.
"""

from graphc.codegen.c import CSource
from graphc.codegen.expressions import Expressions, number, scalar_type
from graphc.codegen.names import comment_text
from graphc.codegen.statements import StagePrinter, indented
from graphc.loops import program
from graphc.loops.program import Buffer, Program, Space, Stage
from graphc_runtime.dtypes import DType, carrier
from graphc_runtime.sizes import Size, named, names, spell, substitute

UNOPTIMISED = """\
#ifdef __clang__
#pragma clang optimize off
#else
#pragma GCC optimize("O0")
#endif"""


class LongSource(CSource):
    def __init__(self, loops: Program) -> None:
        super().__init__(loops)
        self._shared: dict[str, str] = {}  # the name of each function, by the rest of its text
        self._definitions: list[str] = []

    def helpers(self) -> list[str]:
        return [*super().helpers(), *self._definitions, UNOPTIMISED]

    def _parts(self, kernel: program.Kernel) -> list[list[Stage]]:
        return []

    def stages(self, stages: list[Stage]) -> list[str]:
        return ["", *map(self._call, stages)] if stages else []

    def _call(self, stage: Stage) -> str:
        c = _Parameters(stage, self)
        body = StagePrinter(stage, self.dialect, c, self.routine, self.is_whole).lines()
        header = f"({', '.join(['Call *call', *(' '.join(x) for x in c.arguments.values())])}) {{"
        text = "\n".join([header.replace("* ", "*"), *indented(["(void)call;", *body]), "}"])
        if text not in self._shared:
            name = self._shared[text] = f"stage_{len(self._shared)}"
            note = f"/* {comment_text(stage.description)} */"
            self._definitions.append(f"{note}\nROUTINE void {name}{text}")
        return f"{self._shared[text]}({', '.join(['call', *(x for _, x in c.arguments)])});"


class _Parameters(Expressions):
    """Spells as a parameter whatever may differ between two stages of one shape."""

    def __init__(self, stage: Stage, source: CSource) -> None:
        super().__init__(stage.lane_bits, self._size, self._buffer, has_atomics=False)
        self.source = source
        self.arguments: dict[tuple[object, str], tuple[str, str]] = {}  # a type and a name for each
        loops = (x for x in program.statements(stage.body) if isinstance(x, program.Loop))
        self._inner = {name: 0 for loop in loops for name in names(loop.variable)}

    def _parameter(self, kind: str, argument: str, is_shared: bool = True) -> str:
        key = (None if is_shared else len(self.arguments), argument)
        return self.arguments.setdefault(key, (kind, f"a{len(self.arguments)}"))[1]

    def _buffer(self, buffer: Buffer) -> str:
        constant = "const " if buffer.space in (Space.ARGUMENT, Space.CONSTANT) else ""
        return self._parameter(
            f"{constant}{scalar_type(buffer.dtype)} *", self.source.buffer(buffer)
        )

    def _size(self, size: Size) -> str:
        def name_of(name: str) -> str:
            if name in self._inner or name == program.OwnName("call"):
                return name
            return self._parameter("int64_t", self.source.size(named(name)))

        return spell(size, name_of, "divide_down({}, {})")

    def position(self, size: Size) -> str:
        start = substitute(size, self._inner)
        if start == 0:
            return self._size(size)
        argument = self._parameter("int64_t", self.source.size(start))
        return argument if size == start else f"{self._size(size - start)} + {argument}"

    def literal(self, value: object, dtype: DType) -> str:
        if dtype.kind == "b" or value == 0:
            return number(value, dtype)
        return self._parameter(scalar_type(carrier(dtype)), number(value, dtype), is_shared=False)

    def site(self, check: int) -> str:
        return self._parameter("int", str(check), is_shared=False)
