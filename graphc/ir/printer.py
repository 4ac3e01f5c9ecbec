"""A graph as a typed listing, one line for each node."""

from collections.abc import Sequence

from graphc.ir.leaves import CONSTANT, VARIABLE, uniform_value
from graphc.ir.loops import LOOP
from graphc.ir.node import Node
from graphc.ir.walk import topological


def listing(outputs: Sequence[Node]) -> str:
    names: dict[Node, str] = {}
    lines: list[str] = []
    for node in topological(outputs):
        if uniform_value(node) is not None:
            names[node] = str(uniform_value(node))
        elif node.op is VARIABLE:
            names[node] = node.params[0].name
        else:
            names[node] = f"%{len(lines)}"
            params = [] if node.op is CONSTANT else map(str, node.params)
            arguments = ", ".join([*(names[operand] for operand in node.operands), *params])
            lines.append(f"{names[node]}: {node.type} = {node.op.name}({arguments})")
            if node.op is LOOP:
                lines[-1] += "".join(
                    f"\n    {x}" for x in listing(node.params[0].outputs).split("\n")
                )
    return "\n".join([*lines, "return " + ", ".join(names[node] for node in outputs)])
