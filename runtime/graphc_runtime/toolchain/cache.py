"""The folder of lowered and built code: private to its user, and bounded in size.

An entry appears whole, by a rename, or not at all, and any process may remove one at any time. It
ends in a checksum of its name and contents, since loading damaged code could crash the process.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from graphc_runtime.errors import CompilerError, OptionError
from graphc_runtime.native import Library

USUAL_LIMIT = 256 << 20
MAKE_ROOM = "Make room there, or set GRAPHC_CACHE_DIR to another folder."
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
# The folder may hold the user's own files too. Only names like these are ever removed.
_ENTRY = re.compile(r"[0-9a-f]{32}\.(so|cubin|lowered)")
_WORKPLACE = "graphc-building-"
_ABANDONED_SECONDS = 3600  # a workplace this old belongs to a process that was killed
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def folder() -> Path:
    """GRAPHC_CACHE_DIR, or else the user's cache. It may not exist yet."""
    chosen = os.environ.get("GRAPHC_CACHE_DIR")
    if not chosen:
        import platformdirs

        chosen = platformdirs.user_cache_dir("graphc")
    return Path(os.path.realpath(os.path.expanduser(chosen)))


def size() -> int:
    """The bytes that the entries take."""
    return sum(status.st_size for _, status in _entries(folder()))


def limit() -> int:
    """The most bytes that the entries may take: GRAPHC_CACHE_SIZE, such as 500M or 2G."""
    text = os.environ.get("GRAPHC_CACHE_SIZE", "").strip()
    if not text:
        return USUAL_LIMIT
    match = re.fullmatch(r"([0-9]{1,20}) ?([KMG]?)B?", text.upper())
    if not match:
        raise OptionError(f"GRAPHC_CACHE_SIZE: expected a size such as 500M or 2G, got {text!r}.")
    return int(match[1]) * _UNITS[match[2]]


def clear() -> None:
    """Remove every entry. Loaded functions, and builds under way, are not disturbed."""
    _trim(folder(), -1)


def read(path: Path) -> bytes | None:
    """What was written to an entry, unless it is missing, damaged or open to others' writes."""
    try:
        status = path.lstat()
        is_ours = status.st_uid == os.geteuid() and not status.st_mode & _OTHERS_WRITE
        entry = path.read_bytes() if is_ours and stat.S_ISREG(status.st_mode) else b""
    except OSError:
        return None
    contents, checksum = entry[:-32], entry[-32:]
    if checksum != _checksum(path, contents):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the time of its latest use
    return contents


def write(path: Path, contents: bytes, workplace: Path, room: int) -> None:
    """Add an entry if the disk allows, and drop those used longest ago to keep within `room`."""
    draft = workplace / path.name
    with contextlib.suppress(OSError):
        draft.touch(0o600)
        draft.write_bytes(contents + _checksum(path, contents))
        draft.replace(path)
    _trim(path.parent, room)


@contextlib.contextmanager
def workplace() -> Iterator[Path]:
    """A new folder in the cache; or, with a warning, in a temporary one that stands in for it."""
    home = folder()
    try:
        _make_private(home)
        path = tempfile.mkdtemp(prefix=_WORKPLACE, dir=home)
    except OSError as error:
        warnings.warn(
            f"graphc cannot use the cache {home}: {error.strerror}. Built code will not outlast "
            "this process; set GRAPHC_CACHE_DIR to a folder that only you can write to.",
            stacklevel=1,
        )
        path = _temporary_workplace()
    try:
        yield Path(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)


def put(path: Path, contents: bytes) -> None:
    """Write a file in a workplace."""
    try:
        path.write_bytes(contents)
    except OSError as error:
        raise CompilerError(
            f"compile: cannot write to {path.parent.parent}: {error.strerror}. {MAKE_ROOM}"
        ) from None


def load(path: Path, contents: bytes, stays: bool) -> Library:
    """A library, through a file in a workplace. An OSError says what is wrong with its contents."""
    put(path, contents)
    try:
        return Library(str(path), stays)
    except OSError:  # the loader says only that it failed to map a segment
        if os.statvfs(path).f_flag & getattr(os, "ST_NOEXEC", 0):
            raise CompilerError(
                f"compile: cannot run code from {path.parent.parent}, which is mounted noexec. "
                "Set GRAPHC_CACHE_DIR to a folder on another file system."
            ) from None
        raise


def _checksum(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


def _listing(home: Path) -> list[tuple[str, os.stat_result]]:
    found = []
    with contextlib.suppress(OSError):
        for name in os.listdir(home):
            with contextlib.suppress(OSError):  # another process has just removed it
                found.append((name, os.lstat(os.path.join(home, name))))
    return found


def _entries(home: Path) -> list[tuple[str, os.stat_result]]:
    return [(name, status) for name, status in _listing(home) if _ENTRY.fullmatch(name)]


def _trim(home: Path, room: int) -> None:
    """Keep the latest entries that fit in `room` bytes, and nothing that a killed process left."""
    for name, status in sorted(_listing(home), key=lambda item: -item[1].st_mtime_ns):
        if _ENTRY.fullmatch(name):
            room -= status.st_size
            if room < 0:
                with contextlib.suppress(OSError):
                    os.unlink(home / name)
        elif name.startswith(_WORKPLACE) and status.st_mtime < time.time() - _ABANDONED_SECONDS:
            shutil.rmtree(home / name, ignore_errors=True)


def _make_private(home: Path) -> None:
    """What is in the folder is run, so nobody else may be able to fill it, or to replace it."""
    for path in (*reversed(home.parents), home):
        if not path.exists():
            path.mkdir(mode=0o700, exist_ok=True)
        status = path.stat()
        if path == home:
            is_safe = status.st_uid == os.geteuid() and not status.st_mode & _OTHERS_WRITE
        else:
            is_safe = _protects_its_folders(status)
        if not is_safe:
            raise PermissionError(0, f"others can write to {path}")


def _protects_its_folders(status: os.stat_result) -> bool:
    if status.st_uid not in (os.geteuid(), 0, os.stat("/").st_uid):  # root, in a container too
        return False
    if status.st_mode & stat.S_ISVTX or not status.st_mode & _OTHERS_WRITE:
        return True
    return not status.st_mode & stat.S_IWOTH and _is_own_group(status.st_gid)


def _is_own_group(number: int) -> bool:
    """Many systems give each user a group of their own, and let it write to their new folders."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    return number == user.pw_gid and {group.gr_name, *group.gr_mem} == {user.pw_name}


def _temporary_workplace() -> str:
    try:
        if not _temporary().is_dir():  # a cleaner has removed it, or a parent that has exited
            _temporary.cache_clear()
        return tempfile.mkdtemp(prefix=_WORKPLACE, dir=_temporary())
    except OSError as error:
        raise CompilerError(
            f"compile: there is no folder to build in: {error.strerror}. "
            "Set GRAPHC_CACHE_DIR to one; target='numpy' needs none."
        ) from None


@functools.cache
def _temporary() -> Path:
    path, owner = tempfile.mkdtemp(prefix="graphc-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # a forked child leaves it to its parent
            shutil.rmtree(path, ignore_errors=True)

    return Path(path)
