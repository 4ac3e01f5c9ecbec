"""Write docs/operations.md from the public functions' signatures and docstrings.

Run `python tools/list_operations.py` after adding a function; a test fails until then.
"""

import inspect
import re
import textwrap
from collections import defaultdict
from pathlib import Path

import numpy as np

import graphc as gc
from graphc.linalg import fitting
from graphc.tracing.unsupported import ADVICE

PAGE = Path(__file__).parent.parent / "docs" / "operations.md"

INTRODUCTION = """\
# Operations

<!-- Written by tools/list_operations.py. -->

Each function has the meaning of NumPy's or SciPy's of the same name, with the parameters shown.
`np.name` on an `Array` calls it. Each differentiates to any order in both modes, batches, and runs
on every target. See also [their limits](guide.md#operations) and [assignment](assignment.md).
"""

# Each heading, and the modules of `graphc.functions` or the namespace whose functions it lists.
SECTIONS = {
    "Making arrays": ["creation"],
    "Element by element, and logic": ["elementwise", "mathematical", "logic"],
    "Reductions, statistics and searches": [
        "reductions",
        "statistics",
        "searching",
        "sorting",
        "quantiles",
        "nan_functions",
    ],
    "Running totals and differences": ["cumulative", "differences"],
    "Shapes and indices": ["shapes", "manipulation", "indexing"],
    "Products and matrices": ["products", "matrices"],
    "Polynomials, interpolation and convolution": ["polynomials", "interpolation", "convolution"],
    "Functions of functions, and fits": [gc.api.vectorizing, fitting],
    "Debugging": ["debugging"],
    "`gc.linalg`": [gc.linalg],
    "`gc.special`": [gc.special],
    "`gc.fft`": [gc.fft],
    "`gc.signal`": [gc.signal],
    "`gc.random`": [gc.random],
    "`gc.nn`": [gc.nn],
}
ELSEWHERE = {"Chain", "Dense", "Embedding", "load", "save"}  # in models.md


def parameters(function):
    signature = inspect.signature(function)
    if list(signature.parameters) == ["values", "dtype"]:  # a ufunc
        return ", ".join("xy"[: getattr(getattr(np, function.__name__, None), "nin", 1)])
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return re.sub(r"<class '([\w.]+)'>", r"\1", str(inspect.Signature(bare))[1:-1])


def section(title, modules):
    names = defaultdict(list)
    for module in modules:
        module = getattr(gc.functions, module) if isinstance(module, str) else module
        for name in sorted(set(module.__all__) - ELSEWHERE):
            names[getattr(module, name)].append(name)
    rows, plain = [], []
    for function, spellings in names.items():
        name, *aliases = sorted(spellings, key=lambda x: (not function.__name__.endswith(x), x))
        summary = " ".join(inspect.getdoc(function).split("\n\n")[0].split()).replace("|", r"\|")
        if summary.endswith("` of each element."):
            plain += spellings
            continue
        also = "".join(f", `{alias}`" for alias in aliases)
        rows.append(f"| `{name}({parameters(function)})`{also} | {summary} |")
    listing = textwrap.fill(", ".join(f"`{name}`" for name in sorted(plain)), 100)
    table = "\n".join(["| Function | Gives |", "|---|---|", *sorted(rows)])
    return "\n\n".join(filter(None, [f"## {title}", listing, table])) + "\n"


def missing():
    rows = [
        f"| {', '.join(f'`{name}`' for name in names.split())} | {advice.partition('; ')[2]} |"
        for names, advice in ADVICE.items()
    ]
    lead = "These, and NumPy's other functions, raise `UnsupportedError` on an `Array`."
    return "\n".join(
        ["## Not supported", "", lead, "", "| Function | Instead |", "|---|---|", *rows, ""]
    )


def page():
    return "\n".join([INTRODUCTION, *map(section, SECTIONS, SECTIONS.values()), missing()])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
