"""The CUDA target. Making one needs nothing of CUDA: it is built when a device first runs it."""

from graphc.codegen.cuda import cuda_source, launch_plan
from graphc.ir import Node
from graphc.lower.machines import GPU
from graphc.lower.pipeline import lower
from graphc.report.explain import explain_graph, explain_launches
from graphc_runtime.cuda import driver
from graphc_runtime.cuda.executable import CudaExecutable
from graphc_runtime.errors import CompilerError, DeviceError
from graphc_runtime.signature import Signature
from graphc_runtime.toolchain import nvcc

USUAL_ARCHITECTURE = "sm_90"


class CudaTarget:
    """One cubin, built by nvcc, and a list of launches."""

    def __init__(
        self,
        inputs: list[Node],
        outputs: list[Node],
        signature: Signature,
        device: int | None = None,
    ) -> None:
        self.outputs = outputs
        self.program = program = lower(inputs, outputs, signature, GPU)
        self.source = source = cuda_source(program)
        self.plan = launch_plan(program)
        self.kernels = sum(2 if launch.join else 1 for launch in self.plan.launches)
        self._executable = executable = CudaExecutable(
            signature,
            self.plan,
            program.constants,
            program.check_sites,
            lambda architecture: nvcc.build(source, architecture).image,
            device,
        )
        self.bind, self.run, self.shortcut = executable.bind, executable.run, executable.shortcut
        self.workspace_bytes = executable.workspace_bytes

    def explain(self) -> str:
        try:
            architecture = driver.architecture(self._executable.latest_device)
        except DeviceError:
            architecture = USUAL_ARCHITECTURE
        try:
            usage, note = nvcc.build(self.source, architecture).usage, f"Built for {architecture}"
        except CompilerError as error:
            usage, note = {}, f"Registers and spills are not known without nvcc: {error.message}"
        return "\n\n".join([explain_graph(self.outputs), explain_launches(self.plan, usage), note])
