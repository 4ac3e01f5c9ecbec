"""A repeated call skips the general checks, and keeps alive no more than it needs."""

import gc as collector
import sys
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import graphc as gc
from graphc_runtime.signature import Signature


@dataclass
class Box:
    content: object


@pytest.mark.parametrize(
    "argument", [np.ones(3), 1.5, 2, True, np.float32(1), {"a": [np.ones(3), None]}, Box((1.5,))]
)
def test_a_repeated_call_is_not_bound_again(monkeypatch, argument):
    f = gc.jit(lambda x: x)
    f(argument)
    monkeypatch.delattr(Signature, "bind")
    assert isinstance(f(argument), Box | dict | np.ndarray | np.generic)


def test_calls_keep_no_arrays():
    f, x = gc.jit(lambda x: x + 1), np.ones(3)
    references = sys.getrefcount(x)
    results = [weakref.ref(f(x)) for _ in range(3)]
    collector.collect()
    assert sys.getrefcount(x) == references
    assert [result() for result in results] == [None] * 3


def test_a_function_outlives_another_with_the_same_library():
    first, second = gc.jit(lambda x: x + 1), gc.jit(lambda x: x + 1)
    assert first(1.0) == second(1.0) == 2
    del first
    collector.collect()
    assert second(2.0) == 3
