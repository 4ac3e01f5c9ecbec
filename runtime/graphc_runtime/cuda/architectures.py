"""What a multiprocessor holds in each generation of GPU, for when no driver can be asked.

The figures are from the table of compute capabilities in NVIDIA's CUDA programming guide.
"""

from typing import NamedTuple

WARP = 32
_REGISTERS = 65536  # in four equal files
_STATIC_SHARED_BYTES = 2 << 10  # what the helpers of a kernel may declare


class Multiprocessor(NamedTuple):
    threads: int
    blocks: int
    shared_kib: int
    reserved_bytes: int = 1024  # of shared memory, which the driver takes for each block

    @property
    def scratch_bytes(self) -> int:
        """The most dynamic shared memory that a kernel asks for."""
        return (self.shared_kib << 10) - self.reserved_bytes - _STATIC_SHARED_BYTES

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int) -> int:
        """How many blocks run at once. Registers go to threads in eights."""
        warps = -(-threads // WARP)
        warps_in_a_file = _REGISTERS // 4 // (WARP * 8 * -(-max(1, registers) // 8))
        shared = 128 * -(-max(1, shared_bytes + self.reserved_bytes) // 128)
        room = min(self.threads // WARP, 4 * warps_in_a_file) // warps
        return min(self.blocks, room, (self.shared_kib << 10) // shared)


SMALLEST = Multiprocessor(1024, 16, 64, 0)
ARCHITECTURES = {
    "sm_70": Multiprocessor(2048, 32, 96, 0),
    "sm_75": SMALLEST,
    "sm_80": Multiprocessor(2048, 32, 164),
    "sm_86": Multiprocessor(1536, 16, 100),
    "sm_87": Multiprocessor(1536, 16, 164),
    "sm_89": Multiprocessor(1536, 24, 100),
    "sm_90": Multiprocessor(2048, 32, 228),
    "sm_100": Multiprocessor(2048, 32, 228),
    "sm_103": Multiprocessor(2048, 32, 228),
    "sm_120": Multiprocessor(1536, 24, 100),
    "sm_121": Multiprocessor(1536, 24, 100),
}
