"""The C that people write, and the means to give each generated source only what it uses.

The headers beside this file are one library, for C; those in `cuda` are another, which offers the
same names for CUDA. A library's `vectors.h` opens every source.

Each other header is a comment on its purpose followed by definitions: a function, a `#define` or a
typedef, with its comment. A new definition starts wherever a blank line is followed by text in
column 0.

A definition is generic when its name holds `$V` (every vector type), `$F` (the floats) or `$I`
(the integers). In its text these stand for the vector type, `$T` for the type of a lane, `$S` for
the integer of its width, `$M` for the mask, `$U` for the unsigned vector and `$LANES` for the
number of lanes. Where several definitions offer one name, the most specific is taken. `$N` stands
for each narrow integer type, which has only a `$T`.
"""

import functools
import os
import re
from typing import NamedTuple

__all__ = ["defined_names", "read", "support_code"]

_FOLDER = os.path.dirname(__file__)
_PREAMBLE = "vectors.h"

_LANE_TYPES = {"f32v": "float", "f64v": "double", "i32v": "int32_t", "i64v": "int64_t"}
_FAMILIES = {"$V": tuple(_LANE_TYPES), "$F": ("f32v", "f64v"), "$I": ("i32v", "i64v")}
_FAMILIES["$N"] = ("int8", "int16", "uint8", "uint16")
_LANE_TYPES |= {name: f"{name}_t" for name in _FAMILIES["$N"]}

_BOUNDARY = re.compile(r"\n\n+(?=\S)")
_COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")
_DECLARATION = re.compile(
    r"""^(?: \#\s*define\s+ ([\w$]+)
           | typedef\b [^;{(]* \(\* ([\w$]+)                                     # function pointer
           | typedef\b (?:[^;{]*\{.*?\})? [^;{]*? ([\w$]+) \s*(?:;|__attribute__)
           | (?=[\w$]) [^;{\#]*? (?<![\w$]) (?!__|const\b) ([\w$]+) \s*(?:\((?!\()|[\[=;{])
         )""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)


class _Definition(NamedTuple):
    template: str
    vector: str | None = None

    def text(self) -> str:
        if self.vector is None:
            return self.template
        width = self.vector[1:3]
        spellings = dict.fromkeys(_FAMILIES, self.vector) | {
            "$T": _LANE_TYPES[self.vector],
            "$S": f"int{width}_t",
            "$M": f"i{width}v",
            "$U": f"u{width}v",
            "$LANES": f"LANES{width}",
        }
        text = self.template
        for placeholder, spelling in spellings.items():
            text = text.replace(placeholder, spelling)
        return text


@functools.cache
def read(name: str) -> str:
    """Return the text of a file of this package."""
    with open(os.path.join(_FOLDER, name), encoding="utf-8") as file:
        return file.read()


def support_code(text: str, library: str = "") -> str:
    """Return the preamble and the definitions that C `text` needs, each before its first use."""
    parts = [read(os.path.join(library, _PREAMBLE)).strip()]
    seen: set[str] = set()

    def include(name: str) -> None:
        if name not in seen:
            seen.add(name)
            definition, needs = _expand(name, library)
            for needed in needs:
                include(needed)
            parts.append(definition)

    for name in _names_used(text, library):
        include(name)
    return "\n\n".join(parts) + "\n"


@functools.cache
def defined_names(library: str = "") -> frozenset[str]:
    """Return every identifier that `support_code` can define."""
    preamble = _DECLARATION.finditer(_code(read(os.path.join(library, _PREAMBLE))))
    return frozenset(_index(library)) | {_declared_name(match) for match in preamble}


def _code(text: str) -> str:
    return _COMMENT_OR_STRING.sub("", text)


def _declared_name(declaration: re.Match[str]) -> str:
    return "".join(declaration.groups(""))


def _names_used(text: str, library: str) -> list[str]:
    index = _index(library)
    return [name for name in dict.fromkeys(_IDENTIFIER.findall(_code(text))) if name in index]


@functools.cache
def _expand(name: str, library: str) -> tuple[str, list[str]]:
    """Return the text of a definition and the names that it uses."""
    text = _index(library)[name].text()
    return text, _names_used(text, library)


@functools.cache
def _templates(library: str) -> dict[str, str]:
    """Map each name, as the headers spell it, to its definition."""
    templates: dict[str, str] = {}
    for header in sorted(os.listdir(os.path.join(_FOLDER, library))):
        if not header.endswith(".h") or header == _PREAMBLE:
            continue
        for template in _BOUNDARY.split(read(os.path.join(library, header)).strip()):
            if declaration := _DECLARATION.search(_code(template)):
                name = _declared_name(declaration)
                if name in templates:
                    raise ValueError(f"{header} defines {name}, which is already defined.")
                templates[name] = template
    return templates


@functools.cache
def _index(library: str) -> dict[str, _Definition]:
    """Map each concrete name to its definition. Later, more specific entries replace earlier."""
    templates = _templates(library)
    generic = {
        name.replace(family, vector): _Definition(template, vector)
        for family, vectors in _FAMILIES.items()
        for name, template in templates.items()
        if family in name
        for vector in vectors
    }
    return generic | {name: _Definition(templates[name]) for name in templates if "$" not in name}
