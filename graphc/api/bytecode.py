"""What a function's bytecode reads, uses and stores, as paths such as `self.config["rate"]`."""

import dis
import functools
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

# Steps from a value: a string is an attribute, and `(key,)` an entry.
Steps = tuple[str | tuple[Any], ...]

EVERY = "*"  # as an attribute: one whose name is computed
IF_ANY = "?"  # before an attribute that an object may lack
COUNTED = "+="  # at the end of a path whose value only has an integer added to it
ENTRIES = "[]"  # among the names that code stores to
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
WRITERS = {"append", "appendleft", "extend", "add", "__setitem__"}  # they read nothing
_CHANGERS = {*WRITERS, "setdefault", "update", "insert", "pop", "clear"}


class Read(NamedTuple):
    """A path in some code. Its root is "global", "known", "import", or "" for any object."""

    root: str
    name: str
    steps: Steps = ()


@functools.lru_cache(maxsize=4096)
def reads(code: types.CodeType, known: frozenset[str]) -> tuple[Read, ...]:
    """Of the code and the functions in it. `known` are the variables whose values are at hand."""
    found = list(_own_reads(code, known))
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            found += reads(inner, known.intersection(inner.co_freevars))
    return tuple(dict.fromkeys(found))


@functools.lru_cache(maxsize=4096)
def stores(code: types.CodeType) -> frozenset[object]:
    """The names, and perhaps keys, that the code and the functions in it set."""
    found: set[object] = set()
    for x in dis.get_instructions(code):
        if x.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
            found.add(x.argval)
        elif isinstance(x.argval, types.CodeType):
            found |= stores(x.argval)
        elif x.opname == "STORE_SUBSCR" or (x.opcode in dis.hasname and x.argval in _CHANGERS):
            found |= {ENTRIES, *code.co_consts}
    return frozenset(found)


@functools.lru_cache(maxsize=4096)
def uses(code: types.CodeType) -> frozenset[object]:
    """The names and keys whose values go further than a statement such as `print(count)`."""
    program, found, is_kept = list(dis.get_instructions(code)), set[object](), True
    for position, x in reversed(list(enumerate(program))):
        if x.opname.startswith(("POP_", "STORE_", "RETURN_", "YIELD_", "FOR_", "JUMP_")):
            is_kept = x.opname != "POP_TOP"
        elif isinstance(x.argval, types.CodeType):
            found |= uses(x.argval)
        elif is_kept and x.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"):
            found |= set() if _is_increment(program, position + 1) else {x.argval}
        elif is_kept and (x.opname == "BINARY_SUBSCR" or x.argrepr == "[]"):
            found.add(program[position - 1].argval)
    return frozenset(found)


def _own_reads(code: types.CodeType, known: frozenset[str]) -> Iterator[Read]:
    program = list(dis.get_instructions(code))
    stored = {x.argval for x in program if x.opname in ("STORE_FAST", "STORE_DEREF")}
    position = 0
    while position < len(program):
        op, name = program[position].opname, program[position].argval
        if op == "LOAD_GLOBAL" and (wanted := _spelled_out(program, position)):
            yield Read("", "", (IF_ANY, wanted))
            position += 1
        elif op.startswith("LOAD_SUPER") or op in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
            steps, position = _steps(program, position + 1)
            yield Read("", "", (name, *steps))
        elif op in ("LOAD_GLOBAL", "LOAD_NAME"):
            steps, position = _steps(program, position + 1)
            yield Read("global", name, steps)
        elif "LOAD_FAST" in op or (op.startswith("LOAD") and op.endswith("DEREF")):
            *others, name = name if isinstance(name, tuple) else (name,)
            steps, end = _steps(program, position + 1)
            yield from (Read("known", x) for x in others if x in known)
            yield from [Read("known", name, steps)] if name in known else []
            position = end if name in known and name not in stored else position + 1
        else:
            yield from [Read("import", name)] if op == "IMPORT_NAME" else []
            yield from [Read("", "", (EVERY,))] if op == "MATCH_CLASS" else []
            position += 1


def _steps(program: list[dis.Instruction], position: int) -> tuple[Steps, int]:
    """The attributes and fixed entries that are taken from here on, and where they end."""
    steps: Steps = ()
    start = position
    while position + 1 < len(program) and not program[position].is_jump_target:
        this, following = program[position : position + 2]
        is_key = this.opname in _CONSTANTS and not following.is_jump_target
        if _is_increment(program, position):
            return (*steps, COUNTED), position
        if this.opname == "COPY" and _is_increment(program, position + 2):  # of an attribute
            return (*steps, following.argval, COUNTED), position + 2
        if is_key and following.opname == "COPY" and _is_increment(program, position + 4):
            return (*steps, (this.argval,), COUNTED), position
        if this.opname == "STORE_ATTR":
            return (*steps, "__setattr__"), position
        if this.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            steps, position = (*steps, this.argval), position + 1
        elif is_key and (following.opname == "BINARY_SUBSCR" or following.argrepr == "[]"):
            steps, position = (*steps, (this.argval,)), position + 2
        elif is_key and following.opname == "STORE_SUBSCR":
            return (*steps, "__setitem__"), position
        else:
            break
    is_drawn = any(x.argval == "next" for x in program[start - 2 : start - 1])
    return (*steps, "__next__") if is_drawn else steps, position


def _is_increment(program: list[dis.Instruction], position: int) -> bool:
    """Whether what was loaded just before only serves the likes of `count += 1`."""
    if not 0 < position < len(program) - 3:
        return False
    load, amount, add, *rest = program[position - 1 : position + 4]
    if amount.opname not in _CONSTANTS or type(amount.argval) is not int:
        return False
    store = load.opname.replace("LOAD", "STORE"), load.argval
    is_stored = any((x.opname, x.argval) == store for x in rest)
    is_in_place = add.argrepr == "+=" and rest[0].opname == "SWAP"
    return is_in_place or (add.argrepr in ("+", "+=") and is_stored)


def _spelled_out(program: list[dis.Instruction], position: int) -> str | None:
    """The name in the likes of `getattr(x, "name", None)`, if such a call starts here."""
    if program[position].argval not in ("getattr", "hasattr"):
        return None
    rest = program[_steps(program, position + 2)[1] :]
    count = next((i for i, x in enumerate(rest) if x.opname not in _CONSTANTS), 0)
    is_call = count and rest[count].opname in ("PRECALL", "CALL") and rest[count].arg == count + 1
    return str(rest[0].argval) if is_call else None
