"""Count what the machine code of a CUDA source does in its loops. It needs nvcc, but no GPU.

    python tools/sass.py program.cu

The source is built for sm_90 and disassembled. A loop is the stretch from a label to a later branch
back to it, and each instruction counts once, in the innermost loop around it. The counts are of
instructions as they stand in the code, not of how often they run.
"""

import importlib.metadata
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from graphc_runtime.toolchain import nvcc

KINDS = {
    "multiply_adds": ("FFMA", "DFMA"),
    "shared_loads": ("LDS",),
    "global_loads": ("LDG", "LD"),  # LD takes an address of any kind
    "local_loads": ("LDL",),
    "shared_stores": ("STS",),
    "global_stores": ("STG", "ST"),
    "local_stores": ("STL",),
    "barriers": ("BAR",),
}
_KIND_OF = {opcode: kind for kind, opcodes in KINDS.items() for opcode in opcodes}
_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
_INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([\w.]+)(.*);")


class Instruction(NamedTuple):
    opcode: str
    bytes: int  # that it moves for each thread, if it loads or stores
    lines: list[int]  # that it comes from, and that each function was inlined at in turn
    loop: range | None  # the positions of the innermost loop around it


@dataclass
class Counts:
    """Of some instructions in one loop. `line` is that of the first, in the kernel's own text."""

    line: int
    multiply_adds: int = 0
    shared_loads: int = 0
    global_loads: int = 0
    local_loads: int = 0
    shared_stores: int = 0
    global_stores: int = 0
    local_stores: int = 0
    barriers: int = 0
    instructions: int = 0
    shared_load_bytes: Counter[int] = field(default_factory=Counter)  # how many of each width

    @property
    def multiply_adds_per_load(self) -> float:
        """Every load counts, from shared memory or not, so that reading from further away cannot
        improve the figure."""
        loads = self.shared_loads + self.global_loads + self.local_loads
        return self.multiply_adds / max(1, loads)


class Kernel(NamedTuple):
    """`products` has each loop in which a matrix product multiplies, with all its loads. That is
    the loop around the sum, where nvcc has unrolled the sum whole."""

    total: Counts
    loops: list[Counts]  # those with no loop inside them
    products: list[Counts]


def kernels(source: str) -> dict[str, Kernel]:
    """The counts of each kernel, by its name."""
    products = _lines_of_products(source)
    sections = re.split(r"^\.text\.(\w+):$", disassembly(source), flags=re.MULTILINE)
    return {
        name: _kernel(list(_instructions(text)), products)
        for name, text in sorted(zip(sections[1::2], sections[2::2], strict=True))
    }


def disassembly(source: str) -> str:
    """With the lines of the source that each instruction comes from."""
    wheel = importlib.metadata.files("nvidia-cuda-nvdisasm") or []
    (nvdisasm,) = (file.locate() for file in wheel if file.name == "nvdisasm")
    flags = [flag for flag in nvcc.FLAGS if flag != "--cubin"]
    build = ["nvcc", *flags, *nvcc.flags_asked_by(source), "-lineinfo", "-arch=sm_90"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.cu").write_text(source)
        _output([*build, "--ptx", "program.cu"], folder)
        _output([*build, "--cubin", "program.ptx"], folder)
        return _output([str(nvdisasm), "--print-code", "-gi", "program.cubin"], folder)


def _lines_of_products(source: str) -> set[int]:
    """Those of the templates through which every matrix product goes."""
    found: set[int] = set()
    for match in re.finditer(r"^INLINE void product_in_.*?^}", source, re.MULTILINE | re.DOTALL):
        first, last = (source.count("\n", 0, end) + 1 for end in match.span())
        found.update(range(first, last + 1))
    return found


def _output(command: list[str], folder: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def _instructions(text: str) -> Iterator[Instruction]:
    found: list[tuple[str, int, list[int]]] = []
    labels: dict[str, int] = {}
    loops: list[range] = []
    lines, is_new = [0], True
    for row in text.splitlines():
        if "//## File" in row:
            own = map(int, re.findall(r'program\.cu", line (\d+)', row))
            lines, is_new = [*([] if is_new else lines), *own], False
        elif label := re.match(r"(\.L_\w+):", row):
            labels[label[1]] = len(found)
        elif instruction := _INSTRUCTION.match(row):
            opcode, *modifiers = instruction[1].split(".")
            target = re.search(r"\.L_\w+", instruction[2])
            if opcode == "BRA" and target and labels.get(target[0], len(found)) < len(found):
                loops.append(range(labels[target[0]], len(found) + 1))
            found.append((opcode, next((_BYTES[x] for x in modifiers if x in _BYTES), 4), lines))
            is_new = True
    innermost = {i: loop for loop in sorted(loops, key=len, reverse=True) for i in loop}
    return (Instruction(*each, innermost.get(i)) for i, each in enumerate(found))


def _kernel(instructions: list[Instruction], in_products: set[int]) -> Kernel:
    by_loop = defaultdict(list)
    for each in instructions:
        by_loop[each.loop].append(each)
    loops = [_counts(own) for loop, own in by_loop.items() if loop and len(own) == len(loop)]
    fused = (x for x in instructions if x.opcode in KINDS["multiply_adds"])
    own = Counter(x.loop for x in fused if not in_products.isdisjoint(x.lines))
    products = [replace(_counts(by_loop[loop]), multiply_adds=count) for loop, count in own.items()]
    return Kernel(_counts(instructions), loops, products)


def _counts(instructions: list[Instruction]) -> Counts:
    kinds = Counter(_KIND_OF[x.opcode] for x in instructions if x.opcode in _KIND_OF)
    widths = Counter(x.bytes for x in instructions if x.opcode == "LDS")
    line = (instructions[0].lines or [0])[-1]
    return Counts(line, instructions=len(instructions), shared_load_bytes=widths, **kinds)


def _row(counts: Counts) -> str:
    kinds = (f"{n} {kind.replace('_', ' ')}" for kind in KINDS if (n := getattr(counts, kind)))
    return f"line {counts.line}: {counts.instructions} instructions, {', '.join(kinds)}"


if __name__ == "__main__":
    for name, kernel in kernels(Path(sys.argv[1]).read_text()).items():
        print(f"{name}, {_row(kernel.total)}")
        for loop in kernel.loops:
            print(f"    loop at {_row(loop)}")
        for loop in kernel.products:
            print(f"    product at {_row(loop)}; {loop.multiply_adds_per_load:.2f} for each load")
