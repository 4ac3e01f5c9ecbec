"""The HTML report: one page with no script and nothing to fetch."""

import re
from collections import defaultdict
from html import escape
from pathlib import Path

import pygments
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from graphc import ir
from graphc.report import explain
from graphc.report.formatting import counted
from graphc.report.kernels import KernelSummary, facts, summaries
from graphc.report.lines import Lines
from graphc.report.patterns import drawing, sparse_results
from graphc.report.picture import COLOURS, picture
from graphc.report.subject import Device, Subject

HIGHLIGHTED = 250_000  # characters, which take Pygments about a second; the rest is left plain
MOST_LINES = 2000  # of one listing or function
MOST_USER_LINES = 12
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_UNCOLOURED = re.compile(r'<span class="[nopw]">([^<]*)</span>')  # most of a page's bytes
_FUNCTION_ENDS = re.compile(r"(?<=\n})\n\n")
_KERNEL_NUMBER = re.compile(
    r"^(?:(?:KERNEL )?(?:kernel|join)_|/\* Part of kernel )(\d+)[(.]", re.MULTILINE
)


def page(subject: Subject, device: Device | None, head: str = "") -> str:
    lines, code = Lines(subject), _Highlighter("cuda" if device else "c")
    found = summaries(subject, lines)
    svg, note = picture(subject, found, lines)
    sparse, overview = sparse_results(subject.signature), explain.NO_KERNELS
    sections = [_details(ir.printable(text), drawing(pattern), True) for text, pattern in sparse]
    if subject.program:
        helpers, own = explain.split_source(subject.source)
        sources = _by_kernel(own)
        for summary, table in zip(found, facts(subject, found, device), strict=True):
            sections.append(_kernel(summary, table, sources[summary.number], code))
        rest = {"Entry point and routines": sources[None], "Helpers": helpers}
        sections += [code.folded(title, text) for title, text in rest.items() if text]
        overview = f"{explain.overview(subject)}. {device.note if device else ''}"
    for title, text in explain.graphs(subject, lines, MOST_LINES):
        sections.append(_details(title, code.block(text, "python"), is_open=not found))
    title = escape(explain.heading(subject))
    links = "".join(
        f'<a href="#kernel-{x.number}" style="{_colours(x)}">{x.number}</a>' for x in found
    )
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">{head}
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>graphc: {title}</title>
<style>{Path(__file__).with_name("page.css").read_text()}{code.styles}</style></head>
<body><header><h1>{title}</h1>
<p><b>{escape(subject.target)}</b> {_prose(overview)}</p><nav>{links}</nav></header>
<main{' class="plain"' * (not svg)}>
<figure><figcaption>{_prose(note)}</figcaption>{svg}</figure>
<article>{"".join(sections)}</article>
</main></body></html>
"""


def framed_page(subject: Subject, device: Device | None) -> str:
    """For a notebook. A frame keeps the page's styles and links to itself."""
    text = escape(page(subject, device, '<base href="about:srcdoc">'))
    style = "width: 100%; height: 640px; border: 1px solid #d0d7de; resize: vertical"
    return f'<iframe sandbox title="graphc report" style="{style}" srcdoc="{text}"></iframe>'


class _Highlighter:
    def __init__(self, language: str) -> None:
        self._language, self._room = language, HIGHLIGHTED
        self._formatter = HtmlFormatter(style="friendly", nowrap=True)
        self.styles = "\n".join(self._formatter.get_token_style_defs("code"))

    def inline(self, text: str, language: str) -> str:
        if len(text) > self._room:
            return f"<code>{escape(text)}</code>"
        self._room -= len(text)
        marked = pygments.highlight(text, get_lexer_by_name(language), self._formatter)
        return "<code>" + _UNCOLOURED.sub(r"\1", marked).rstrip() + "</code>"

    def block(self, text: str, language: str) -> str:
        lines = ir.elided(text.strip().split("\n"), MOST_LINES)
        return "<pre>" + self.inline("\n".join(lines), language) + "</pre>"

    def folded(self, title: str, source: str, is_open: bool = False) -> str:
        title = f"{title}: {counted(len(source.strip().splitlines()), 'line')}"
        return _details(title, self.block(source, self._language), is_open)


def _by_kernel(source: str) -> dict[int | None, str]:
    """The functions of each kernel, and under None all others."""
    texts: dict[int | None, str] = defaultdict(str)
    for function in _FUNCTION_ENDS.split(source):
        match = _KERNEL_NUMBER.search(function)
        texts[int(match[1]) if match else None] += f"{function}\n\n"
    return texts


def _kernel(summary: KernelSummary, table: dict[str, str], source: str, code: _Highlighter) -> str:
    shown = [
        f"<span>{escape(str(line))}</span>{code.inline(line.text, 'python')}"
        for line in sorted(summary.lines[:MOST_USER_LINES])
    ]
    if hidden := len(summary.lines) - len(shown):
        shown.append(f"<span></span>and {hidden:,} more, with less work")
    cells = {"lines": f'<div class="lines">{"".join(shown)}</div>'} if shown else {}
    cells |= {label: _prose(text) for label, text in table.items()}
    rows = "".join(f"<dt>{escape(label)}</dt><dd>{cell}</dd>" for label, cell in cells.items())
    return f"""
<section id="kernel-{summary.number}" style="{_colours(summary)}">
<h2>Kernel {summary.number} <span>{escape(summary.description)}</span></h2>
<dl>{rows}</dl>{code.folded("Source", source, is_open=True)}</section>"""


def _details(title: str, body: str, is_open: bool) -> str:
    return f"\n<details{' open' * is_open}><summary>{escape(title)}</summary>{body}</details>"


def _colours(summary: KernelSummary) -> str:
    return "--ink: {}; --paper: {}".format(*COLOURS[summary.number % len(COLOURS)])


def _prose(text: str) -> str:
    return escape(ir.printable(text))
