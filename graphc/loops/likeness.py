"""Which stages do the same on different arrays, as those of like layers do."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from graphc.loops import program
from graphc.loops.program import Buffer, Checked, Let, Literal, Local, Stage

FEWEST_STATEMENTS = 8  # a shorter stage takes no longer to compile than its call


def like_stages(stages: Sequence[tuple[Stage, Hashable]]) -> dict[int, Hashable]:
    """By its `id`, a key for each stage that shares that with another. Each stage is given with
    whatever else must agree."""
    outlines = [(x.description, length(x), setting) for x, setting in stages]
    counts = Counter(outlines)
    keys = {
        id(stage): (outline, _form(stage))
        for (stage, _), outline in zip(stages, outlines, strict=True)
        if counts[outline] > 1 and outline[1] >= FEWEST_STATEMENTS
    }
    repeats = Counter(keys.values())
    return {stage: key for stage, key in keys.items() if repeats[key] > 1}


def length(stage: Stage) -> int:
    return sum(1 for _ in program.statements(stage.body))


def first_check(stage: Stage) -> int | None:
    values = (x.expression for x in program.statements(stage.body) if isinstance(x, Let))
    return min((x.site for x in values if isinstance(x, Checked)), default=None)


def _form(stage: Stage) -> Hashable:
    """The stage with its buffers, locals and checks numbered from its own start."""
    numbers: dict[Buffer | Local, int] = {}
    check = first_check(stage) or 0

    def form(x: Any) -> Hashable:
        if isinstance(x, Buffer):
            return numbers.setdefault(x, len(numbers)), x.dtype, x.count, x.is_read_only
        if isinstance(x, Local):
            return numbers.setdefault(x, len(numbers)), x.dtype
        if isinstance(x, Literal):
            return repr(x)  # which tells the zeros apart
        if isinstance(x, Checked):
            x = x._replace(site=x.site - check)
        if isinstance(x, tuple | list | dict):
            return type(x), *map(form, x.items() if isinstance(x, dict) else x)
        return x  # type: ignore[no-any-return]

    return form(stage)
