"""The HTML report, read back by a parser."""

import re
import runpy
import shutil
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import graphc as gc
from graphc.report import picture

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
WORKLOADS = Path(__file__).parents[2] / "benchmarks" / "workloads.py"


class Element(NamedTuple):
    tag: str
    attributes: dict
    texts: list

    @property
    def text(self):
        return "".join(self.texts)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self._open = [], []
        self.feed(text)
        assert not self._open

    def handle_starttag(self, tag, attributes):
        self.elements.append(Element(tag, dict(attributes), []))
        if tag not in ("meta", "base"):
            self._open.append(self.elements[-1])

    def handle_endtag(self, tag):
        assert self._open.pop().tag == tag

    def handle_data(self, data):
        for element in self._open:
            element.texts.append(data)

    def all(self, tag):
        return [element for element in self.elements if element.tag == tag]

    def drawn(self, kind):
        return [x for x in self.all("g") if x.attributes.get("class") == kind]


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.setenv("NVCC", "no-such-nvcc")  # so that compiling for CUDA builds nothing

    def report(function):
        function.report(tmp_path / "report.html")
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return report


def normalised(target="cuda"):
    x = gc.input("x", (100,))
    y = np.exp(x)
    return gc.compile([x], y / y.sum(), target)


def assert_self_contained(page):
    assert not any(map(page.all, ["script", "link", "img", "image", "iframe"]))
    targets = {f"#{x.attributes.get('id')}" for x in page.elements}
    for element in page.elements:
        for name, value in element.attributes.items():
            assert not name.startswith(("on", "src"))
            assert not name.endswith("href") or value in targets
    assert not re.search(r"url\(|@import", page.all("style")[0].text)


@needs_dot
@pytest.mark.parametrize("target", ["c", "cuda"])
def test_each_kernel_has_its_boxes_its_colour_and_its_source(report, target):
    page = report(normalised(target))
    assert_self_contained(page)
    boxes = [box.text.split()[0] for box in page.drawn("node")]
    assert sorted(boxes) == ["divide", "exp", "result", "sum", "x"]
    assert len(page.drawn("edge")) == 5  # x to exp, that to both others, sum to divide, the result
    fills = {x.attributes["fill"] for x in page.all("path")}
    papers = [x.attributes["style"].split()[-1] for x in page.all("section")]
    assert len(set(papers)) == 2 and fills >= set(papers)
    first, second = (section.text for section in page.all("section"))
    assert "y = np.exp(x)" in first and "kernel_0(" in first and "kernel_1(" not in first
    assert "808 B read, 800 B written" in second and "kernel_1(" in second
    assert "for" in [x.text for x in page.all("span") if x.attributes.get("class") == "k"]


@needs_dot
@pytest.mark.parametrize("target", ["cuda", "numpy"])
def test_the_burgers_graph_stays_readable(report, target):
    arguments, spellings = runpy.run_path(str(WORKLOADS))["burgers"](gc)
    page = report(gc.jit(spellings["plain"], target).compile(*arguments))
    assert 5 <= len(page.drawn("node")) <= 16 and len(page.drawn("edge")) <= 40
    assert "x = activation(x @ w + b)" in [x.text for x in page.all("text")]
    assert all(float(x) < 900 for x in page.all("svg")[0].attributes["viewbox"].split())


@needs_dot
@pytest.mark.parametrize(("count", "unit"), [(20, "each kernel."), (50, "run of kernels")])
def test_many_kernels_share_boxes(report, count, unit):
    x = y = gc.input("x", (100,))
    for _ in range(count):
        y = np.sin(y / y.sum())
    page = report(gc.compile([x], y, "cuda"))
    assert unit in page.all("figcaption")[0].text
    assert len(page.drawn("node")) <= 32 and len(page.all("section")) == count + 1


NAMES = ['"]; evil [label="', "<script>a()</script>", "a\nb\x00", "\\N\\l\\", "&lt; `a` --> */"]


@needs_dot
@pytest.mark.parametrize("target", ["cuda", "numpy"])
@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(report, name, target):
    x = gc.input(name, (name,))
    y = eval(compile("np.exp(x)", f"{name}.py".replace("\0", ""), "eval"))
    page = report(gc.compile([x], {name: y / y.sum()}, target))
    shown = name.replace("\n", "\\n").replace("\0", "\\x00")
    assert_self_contained(page)
    assert page.all("h1")[0].text == f"({shown}: float64[{shown}]) -> float64[{shown}]"
    assert {shown, f"float64[{shown}]"} <= {x.text for x in page.all("text")}
    assert len(page.drawn("node")) == {"cuda": 5, "numpy": 6}[target]  # NumPy's has a broadcast
    if target == "cuda":
        assert f"at {shown} = 1,000" in page.all("p")[0].text


@pytest.mark.parametrize(
    ("script", "note"),
    [
        (None, "`dot` is not on PATH. Install Graphviz"),
        ("#!/bin/sh\necho '<no fonts>' >&2; exit 1", "`dot` failed: <no fonts>"),
        ("#!/bin/sh\nwhile :; do :; done", "`dot` took more than"),
        ("not a program", "`dot` cannot be run"),
    ],
)
def test_without_a_working_graphviz(report, script, note, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    if "took" in note:
        monkeypatch.setattr(picture, "DOT_SECONDS", 0.05)
    if script:
        (tmp_path / "dot").write_text(script)
        (tmp_path / "dot").chmod(0o700)
    page = report(normalised())
    assert note in page.all("figcaption")[0].text
    assert not page.all("svg") and len(page.all("section")) == 2


def test_jupyter_shows_the_same_page_in_a_frame(report):
    function = normalised()
    (frame,) = Page(function._repr_html_()).elements
    assert frame.tag == "iframe" and "sandbox" in frame.attributes
    inner = Page(frame.attributes["srcdoc"])
    assert inner.all("body")[0].text == report(function).all("body")[0].text


@pytest.mark.parametrize("target", ["cuda", "numpy"])
@pytest.mark.parametrize("f", [lambda x: x, lambda x: (), lambda x: 1.0])
def test_a_function_that_computes_nothing(report, f, target):
    function = gc.jit(f, target).compile(np.ones(3))
    assert report(function).all("h1")[0].text.startswith("(x: float64[3]) -> ")
    assert "Graph: 0 operations" in function.explain()


def test_a_bad_path(tmp_path):
    function = normalised("numpy")
    with pytest.raises(gc.ArgumentError, match="expected a path"):
        function.report(1)
    with pytest.raises(FileNotFoundError, match="absent"):
        function.report(tmp_path / "absent" / "report.html")
    assert not list(tmp_path.iterdir())
