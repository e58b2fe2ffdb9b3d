"""Solves `indices(axes) == target` for the axes, which turns a scatter into a gather."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from adjoin.ir import estimate, index, logic, poly
from adjoin.ir.expr import Expr, Op, Var, postorder
from adjoin.ir.rewrite import substitute_all


@dataclass
class Inverse:
    """Each axis, in terms of the target and of `loose` axes, at the points where all `conditions` hold."""

    axes: dict[Var, Expr]
    loose: list[Var]
    conditions: list[Expr] = field(default_factory=list)
    equations: list[Expr] = field(default_factory=list)  # not yet solved; each must be 0

    @property
    def guard(self) -> Expr:
        return logic.both(*self.conditions)

    def bind(self, axis: Var, value: Expr, *new: Var) -> None:
        self.loose = [other for other in self.loose if other is not axis] + list(new)
        self.axes = dict(zip(self.axes, substitute_all(self.axes.values(), {axis: value}), strict=True))
        self.equations = list(substitute_all(self.equations, {axis: value}))
        self.conditions = [*substitute_all(self.conditions, {axis: value}), logic.within(value, axis.size)]

    def unknowns(self, equation: Expr) -> list[Var]:
        return [axis for axis in self.loose if axis in equation.free]


def invert(axes: Sequence[Var], indices: Sequence[Expr], target: Sequence[Var]) -> Inverse | None:
    """None if an index comes from data, or is not linear once its quotients are removed."""
    if any(position.reads for position in indices):
        return None
    # Most indices are just an axis, as long as the target's. In h[t, t] it must be the first, which is time.
    pairs = reversed(list(zip(indices, target, strict=True)))
    plain = {a: own for a, own in pairs if isinstance(a, Var) and a in axes and a.extent is own.extent}
    inverse = Inverse({axis: plain.get(axis, axis) for axis in axes}, [axis for axis in axes if axis not in plain])
    inverse.equations = _equations(inverse, substitute_all(indices, plain), target)
    while (quotient := _first_quotient(inverse, inverse.equations)) is not None:
        # x[i // 3]: i is 3 * q + r, and the index is q.
        axis, divisor = quotient.operands
        if not isinstance(axis, Var) or inverse.unknowns(divisor):
            return None
        q, r = Var(axis.name, index.ceildiv(axis.size, divisor)), Var(axis.name, divisor)
        inverse.bind(axis, index.add(index.mul(q, divisor), r), q, r)
    while inverse.equations:
        inverse.equations.sort(key=lambda equation: len(inverse.unknowns(equation)))
        if not inverse.unknowns(inverse.equations[0]):
            inverse.conditions.append(logic.equal(inverse.equations.pop(0), 0))
        elif not _solve_for_one(inverse):
            return None
    return inverse


def _first_quotient(inverse: Inverse, roots: Sequence[Expr]) -> Op | None:
    nodes = postorder(roots, inverse.unknowns)
    return next((node for node in nodes if isinstance(node, Op) and node.name == "quotient"), None)


def _equations(inverse: Inverse, indices: Sequence[Expr], target: Sequence[Var]) -> list[Expr]:
    equations = [index.sub(position, axis) for position, axis in zip(indices, target, strict=True)]
    divided = [at for at, position in enumerate(indices) if _first_quotient(inverse, [position])]
    if len(divided) > 1:
        # x[i // 4, i % 4], as in a reshape: the offset is just i.
        run = slice(divided[0], divided[-1] + 1)
        offset = index.flatten(equations[run], [axis.size for axis in target[run]])
        if not _first_quotient(inverse, [offset]):
            equations[run] = [offset]
    return [equation for equation in equations if equation is not index.ZERO]


def _solve_for_one(inverse: Inverse) -> bool:
    """Remove one unknown from the first equation, or put it in a better form."""
    equation = inverse.equations[0]
    unknowns = inverse.unknowns(equation)
    in_range = [poly.terms(axis) for axis in inverse.loose]
    steps: dict[Var, Expr] = {}
    for axis in unknowns:
        step = index.stride(equation, axis)
        if step is None or any(var.extent is not None for var in step.free):
            return False
        if index.proves_le(step, -1, in_range):
            mirrored = Var(axis.name, axis.size)
            inverse.bind(axis, index.sub(index.sub(axis.size, 1), mirrored), mirrored)
            return True
        if not index.proves_le(1, step, in_range):
            return False
        steps[axis] = step

    def wanted(*solved: Var) -> Expr:
        """What these axes' terms must add up to."""
        return index.sub(index.add(*(index.mul(steps[axis], axis) for axis in solved)), equation)

    for axis in unknowns:
        # x[6 * i + j] with j < 6: the other terms cannot reach one step, so i is a digit of the target.
        others = index.add(*(index.mul(steps[other], other) for other in unknowns if other is not axis))
        if index.proves_le(index.add(others, 1), steps[axis], in_range):
            inverse.bind(axis, index.floordiv(wanted(*unknowns), steps[axis]))
            return True

    # x[2 * i + k] with k < 5, a window: solve for the long axis, and sum over the k that have the right parity.
    # Of two symbolic axes take the first, since a stage's own axes come before those of its window.
    longest = max(unknowns, key=lambda axis: estimate.NOMINAL_SIZE if axis.size.free else estimate.size(axis.size))
    step = steps[longest]
    unit = next((axis for axis in unknowns if steps[axis] is index.ONE), None)
    taps = [axis for axis in unknowns if axis is not longest and index.static(step) and index.static(steps[axis])]
    tap = next((axis for axis in taps if index.mod(steps[axis], step) is not index.ZERO), None)
    if step is not index.ONE and unit is not None:
        both, outer = wanted(longest, unit), Var(unit.name, index.ceildiv(unit.size, step))
        inverse.bind(unit, index.add(index.mod(both, step), index.mul(outer, step)), outer)
        inverse.bind(longest, index.sub(index.floordiv(both, step), outer))
        return True
    if tap is not None and len(taps) == 1:
        _skip_missed_taps(inverse, tap, wanted(longest, tap), int(step.interval[0]), int(steps[tap].interval[0]))
        equation = inverse.equations[0]
    inverse.bind(longest, index.floordiv(wanted(longest), step))
    # All that is left of the equation is that the division was exact.
    inverse.conditions.append(logic.equal(inverse.equations.pop(0), 0))
    return True


def _skip_missed_taps(inverse: Inverse, tap: Var, total: Expr, stride: int, dilation: int) -> None:
    """In `3 * i + 2 * k == total` only every third k can fit, starting from `2 * total % 3`."""
    common = math.gcd(stride, dilation)
    period = stride // common
    first = index.mod(index.mul(index.floordiv(total, common), pow(dilation // common, -1, period)), period)
    if index.proves_le(tap.size, period):
        inverse.bind(tap, first)
    else:
        outer = Var(tap.name, index.ceildiv(tap.size, period))
        inverse.bind(tap, index.add(first, index.mul(outer, period)), outer)
