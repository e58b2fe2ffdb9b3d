"""The packed copies of captured arrays. All the code that wants one in the same layout shares its memory.

Each library fills its copies again as it is loaded. So one is never older than its newest reader, even if its source
was unlocked and changed in between.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from adjoin.errors import OutOfMemoryError
from adjoin.ir import estimate
from adjoin.ir.fingerprint import Fingerprint
from adjoin.machine import LINE_BYTES
from adjoin.schedule.nests.nest import Nest
from adjoin.weak import WeakValues


class Recipe(NamedTuple):
    formula: str  # a digest of how it is made
    sources: tuple[int, ...]  # their slots
    nbytes: int


class Copy:
    def __init__(self, nbytes: int, sources: Sequence[Any]) -> None:
        try:
            self._memory = np.empty(nbytes + LINE_BYTES, np.uint8)
        except MemoryError:
            raise OutOfMemoryError(
                f"there is no memory for a packed copy of a captured array, which takes {nbytes:,} bytes. "
                "Pass the array as an argument."
            ) from None
        self.address: int = self._memory.ctypes.data + -self._memory.ctypes.data % LINE_BYTES
        self._sources = sources  # so that no other array gets their addresses


_copies: WeakValues[Copy] = WeakValues()


def recipe(nest: Nest) -> Recipe:
    [block], digest = nest.blocks, Fingerprint()
    digest.add(digest.exprs(nest.axes), digest.exprs(block.exprs))
    sources = [access.buffer for access in nest.accesses if not access.is_write]
    digest.add([(digest.of(one), one.dtype, digest.exprs(one.shape)) for one in (*block.targets, *sources)])
    slots = tuple(one.slot for one in sources if one.slot is not None)
    return Recipe(digest.hexdigest(), slots, estimate.bytes_of(block.targets[0]))


def copies(recipes: Mapping[int, Recipe], constants: Mapping[int, NDArray[Any]]) -> dict[int, Copy]:
    """By their slots. A copy may be made from an earlier one."""
    made: dict[int, Copy] = {}
    for slot, (formula, slots, nbytes) in recipes.items():
        sources = [made.get(one) or constants[one] for one in slots]
        key = formula, *(one.address if isinstance(one, Copy) else one.ctypes.data for one in sources)
        made[slot] = _copies[key] = _copies.get(key) or Copy(nbytes, sources)
    return made
