"""Numbers and lists, as reports spell them."""

from collections.abc import Sequence

from graphc import ir
from graphc_runtime.sizes import Size

_PREFIXES = {1e12: "T", 1e9: "G", 1e6: "M", 1e3: "k", 1: "", 1e-3: "m", 1e-6: "µ", 1e-9: "n"}


def quantity(value: float, unit: str = "") -> str:
    """Three digits and a prefix: `1.25 MB`."""
    value = float(f"{value:.3g}")
    scale = next((scale for scale in _PREFIXES if value >= scale), 1)
    return f"{value / scale:.4g} {_PREFIXES[scale]}{unit}".strip()


def amount(size: Size, unit: str = "") -> str:
    """A quantity, or a formula in named sizes."""
    if isinstance(size, int):
        return quantity(size, unit)
    text = _formula(size)
    return f"({text}) {unit}" if unit and len(size.terms) > 1 else f"{text} {unit}".strip()


def counted(count: Size, noun: str) -> str:
    number = f"{count:,}" if isinstance(count, int) else _formula(count)
    return f"{number} {noun}{'s' * (count != 1)}"


def _formula(size: Size) -> str:
    return ir.printable(str(size).replace(" * ", "*"))


def some(items: Sequence[str], most: int) -> str:
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return ", ".join([*items[:most], *rest])


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
