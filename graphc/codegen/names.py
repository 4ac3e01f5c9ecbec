"""C identifiers and comments from the user's names, which may be any text."""

import re
import unicodedata
from collections.abc import Hashable, Iterable

KEYWORDS = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else
    enum extern false float for goto if inline int long nullptr register restrict return short
    signed sizeof static static_assert struct switch thread_local true typedef typeof typeof_unqual
    union unsigned void volatile while linux unix memcpy memset offsetof errno
    and and_eq bitand bitor catch class compl concept const_cast decltype delete dynamic_cast
    explicit export friend mutable namespace new noexcept not not_eq operator or or_eq private
    protected public reinterpret_cast requires static_cast template this throw try typeid typename
    co_await co_return co_yield consteval constinit math_errhandling i386
    using virtual xor xor_eq threadIdx blockIdx blockDim gridDim warpSize stdin stdout stderr
"""
_OURS = """
    call task tasks worker scratch spill partials saved share shared first rows row block lanes
    at_edge check frame parameters i j k l m f32v f64v i32v i64v once turns Call Index
"""
_MACROS = r"M_[A-Z0-9_]+[fl](\d+x?)?|[LP]_(tmp|cuser|cterm)\w+|cuda[A-Z]\w*"
# Our locals and functions, the standard library's types, and whatever could be a macro.
_PATTERN = re.compile(
    r"(v|i|step|slot)\d+|(kernel|join|stage)_\d+|graphc_\w*|\w*_t|\w*_[fi](32|64)v\w*"
    rf"|[A-Z][A-Z0-9_]+|{_MACROS}"
)


class Names:
    """Gives each thing one identifier that nothing else has."""

    _ours, _pattern = _OURS, _PATTERN

    def __init__(self, reserved: Iterable[str]) -> None:
        self._given: dict[Hashable, str] = {}
        self._taken = {*KEYWORDS.split(), *self._ours.split(), *reserved}

    def of(self, thing: Hashable, wish: str) -> str:
        if thing not in self._given:
            base, count = _identifier(wish), 1
            while (name := self._free(f"{base}_{count}" if count > 1 else base)) in self._taken:
                count += 1
            self._taken.add(name)
            self._given[thing] = name
        return self._given[thing]

    def _free(self, name: str) -> str:
        return f"x_{name}_" if self._pattern.fullmatch(name) else name


class ParameterNames(Names):
    """For a public function, where no local of a kernel's is in the way of `m`, `v0` or `W1`."""

    _ours = "I B0 PI complex imaginary noreturn"
    _pattern = re.compile(
        rf"graphc_\w*|(u?int\w*|size)_t|[A-Z][A-Z0-9_]{{2,}}(_[fi](32|64)v)?|{_MACROS}"
    )


def comment_text(text: str) -> str:
    """Text that cannot end a C comment, start another, or join two lines."""
    printable = "".join(c if c.isprintable() and c != "\\" else " " for c in text)
    return re.sub(r"(?<=[*?])(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)


def _identifier(text: str) -> str:
    name = re.sub(r"[\W_]+", "_", "".join(map(_in_ascii, text[:60])), flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"x_{name}".rstrip("_")


def _in_ascii(character: str) -> str:
    name = unicodedata.name(character, "")
    if name.startswith("GREEK"):
        return name.split()[-1].lower()
    return unicodedata.normalize("NFKD", character)[0]
