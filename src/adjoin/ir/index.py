"""Index arithmetic in canonical form.

An index is a polynomial whose atoms are axes, sizes, quotients, minima, maxima and integers from
data. There is no atom for a remainder: `a % n` is `a - n * (a // n)`, so the pieces of a reshape
cancel by plain arithmetic when they are put back together.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence

from adjoin.ir import poly, prover
from adjoin.ir.dtypes import BOOL, INT64
from adjoin.ir.expr import FALSE, TRUE, Const, Expr, Load, Op, Source, Var
from adjoin.ir.memo import remembered
from adjoin.ir.poly import Terms

Index = Expr | int
ZERO: Expr = Const(0, INT64)
ONE: Expr = Const(1, INT64)


@remembered
def of(index: Index) -> Expr:
    return Const(index, INT64) if isinstance(index, int) else index


def _terms(index: Index) -> Terms:
    if isinstance(index, int):
        return {(): index} if index else {}
    return poly.terms(index)


def static(index: Expr) -> int | None:
    return index.value if isinstance(index, Const) else None


@remembered
def add(*indices: Index) -> Expr:
    total: Terms = {}
    for index in indices:
        total = poly.add(total, _terms(index))
    return poly.node(total)


@remembered
def sub(a: Index, b: Index) -> Expr:
    return poly.node(poly.add(_terms(a), _terms(b), -1))


@remembered
def mul(*indices: Index) -> Expr:
    total = poly.ONE
    for index in indices:
        total = poly.multiply(total, _terms(index))
    return poly.node(total)


def proves_le(a: Index, b: Index, facts: Sequence[Terms] = ()) -> bool:
    return _always_le(a, b) if not facts else prover.nonnegative(poly.add(_terms(b), _terms(a), -1), facts)


@remembered
def _always_le(a: Index, b: Index) -> bool:
    return prover.nonnegative(poly.add(_terms(b), _terms(a), -1))


def proves_within(index: Expr, extent: Expr, facts: Sequence[Terms] = ()) -> bool:
    """Whether `0 <= index < extent` is certain."""
    if isinstance(index, Var) and index.extent is extent:
        return True
    return proves_le(0, index, facts) and proves_le(add(index, 1), extent, facts)


@remembered
def floordiv(a: Index, b: Index) -> Expr:
    """`a // b`, for a `b` that is constant or positive. Where it is not, the result is unspecified but never traps."""
    dividend, divisor = _terms(a), _terms(b)
    if not divisor:
        return ZERO
    if (poly.constant(divisor) or 0) < 0:
        dividend, divisor = poly.negate(dividend), poly.negate(divisor)
    quotient, rest = poly.divide(dividend, divisor)
    if (size := poly.constant(divisor)) is not None:
        carried, low = divmod(rest.get((), 0), size)
        quotient, rest = poly.add(quotient, poly.ONE, carried), poly.add(rest, poly.ONE, low - rest.get((), 0))
    return add(poly.node(quotient), _reduced_quotient(poly.node(rest), poly.node(divisor)))


def _reduced_quotient(a: Expr, b: Expr) -> Expr:
    if a is ZERO or proves_within(a, b):
        return ZERO
    if isinstance(b, Const) and a.interval[0] // b.value == a.interval[1] // b.value:
        return of(int(a.interval[0] // b.value))
    terms, divisor = poly.terms(a), poly.terms(b)
    for monomial, coefficient in terms.items():
        # (x // m + r) // b is (x + m * r) // (m * b).
        match monomial:
            case (Op("quotient", (x, m)) as inner,) if coefficient == 1:
                return floordiv(add(x, mul(m, sub(a, inner))), mul(m, b))
        # (m * x + r) // (m * k) is x // k when 0 <= r < m.
        if len(divisor) == 1 and monomial:
            [(factors, scale)] = divisor.items()
            shared = tuple(atom for atom in dict.fromkeys(factors) if atom in monomial)
            unit = {shared: math.gcd(coefficient, scale)}
            if unit != poly.ONE:
                high, low = poly.divide(terms, unit)
                if proves_within(poly.node(low), poly.node(unit)):
                    return floordiv(poly.node(high), poly.node(poly.divide(divisor, unit)[0]))
    return Op("quotient", (a, b), INT64)


def mod(a: Index, b: Index) -> Expr:
    return sub(a, mul(b, floordiv(a, b)))


def ceildiv(a: Index, b: Index) -> Expr:
    return add(floordiv(sub(a, 1), b), 1)


@remembered
def minimum(a: Index, b: Index) -> Expr:
    return of(a) if proves_le(a, b) else of(b) if proves_le(b, a) else Op("min", (of(a), of(b)), INT64)


@remembered
def maximum(a: Index, b: Index) -> Expr:
    return of(b) if proves_le(a, b) else of(a) if proves_le(b, a) else Op("max", (of(a), of(b)), INT64)


@remembered
def le(a: Index, b: Index) -> Expr:
    """The condition `a <= b`."""
    gap = prover.tightened(poly.add(_terms(b), _terms(a), -1))
    if prover.nonnegative(gap):
        return TRUE
    if prover.nonnegative(poly.add(poly.negate(gap), poly.ONE, -1)):
        return FALSE
    return Op("nonneg", (poly.node(gap),), BOOL)


def lt(a: Index, b: Index) -> Expr:
    return le(add(a, 1), b)


def flatten(indices: Iterable[Index], shape: Iterable[Index]) -> Expr:
    """The row-major offset of an element."""
    return _flattened(tuple(indices), tuple(shape))


def offset(read: Load) -> Expr:
    return offset_in(read.source, read.indices)


def offset_in(source: Source, indices: Sequence[Expr]) -> Expr:
    if source.strides is None:
        return flatten(indices, source.shape)
    return add(*(mul(*pair) for pair in zip(indices, source.strides, strict=True)))


@remembered
def _flattened(indices: tuple[Index, ...], shape: tuple[Index, ...]) -> Expr:
    total: Terms = {}
    step = poly.ONE
    for index, extent in zip(indices[::-1], shape[::-1], strict=True):
        total = poly.add(total, poly.multiply(_terms(index), step))
        step = poly.multiply(step, _terms(extent))
    return poly.node(total)


def unflatten(flat: Expr, shape: Sequence[Expr]) -> tuple[Expr, ...]:
    """The indices of the element at a row-major offset, which must be inside the shape."""
    quotients = [floordiv(flat, mul(*shape[at + 1 :])) for at in range(len(shape))]
    return tuple(sub(q, mul(shape[at], quotients[at - 1])) if at else q for at, q in enumerate(quotients))


@remembered
def stride(index: Expr, var: Var) -> Expr | None:
    """How much `index` grows for each step of `var`, or None if it is not linear in `var`."""
    if var not in index.free:
        return ZERO
    slope, rest = (poly.node(part) for part in poly.split(poly.terms(index), var))
    return None if var in slope.free or var in rest.free else slope


def span(index: Expr, axes: Collection[Var]) -> tuple[Expr, Expr] | None:
    """A least and a greatest value of `index` as `axes` run over their ranges, or None if none is found."""
    return (index, index) if index.free.isdisjoint(axes) else _span(index, frozenset(axes))


@remembered
def _span(index: Expr, axes: frozenset[Var]) -> tuple[Expr, Expr] | None:
    if (found := _remainder(index, axes)) and (ends := span(sub(index, found[0]), axes)):
        return ends[0], add(ends[1], found[1] - 1)
    low, high = ZERO, ZERO
    for monomial, coefficient in poly.terms(index).items():
        moving = [atom for atom in monomial if not atom.free.isdisjoint(axes)]
        scale = mul(coefficient, *(atom for atom in monomial if atom not in moving))
        ends = _atom_span(moving[0], axes) if len(moving) == 1 else None if moving else (ONE, ONE)
        if ends is None or (moving and scale.interval[0] < 0 < scale.interval[1]):
            return None
        first, last = ends if scale.interval[0] >= 0 else ends[::-1]
        low, high = add(low, mul(scale, first)), add(high, mul(scale, last))
    return low, high


def _remainder(index: Expr, axes: Collection[Var]) -> tuple[Expr, int] | None:
    """A part `x % n` of the sum, and `n`, if the rest has none of the `axes` of `x`. Its terms span far more."""
    for monomial, coefficient in poly.terms(index).items():
        match monomial:
            case (Op("quotient", (a, Const(b))),) if coefficient < 0 and not b % coefficient:
                part, moving = mod(floordiv(a, b // -coefficient), -coefficient), a.free.intersection(axes)
                if moving and sub(index, part).free.isdisjoint(moving):
                    return part, -coefficient
    return None


def _atom_span(atom: Expr, axes: Collection[Var]) -> tuple[Expr, Expr] | None:
    match atom:
        case Var():
            extent = span(atom.size, axes)
            return extent and (ZERO, sub(extent[1], 1))
        case Op("min" | "max" as name, (a, b)):
            combine = minimum if name == "min" else maximum
            if (left := span(a, axes)) and (right := span(b, axes)):
                return combine(left[0], right[0]), combine(left[1], right[1])
        case Op("quotient", (a, b)) if b.free.isdisjoint(axes):
            if ends := span(a, axes):
                return floordiv(ends[0], b), floordiv(ends[1], b)
    low, high = atom.interval
    return (of(int(low)), of(int(high))) if max(-low, high) < 2**32 else None
