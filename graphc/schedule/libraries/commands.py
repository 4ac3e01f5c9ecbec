"""The commands that do one computation with a library: its calls, and small kernels around them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from graphc.loops import program
from graphc.loops.program import FIRST, ROWS, Access, Buffer, Item, Kernel, LibraryCall, Space
from graphc.schedule.computations import Computation
from graphc.schedule.machines.machine import TileShape
from graphc.schedule.regions import Region
from graphc.schedule.stages.context import KernelContext
from graphc.schedule.tiles import Location, Tiles
from graphc_runtime.dtypes import DType
from graphc_runtime.sizes import Shape, Size, names, product, substitute

THREADS, TILE = 256, 1024  # of a small kernel


class Commands:
    def __init__(
        self, comp: Computation, region: Region, context: KernelContext, depth: int
    ) -> None:
        self.comp, self.context, self._region, self._depth = comp, context, region, depth
        self.tiles = Tiles(None, TileShape(1, 1), False, context.buffers.buffer, context.exchanged)
        self.title = ""  # of the library
        self.items: list[Item] = []

    @property
    def dtype(self) -> DType:
        return self.comp.written[0].dtype

    @property
    def _name(self) -> str:
        return self.context.buffers.name(self.comp.written[0])

    @property
    def library(self) -> str:
        return self.title.lower()

    @property
    def are_usable(self) -> bool:
        calls = [x for x in self.items if isinstance(x, LibraryCall)]
        return bool(calls) and all(self._can_point_at(x) for call in calls for x in call.arrays)

    def report_over(self, domain: Shape) -> None:
        """Reports count what a kernel moves over its computation's domain, which a call lacks."""
        region, groups = self._region, list(self._region.groups)
        groups[region.number] = [replace(self.comp, domain=domain)]
        self._region = region._replace(groups=groups)

    def temporary(self, role: str, shape: Shape, dtype: DType | None = None) -> Access:
        return Access(Buffer(f"{self._name}_{role}", dtype or self.dtype, shape, Space.TEMPORARY))

    def call(self, routine: str, numbers: Sequence[Size], *arrays: Access) -> None:
        self.items.append(LibraryCall(routine, self.dtype, list(numbers), list(arrays)))

    def launch(
        self, what: str, routine: str, count: Size, *arguments: Size | Access, tile: int = TILE
    ) -> Kernel:
        """A routine of `libraries.h`, on `count` elements."""
        named = {f"argument{i}": x for i, x in enumerate((FIRST, ROWS, *arguments))}
        call = program.RoutineCall(routine, self.dtype, {**named})
        kernel = Kernel(f"{what} of {self._name}, for {self.title}", count, tile, False, THREADS)
        kernel.stages.append(program.Stage(routine.replace("_", " ").capitalize(), [call]))
        kernel.tasks = (count + tile - 1) // tile
        kernel.depth, kernel.region = self._depth, self._region
        self.items.append(kernel)
        return kernel

    def as_one_axis(
        self, axes: Sequence[int], locations: Sequence[Location]
    ) -> tuple[Size, list[Size]] | None:
        """The length of some axes of the domain and each array's stride along them, if each of
        them continues the next."""
        domain = self.comp.domain
        axes = [axis for axis in axes if domain[axis] != 1]
        for (outer, inner), x in itertools.product(itertools.pairwise(axes), locations):
            if x.strides[outer] != x.strides[inner] * domain[inner]:
                return None
        strides = [x.strides[axes[-1]] if axes else 0 for x in locations]
        return product(domain[axis] for axis in axes), strides

    def _can_point_at(self, access: Access) -> bool:
        """The host knows an address that is affine in the innermost loop's step and slot."""
        counters = program.counter(self._depth - 1), program.slot(self._depth - 1)
        at_rest = {name: 0 for x in counters for name in names(x)}
        first = substitute(access.offset, at_rest)
        moves = (substitute(access.offset, at_rest | {name: 1}) - first for name in at_rest)
        is_affine = access.offset == first + sum(
            x * y for x, y in zip(counters, moves, strict=True)
        )
        return is_affine and not any(isinstance(x, program.OwnName) for x in names(first))
