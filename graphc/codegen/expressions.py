"""The C of sizes, memory accesses and vector expressions, within one stage."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ir
from graphc.codegen.pairs import SHUFFLED_LOADS, can_shuffle
from graphc.loops import program
from graphc.loops.program import Access, Bound, Buffer, Expression, Local
from graphc_runtime.dtypes import BOOL, CARRIERS, FLOAT16, FLOAT32, INT32, DType, carrier
from graphc_runtime.sizes import Size

_SCALAR_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bool": "uint8_t"}


def scalar_type(dtype: DType) -> str:
    """The type of an element in memory, as kernels read it."""
    name = dtype.name if _is_narrow(dtype) else carrier(dtype).name
    return _SCALAR_TYPES.get(name, f"{name}_t")


def vector_type(dtype: DType) -> str:
    return f"{carrier(dtype).kind}{8 * carrier(dtype).itemsize}v"


def _is_narrow(dtype: DType) -> bool:
    return dtype.itemsize < carrier(dtype).itemsize


def number(value: Any, dtype: DType) -> str:
    """A literal with every bit of the value, in the dtype's carrier."""
    if dtype in CARRIERS:
        return number(np.array(value, dtype).astype(carrier(dtype))[()], carrier(dtype))
    if dtype.kind != "f":
        is_lowest = dtype != BOOL and value == np.iinfo(dtype).min
        return (
            f"INT{8 * dtype.itemsize}_MIN"
            if is_lowest
            else str(-int(value) if dtype == BOOL else int(value))
        )
    suffix = "f" if dtype == FLOAT32 else ""
    with np.errstate(over="ignore"):
        value = dtype.type(value)
    if math.isfinite(value):
        return f"{value!s}{suffix}"
    name = f'__builtin_nan{suffix}("")' if math.isnan(value) else f"__builtin_inf{suffix}()"
    return f"-{name}" if np.signbit(value) else name


def grouped(text: str, within: str = "") -> str:
    """An expression that can stand as an operand of anything, or of the operator `within`."""
    bare = text
    while (shorter := re.sub(r"\([^()]*\)|\[[^][]*\]", "_", bare)) != bare:
        bare = shorter
    if within in ("+", "-") and set(bare.split(" ")[1::2]) <= {"*", "/"} and text[0] not in "-~":
        return text
    return f"({text})" if " " in bare or text[0] in "-~(" else text


class Expressions:
    """`lanes` is the C for how many lanes are live, which the printer of loops keeps up to date."""

    def __init__(
        self,
        lane_bits: int,
        size: Callable[[Size], str],
        buffer: Callable[[Buffer], str],
        has_atomics: bool,
        shuffles: bool,
        site: Callable[[int], str],
    ) -> None:
        self.size, self.buffer, self.has_atomics, self.site = size, buffer, has_atomics, site
        self.shuffles = shuffles
        self.width, self.mask = f"LANES{lane_bits}", f"i{lane_bits}v"
        self.lanes, self.at_edge = "1", "1"
        self.text: dict[Local, str] = {}  # a name, or the expression of a local used only once
        self.literals: dict[Local, str] = {}

    def type(self, dtype: DType) -> str:
        return self.mask if dtype == BOOL else vector_type(dtype)

    def expression(self, value: Expression, dtype: DType) -> str:
        vector = self.type(dtype)
        match value:
            case program.Literal(literal):
                return f"splat_{vector}({number(literal, dtype)})"
            case program.Position(start, step):
                position = self.size(start)
                return f"ramp_i64v({position}, {step})" if step else f"splat_i64v({position})"
            case program.Load(access):
                return self.load(access)
            case program.Inside(operand, bounds):
                return f"inside_{vector}({self.text[operand]}, {self._span(bounds, self.lanes)})"
            case program.ActiveLanes(operand, filler):
                return f"live_{vector}({self.text[operand]}, {self.lanes}, {number(filler, dtype)})"
            case program.Across(join, operand):
                return f"across_{vector}({join.name.upper()}, {self.text[operand]})"
            case program.Checked(operand, _, site, _, (figure, instance)):
                given = ", ".join(self.text[x] for x in (operand, figure, instance))
                return f"converged_i64v({given}, {self.lanes}, call, {self.site(site)})"
            case program.Checked(operand, size, site, counts_back):
                limits = f"{self.size(-size if counts_back else 0)}, {self.size(size)}"
                where = f"{self.lanes}, call, {self.site(site)}"
                return f"checked_i64v({self.text[operand]}, {limits}, {where})"
            case program.Operation():
                return self._operation(value, dtype)

    def element(self, access: Access) -> str:
        return f"{self.buffer(access.buffer)}[{self._offset(access)}]"

    def address(self, access: Access) -> str:
        is_start = access.offset == 0 and not access.shift
        return self.buffer(access.buffer) if is_start else f"&{self.element(access)}"

    def load(self, access: Access) -> str:
        text = self._load(access)
        return f"from_float16_bits({text})" if access.buffer.dtype == FLOAT16 else text

    def _load(self, access: Access) -> str:
        dtype = access.buffer.dtype
        kind = self._kind_in_memory(dtype)
        if access.bounds:
            array = f"{self.buffer(access.buffer)}, {self.size(access.buffer.count)}"
            place = f"{array}, {self._offset(access)}"
            span = self._span(access.bounds, self._count(access))
            return f"load_inside_{kind}({place}, {self.size(access.stride)}, {span})"
        if access.shift and access.shift_varies:
            return f"gather_{kind}({self._scattered(access)})"
        if access.stride == 0:
            element = f"-!!{self.element(access)}" if dtype == BOOL else self.element(access)
            return f"splat_{self.type(INT32 if _is_narrow(dtype) else dtype)}({element})"
        if self.shuffles and can_shuffle(access) and (name := SHUFFLED_LOADS.get(access.stride)):
            return f"{name}_{kind}({self.address(access)}, {self._count(access)})"
        return self._strided("load", access)

    def store(self, access: Access, value: Local, when: Local | None = None) -> str:
        text = (
            f"to_float16_bits({self.text[value]})" if value.dtype == FLOAT16 else self.text[value]
        )
        if when:
            kind = self._kind_in_memory(value.dtype)
            return f"scatter_{kind}({self._scattered(access)}, {self.text[when]}, {text})"
        if access.is_single:
            lane = f"{grouped(text)}[0]"
            return f"{self.element(access)} = {lane}{' & 1' if value.dtype == BOOL else ''}"
        return self._strided("store", access, text)

    def store_pair(self, a: program.Statement, b: program.Statement) -> str:
        """Two stores whose elements take turns in memory."""
        assert isinstance(a, program.Store) and isinstance(b, program.Store)
        first, second = (a, b) if b.access.offset - a.access.offset == 1 else (b, a)
        place = f"{self.address(first.access)}, {self._count(first.access)}"
        values = f"{self.text[first.value]}, {self.text[second.value]}"
        return f"store_pairs_{self.type(first.value.dtype)}({place}, {values})"

    def add_to(self, access: Access, value: Local, error: Access | None) -> str:
        vector, text = self.type(value.dtype), self.text[value]
        if access.shift and (access.shift_varies or access.stride == 0 or self.has_atomics):
            return f"scatter_add_{vector}({self._scattered(access)}, {text})"
        if access.is_single and error:
            places = f"{self.address(access)}, {self.address(error)}"
            return f"add_exactly_{vector}({places}, {grouped(text)}[0])"
        if access.is_single:
            return f"{self.element(access)} += {grouped(text)}[0]"
        if error:
            places = f"{self.address(access)}, {self.address(error)}, {self.size(access.stride)}"
            return f"add_lanes_exactly_{vector}({places}, {self._count(access)}, {text})"
        return self._strided("store", access, f"{self.load(access)} + {grouped(text)}")

    def _kind_in_memory(self, dtype: DType) -> str:
        """How the names of the templates that load and store it end."""
        if dtype == BOOL:
            return f"flags_{self.mask}"
        return scalar_type(dtype).removesuffix("_t") if _is_narrow(dtype) else self.type(dtype)

    def _strided(self, verb: str, access: Access, *values: str) -> str:
        dtype, stride = access.buffer.dtype, [self.size(access.stride)]
        kind = self._kind_in_memory(dtype)
        if dtype == BOOL:
            name = f"{verb}_{kind}"
        elif access.stride == 1:
            name, stride = f"{verb}_{kind}", []
        else:
            name = f"{verb}_strided_{kind}"
        return f"{name}({', '.join([self.address(access), *stride, self._count(access), *values])})"

    def _scattered(self, access: Access) -> str:
        assert access.shift
        start = self.address(access._replace(shift=None))
        return f"{start}, {self.size(access.stride)}, {self.text[access.shift]}, {self.lanes}"

    def _count(self, access: Access) -> str:
        return self.width if access.is_padded else self.lanes

    def _offset(self, access: Access) -> str:
        offset = self.size(access.offset)
        if not access.shift:
            return offset
        shift = f"{grouped(self.text[access.shift])}[0]"
        return shift if access.offset == 0 else f"{offset} + {shift}"

    def _span(self, bounds: tuple[Bound, ...], lanes: str) -> str:
        span = f"all_lanes({lanes}, {self.at_edge})"
        for position, length, along_lanes, _ in bounds:
            name = "lanes_within" if along_lanes else "if_within"
            span = f"{name}({span}, {self.size(position)}, {self.size(length)})"
        return f"rarely({span})" if any(bound.usual for bound in bounds) else span

    def _operation(self, operation: program.Operation, dtype: DType) -> str:
        op, operands, params = operation
        texts = [self.text[operand] for operand in operands]
        vector = self.type(operands[-1].dtype)
        mask = f"i{vector[1:]}"
        if op is ir.CAST:
            return self._cast(texts[0], operands[0].dtype, dtype)
        if op is ir.SELECT:
            return f"select_{vector}({_convert(texts[0], self.mask, mask)}, {texts[1]}, {texts[2]})"
        if isinstance(op, ir.WeightedSum):
            return _combination(texts, params.weights, dtype)
        if op is ir.MULADD:
            first = self.literals.get(operands[0], texts[0])
            texts[0] = first if params.sign > 0 else f"-{grouped(first)}"
        if "(" not in op.spelling:  # an operator, to which C lets one operand be a scalar
            numbers = [place for place, x in enumerate(operands) if x in self.literals]
            if numbers and len(operands) == 2:
                texts[numbers[0]] = self.literals[operands[numbers[0]]]
            symbol = op.spelling.strip("{01} ") if len(operands) == 2 else ""
            texts = [grouped(text, symbol) for text in texts]
        text = op.spelling.format(*texts, v=vector, **params._asdict())
        # A comparison's own type is not always the mask's, though it has the same lanes.
        return _convert(f"({mask})({text})", mask, self.mask) if op.result == BOOL else text

    def _cast(self, text: str, source: DType, dtype: DType) -> str:
        if dtype == BOOL:
            mask = f"i{self.type(source)[1:]}"
            return _convert(f"({mask})({grouped(text)} != 0)", mask, self.mask)
        if source == BOOL:
            vector = self.type(dtype)
            condition = _convert(text, self.mask, f"i{vector[1:]}")
            return f"select_{vector}({condition}, splat_{vector}(1), splat_{vector}(0))"
        if dtype == FLOAT16:  # straight from a float64, so that it is rounded only once
            real = self.type(source if source.kind == "f" else FLOAT32)
            rounded = f"round_to_float16_{real}({_convert(text, self.type(source), real)})"
            return _convert(rounded, real, self.type(dtype))
        text = _convert(text, self.type(source), self.type(dtype))
        return _wrapped(text, dtype) if _is_narrow(dtype) else text


def _wrapped(text: str, dtype: DType) -> str:
    limits = np.iinfo(dtype)
    if limits.min == 0:
        return f"{grouped(text)} & {limits.max}"
    return f"(({grouped(text)} + {-limits.min}) & {limits.max - limits.min}) - {-limits.min}"


def _convert(text: str, source: str, target: str) -> str:
    return text if source == target else f"to_{target}_from_{source}({text})"


def _combination(terms: list[str], weights: tuple[float, ...], dtype: DType) -> str:
    text = ""
    for weight, term in sorted(zip(weights, terms, strict=True), key=lambda pair: pair[0] < 0):
        factor = "" if abs(weight) == 1 else f"{number(abs(weight), dtype)} * "
        text += f" {'-' if weight < 0 else '+'} {factor}{grouped(term, '*' if factor else '+')}"
    return text[3:] if text.startswith(" +") else f"-{text[3:]}"
