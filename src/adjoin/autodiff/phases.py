"""The adjoint of a strided window, as one sum for each remainder of the stride.

In `y[i] = sum(x[2 * i + k] * w[k])` with k < 3, an even element of x meets two taps and an odd one meets one. A single
sum over two taps would multiply a zero for every odd element.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adjoin.ir import estimate, index, logic
from adjoin.ir.expr import FALSE, Const, Expr, Op, Var, postorder
from adjoin.ir.graph import Update
from adjoin.ir.rewrite import substitute, substitute_all

_MOST_PHASES = 9  # each is a kernel to compile
_MOST_REMAINDERS = 64  # a dilation that shares a factor with the stride leaves most of them with no taps
_MOST_TAPS = 8
_MOST_KEPT = 0.7  # of the terms. Past that, interleaving the phases costs what they save


def strides(window: Update, target: Sequence[Var], most_terms: int) -> dict[Var, int]:
    """The stride along each axis of the target, or nothing if phases would not pay."""
    found: dict[Var, int] = {}
    for node in postorder([window.guard]):
        match node:
            case Op("quotient", (dividend, Const(step))) if len(dividend.free) == 1 and not dividend.reads:
                found |= {axis: math.lcm(step, found.get(axis, 1)) for axis in target if axis in dividend.free}
    if math.prod(found.values()) > _MOST_REMAINDERS or any((index.static(a.size) or 0) < s for a, s in found.items()):
        return {}
    parts = (phase(window, found, remainders) for remainders in all_remainders(found))
    kept = [*itertools.islice((estimate.points(p.axes) for p in parts if p.guard is not FALSE), _MOST_PHASES + 1)]
    pays = len(kept) <= _MOST_PHASES and sum(kept) <= min(_MOST_KEPT * estimate.points(window.axes), most_terms)
    return found if pays else {}


def all_remainders(steps: Mapping[Var, int]) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(range, steps.values())))


def phase(window: Update, steps: Mapping[Var, int], remainders: Sequence[int]) -> Update:
    """The sum for the elements with these remainders, indexed by their quotients, and over only the taps they meet."""
    axes, values = {axis: axis for axis in window.axes}, {}
    for (axis, step), remainder in zip(steps.items(), remainders, strict=True):
        axes[axis] = Var(axis.name, index.ceildiv(index.sub(axis.size, remainder), step))
        values[axis] = index.add(index.mul(axes[axis], step), remainder)
    guard = substitute(window.guard, values)
    for tap in (axis for axis in window.axes if axis not in window.indices and axis.size.interval[1] <= _MOST_TAPS):
        count = index.static(tap.size) or 0
        while count > 1 and substitute(guard, {tap: index.of(count - 1)}) is FALSE:
            count -= 1
            values[tap] = axes[tap] = Var(tap.name, index.of(count))
    value, guard = substitute_all([*window.values, window.guard], values)
    indices = tuple(axes[axis] for axis in window.axes if axis in window.indices)
    return replace(window, axes=tuple(axes.values()), indices=indices, values=(value,), guard=guard)


def interleaved(steps: Mapping[Var, int], parts: Sequence[Expr]) -> Expr:
    """Of `parts`, which are in the order of `all_remainders`, the one for an element's own remainders."""
    for axis, step in reversed(list(steps.items())):
        chosen = []
        for first in range(0, len(parts), step):
            value = parts[first]
            for remainder in range(1, step):
                value = logic.select(index.le(remainder, index.mod(axis, step)), parts[first + remainder], value)
            chosen.append(value)
        parts = chosen
    return parts[0]
