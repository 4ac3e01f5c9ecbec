"""Facts about live objects, as Python expressions that are compiled together into one quick test.

`memory` has the expressions for the contents of arrays and containers.
"""

import functools
import gc
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from graphc.api import memory
from graphc.interception.mechanism import restored
from graphc.interception.reach import ABSENT
from graphc_runtime.dtypes import Data
from graphc_runtime.exactness import exactly


class Fact:
    """`text` has a numbered field for each of `values`. Of the user's, only names enter it.

    If it `is_stored`, it is about the first value's entries or attributes, and runs no code.
    """

    def __init__(self, text: str, *values: Any, is_stored: bool = False) -> None:
        self.text, self.values, self.is_stored = text, values, is_stored

    @functools.cached_property
    def holds(self) -> Callable[[], bool]:
        return conjunction([self])


NEVER = Fact("False")


def conjunction(facts: Iterable[Fact]) -> Callable[[], bool]:
    terms: list[str] = []
    values: list[Any] = []
    for fact in facts:
        terms.append(fact.text.format(*(f"v{len(values) + i}" for i in range(len(fact.values)))))
        values += fact.values
    code = _code(" and ".join(terms) or "True", len(values))
    return types.FunctionType(code, _SCOPE, argdefs=tuple(values))


@functools.lru_cache(maxsize=256)
def _code(test: str, count: int) -> types.CodeType:
    lines = [
        f"def holds({', '.join(f'v{i}' for i in range(count))}):",
        memory.PROLOGUE if "are_unwritten" in test else "",
        f"try: return {test}",
        "except Exception: return False",  # it has been deleted, say
    ]
    scope: dict[str, Any] = {}
    exec(compile("\n    ".join(lines), "<graphc guard>", "exec"), scope)
    code: types.CodeType = scope["holds"].__code__
    return code


_SCOPE = {"__name__": __name__, "exactly": exactly, "ABSENT": ABSENT, **memory.SCOPE}
_SCOPE |= {"referents": gc.get_referents, "restored": restored}


_ARRAY_FACTS: weakref.WeakValueDictionary[int, Fact] = weakref.WeakValueDictionary()


def array_fact(value: Data) -> Fact:
    """All guards of an array share the copy of it, or the pages."""
    fact = _ARRAY_FACTS.get(id(value))
    if fact is None or not fact.holds():
        fact = _ARRAY_FACTS[id(value)] = Fact(*memory.same_array(value), is_stored=True)
    return fact
