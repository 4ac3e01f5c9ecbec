"""Laying out the text of exported files."""

import re
import textwrap
from collections.abc import Sequence

import graphc_templates
from graphc.codegen.statements import indented
from graphc_runtime.dtypes import Data

MARK = "Exported by graphc, which overwrites this file when it exports again."
WIDTH = 100


def filled(template: str, **fields: object) -> str:
    """A file of the templates' folder `export`, with each @field@ replaced."""
    text, fields = graphc_templates.read(f"export/{template}"), {"mark": MARK, **fields}
    return re.sub(r"@(\w+)@", lambda match: str(fields[match[1]]), text)


def listed(opening: str, items: Sequence[str], closing: str) -> list[str]:
    """Items between two brackets: on one line if they fit, else on one line each."""
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= WIDTH - 4 or not items:
        return [line]
    return [opening, *indented([f"{x}," for x in items[:-1]]), f"    {items[-1]}{closing}"]


def function(header: Sequence[str], body: Sequence[str]) -> str:
    return "\n".join(header) + "\n".join([" {", *indented(list(body)), "}"])


def in_rows(numbers: list[str]) -> str:
    """The body of an initialiser, with as many on each line as fit."""
    count = (WIDTH - 4) // (max(map(len, numbers)) + 2)
    rows = (", ".join(numbers[i : i + count]) for i in range(0, len(numbers), count))
    return textwrap.indent(",\n".join(rows), "    ")


def embedded(qualifiers: str, name: str, lane: str, data: Data) -> str:
    """The definition of a constant, as integers: no literal keeps the bits of every NaN."""
    words = data.ravel().view(f"u{data.itemsize}").tolist() or [0]
    members = f"uint{8 * data.itemsize}_t bits[{len(words)}]; {lane} values[{len(words)}];"
    body = in_rows(list(map(hex, words)))
    kind = f"union {{ {members} }} __attribute__((aligned(64)))"
    return f"{qualifiers} {kind} {name} = {{{{\n{body}\n}}}};\n\n"
