"""Quick tests that the memory of an array, a list or a dict has not been written.

Each is a Python expression in `SCOPE` with numbered fields, and then the values of those fields, so
that many can be compiled into one function. That function first runs `PROLOGUE`, if they need it.
"""

import collections
import ctypes
import fcntl
import functools
import mmap
import operator
import os
import platform
import resource
import struct
import sys
import threading
import weakref
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from graphc_runtime.dtypes import Data

Test = tuple[Any, ...]

_FEW = 8  # entries are tested one by one
_MANY = 64  # entries: no such dict is an instance's, whose writes may pass its tag by
_LARGE = 1 << 16  # bytes take longer to compare than the kernel takes to answer
_IS_LAYOUT_KNOWN = sys.implementation.name == "cpython" and list.__basicsize__ == 40
HAS_TAGS = _IS_LAYOUT_KNOWN and sys.version_info < (3, 14)


def _are_same(items: Collection[Any], earlier: Collection[Any]) -> bool:
    return len(items) == len(earlier) and all(map(operator.is_, items, earlier))


SCOPE = {"are_same": _are_same, "getrusage": resource.getrusage}
PROLOGUE = "usage = getrusage(0); faults = usage[6] + usage[7]"


def same_type(array: Data) -> Test:
    return "{0}.shape == {1} and {0}.dtype is {2}", array, array.shape, array.dtype


def same_array(array: Data) -> Test:
    typed, *values = same_type(array)
    text, *more = _same_elements(np.asarray(array))
    return f"{typed} and {text}", *values, *more


def _same_elements(data: Data) -> Test:
    low, high = np.lib.array_utils.byte_bounds(data)
    # Pages at the ends may also hold other data, which is written all the time.
    start, stop = low + -low % mmap.PAGESIZE, high - high % mmap.PAGESIZE
    if data.nbytes >= _LARGE and start < stop and (pages := Pages.protected(data, start, stop)):
        text = "({3}.faults == faults or {3}.are_unwritten(faults)) and {4} == {5} and {6} == {7}"
        return text, pages, *_copy_and_view(low, start), *_copy_and_view(stop, high)
    if data.size and data.flags.forc:
        return "{3} == {4}", *_copy_and_view(low, high)
    return "{3}.tobytes() == {4}", data, data.tobytes()


def same_entries(holder: Any, items: list[Any], values: list[Any]) -> Test:
    """That a container has these very items and, if it is a mapping, these values."""
    kind, count = type(holder), len(items)
    if count <= _FEW and kind is list:
        tests = [f"{{0}}[{i}] is {{{i + 1}}}" for i in range(count)]
        return " and ".join([f"len({{0}}) == {count}", *tests]), holder, *items
    if count <= _FEW and kind is dict and {*map(type, items)} <= {str}:
        tests = [f"{{0}}[{{1}}[{i}]] is {{{i + 2}}}" for i in range(count)]
        return " and ".join(["[*{0}] == {1}", *tests]), holder, items, *values
    text = "are_same({0}.keys(), {1})" if isinstance(holder, dict) else "are_same({0}, {1})"
    text += " and are_same({0}.values(), {2})" if values else ""
    if count >= _MANY and kind in (dict, collections.defaultdict) and HAS_TAGS:
        tag = _copy_and_view(id(holder) + 24, id(holder) + 32)  # each write changes it: PEP 509
        if _are_same(holder, items) and _are_same(holder.values(), values):
            return f"({{3}} == {{4}} or {text})", holder, items, values, *tag
    if count >= _MANY and kind is list and _IS_LAYOUT_KNOWN:
        # While its length and address stand, so does its array of pointers.
        header = _copy_and_view(id(holder) + 16, id(holder) + 32)
        length, start = struct.unpack("nP", header[0])
        pointers = bytearray(struct.pack(f"{count}P", *map(id, items)))
        if length == count:
            text = f"({{3}} == {{4}} and {{5}} == {{6}} or {text})"
            return text, holder, items, values, *header, pointers, _view(start, start + 8 * count)
    return text, holder, items, values


def _view(start: int, stop: int) -> memoryview:
    whole = (ctypes.c_char * sys.maxsize).from_address(0)  # each length would be a new class
    return memoryview(whole).cast("B")[start:stop]


def _copy_and_view(start: int, stop: int) -> tuple[bytearray, memoryview]:
    """A bytearray, because its `==` is one `memcmp`."""
    view = _view(start, stop)
    return bytearray(view), view


class Pages:
    """Memory whose writes Linux 6.7 and later record: see its `admin-guide/mm/pagemap`.

    The first write to a page takes a minor fault, which the kernel resolves by itself. So while
    the process's count of faults stands still, there is no need even to ask.
    """

    _live: ClassVar["weakref.WeakSet[Pages]"] = weakref.WeakSet()
    _lock = threading.RLock()
    _SYSTEM_CALLS = (("x86_64", 323), ("aarch64", 282))  # userfaultfd
    _API, _REGISTER, _PROTECT, _SCAN = 0xC018AA3F, 0xC020AA00, 0xC018AA06, 0xC0606610

    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop, self.faults, self.is_written = start, stop, -1, False
        self._found = np.empty(3, np.uint64)
        only_if_tracked = written = 2
        search = self._found.ctypes.data, 1, 1, 0, written, 0, written
        self._question = struct.pack("12Q", 96, only_if_tracked, start, stop, 0, *search)

    @classmethod
    def protected(cls, data: Data, start: int, stop: int) -> "Pages | None":
        """None if the kernel will not, or if a file, a device or another process may write."""
        owner: Any = data
        while isinstance(owner, np.ndarray | memoryview) and _lender(owner) is not None:
            owner = _lender(owner)
        is_private = type(owner) in (bytes, bytearray) or (
            isinstance(owner, np.ndarray) and owner.flags.owndata
        )
        with cls._lock:
            if not is_private or not (files := cls._files()):
                return None
            for other in list(cls._live):  # protecting again erases what they would have found
                if other.start < stop and start < other.stop:
                    other.are_unwritten(-1)
            try:
                fcntl.ioctl(files[0], cls._REGISTER, struct.pack("4Q", start, stop - start, 2, 0))
                fcntl.ioctl(files[0], cls._PROTECT, struct.pack("3Q", start, stop - start, 1))
            except OSError:
                return None
            cls._live.add(pages := cls(start, stop))
            return pages if pages.are_unwritten(-1) else None

    def are_unwritten(self, faults: int) -> bool:
        """`faults` was counted before this call."""
        try:
            if self.is_written or fcntl.ioctl(
                self._files()[1], self._SCAN, bytearray(self._question)
            ):
                self.is_written = True
        except OSError:
            self.is_written = True
        self.faults = -1 if self.is_written else faults
        return not self.is_written

    @staticmethod
    @functools.cache
    def _files() -> tuple[int, ...]:
        """A userfaultfd and the page map, or nothing."""
        number = dict(Pages._SYSTEM_CALLS).get(platform.machine())
        if sys.platform != "linux" or not number:
            return ()
        needs_no_privilege, asynchronous, unpopulated_too = 1, 1 << 15, 1 << 13
        file = ctypes.CDLL(None).syscall(number, os.O_CLOEXEC | needs_no_privilege)
        if file < 0:
            return ()
        try:
            fcntl.ioctl(
                file, Pages._API, struct.pack("3Q", 0xAA, asynchronous | unpopulated_too, 0)
            )
            return file, os.open("/proc/self/pagemap", os.O_RDONLY)
        except OSError:
            os.close(file)
            return ()

    @classmethod
    def forget(cls) -> None:
        """A child of `fork` has none of its parent's protections, and its files tell of those."""
        cls._lock = threading.RLock()
        cls._files.cache_clear()
        for pages in cls._live:
            pages.faults, pages.is_written = -1, True


def _lender(owner: Any) -> Any:
    return owner.obj if isinstance(owner, memoryview) else owner.base


os.register_at_fork(after_in_child=Pages.forget)
