"""Tracing a function so as to get its *guard*: a test that nothing which it captures has changed.

The facts are gathered before the trace and after it, since the function may change some itself.
"""

import functools
import pickle
import threading
import weakref
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from graphc.api.captures import CaptureAnalysis
from graphc.api.facts import NEVER, Fact, conjunction
from graphc.api.witnesses import has_witnesses, witnessed
from graphc_runtime.dtypes import Data


class Guard:
    """If the trace changed values that it also read, its guard does not hold even at first.

    `lenient` overlooks those, for when the next trace shows that the graph does not need them.
    """

    def __init__(self, facts: list[Fact], arrays: list[Data], is_doubtful: bool) -> None:
        self._facts, self._is_doubtful = facts, is_doubtful
        self.arrays = arrays  # all that may have been read

    @functools.cached_property
    def holds(self) -> Callable[[], bool]:
        return NEVER.holds if self._is_doubtful else self.lenient

    @functools.cached_property
    def lenient(self) -> Callable[[], bool]:
        """Made at its first use, when the C that reads witnesses has been loaded."""
        stored: list[Fact] = []
        of_arrays: list[Fact] = []  # apart, since a script's globals change all the time
        rest: list[Fact] = []
        for fact in self._facts:
            is_quick = fact.is_stored and has_witnesses(fact.values[0])
            is_array = is_quick and type(fact.values[0]) is np.ndarray
            (of_arrays if is_array else stored if is_quick else rest).append(fact)
        quick = [_witnessed(stored), *([_witnessed(of_arrays)] if of_arrays else [])]
        tests = [*(Fact("{0}()", test) for test in quick), *rest]
        return conjunction(tests) if len(tests) > 1 else quick[0]


def trace_with_guard(
    trace: Callable[[], Any], f: Any, values: Collection[Any], kinds: Collection[type]
) -> tuple[Any, Guard]:
    """`trace()`, which calls `f` with these values and on instances of these classes."""
    before = CaptureAnalysis(f, values, kinds)
    carried = {key: own for key in before.facts if (own := _OWN.get(key)) and own.holds()}
    result = trace()
    after = CaptureAnalysis(f, values, kinds)
    facts, is_doubtful = after.facts, False
    for key, fact in before.facts.items():
        if key is None or key not in facts or fact.holds():
            continue
        if before.is_advanced(key):
            facts[key] = NEVER  # only a trace can repeat that
        elif threading.active_count() > 1 and not after.may_change(key):
            facts[key] = NEVER  # perhaps another thread did, after the trace had read it
        else:
            is_doubtful |= before.is_replaced(key)
            own = _OWN[key] = carried.get(key) or _Own()
            own.holds = facts[key].holds
            facts[key] = Fact("{0}.holds()", own)
    has_drawn = any(pickle.dumps(x) != state for x, state in before.generators)
    every = [NEVER] if has_drawn else list(facts.values())
    return result, Guard(every, after.arrays, is_doubtful)


class _Own:
    """State that a function changes as it is traced, such as a count of its calls.

    All that change it share this, and so do not make one another stale. Other changes still do.
    """

    holds: Callable[[], bool]


_OWN: weakref.WeakValueDictionary[object, _Own] = weakref.WeakValueDictionary()


def _witnessed(facts: list[Fact]) -> Callable[[], bool]:
    holders = {id(x.values[0]): x.values[0] for x in facts}
    return witnessed(conjunction(facts), holders.values())
