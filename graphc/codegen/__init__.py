"""Loop program to text."""

from graphc import ir
from graphc.codegen.c import CSource
from graphc.codegen.long import LongSource
from graphc.loops.program import Program


@ir.as_a_pass("printing")
def c_source(loops: Program, flushes: bool = False) -> str:
    return (LongSource if loops.shares_stages else CSource)(loops).text(flushes)
