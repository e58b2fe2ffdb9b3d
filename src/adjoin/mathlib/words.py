"""The words that dot instructions multiply: narrow terms side by side in 32 bits, the first in the lowest."""

from __future__ import annotations

from adjoin.mathlib.formula import Value


def integer_quad(a: Value, b: Value, c: Value, d: Value) -> Value:
    return (a & 0xFF) | ((b & 0xFF) << 8) | ((c & 0xFF) << 16) | (d << 24)


def integer_pair(a: Value, b: Value) -> Value:
    return (a & 0xFFFF) | (b << 16)


def bfloat16_pair(a: Value, b: Value) -> Value:
    """Of float32 values that bfloat16 holds, so that their low halves are zeros."""
    return ((a.unsigned >> 16) | b.unsigned).view(a.dtype)
