"""Parameters in `.npz` files: an entry for each array, and one of JSON for the tree around them."""

import json
import os
import re
from typing import Any

import numpy as np

from graphc_runtime.descriptions import describe, structure_from
from graphc_runtime.dtypes import Data, as_data
from graphc_runtime.errors import ArgumentError, FormatError, ShapeError
from graphc_runtime.files import replacing
from graphc_runtime.trees import flatten

VERSION = 1
TREE = "__tree__"
Path = str | os.PathLike[str]


def save(path: Path, params: Any) -> None:
    """Write a tree of arrays to exactly this path. If that fails, an older file stays as it was."""
    import zipfile

    _check_path(path, "save")
    leaves, structure = flatten(params, split=True)
    for leaf, name in zip(leaves, structure.paths("save: params"), strict=True):
        as_data(leaf, name)  # only numbers can be stored without pickle
    names = _entry_names(structure.paths(""))
    header = json.dumps({"version": VERSION, "entries": names, "tree": describe(structure)})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, leaf in zip([TREE, *names], [header.encode(), *leaves], strict=True):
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
    leaves = structure.match(tree, name)
    for leaf, example, place in zip(leaves, examples, structure.paths(name), strict=True):
        if as_data(leaf, place).shape != np.shape(example):
            raise ShapeError(f"{place}: expected the shape {np.shape(example)}, got {leaf.shape}.")
    return structure.build(leaves)


def _check_path(path: Any, name: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"{name}: expected a file's path first, got {type(path).__name__}.")


def _read(path: Path) -> Any:
    import zipfile
    import zlib

    name = f"load: {os.fspath(path)}"
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays: dict[str, Data] = dict(archive)
            if TREE not in arrays:
                return arrays
            header = json.loads(arrays[TREE].item())
            if header["version"] <= VERSION:
                return structure_from(header["tree"]).build([arrays[x] for x in header["entries"]])
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError),
            *(LookupError, StopIteration, TypeError, ValueError),
        ) as error:
            raise FormatError(f"{name} is not a whole .npz file of numbers: {error}") from None
    raise FormatError(f"{name} has the format {header['version']}, which needs a newer graphc.")


def _entry_names(paths: list[str]) -> list[str]:
    """Such as `0.weight`, for whoever opens the file with NumPy alone."""
    names = {TREE: None}
    for place, path in enumerate(paths):
        name = ".".join(re.findall(r"\w+", path)) or "array"
        while name in names:
            name += f"_{place}"
        names[name] = None
    return list(names)[1:]
