"""Loop nests: computations of one domain in one set of loops, with as many outputs as they have.

Sums stay about as accurate as pairwise ones: no accumulator takes more than `RUN` plain additions
before it is added to another by a compensated sum.
"""

import math

from graphc import ir
from graphc.ir import Kind
from graphc.loops import program
from graphc.loops.program import (
    Access,
    Across,
    ActiveLanes,
    AddTo,
    Assign,
    Buffer,
    Let,
    Literal,
    Load,
    Local,
    Loop,
    Operation,
    Role,
    Space,
    Stage,
    Statement,
    Store,
    own,
)
from graphc.schedule.computations import Computation
from graphc.schedule.machines.machine import NestFacts
from graphc.schedule.stages.blocking import blocked
from graphc.schedule.stages.context import KernelBuilder, fill, over_buffers, scratch_like
from graphc.schedule.stages.loop_order import LoopOrder, choose_order, sets_flags
from graphc.schedule.stages.skipping import skipping
from graphc.schedule.stages.values import Values, loop_variable
from graphc.schedule.views import Element, each
from graphc_runtime.sizes import product

RUN = 64
RUNS_BYTES = 12 << 10  # of scratch, for the totals of all warps of a block


def nest(comps: list[Computation], builder: KernelBuilder, description: str) -> list[Stage]:
    return _Nest(choose_order(comps, builder), builder).stages(description)


class _Nest:
    def __init__(self, order: LoopOrder, builder: KernelBuilder) -> None:
        self.order, self.builder, self.tiles = order, builder, builder.tiles
        self.comps, self.lane, self.inner = order.comps, order.lane, order.inner
        self.first = first = order.comps[0]
        self.outer = [a for a in range(len(first.domain)) if a not in (self.lane, self.inner)]
        self.values = Values(
            first, self.lane, self.lane if self.inner is None else self.inner, builder
        )
        self.sharing = builder.context.machine.lanes(self._facts(), builder.kernel.threads)
        self.is_blocked = any(map(self._needs_blocks, self.comps))
        self.held = self._held_axes()
        self.before: list[Statement] = []  # the whole nest
        self.after: list[Statement] = []
        self.start: list[Statement] = []  # each run of the lanes' loop
        self.joined: list[Statement] = []
        self.end: list[Statement] = []
        self.past_inner: list[Statement] = []  # each run of the loop inside that one
        self.copies: list[Computation] = []  # of totals that were formed in scratch

    def stages(self, description: str) -> list[Stage]:
        builders = {
            Kind.MAP: self._map,
            Kind.COPY: self._copy,
            Kind.REDUCE: self._reduce,
            Kind.SCATTER: self._scatter,
            Kind.UPDATE: self._update,
            Kind.RECURRENCE: self._recurrence,
        }
        for comp in self.comps:
            builders[comp.kind](comp)
        loops = [*self.values.first, *self._loops()]
        loops = skipping(loops, self.comps, self.values, self.builder)
        if self.builder.kernel.threads == 1:
            loops = blocked(loops, self.values.fresh)
        body = [*self.before, *loops, *self.after]
        stage = Stage(
            description, body, self.order.lane_bits, self.sharing.width, self.sharing.group
        )
        copies = (nest([copy], self.builder, "Store the total") for copy in self.copies)
        return [stage, *(stage for stages in copies for stage in stages)]

    def _facts(self) -> NestFacts:
        # A scatter's additions are atomic wherever a task has several threads.
        summed = {a for comp in self.comps if comp.kind is Kind.REDUCE for a in comp.summed_axes}
        summed -= {self.first.row} if self._has_room_for_runs() else set()
        summed |= self.order.serial
        return NestFacts(
            length=1 if self.lane is None else self.tiles.longest(self.first, self.lane),
            lane_bits=self.order.lane_bits,
            cost=sum(comp.cost for comp in self.comps),
            is_contiguous=self.order.is_contiguous,
            independent={
                a: self.tiles.longest(self.first, a) for a in self.outer if a not in summed
            },
        )

    def _has_room_for_runs(self) -> bool:
        """Whether each warp can sum its own rows, and so need not wait for the others."""
        sums = [x for x in self.comps if x.kind is Kind.REDUCE and x.row in x.summed_axes]
        size = sum(product(x.node.shape) * x.node.dtype.itemsize for x in sums)
        fits = isinstance(size, int) and size * self.builder.kernel.threads // 32 <= RUNS_BYTES
        return self.builder.kernel.threads > 1 and fits and all(map(_is_rounded_sum, sums))

    def _loops(self) -> list[Statement]:
        body = self.values.body
        if self.inner is not None:
            body = self._with_inner(self.inner, body)
        elif self.lane is None:
            body = _once([*self.values.invariant, *body])
        else:
            body = [*self.values.invariant, *self._lanes_if_active(body)]
        if self.held:
            body = [*self.start, *self._around(self.held, body), *self.joined, *_once(self.end)]
        return self._around([axis for axis in self.outer if axis not in self.held], body)

    def _lanes_if_active(self, body: list[Statement]) -> list[Statement]:
        """If it only makes stores under one mask that is the same all along, one test serves."""
        tests = [x for x in body if isinstance(x, Loop) and x.role is Role.IF_ANY]
        fixed = {x.local for x in self.values.invariant if isinstance(x, Let)}
        is_shared = len({x.when for x in tests}) == 1 and tests[0].when in fixed
        has_checks = any(isinstance(getattr(x, "expression", None), program.Checked) for x in body)
        if not is_shared or has_checks or len(tests) < len(self.comps):
            return self._lanes(body)
        plain = [y for x in body for y in (x.body if isinstance(x, Loop) else [x])]
        return [tests[0]._replace(body=self._lanes(plain))]

    def _held_axes(self) -> list[int]:
        """The innermost of the outer loops, through which sums across the lanes can stay in their
        registers."""
        sums = [
            x.summed_axes
            for x in self.comps
            if x.kind is Kind.REDUCE and self.lane in x.summed_axes
        ]
        if self.lane is None or not sums or self.is_blocked:
            return []
        held, count = list[int](), self.tiles.longest(self.first, self.lane)
        for axis in reversed(self.outer):
            count *= self.tiles.longest(self.first, axis)
            is_known = axis == self.first.row or isinstance(self.first.domain[axis], int)
            if not is_known or count > 2 * self.sharing.run or not all(axis in own for own in sums):
                break
            held.insert(0, axis)
        return (
            held
            if self.lane == self.first.row or isinstance(self.first.domain[self.lane], int)
            else []
        )

    def _around(self, axes: list[int], body: list[Statement]) -> list[Statement]:
        for axis in reversed(axes):
            extent = self.tiles.extent(self.first, axis)
            role = Role.PARALLEL if axis == self.sharing.spread else Role.SERIAL
            if extent != 1 or role is Role.PARALLEL:
                body = [Loop(loop_variable(self.first, axis), 0, (extent,), role, body)]
        return body

    def _lanes(self, body: list[Statement]) -> list[Statement]:
        if self.lane is None:
            return _once(body)
        variable, extent = (
            loop_variable(self.first, self.lane),
            self.tiles.extent(self.first, self.lane),
        )
        role = (
            Role.EXACT_LANES
            if any(map(_needs_exact_lanes, program.statements(body)))
            else Role.LANES
        )
        end = [*self.joined, *_once(self.end)]
        if self.held:
            return [Loop(variable, 0, (extent,), role, body)]
        if not self.is_blocked:
            return [*self.start, Loop(variable, 0, (extent,), role, body), *end]
        block, length = own("block"), self.sharing.run
        run = [*self.start, Loop(variable, block, (block + length, extent), role, body), *end]
        return [Loop(block, 0, (extent,), Role.SERIAL, run, length)]

    def _with_inner(self, axis: int, body: list[Statement]) -> list[Statement]:
        variable, extent = loop_variable(self.first, axis), self.first.domain[axis]
        block, turns = own("turns"), self.order.turns
        loop = Loop(variable, 0, (extent,), Role.SERIAL, body)
        if self.first.kind is Kind.RECURRENCE:
            loop = loop._replace(step=-1 if self.first.node.params.backward else 1)
        elif extent == turns:
            loop = loop._replace(role=Role.SHORT)
        else:
            stops = (
                (block + turns,) if extent // turns * turns == extent else (block + turns, extent)
            )
            loop = Loop(variable, block, stops, Role.SHORT, body)
        lanes = self._lanes([*self.values.invariant, loop, *self.past_inner])
        return lanes if loop.start == 0 else [Loop(block, 0, (extent,), Role.SERIAL, lanes, turns)]

    def _map(self, comp: Computation) -> None:
        value = self.values.registers[comp.node] = self.values.compute(comp.target)
        if comp.node in self.builder.needs_memory:
            self.values.body.append(Store(self._target(comp), value))

    def _copy(self, comp: Computation) -> None:
        value = self.values.of(comp.operands[0])
        self.values.body.append(Store(self._target(comp), value))

    def _recurrence(self, comp: Computation) -> None:
        values, carry = self.values, self.values.fresh(comp.node.dtype)
        values.invariant.append(Let(carry, Literal(comp.node.params.first), is_mutable=True))
        a, b = map(values.of, comp.operands)
        values.body.append(Store(self._target(comp), carry))
        product = values.apply(ir.MULTIPLY, a, carry)
        values.body.append(Assign(carry, Operation(ir.ADD, (product, b))))

    def _scatter(self, comp: Computation) -> None:
        if comp.row in comp.summed_axes and self.builder.context.machine.has_atomics:
            location = self.tiles.locate(comp.target, comp)
            self.builder.kernel.cleared.append(location.buffer)
        else:
            location = self.tiles.locate(comp.target, comp, self._accumulator(comp))
        count = len(comp.operands) // comp.terms
        for start in range(0, len(comp.operands), count):
            value, *indices = comp.operands[start : start + count]
            access = self.values.indexed(location, indices)
            self.values.body.append(AddTo(access, self.values.of(value)))

    def _update(self, comp: Computation) -> None:
        (value, active, *indices), values = comp.operands, self.values
        location = self.tiles.locate(comp.target, comp)
        access = values.indexed(location, indices) if indices else values.access(location)
        if sets_flags(comp):
            values.body.append(Store(access, values.of(value), values.of(value)))
        elif comp.node.params.adds:
            values.body.append(AddTo(access, values.of(value)))
        elif indices and (access.shift_varies or not ir.uniform_value(active.node)):
            store = Store(access, values.of(value), values.of(active))
            is_plain = ir.uniform_value(active.node) or self.builder.context.machine.has_atomics
            values.body.append(store if is_plain else self._if_active(store))
        else:
            values.body.append(Store(access, values.of(value)))

    def _if_active(self, store: Store) -> Statement:
        """A masked store that costs little if no lane is active, or if they share an index."""
        access, new, when = store
        body: list[Statement] = [store]
        if when and not access.shift_varies and access.stride == 1:
            old, chosen = self.values.fresh(new.dtype), self.values.fresh(new.dtype)
            choice = Operation(ir.SELECT, (when, new, old))
            body = [Let(old, Load(access)), Let(chosen, choice), Store(access, chosen)]
        return Loop(own("once"), 0, (1,), Role.IF_ANY, body, when=when)

    def _reduce(self, comp: Computation) -> None:
        value = self.values.of(comp.operands[0])
        is_across = self.lane in comp.summed_axes
        if is_across:
            value = self._across_lanes(comp, value)
        code = self.end if is_across else self.values.body
        if is_jammed := not is_across and self.inner in comp.summed_axes:
            value, code = self._in_register(comp, value), self.past_inner
        additions = self._additions(comp)
        if (is_across or is_jammed) and additions == 1 and comp.row not in comp.summed_axes:
            code.append(Store(self._target(comp)._replace(is_single=is_across), value))
            return
        total, error = self._totals(comp, additions, is_across)
        access = self._target(comp, total)._replace(is_single=is_across)
        if self._has_runs(comp):
            own_run = program.THREAD // self.sharing.group * product(comp.node.shape)
            access = access._replace(offset=access.offset + own_run)
        join = _reduction(comp).join
        if join is ir.ADD:
            code.append(AddTo(access, value, access._replace(buffer=error) if error else None))
        else:
            old, new = self.values.fresh(value.dtype), self.values.fresh(value.dtype)
            code += [Let(old, Load(access)), Let(new, Operation(join, (old, value)))]
            code.append(Store(access, new))

    def _in_register(self, comp: Computation, value: Local) -> Local:
        """Accumulate while the innermost loop runs."""
        reduction, register = _reduction(comp), self.values.fresh(value.dtype)
        self.values.invariant.append(Let(register, Literal(reduction.start(value.dtype)), True))
        self.values.body.append(Assign(register, Operation(reduction.join, (register, value))))
        return register

    def _across_lanes(self, comp: Computation, value: Local) -> Local:
        """Accumulate in a register while the lanes' loop runs; give the join of its lanes."""
        reduction = _reduction(comp)
        start = reduction.start(value.dtype)
        register, live, total = (self.values.fresh(value.dtype) for _ in range(3))
        self.start.append(Let(register, Literal(start), is_mutable=True))
        self.values.body.append(Let(live, ActiveLanes(value, start)))
        self.values.body.append(Assign(register, Operation(reduction.join, (register, live))))
        self.joined.append(Let(total, Across(reduction.join, register)))
        return total

    def _totals(
        self, comp: Computation, additions: float, is_across: bool
    ) -> tuple[Buffer, Buffer | None]:
        """The buffer to add to, and the one for its rounding errors if it needs one."""
        is_rounded = _is_rounded_sum(comp)
        if comp.row not in comp.summed_axes:
            total = self._accumulator(comp)
            if not is_rounded or additions <= RUN:
                return total, None
            error = scratch_like(total, "error")
            self.before.append(fill(error))
            self.after.append(over_buffers("settle", total, error))
            return total, error
        join = self.builder.partial(comp, keeps_error=is_rounded)
        if self._has_runs(comp):
            return self._runs(join, additions)
        if join.error is None or is_across or not 4 < additions <= RUN:
            return join.partial, join.error
        run = scratch_like(join.partial, "run")
        self.before.append(fill(run))
        self.after.append(over_buffers("add_run", join.partial, join.error, run))
        return run, None

    def _has_runs(self, comp: Computation) -> bool:
        return comp.row in comp.summed_axes and comp.row == self.sharing.spread

    def _runs(self, join: program.Join, additions: float) -> tuple[Buffer, Buffer | None]:
        """A total for each group of threads, and one for its errors."""
        assert join.error
        groups, partial = self.builder.kernel.threads // self.sharing.group, join.partial
        runs = Buffer(
            f"{partial.name}_runs", partial.dtype, (groups, *partial.shape), Space.SCRATCH
        )
        errors = scratch_like(runs, "error") if additions > RUN * groups else None
        self.before += map(fill, filter(None, (runs, errors)))
        self.after += [over_buffers("settle", runs, errors)] if errors else []
        fold = over_buffers("fold_runs", partial, join.error, runs)
        self.after.append(fold._replace(arguments=fold.arguments | {"groups": groups}))
        return runs, errors

    def _accumulator(self, comp: Computation) -> Buffer:
        """A dense buffer, set to the start of the reduction, that will reach the computation's
        target."""
        if comp.row in comp.summed_axes:
            return self.builder.partial(comp).partial
        if comp.node in self.tiles.scratch:
            buffer = self.tiles.scratch[comp.node][0]
        else:
            stand_in = Element(ir.variable_like(comp.node, "total"), comp.target.at)
            name = self.builder.context.buffers.name(comp.node)
            if comp.node in self.tiles.exchanged:
                self.tiles.exchanged.add(stand_in.node)
            buffer = self.tiles.keep_in_scratch(stand_in, comp, f"{name}_total")
            self.builder.context.stored.add(stand_in.node)
            copy = Computation(Kind.COPY, comp.node.shape, each(comp.node), [each(stand_in.node)])
            copy.reads, copy.lane_bits = copy.operands, 8 * comp.node.dtype.itemsize
            copy.row = None if comp.row is None else comp.target.at.index(ir.along(comp.row))
            self.copies.append(copy)
        self.before.append(fill(buffer, _reduction(comp)))
        return buffer

    def _additions(self, comp: Computation) -> float:
        """How many times one pass through the nest adds to each element of a reduction."""
        count = 1.0
        for axis in comp.summed_axes:
            is_known = axis == comp.row or isinstance(comp.domain[axis], int)
            length = self.tiles.longest(comp, axis) if is_known else math.inf
            if axis == self.lane:
                length = (
                    (length + self.sharing.run - 1) / self.sharing.run if self.is_blocked else 1
                )
            elif axis in self.held and self.lane in comp.summed_axes:
                length = 1
            elif axis == self.inner:
                length = -(-length // self.order.turns) if is_known else length
            count *= length
        return count

    def _needs_blocks(self, comp: Computation) -> bool:
        if self.lane not in comp.summed_axes or self.lane == comp.row or not _is_rounded_sum(comp):
            return False
        return self.lane is not None and self.tiles.longest(comp, self.lane) > self.sharing.run

    def _target(self, comp: Computation, buffer: Buffer | None = None) -> Access:
        return self.values.access(self.tiles.locate(comp.target, comp, buffer))


def _once(body: list[Statement]) -> list[Statement]:
    return [Loop(own("once"), 0, (1,), Role.ONCE, body)] if body else []


def _reduction(comp: Computation) -> ir.Reduction:
    return comp.node.op if isinstance(comp.node.op, ir.Reduction) else ir.SUM


def _is_rounded_sum(comp: Computation) -> bool:
    return comp.node.op is ir.SUM and comp.node.dtype.kind == "f"


def _needs_exact_lanes(statement: Statement) -> bool:
    return any(bound.along_lanes for bound in program.bounds_of(statement)) or any(
        not access.is_padded and (access.stride != 0 or access.shift is not None)
        for access in program.accesses(statement)
    )
