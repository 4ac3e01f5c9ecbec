"""What lowering decides differently for each kind of machine."""

from graphc.schedule.machines.cpu import Cpu
from graphc.schedule.machines.gpu import Gpu
from graphc.schedule.machines.machine import Machine

GPU = Gpu()

__all__ = ["GPU", "Cpu", "Gpu", "Machine"]
