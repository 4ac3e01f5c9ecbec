"""The envelope of a saved function: its version, length and checksum, some JSON, and then bytes.

docs/shipping.md describes it. No later version may change the form of the first line.
"""

import hashlib
import re
from typing import Any, BinaryIO

from graphc_runtime.descriptions import json_bytes
from graphc_runtime.errors import FormatError

VERSION = 6  # the latest
_MAGIC = b"graphc function "
_LONGEST_LINE = 100  # of the first two


class Attachments:
    """The bytes after the JSON, which refers to each piece as [start, length]."""

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self._end = 0

    def add(self, contents: Any) -> list[int]:
        self.pieces.append(memoryview(contents))
        start, self._end = self._end, self._end + self.pieces[-1].nbytes
        return [start, self._end - start]


def pack(description: Any, attachments: Attachments, version: int) -> list[bytes | memoryview]:
    """The parts of a file, which are not joined, since constants may be large."""
    body: list[bytes | memoryview] = [json_bytes(description) + b"\n", *attachments.pieces]
    checksum = hashlib.sha256()
    for part in body:
        checksum.update(part)
    length = sum(map(len, body))
    return [_MAGIC + f"{version}\n{length} {checksum.hexdigest()}\n".encode(), *body]


def unpack(file: BinaryIO, name: str) -> tuple[bytes, memoryview]:
    """The JSON and the attachments of a file that is whole. Errors open with `name`."""
    first = file.readline(_LONGEST_LINE)
    if not (first.startswith(_MAGIC) or _MAGIC.startswith(first)):
        raise FormatError(f"{name} is not a saved graphc function.")
    (version,) = _fields(rb"([1-9][0-9]*)\n", first[len(_MAGIC) :], name)
    if int(version) > VERSION:
        raise FormatError(
            f"{name} has format version {int(version)}, which needs a newer graphc; "
            f"this one reads up to version {VERSION}."
        )
    length, checksum = _fields(rb"([0-9]+) ([0-9a-f]{64})\n", file.readline(_LONGEST_LINE), name)
    body = file.read()
    if len(body) < int(length):
        raise FormatError(f"{name} is truncated: it lacks {int(length) - len(body):,} bytes.")
    if len(body) > int(length) or hashlib.sha256(body).hexdigest() != checksum.decode():
        raise FormatError(f"{name} is damaged: its checksum is wrong.")
    end = body.find(b"\n") + 1
    return body[:end], memoryview(body)[end:]


def _fields(pattern: bytes, line: bytes, name: str) -> tuple[bytes, ...]:
    if match := re.fullmatch(pattern, line):
        return match.groups()
    if re.fullmatch(rb"[0-9a-f ]*", line):
        raise FormatError(f"{name} is truncated: it ends within its first two lines.")
    raise FormatError(f"{name} is damaged: its first two lines make no sense.")
