"""What lowering decides differently for each kind of machine."""

from graphc.lower.machines.cpu import Cpu
from graphc.lower.machines.gpu import Gpu
from graphc.lower.machines.machine import Machine

GPU = Gpu()

__all__ = ["GPU", "Cpu", "Gpu", "Machine"]
