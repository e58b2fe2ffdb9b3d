"""The values of expressions, inside one function and at one point of its loops."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from adjoin import mathlib
from adjoin.bounds.boxes import limit_on
from adjoin.codegen.accesses import SCALAR, Address, Lanes
from adjoin.codegen.builder import Value, constant, constants
from adjoin.codegen.dots import load_words
from adjoin.codegen.memory import Memory
from adjoin.ir import build, index, logic, poly
from adjoin.ir.dtypes import INT32, INT64
from adjoin.ir.expr import TRUE, Const, Expr, Load, Op, Poly, Var
from adjoin.ir.walks import walk
from adjoin.loops import shuffles, words
from adjoin.loops.tree import Buffer

# For a GPU, LLVM tries the ways to regroup a sum of sizes, as in a concatenation, but does not look into a freeze.
_LONGEST_SUM = 4


class _Offset(NamedTuple):
    """A sum, in parts that are added one by one, so that each is computed as seldom as it can be."""

    outer: Expr
    inner: Expr  # changes with the innermost loop that the offset depends on
    fixed: int
    unrolled: tuple[tuple[Var, int], ...]  # the step for each variable that is now a constant
    stride: int | None  # between lanes
    uneven: Expr  # what differs between lanes, if there is no stride
    picks: tuple[int, ...] | None  # its value in each lane, if those are constants that lie close together
    multiple: int  # of which `outer` and `inner` are known to be

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.outer, self.inner, self.uneven


class _Either(NamedTuple):
    buffers: tuple[Buffer, Buffer]
    offsets: tuple[_Offset, _Offset]
    guard: Expr


_Recipe = tuple[Sequence[Expr], Callable[..., Value]]  # what a node needs, and how its value is made from theirs


class Expressions:
    def __init__(self, memory: Memory, base: Callable[[Buffer], Value], outside: Callable[[Var], Value]) -> None:
        """`base` gives where a buffer starts, and `outside` the value of a variable that no loop binds."""
        self.memory, self.ops, self._base, self._outside = memory, memory.ops, base, outside
        self.variables: dict[Var, Value] = {}
        self.lane: Var | None = None
        self.lanes: Lanes = SCALAR
        self.fetched: dict[Expr, Value] = {}  # reads that have been made ahead
        self._unrolled: dict[Var, int] = {}
        self._offsets: dict[object, _Offset] = {}

    @property
    def is_scalar_and_rolled(self) -> bool:
        return self.lane is None and not self._unrolled

    @contextmanager
    def fixing(self, var: Var, number: int) -> Iterator[None]:
        """For one copy of an unrolled loop."""
        self.variables[var], self._unrolled[var] = constant(number), number
        yield
        del self.variables[var], self._unrolled[var]

    def value(self, root: Expr) -> Value:
        return self.values([root])[0]

    def values(self, roots: Iterable[Expr]) -> list[Value]:
        roots, known = list(roots), self.ops.builder.known_here
        if all(map(known.__contains__, roots)):
            return [*map(known.__getitem__, roots)]
        done = dict(self.fetched)
        recipes: dict[Expr, _Recipe] = {}

        def is_new(node: Expr) -> bool:
            if node in known:
                done[node] = known[node]
            return node not in done

        for node in walk(roots, lambda node: recipes.setdefault(node, self._recipe(node))[0], is_new):
            inputs, make = recipes[node]
            done[node] = make(*map(done.__getitem__, inputs))
            if not node.reads and self.lane not in node.free and node.free.isdisjoint(self._unrolled):
                known[node] = done[node]
        return [done[root] for root in roots]

    def address(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Address:
        offset = self._offset(buffer, indices)
        return self._address(buffer, offset, self.values(offset.parts))

    def first_lanes(self, count: Value, width: int) -> Value:
        """The mask of the lanes below `count`, compared in 32 bits so that one instruction does it."""
        clamped = self.ops.apply("max", self.ops.apply("min", count, constant(width)), constant(0))
        return self.ops.apply("lt", constants(range(width)), self.ops.apply("convert", clamped, result=INT32))

    def _offset(self, buffer: Buffer, indices: tuple[Expr, ...]) -> _Offset:
        key = buffer, indices, self.lane, self.lanes.width, *self._unrolled
        return self._offsets.get(key) or self._offsets.setdefault(key, self._in_parts(index.offset_in(buffer, indices)))

    def _in_parts(self, offset: Expr) -> _Offset:
        terms = dict(poly.terms(offset))

        def taken(var: Var | None) -> Expr:
            if var not in offset.free:
                return index.ZERO
            return poly.node({atoms: terms.pop(atoms) for atoms in list(terms) if any(var in a.free for a in atoms)})

        uneven, fixed = taken(self.lane), terms.pop((), 0)
        unrolled = tuple((var, terms.pop((var,))) for var in self._unrolled if (var,) in terms)
        loops = (var for var in reversed(self.variables) if var.extent is not None and var not in self._unrolled)
        multiple = math.gcd(*terms.values())
        inner = taken(next((var for var in loops if var in offset.free), None))
        stride, picks = None, None
        if isinstance(step := index.stride(uneven, self.lane) if self.lane else index.ZERO, Const):
            stride, uneven = step.value, index.ZERO
        elif isinstance(uneven, Op) and uneven.name == "cast" and uneven.operands[0].dtype is INT32:
            # An address takes a narrow index as it is, which halves the registers that the indices fill.
            uneven = uneven.operands[0]
        elif self.lane:
            picks = shuffles.picks(uneven, self.lane, self.lanes.width)
        return _Offset(poly.node(terms), inner, fixed, unrolled, stride, uneven, picks, multiple)

    def _address(self, buffer: Buffer, offset: _Offset, parts: Sequence[Value]) -> Address:
        outer, inner, uneven = parts
        fixed, pointer = self._fixed(offset), self._base(buffer)
        for part in (outer, inner, constant(fixed)) if fixed else (outer, inner):
            pointer = self.memory.advanced(pointer, buffer.dtype, part)
        offsets = self.ops.builder.broadcast(uneven, self.lanes.width) if offset.stride is None else None
        return Address(buffer, pointer, offset.stride, offsets, math.gcd(fixed, offset.multiple), offset.picks)

    def _fixed(self, offset: _Offset) -> int:
        total = offset.fixed
        for var, step in offset.unrolled:
            total += step * self._unrolled[var]
        return total

    def _recipe(self, node: Expr) -> _Recipe:
        if isinstance(node, Op):
            return self._for_operation(node)
        if isinstance(node, Load):
            assert isinstance(node.source, Buffer)
            offset = self._offset(node.source, node.indices)
            return (*offset.parts, node.guard), functools.partial(self._load, node.source, offset, node.guard)
        if isinstance(node, Poly):
            return node.operands, functools.partial(self._polynomial, node)
        return (), functools.partial(self._leaf, node)

    def _for_operation(self, node: Op) -> _Recipe:
        if node.name == "select":
            if either := self._either(node):
                parts = (part for offset in either.offsets for part in offset.parts[:2])
                return (node.operands[0], either.guard, *parts), functools.partial(self._load_either, either)
            if self._is_zero_unless(*node.operands):
                return node.operands[1:2], lambda read: read
        elif node.name == "nonneg":
            if self.lane and self.lane in node.free and (limit := limit_on(self.lane, node)):
                return limit[:1], functools.partial(self._lanes_beside, limit[1])
        elif word := self._whole_word(node):
            return word[1].parts, lambda *parts: load_words(self.memory, self._address(*word, parts), node, self.lanes)
        return node.operands, functools.partial(self.ops.apply, mathlib.narrowest(node), result=node.dtype)

    def _leaf(self, node: Expr) -> Value:
        if isinstance(node, Const):
            return constant(node.value, node.dtype)
        assert isinstance(node, Var)
        if node is self.lane:
            return constants(range(self.lanes.width), INT64)
        return self.variables.get(node) or self._outside(node)

    def _load(self, buffer: Buffer, offset: _Offset, guard: Expr, *inputs: Value) -> Value:
        at, mask = self._address(buffer, offset, inputs[:-1]), None if guard is TRUE else inputs[-1]
        if buffer.slot is None or buffer.strides or not self.memory.masks_slowly(at, self.lanes, mask):
            return self.memory.load(at, self.lanes, mask)
        first = functools.reduce(functools.partial(self.ops.apply, "add"), inputs[:2], constant(self._fixed(offset)))
        last = self.value(index.sub(index.mul(*buffer.shape), self.lanes.width))
        strays = self.ops.apply("or", self.ops.apply("lt", first, constant(0)), self.ops.apply("lt", last, first))
        return self.memory.load_whole_unless(strays, at, self.lanes, mask)

    def _lanes_beside(self, is_start: bool, cut: Value) -> Value:
        below = self.first_lanes(cut, self.lanes.width)
        return self.ops.apply("not", below) if is_start else below

    def _whole_word(self, node: Expr) -> tuple[Buffer, _Offset] | None:
        """Where a word lies, if all lanes have the same one or each has the next."""
        if (read := words.first_read(node)) is None or not isinstance(read.source, Buffer):
            return None
        offset = self._offset(read.source, read.indices)
        return (read.source, offset) if offset.stride in (0, len(node.operands)) else None

    def _either(self, node: Expr) -> _Either | None:
        """A choice between two reads of which one is guarded by that choice, as a carry and its first value are."""
        match node:
            case Op("select", (test, Load(Buffer() as a) as first, Load(Buffer() as b) as second)):
                if self.lane in test.free or not self.memory.redirects_reads or a.is_register or b.is_register:
                    return None
                known = [(first, logic.conjuncts(test)), (second, [logic.negate(test)])]
                guards = {logic.both(*(c for c in logic.conjuncts(r.guard) if c not in holds)) for r, holds in known}
                offsets = self._offset(a, first.indices), self._offset(b, second.indices)
                is_alike = len(guards) == 1 and offsets[0].stride == offsets[1].stride is not None
                if is_alike and guards != {first.guard, second.guard} and self.fetched.keys().isdisjoint(node.operands):
                    return _Either((a, b), offsets, guards.pop())
        return None

    def _load_either(self, either: _Either, test: Value, guard: Value, *parts: Value) -> Value:
        """One read, at a choice between the addresses. What those have in common is added after the choice."""
        (a, b), (first, second), zero = either.buffers, either.offsets, constant(0)
        is_shared = first.inner is second.inner
        is_level = is_shared and (first.fixed, first.unrolled) == (second.fixed, second.unrolled)

        def start(buffer: Buffer, offset: _Offset, outer: Value, inner: Value) -> Value:
            own = offset._replace(fixed=0, unrolled=()) if is_level else offset
            return self._address(buffer, own, [outer, zero if is_shared else inner, zero]).pointer

        starts = start(a, first, *parts[:2]), start(b, second, *parts[2:])
        pointer = self.ops.builder.pure(f"select {test}, {starts[0]}, {starts[1]}", None, 0, test, *starts)
        for part in (parts[1] if is_shared else zero, constant(self._fixed(first) if is_level else 0)):
            pointer = self.memory.advanced(pointer, a.dtype, part)
        at = Address(a, pointer, first.stride, rival=b)
        return self.memory.load(at, self.lanes, None if either.guard is TRUE else guard)

    def _is_zero_unless(self, test: Expr, read: Expr, other: Expr) -> bool:
        """Whether `read if test else other` is just the read, since a scalar one that is not needed finds zeros."""
        is_guarded = isinstance(read, Load) and read.guard is test
        return self.lane is None and self.memory.redirects_reads and is_guarded and other is build.const(0, other.dtype)

    def _polynomial(self, node: Poly, *operands: Value) -> Value:
        """Combined from the outermost loop inward and scalars first, so that as much as possible is hoisted."""
        atoms = dict(zip(node.operands, operands, strict=True))
        has_many_sizes = sum(var.extent is None for var in node.free) > _LONGEST_SUM

        def combined(name: str, values: Iterable[Value]) -> Value:
            total, *rest = sorted(values, key=operator.attrgetter("lanes", "depth"))
            for count, value in enumerate(rest, 1):
                if has_many_sizes and count % _LONGEST_SUM == 0 and not total.depth:
                    total = self.ops.builder.pure(f"freeze {total}", total.dtype, total.lanes, total)
                counter = self.ops.builder.counter(value, total) if name == "mul" else None
                total = counter or self.ops.apply(name, total, value)
            return total

        terms = [
            combined("mul", [*([constant(scale)] if scale != 1 or not monomial else []), *(atoms[a] for a in monomial)])
            for monomial, scale in node.terms.items()
        ]
        return combined("add", terms)
