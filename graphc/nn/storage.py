"""Parameters in `.npz` files: an entry for each array, and one of JSON for the tree around them."""

import json
import os
import re
from typing import Any, BinaryIO

import numpy as np

from graphc_runtime.descriptions import describe, json_bytes, structure_from
from graphc_runtime.dtypes import Data, as_data
from graphc_runtime.errors import ArgumentError, FormatError, ShapeError
from graphc_runtime.files import replacing
from graphc_runtime.trees import LEAF, Static, Structure, flatten

VERSION = 2  # the latest, which only a tree with static values needs
TREE = "__tree__"
_LONGEST_NAME = 200  # a zip file limits the length of a name, and so do systems that unpack it
_END_RECORD_BYTES = 22  # of a zip file, before its comment
_MANY_ENTRIES = 0xFFFF  # what that record says if it cannot hold their number
Path = str | os.PathLike[str]


def save(path: Path, params: Any) -> None:
    """Write a tree of arrays to exactly this path. If that fails, an older file stays as it was."""
    import zipfile

    _check_path(path, "save")
    leaves, structure = flatten(params, split=True)
    for leaf, name in zip(leaves, structure.paths("save: params"), strict=True):
        as_data(leaf, name)  # only numbers can be stored without pickle
    names = _entry_names(structure.paths(""))
    version = VERSION if structure.statics() else 1
    header = json_bytes({"version": version, "entries": names, "tree": describe(structure)})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, leaf in zip([TREE, *names], [header, *leaves], strict=True):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(leaf), allow_pickle=False)


def load(path: Path, like: Any = None) -> Any:
    """The tree that `save` wrote; for any other `.npz`, a dict of its arrays.

    With `like`, it must have that tree's structure and shapes, and is given its classes.
    """
    _check_path(path, "load")
    tree = _read(path)
    if like is None:
        return tree
    examples, structure = flatten(like, split=True)
    name = f"load: {os.fspath(path)}"
    leaves = _matched(structure, tree, name)
    for leaf, example, place in zip(leaves, examples, structure.paths(name), strict=True):
        if as_data(leaf, place).shape != np.shape(example):
            raise ShapeError(f"{place}: expected the shape {np.shape(example)}, got {leaf.shape}.")
    return structure.build(leaves)


def _matched(structure: Structure, tree: Any, name: str) -> list[Any]:
    """Static values need only be equal, since a file of version 1 holds them as arrays."""
    if structure.kind is Static:
        if not np.array_equal(tree, structure.keys[0].value):
            return structure.match(tree, name)
        return []
    if not structure.statics() or structure.is_labelled:
        return structure.match(tree, name)
    shallow = structure._replace(children=(LEAF,) * len(structure.children))
    parts = zip(structure.children, shallow.match(tree, name), shallow.paths(name), strict=True)
    return [leaf for part in parts for leaf in _matched(*part)]


def _check_path(path: Any, name: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"{name}: expected a file's path first, got {type(path).__name__}.")


def _read(path: Path) -> Any:
    name = f"load: {os.fspath(path)}"
    with open(path, "rb") as file:
        try:
            arrays = _arrays(file)
            if TREE not in arrays:
                return arrays
            header = json.loads(arrays[TREE].item())
            if header["version"] <= VERSION:
                return structure_from(header["tree"]).build([arrays[x] for x in header["entries"]])
        except MemoryError:
            raise
        except Exception as error:  # zipfile and each decompressor have many kinds of their own
            raise FormatError(f"{name} is not a whole .npz file of numbers: {error}") from None
    raise FormatError(f"{name} has the format {header['version']}, which needs a newer graphc.")


def _arrays(file: BinaryIO) -> dict[str, Data]:
    """Not through `np.load`, which takes `w.npy` for `w`, and can stop short of a checksum."""
    import zipfile

    with zipfile.ZipFile(file) as archive:
        entries = {x.filename.removesuffix(".npy"): x for x in archive.infolist()}
        _check_directory(file, [x.header_offset for x in entries.values()], archive.comment)
        if damaged := archive.testzip():  # first, or a damaged shape could ask for any memory
            raise ValueError(f"its entry {damaged!r} is damaged.")
        arrays = {}
        for name, place in entries.items():
            with archive.open(place) as entry:
                arrays[name] = np.lib.format.read_array(entry, allow_pickle=False)
                if entry.read(1):
                    raise ValueError(f"its entry {place.filename!r} is longer than its array.")
    return arrays


def _check_directory(file: BinaryIO, offsets: list[int], comment: bytes) -> None:
    """A zip file's list of entries has no checksum, and zipfile does not notice one that is lost.

    In a truncated file it would also accept the list of an archive that is part of the data.
    """
    end = file.seek(-_END_RECORD_BYTES - len(comment), os.SEEK_END)
    count = int.from_bytes(file.read(12)[10:], "little")
    if count not in (len(offsets), _MANY_ENTRIES) or min(offsets, default=end) != 0:
        raise ValueError("its list of entries is damaged.")


def _entry_names(paths: list[str]) -> list[str]:
    """Such as `0.weight`, for whoever opens the file with NumPy alone."""
    names = {TREE: None}
    for place, path in enumerate(paths):
        name = ".".join(re.findall(r"\w+", path))[:_LONGEST_NAME] or "array"
        while name in names or name.endswith(".npy"):
            name += f"_{place}"
        names[name] = None
    return list(names)[1:]
