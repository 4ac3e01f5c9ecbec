"""Writing a file so that a reader, or a crash, finds either the old one or the whole new one.

The bytes go to a draft beside the file, which its writer keeps locked. The system lifts the lock of
a process that is killed, so a draft without one is abandoned, and the next writer removes it.
"""

import contextlib
import fcntl
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_DRAFT = re.compile(r"\.graphc-draft-[0-9a-f]{32}")
_ACCESS_LIST = "system.posix_acl_access"


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` if the block ends without an error."""
    if os.fspath(path).endswith(os.sep) or (os.path.exists(path) and not os.path.isfile(path)):
        # A pipe or a device is written to, never replaced. For a folder this raises the error.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))  # a link stays a link
    _remove_abandoned(target.parent)
    try:
        is_new = not target.exists()
        with _draft(target.parent, 0o666 if is_new else 0o600) as file:
            if not is_new:
                _copy_access(target, file.fileno())
            yield file
            file.flush()
            os.fsync(file.fileno())
            os.replace(file.name, target)
    except OSError as error:  # about the file that was asked for, not about the draft
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None


@contextlib.contextmanager
def _draft(folder: Path, mode: int) -> Iterator[BinaryIO]:
    """A new, locked file, which is removed on leaving unless it has been renamed."""
    while True:
        draft = folder / f".graphc-draft-{os.urandom(16).hex()}"
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                with contextlib.suppress(OSError):  # where there are no locks, none is removed
                    fcntl.flock(file, fcntl.LOCK_EX)
                if draft.exists():  # until it was locked, it looked abandoned
                    yield file
                    return
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


def _remove_abandoned(folder: Path) -> None:
    with contextlib.suppress(OSError):
        for name in filter(_DRAFT.fullmatch, os.listdir(folder)):
            with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
                descriptor = os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                cleanup.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.unlink(folder / name)


def _copy_access(target: Path, draft: int) -> None:
    """Open the draft to those who can use the target, or to fewer where that is not allowed."""
    old, access_list = target.stat(), _access_list(target)
    mode = stat.S_IMODE(old.st_mode)
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(draft, owner, group)
    if os.fstat(draft).st_gid != old.st_gid:  # "group" and "others" now mean other people
        anyone = 0 if access_list else mode & mode >> 3 & 0o7
        mode, access_list = mode & 0o700 | anyone * 0o11, b""
    if access_list:
        os.setxattr(draft, _ACCESS_LIST, access_list)
    elif _access_list(draft):  # from the folder's default
        os.removexattr(draft, _ACCESS_LIST)
    os.fchmod(draft, mode)


def _access_list(file: Path | int) -> bytes:
    """Linux's list of further users and groups, whose rights the mode does not show."""
    try:
        return os.getxattr(file, _ACCESS_LIST)
    except (OSError, AttributeError):  # it has none, or this is not Linux
        return b""
