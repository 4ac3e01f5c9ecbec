"""Which arrays of a loop program are linear in some others, with no constant term.

If those others are sums over a batch, each such array is the sum of what parts of the batch would
give for it. The analysis ignores the order of statements, so it holds through any loop.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.loops import program
from graphc.loops.program import Buffer, Kernel, Local, RoutineCall, Statement

Value = Buffer | tuple[Kernel, Local]
Finite = dict[Local, program.Expression]  # the locals that surely are, and what gives them


class _Flow(NamedTuple):
    """What one statement gives a value. Each term is a product, and zero has no terms."""

    target: Value | None
    terms: list[list[Value]]
    others: list[Value]  # in which it is not linear


def written_by(kernel: Kernel) -> list[Buffer]:
    """By its own stages, and so without the results of its joins."""
    targets = (flow.target for flow in _flows(kernel))
    return list(dict.fromkeys(x for x in targets if isinstance(x, Buffer)))


def additive_buffers(kernels: Sequence[Kernel], sums: set[Buffer]) -> set[Buffer] | None:
    """The sums, and all that these kernels compute from them. None unless that is linear."""
    flows = [flow for kernel in kernels for flow in _flows(kernel)]
    flows += [_Flow(j.result, [], [j.partial]) for kernel in kernels for j in kernel.joins]
    reached, count = set[Value | None](sums), -1
    while count != len(reached):
        count = len(reached)
        reached |= {x.target for x in flows if not all(map(reached.isdisjoint, x.terms))}
    zeros = {x.target for x in flows} - {x.target for x in flows if x.terms or x.others}
    zeros = {x for x in zeros if not isinstance(x, Buffer)}  # an array may have started otherwise
    for target, terms, others in flows:
        if not reached.isdisjoint(others) or (others and not terms and target in reached):
            return None
        kept = (term for term in terms if zeros.isdisjoint(term))
        if target in reached and any(sum(x in reached for x in term) != 1 for term in kept):
            return None
    return {x for x in reached if isinstance(x, Buffer)}


def _flows(kernel: Kernel) -> Iterator[_Flow]:
    finite: Finite = {}
    for statement in (x for stage in kernel.all_stages for x in program.statements(stage.body)):
        if isinstance(statement, program.Let) and _is_finite(statement):
            finite[statement.local] = statement.expression
        shifts = [access.shift for access in program.accesses(statement) if access.shift]
        conditions = filter(None, [*shifts, getattr(statement, "when", None)])
        yield _Flow(None, [], [(kernel, x) for x in conditions])
        yield from _flows_of(statement, kernel, finite)


def _is_finite(let: program.Let) -> bool:
    match let.expression:
        case program.Operation(op, operands):
            is_count = op is ir.CAST and operands[0].dtype.kind != "f"
            return not let.is_mutable and (is_count or op is ir.FINITE_PART)
        case program.Literal(value):
            return not let.is_mutable and math.isfinite(value)
    return False


def _flows_of(statement: Statement, kernel: Kernel, finite: Finite) -> Iterator[_Flow]:
    match statement:
        case program.Let(local, expression) | program.Assign(local, expression):
            target = kernel, local
            if isinstance(expression, program.Load):
                yield _Flow(target, [[expression.access.buffer]], [])
                return
            terms = _terms(expression, finite)
            linear = [x for term in terms for x in term]
            read = program.locals_read(statement)
            others = [x for x in read if x not in linear] + _condition(expression)
            products: list[list[Value]] = [[(kernel, x) for x in term] for term in terms]
            yield _Flow(target, products, [(kernel, x) for x in others])
        case program.Store(access, value):
            yield _Flow(access.buffer, [[(kernel, value)]], [])
        case program.AddTo(access, value, error):
            for each in filter(None, (access, error)):
                yield _Flow(each.buffer, [[(kernel, value)]], [])
        case RoutineCall():
            yield from _flows_of_call(statement)


def _terms(expression: program.Expression, finite: Finite) -> list[list[Local]]:
    """A term without factors stands for anything that is not known to be linear. A factor from the
    user's data might be infinite, which would turn a tile's share of zero into NaN. Multiply-adds
    come only from derivatives, where that is no worse."""
    match expression:
        case program.Literal(value):
            return [[]] if value else []
        case program.Operation(ir.ADD | ir.SUBTRACT | ir.NEGATIVE | ir.COMBINATION, operands):
            return [[x] for x in operands]
        case program.Operation(ir.MULTIPLY, operands) if finite.keys() & operands:
            return [list(operands)]
        case program.Operation(ir.DIVIDE, (a, b)) if _is_nonzero(finite.get(b)):
            return [[a]]
        case program.Operation(ir.MULADD, (a, b, c)):
            return [[a, b], [c]]
        case program.Operation(ir.SELECT, (_, a, b)):
            return [[a], [b]]
        case program.Inside(operand) | program.Across(ir.ADD, operand):
            return [[operand]]
        case program.ActiveLanes(operand, 0):
            return [[operand]]
    return [[]]


def _is_nonzero(expression: program.Expression | None) -> bool:
    return isinstance(expression, program.Literal) and expression.value != 0


def _condition(expression: program.Expression) -> list[Local]:
    is_select = isinstance(expression, program.Operation) and expression.op is ir.SELECT
    return [expression.operands[0]] if is_select else []  # type: ignore[union-attr]


def _flows_of_call(call: RoutineCall) -> Iterator[_Flow]:
    arrays: list[Value] = [access.buffer for access in program.accesses(call)]
    if call.routine == "start_add":
        yield _Flow(arrays[0], [], [])
    elif call.routine == "copy_matrix":
        yield _Flow(arrays[0], [arrays[1:]], [])
    else:  # only a product says which arrays it writes
        results = call.arguments.get("c")
        written = [x.buffer for x in results] if isinstance(results, list) else arrays
        yield from (_Flow(x, [[]], arrays) for x in written)
