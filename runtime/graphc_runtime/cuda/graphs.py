"""Straight commands, replayed as CUDA graphs: one call of the driver for many kernels.

A graph is built node by node. Capturing a stream would be shorter, but while that lasts, no other
thread of the process can wait for the device. Its nodes are all kernels, which hold their
parameters as plain bytes, so a graph is right for exactly the words that it was last set to.
"""

import ctypes
from collections.abc import Iterator

from graphc_runtime.cuda import driver
from graphc_runtime.cuda.device import Device
from graphc_runtime.cuda.launches import Command, Kernel, Progress, Words

FEWEST_NODES, MOST_NODES = 3, 4096
_MOST_GRAPHS = 4  # the addresses that the pool gives a loop of calls recur with a short period


class _NodeParameters(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2"""

    _fields_ = (
        ("func", ctypes.c_void_p),
        *((f"{of}Dim{axis}", ctypes.c_uint) for of in ("grid", "block") for axis in "XYZ"),
        ("sharedMemBytes", ctypes.c_uint),
        *((name, ctypes.c_void_p) for name in ("kernelParams", "extra", "kern", "ctx")),
    )


class Replay(Command):
    """Keeps a graph for each of the latest few sets of words, and resets the oldest for another."""

    def __init__(self, command: Command, device: Device, changing: int) -> None:
        """Of the words, only the first `changing` differ between calls."""
        self._command, self._device, self._changing = command, device, changing
        self.launches = self._count = command.launches or 0
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self._stream, self._launch = ctypes.c_void_p(device.stream), driver.library().cuGraphLaunch

    def kernels(self, words: Words) -> Iterator[Kernel]:
        return self._command.kernels(words)

    def queue(self, progress: Progress) -> None:
        if not progress.replays:
            return self._command.queue(progress)
        key = tuple(progress.words[: self._changing])
        graph = self._graphs.pop(key) if key in self._graphs else self._set(progress.words.copy())
        self._graphs[key] = graph  # as the latest
        if status := self._launch(graph.executable, self._stream):
            raise driver.failure("cuGraphLaunch", status)
        progress.launches += self._count

    def _set(self, words: Words) -> "_Graph":
        launches = [(kernel, kernel.parameters(words)) for kernel in self.kernels(words)]
        if len(self._graphs) < _MOST_GRAPHS:
            return _Graph(self._device, launches)
        graph = self._graphs.pop(next(iter(self._graphs)))  # so that one half set is never found
        graph.reset(launches)
        return graph


class _Graph:
    """A chain of kernels."""

    def __init__(self, device: Device, launches: list[tuple[Kernel, tuple[int, ...]]]) -> None:
        self._launches = launches
        self._nodes: list[ctypes.c_void_p] = []
        graph = driver.handle("cuGraphCreate", 0)
        device.destroy_after(self, "cuGraphDestroy", graph)  # `reset` needs its nodes
        for launch in launches:
            before = [ctypes.byref(node) for node in self._nodes[-1:]]
            edges = before[0] if before else None, ctypes.c_size_t(len(before))
            node = driver.handle("cuGraphAddKernelNode_v2", graph, *edges, _described(*launch))
            self._nodes.append(node)
        self.executable = driver.handle("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
        device.destroy_after(self, "cuGraphExecDestroy", self.executable)

    def reset(self, launches: list[tuple[Kernel, tuple[int, ...]]]) -> None:
        """The launches of the graph that are already queued keep their parameters."""
        for node, old, new in zip(self._nodes, self._launches, launches, strict=True):
            if new != old:
                name = "cuGraphExecKernelNodeSetParams_v2"
                driver.call(name, self.executable, node, _described(*new))
        self._launches = launches


def _described(kernel: Kernel, parameters: tuple[int, ...]) -> object:
    kernel.pack(parameters)
    return ctypes.byref(_NodeParameters(*kernel.shape, None, ctypes.addressof(kernel.extra)))
