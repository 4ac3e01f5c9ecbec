"""Loop program to text."""

from graphc import ir
from graphc.codegen.c import CSource
from graphc.loops.program import Program


@ir.as_a_pass("printing")
def c_source(loops: Program, flushes: bool = False) -> str:
    return CSource(loops).text(flushes)
