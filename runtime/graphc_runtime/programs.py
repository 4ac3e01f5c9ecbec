"""A program for each target, as data that can go to another process and load itself there."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from graphc_runtime import native, openblas
from graphc_runtime.cuda import driver
from graphc_runtime.cuda.plan import Plan
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import CompilerError, DeviceError
from graphc_runtime.executable import Executable, Needs
from graphc_runtime.fast_path import FastPath, always_miss
from graphc_runtime.signature import CheckSite, Signature
from graphc_runtime.toolchain.code import Code

if TYPE_CHECKING:
    from graphc_runtime.cuda.executable import CudaExecutable

USUAL_ARCHITECTURE = "sm_90"


@dataclass(eq=False)
class _Program:
    signature: Signature
    constants: Sequence[Data]
    check_sites: Sequence[CheckSite]

    @functools.cached_property
    def _prints(self: Any) -> bool:
        """Whether it may write to standard output, which only the slow path flushes."""
        return "printf(" in self.source

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what is loaded. That waits for a call, whose errors reach the caller."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self) if each.init)


@dataclass(eq=False)
class CProgram(_Program):
    """One library, and the bridge that calls it."""

    needs: Needs
    kernels: int
    code: Code
    bridge: Code
    _executable: Executable | None = field(default=None, init=False)

    @property
    def source(self) -> str:
        return self.code.source

    def load(self) -> Executable:
        if self._executable is None:
            with self.bridge.loading() as bridge, self.code.loading() as library:
                if self.needs.uses_blas:
                    openblas.load()  # loaded while the compiler runs
                parts = bridge(), library(), self.constants, self.check_sites, self.needs
            self._executable = Executable(self.signature, *parts)
        return self._executable

    def bind(self, leaves: Sequence[Any]) -> tuple[list[Data], dict[str, int]]:
        return self.signature.bind(leaves)

    def run(self, arrays: list[Data], sizes: dict[str, int]) -> list[Data]:
        with native.flushing() if self._prints else contextlib.nullcontext():
            return self.load().run(arrays, sizes)

    def fast_path(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> FastPath:
        return always_miss if self._prints else self.load().fast_path(leaf_types, sizes)

    def workspace_bytes(self, sizes: dict[str, int]) -> int:
        return self.needs.workspace_bytes(sizes)

    def to_save(self) -> Self:
        if not self.code.binary():
            with contextlib.suppress(CompilerError):  # whoever loads it can build it
                self.load()
        return self


@dataclass(eq=False)
class CudaProgram(_Program):
    """A list of launches, and a cubin for each architecture that it has met."""

    plan: Plan
    source: str
    device: int | None
    cubins: dict[str, bytes] = field(default_factory=dict)
    _executable: "CudaExecutable | None" = field(default=None, init=False)

    @property
    def kernels(self) -> int:
        return sum(2 if launch.join else 1 for launch in self.plan.launches)

    def load(self) -> "CudaExecutable":
        """This needs nothing of CUDA yet: the arguments of a call may choose the device."""
        if self._executable is None:
            from graphc_runtime.cuda.executable import CudaExecutable

            build = functools.partial(_cubin, self.source, self.cubins)  # no cycle to wait for
            parts = self.signature, self.plan, self.constants, self.check_sites
            self._executable = CudaExecutable(*parts, build, self.device)
        return self._executable

    def architecture(self) -> str:
        """That of the device that it last ran on or would run on, or else the usual one."""
        try:
            return driver.architecture(self.load().latest_device)
        except DeviceError:
            return USUAL_ARCHITECTURE

    def bind(self, leaves: Sequence[Any]) -> tuple[list[Any], dict[str, int]]:
        return self.load().bind(leaves)

    def run(self, arrays: list[Any], sizes: dict[str, int]) -> list[Any]:
        if not self._prints:
            return self.load().run(arrays, sizes)
        with native.flushing():
            results = self.load().run(arrays, sizes)
            self.load().wait()  # the driver prints only then
            return results

    def fast_path(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> FastPath:
        return always_miss if self._prints else self.load().fast_path(leaf_types, sizes)

    def workspace_bytes(self, sizes: dict[str, int]) -> int:
        return self.load().workspace_bytes(sizes)

    def launches(self) -> int | None:
        return self.load().launches()

    def to_save(self) -> Self:
        if not self.cubins:
            with contextlib.suppress(CompilerError):  # whoever loads it can build it
                _cubin(self.source, self.cubins, self.architecture())
        return self


Program: TypeAlias = CProgram | CudaProgram


def _cubin(source: str, cubins: dict[str, bytes], architecture: str) -> bytes:
    if architecture not in cubins:
        from graphc_runtime.toolchain import nvcc

        cubins[architecture] = nvcc.build(source, architecture).image
    return cubins[architecture]
