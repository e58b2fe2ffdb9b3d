"""The Threefry-2x32 hash, with twenty rounds (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3")."""

from __future__ import annotations

from typing import Any

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def hashed(key_high: Any, key_low: Any, high: Any, low: Any) -> tuple[Any, Any]:
    """The two words for a counter. All are uint32: NumPy's arrays, or the values of `mathlib`."""
    keys = key_high, key_low, key_high ^ key_low ^ _PARITY
    high, low = high + key_high, low + key_low
    for done in range(1, 21):
        turn = _ROTATIONS[(done - 1) % 8]
        high = high + low
        low = ((low << turn) | (low >> (32 - turn))) ^ high
        if done % 4 == 0:
            count = done // 4
            high, low = high + keys[count % 3], low + (keys[(count + 1) % 3] + count)
    return high, low
