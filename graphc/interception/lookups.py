"""Whether it is the user's code that asks for an attribute, and whether it will call that."""

import dis
import functools
import types

from graphc.interception.reach import is_users


def users_lookup(frame: types.FrameType, name: str) -> bool | None:
    """Whether the attribute is about to be called, or None if the user's code has not asked for it.

    Compiled code has no frame, so the instruction must show that the lookup is this frame's own.
    """
    if not is_users(frame.f_globals.get("__name__")):
        return None
    wanted, is_called = _lookups(frame.f_code).get(frame.f_lasti, ("", False))
    return is_called if wanted in (name, None) else None


@functools.lru_cache(maxsize=4096)
def _lookups(code: types.CodeType) -> dict[int, tuple[str | None, bool]]:
    """By offset: the name, or None for `getattr`, and whether a call starts where it does."""
    program = [(x, _start(x)) for x in dis.get_instructions(code)]
    calls = {start for x, start in program if "CALL" in x.opname}
    getattrs = {start for x, start in program if (x.opname, x.argval) == ("LOAD_GLOBAL", "getattr")}
    found: dict[int, tuple[str | None, bool]] = {}
    for x, start in program:
        if x.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
            is_called = x.opname == "LOAD_METHOD" or start in calls
            found[x.offset] = x.argval, is_called
        elif "CALL" in x.opname and start in getattrs:
            found[x.offset] = None, False
    return found


def _start(instruction: dis.Instruction) -> object:
    place = instruction.positions
    is_known = place and place.col_offset is not None
    return place[::2] if place and is_known else instruction.offset
