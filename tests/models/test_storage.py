"""Parameter files give back exactly what was saved, under any key, or raise FormatError."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import graphc as gc

pytestmark = pytest.mark.filterwarnings("error")

SMALL = {"a": np.arange(2.0), "b": np.int32([7])}
KEYS = [
    *("w", "w.npy", "w.npy.npy", "w.npy_1", "__tree__", "__tree__.npy", "a.b", "a/b", "../a", "/"),
    *("", "array", "\0", "w\0", "\n", "é", "\udc80", "\ud83d\ude00", "\U0001f600", "W"),
    *("x" * 70_000, "x" * 70_000 + "y", 1, "1", -1, 1.5, "1.5", np.inf, None, "None", False),
    *((), (1,), ("1", (2, None))),
]


def flips(contents, places):
    for place in places:
        for bit in range(8):
            yield contents[:place] + bytes([contents[place] ^ 1 << bit]) + contents[place + 1 :]


def assert_right_or_refused(path, versions, params):
    with open(path, "r+b", buffering=0) as file:
        for contents in versions:
            file.seek(0), file.write(contents), file.truncate()
            try:
                loaded = gc.nn.load(path)
            except gc.FormatError:
                continue
            assert facts(loaded) == facts(params)


def facts(params):
    return [(key, x.dtype, x.shape, x.tobytes()) for key, x in params.items()]


@pytest.mark.parametrize(
    "save",
    [gc.nn.save, lambda path, params: np.savez_compressed(path, **params)],
    ids=["ours", "NumPy's"],
)
def test_every_flipped_bit_and_every_truncation(tmp_path, save):
    save(tmp_path / "p.npz", SMALL)
    contents = (tmp_path / "p.npz").read_bytes()
    places = range(len(contents))
    versions = [*flips(contents, places), *(contents[:length] for length in places)]
    assert_right_or_refused(tmp_path / "p.npz", versions, SMALL)


def test_every_flipped_bit_in_the_header_of_a_large_entry(tmp_path):
    """Its checksum is not reached by the first read, as that of a small one is."""
    params = {"w": np.random.default_rng(0).normal(size=(300, 7))}
    gc.nn.save(tmp_path / "p.npz", params)
    contents = (tmp_path / "p.npz").read_bytes()
    start = contents.rindex(b"\x93NUMPY")
    assert_right_or_refused(tmp_path / "p.npz", flips(contents, range(start, start + 128)), params)


def test_a_truncated_file_is_not_taken_for_an_archive_among_its_data(tmp_path):
    np.savez(inner := io.BytesIO(), **SMALL)
    gc.nn.save(tmp_path / "p.npz", np.frombuffer(inner.getvalue(), np.uint8))
    contents = (tmp_path / "p.npz").read_bytes()
    (tmp_path / "p.npz").write_bytes(contents[: contents.index(inner.getvalue()) + inner.tell()])
    with pytest.raises(gc.FormatError):
        gc.nn.load(tmp_path / "p.npz")


def test_other_archives(tmp_path):
    np.savez(tmp_path / "p.npz")
    assert gc.nn.load(tmp_path / "p.npz") == {}
    np.savez(tmp_path / "p.npz", **SMALL)
    with zipfile.ZipFile(tmp_path / "p.npz", "a") as archive:
        archive.comment = b"a remark"
    assert facts(gc.nn.load(tmp_path / "p.npz")) == facts(SMALL)
    with zipfile.ZipFile(tmp_path / "p.npz", "a") as archive:
        archive.writestr("notes.txt", "not an array")
    with pytest.raises(gc.FormatError):
        gc.nn.load(tmp_path / "p.npz")


def test_any_key_comes_back(tmp_path):
    params = {key: np.array([place]) for place, key in enumerate(KEYS)}
    gc.nn.save(tmp_path / "p.npz", params)
    for loaded in (gc.nn.load(tmp_path / "p.npz"), gc.nn.load(tmp_path / "p.npz", like=params)):
        assert facts(loaded) == facts(params)
        assert list(map(type, loaded)) == list(map(type, KEYS))
    with np.load(tmp_path / "p.npz") as plain:
        assert [plain[name].item() for name in plain.files[1:]] == list(range(len(KEYS)))


def test_an_early_file_whose_entries_numpy_confuses():
    """An early release wrote it. Never write it again."""
    loaded = gc.nn.load(Path(__file__).with_name("parameters_1_alike.npz"))
    assert_equal(loaded, {"w": np.ones(2), "w.npy": np.zeros(3), "__tree__.npy": np.arange(2)})
