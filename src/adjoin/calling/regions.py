"""Where an array lies in memory, whichever framework owns it, and whether two have a byte in common."""

from __future__ import annotations

import itertools
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_OVERLAP_WORK = 10_000  # NumPy's exact test is exponential at worst


class Region(NamedTuple):
    address: int
    shape: Sequence[int]
    strides: Sequence[int]  # in bytes
    itemsize: int

    @property
    def span(self) -> tuple[int, int]:
        """From its lowest byte to past its highest."""
        low, high = self.address, self.address + self.itemsize
        for size, stride in zip(self.shape, self.strides, strict=True):
            if not size:
                return 0, 0
            if stride < 0:
                low += stride * (size - 1)
            else:
                high += stride * (size - 1)
        return low, high

    @property
    def overlaps_itself(self) -> bool:
        """Whether some axis steps less far than the finer axes reach, as none does in a slice or a transpose."""
        axes = sorted([(abs(stride), size) for stride, size in zip(self.strides, self.shape, strict=True) if size > 1])
        reaches = itertools.accumulate([stride * (size - 1) for stride, size in axes], initial=self.itemsize)
        return 0 not in self.shape and any(stride < reach for (stride, _), reach in zip(axes, reaches, strict=False))

    def as_array(self) -> Any:
        """Only for its addresses, which may be a GPU's."""
        layout = {"shape": tuple(self.shape), "strides": tuple(self.strides), "typestr": f"V{self.itemsize}"}
        return np.asarray(types.SimpleNamespace(__array_interface__={"data": (self.address, True), **layout}))


def overlap(a: Any, b: Any) -> bool:
    """Of two NumPy arrays."""
    return bool(np.may_share_memory(a, b, max_work=_OVERLAP_WORK))  # type: ignore[arg-type, unused-ignore]


def neighbours(regions: Sequence[Region]) -> Iterator[tuple[int, int]]:
    """The positions of each two whose spans meet. Only those can overlap."""
    unfinished: list[tuple[int, int]] = []
    for (low, high), at in sorted([(region.span, at) for at, region in enumerate(regions)]):
        unfinished = [other for other in unfinished if other[0] > low]
        yield from [(other, at) for _, other in unfinished]
        unfinished.append((high, at))
