"""What every target offers: running a graph, and what the reports ask of it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from graphc_runtime.dtypes import Data
from graphc_runtime.function import Runner

if TYPE_CHECKING:  # so that `import graphc` does not wait for the back end
    from graphc.loops import program as loops
    from graphc.report.subject import Device

# Runs once on bound arguments. Each kernel's row of the result starts with its seconds and runs.
Timer = Callable[[list[Any], dict[str, int]], Data]


class Target(Runner, Protocol):
    @property
    def program(self) -> "loops.Program | None": ...

    def device(self) -> "Device | None": ...

    def timer(self) -> Timer: ...

    def flushed_timer(self) -> Callable[[], Timer] | None:
        """What builds one that flushes subnormals, if they may be costing time.

        Then the third column of `timer` tells which kernels met some on the calling thread.
        """
