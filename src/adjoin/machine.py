"""The models of a CPU and of a GPU that planning and code generation work from.

Each is a plain value, so that tests can replace any field. All of it is part of a kernel's cache key.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

LINE_BYTES = 64  # of a cache
PAGE_BYTES = 4096
ALIASED_BYTES = 512  # addresses a multiple of this apart fall into few sets of a CPU's first cache
WARP = 32  # the threads of a GPU that can exchange registers
BLOCK_THREADS, MOST_THREADS = 256, 1024  # in a block of a GPU: as planned, and at most
WIDE_BYTES = 16  # the most that one thread of a GPU loads at once, from an address that is a multiple of it
SECTOR_BYTES = 32  # the least that it fetches from global memory
REGISTER_BYTES = 4
_REGISTERS = 65_536  # of a multiprocessor
WARP_GROUP = 4 * WARP  # each of these warps has a quarter of those registers
BLOCKS_AT_ONCE = 4  # on each multiprocessor


@dataclass(frozen=True)
class DotUnit:
    """An instruction that multiplies the narrow terms in each lane of 32 bits, and adds up their products there."""

    name: str
    operands: tuple[str, str]  # the dtypes of the terms
    terms: int  # in each lane
    adds: bool  # whether it also adds them to the sum so far
    intrinsic: str
    needs: str  # the machine's features


def _units(vector_bytes: int, vnni: str, bf16: str, pmaddwd: tuple[str, str]) -> list[DotUnit]:
    bits = 8 * vector_bytes
    return [
        DotUnit("bytes", ("uint8", "int8"), 4, True, f"avx512.vpdpbusd.{bits}", vnni),
        DotUnit("shorts", ("int16", "int16"), 2, True, f"avx512.vpdpwssd.{bits}", vnni),
        DotUnit("pmaddwd", ("int16", "int16"), 2, False, *pmaddwd),
        # On Intel's processors this is no faster than float32. Only AMD's have SSE4a.
        DotUnit("bfloat16s", ("bfloat16", "bfloat16"), 2, True, f"avx512bf16.dpbf16ps.{bits}", f"{bf16} sse4a"),
    ]


# For each width of a vector, the fastest first. AVX2's `pmaddubsw` is missing because it saturates.
_DOT_UNITS = {
    64: _units(64, "avx512vnni", "avx512bf16", ("avx512.pmaddw.d.512", "avx512bw")),
    32: _units(32, "avxvnni", "avx512bf16 avx512vl", ("avx2.pmadd.wd", "avx2")),
    16: _units(16, "avxvnni", "avx512bf16 avx512vl", ("sse2.pmadd.wd", "sse2")),
}


@functools.lru_cache(maxsize=32)
def _enabled(features: str) -> frozenset[str]:
    return frozenset(one[1:] for one in features.split(",") if one.startswith("+"))


@dataclass(frozen=True)
class _InstructionSet:
    triple: str
    cpu: str
    features: str  # LLVM's "+avx2,+fma,…"
    vector_bytes: int

    def has(self, feature: str) -> bool:
        return feature in _enabled(self.features)

    def lanes(self, element_bytes: int) -> int:
        return max(self.vector_bytes // element_bytes, 2)

    @property
    def has_cheap_masks(self) -> bool:
        return self.has("avx512bw")

    @property
    def lacks_mask_registers(self) -> bool:
        """Whether it is an x86 before AVX-512, where a condition has lanes as wide as what was compared."""
        return self.is_x86 and not self.has_cheap_masks

    @property
    def has_slow_gathers(self) -> bool:
        """Or none. Only AMD's processors have SSE4a."""
        return self.lacks_mask_registers and (self.has("sse4a") or not self.has("avx2"))

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or not self.is_x86

    @property
    def dot_units(self) -> list[DotUnit]:
        return [unit for unit in _DOT_UNITS.get(self.vector_bytes, ()) if all(map(self.has, unit.needs.split()))]


@dataclass(frozen=True)
class Cpu(_InstructionSet):
    threads: int
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    task_work: int = 100_000  # operations below which another thread costs more than it saves
    streaming_bytes: int = 4 << 20  # results at least this large are written past the caches

    @property
    def system(self) -> str:
        """One of "linux", "macos" and "windows"."""
        return "windows" if "-windows" in self.triple else "macos" if "-apple-" in self.triple else "linux"

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    @property
    def workers(self) -> int:
        return self.threads

    @property
    def nearby_bytes(self) -> int:
        return self.l2_bytes


@dataclass(frozen=True)
class Gpu(_InstructionSet):
    processors: int
    most_shared_bytes: int  # of one block, with what its launch asks for
    shared_bytes: int = 48 << 10  # that a kernel can declare
    most_registers: int = 255  # of one thread
    nearby_bytes: int = 2 << 20  # what one block reads in the time of a few launches
    task_work: int = 8192  # the points that it computes in that time

    @property
    def workers(self) -> int:
        """The blocks that keep it busy."""
        return BLOCKS_AT_ONCE * self.processors

    @property
    def tile_bytes(self) -> int:
        """The shared memory for a block's temporaries. Past what it can declare, it leaves room for a second block."""
        return min(max(self.shared_bytes, self.most_shared_bytes // 2), self.most_shared_bytes)

    def registers_of(self, threads: int) -> int:
        """The most that each can have, if a multiprocessor runs this many. They are given out in eights."""
        return min(_REGISTERS // (-(-threads // WARP_GROUP) * WARP_GROUP) // 8 * 8, self.most_registers)


# Both have `workers`, the tasks that run at once; `nearby_bytes`, what a worker rereads cheaply; and `task_work`.
Machine = Cpu | Gpu


def gpu(capability: int = 80, processors: int = 108, aligned: bool = True, shared_bytes: int = 163 << 10) -> Gpu:
    """An NVIDIA GPU, by default an A100. `aligned` says that every array starts at a multiple of `WIDE_BYTES`."""
    # The driver translates PTX for any later GPU.
    name, vector_bytes = f"sm_{min(capability, 80)}", WIDE_BYTES if aligned else 1
    return Gpu("nvptx64-nvidia-cuda", name, "+ptx80", vector_bytes, processors, shared_bytes)
