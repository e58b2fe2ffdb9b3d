"""Index arithmetic against Python's integers.

Each random index is built twice: by the compiler, and as its value at every point of a small space.
"""

import itertools
import math
import operator
import os
import random
from typing import NamedTuple

import numpy as np
import pytest

from adjoin.ir import build, dtypes, index, logic, operations, poly
from adjoin.ir.dtypes import INT64
from adjoin.ir.expr import FALSE, TRUE, Const, Expr, Load, Op, Poly, Source, Var, postorder
from adjoin.ir.fingerprint import Fingerprint
from adjoin.ir.printer import show
from adjoin.ir.rewrite import substitute

SEEDS = range(int(os.environ.get("ADJOIN_INDEX_SEEDS", "25")))

MEANINGS = {
    "quotient": lambda a, b: a // max(b, 1),
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "nonneg": lambda a: a >= 0,
    "not": operator.not_,
    "and": operator.and_,
    "or": operator.or_,
    "select": lambda condition, a, b: a if condition else b,
}


class Twin(NamedTuple):
    node: Expr
    values: list  # at each point of the space


def lift(function, meaning, *twins):
    return Twin(function(*(t.node for t in twins)), list(map(meaning, *(t.values for t in twins))))


class Space:
    """Two symbolic sizes, three axes and an integer from data, with a sample of the points that they can take."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        n, m = self.sizes = Var("n"), Var("m")
        extents = [n, m, n, m, index.mul(n, m), index.add(n, m), index.sub(n, 1), index.mul(n, 2), index.ceildiv(n, 3)]
        extents += [index.minimum(n, 3), *map(index.of, (1, 2, 3, 4, 6, 8, 12))]
        self.axes = [Var(name, self.random.choice(extents)) for name in "ijk"]
        self.data = Var("data", dtype=INT64)
        self.points = []
        for sizes in itertools.product((0, 1, 2, 3, 5, 8), repeat=2):
            outer = dict(zip(self.sizes, sizes, strict=True))
            lengths = [evaluate(axis.size, [outer])[0] for axis in self.axes]
            if min(lengths) > 0:
                corners = itertools.product(*({0, length - 1} for length in lengths))
                for point in [*corners, *(map(self.random.randrange, lengths) for _ in range(5))]:
                    inner = dict(zip(self.axes, point, strict=True))
                    self.points.append({**outer, **inner, self.data: self.random.randint(-9, 9)})

    def leaf(self, node):
        return Twin(node, evaluate(node, self.points))

    def constant(self, *choices):
        return self.leaf(index.of(self.random.choice(choices)))

    def divisor(self):
        if self.random.random() < 0.55:
            return self.constant(1, 2, 2, 3, 4, 6, 8, 12, -2, -3)
        # An axis's extent is positive at every point, though a size alone may be 0.
        factors = [self.random.choice(self.axes).size for _ in range(self.random.randint(1, 2))]
        return self.leaf(index.mul(self.random.choice([1, 1, 2]), *factors))

    def index(self, depth):
        if depth == 0:
            if self.random.random() < 0.2:
                return self.constant(-7, -2, -1, 0, 1, 2, 3, 5)
            return self.leaf(self.random.choice([*self.axes * 4, *self.sizes * 2, self.data]))
        a, b = self.index(depth - 1), self.index(self.random.randrange(depth))
        match self.random.randrange(12):
            case 0 | 1:
                return lift(index.add, operator.add, a, b)
            case 2:
                return lift(index.sub, operator.sub, a, b)
            case 3:
                return lift(index.mul, operator.mul, a, self.index(0))
            case 4 | 5:
                return lift(index.add, operator.add, lift(index.mul, operator.mul, a, self.divisor()), b)
            case 6:
                return lift(index.floordiv, operator.floordiv, a, self.divisor())
            case 7:
                return lift(index.mod, operator.mod, a, self.divisor())
            case 8:
                return lift(index.ceildiv, lambda a, b: -(-a // b), a, self.leaf(self.random.choice(self.axes).size))
            case 9:
                return lift(*self.random.choice([(index.minimum, min), (index.maximum, max)]), a, b)
            case 10:
                return lift(lambda a, b: build.op("mod", a, b), operator.mod, a, self.divisor())
        return lift(logic.select, MEANINGS["select"], self.comparison(depth - 1), a, b)

    def comparison(self, depth):
        kinds = [(index.le, operator.le), (index.lt, operator.lt), (logic.equal, operator.eq)]
        kinds.append((logic.within, lambda a, b: 0 <= a < b))
        return lift(*self.random.choice(kinds), self.index(depth), self.index(self.random.randint(0, depth)))

    def condition(self, depth, leaves):
        if depth == 0:
            return self.random.choice(leaves)
        a, b = self.condition(depth - 1, leaves), self.condition(self.random.randrange(depth), leaves)
        if self.random.random() < 0.3:
            return lift(logic.negate, operator.not_, a)
        return lift(*self.random.choice([(logic.both, operator.and_), (logic.either, operator.or_)]), a, b)


def evaluate(root, points):
    values = {}
    for node in postorder([root]):
        match node:
            case Const(value):
                values[node] = [value] * len(points)
            case Var():
                values[node] = [point[node] for point in points]
            case Poly():
                terms = (
                    zip([c] * len(points), *map(values.get, atoms), strict=True) for atoms, c in node.terms.items()
                )
                values[node] = [sum(map(math.prod, products)) for products in zip(*terms, strict=True)]
            case Op(name, operands):
                values[node] = list(map(MEANINGS[name], *(values[a] for a in operands)))
    return values[root]


@pytest.fixture(params=SEEDS)
def space(request):
    return Space(request.param)


def test_canonical_forms_keep_their_values_and_stay_in_their_intervals(space):
    for _ in range(40):
        node, values = space.index(space.random.randint(1, 4))
        assert evaluate(node, space.points) == values, show(node)
        assert node.interval[0] <= min(values) and max(values) <= node.interval[1], show(node)


def test_conditions_keep_their_values_and_imply_their_facts(space):
    for _ in range(10):
        leaves = [space.comparison(space.random.randint(0, 2)) for _ in range(3)]
        for _ in range(3):
            node, values = space.condition(3, leaves)
            assert evaluate(node, space.points) == values, show(node)
            inside = list(itertools.compress(space.points, values))
            for fact in logic.facts(node):
                assert min(evaluate(poly.node(fact), inside), default=0) >= 0, show(node)


def test_nothing_is_proved_that_a_point_refutes(space):
    for _ in range(40):
        known = [space.index(space.random.randint(1, 2)) for _ in range(space.random.randint(0, 2))]
        node, values = space.index(space.random.randint(1, 3))
        # Claims that resemble a fact, or an axis's range, are those on which the prover gets furthest.
        for other in space.random.sample([*known, space.leaf(space.axes[0].size), space.index(1)], 1):
            node, values = lift(index.sub, operator.sub, other, Twin(node, values))
        inside = [value for at, value in enumerate(values) if all(fact.values[at] >= 0 for fact in known)]
        if inside:
            facts = [poly.terms(fact.node) for fact in known]
            assert not index.proves_le(min(inside) + 1, node, facts), show(node)
            assert not index.proves_le(node, max(inside) - 1, facts), show(node)


def test_a_span_bounds_its_index_and_is_free_of_its_axes(space):
    found = 0
    for _ in range(40):
        node, values = space.index(space.random.randint(1, 3))
        axes = set(space.random.sample(space.axes, space.random.randint(1, 3)))
        if ends := index.span(node, axes):
            found += 1
            low, high = (evaluate(end, space.points) for end in ends)
            assert all(map(operator.le, low, values)) and all(map(operator.le, values, high)), show(node)
            assert all(end.free.isdisjoint(axes) for end in ends)
    assert found > 10


def test_a_stride_is_the_growth_for_each_step(space):
    for _ in range(40):
        node, values = space.index(space.random.randint(1, 3))
        axis = space.random.choice(space.axes)
        if (stride := index.stride(node, axis)) is not None:
            starts = evaluate(node, [{**point, axis: 0} for point in space.points])
            steps = evaluate(index.mul(stride, axis), space.points)
            assert list(map(operator.add, starts, steps)) == values, show(node)


def test_substitution_composes(space):
    for _ in range(20):
        node, _ = space.index(space.random.randint(1, 3))
        axis = space.random.choice(space.axes)
        inner = lift(index.mod, operator.mod, space.index(2), space.leaf(axis.size))
        moved = [{**point, axis: value} for point, value in zip(space.points, inner.values, strict=True)]
        assert evaluate(substitute(node, {axis: inner.node}), space.points) == evaluate(node, moved), show(node)


def test_long_division_leaves_a_remainder_that_adds_up(space):
    for _ in range(40):
        p, divisor = poly.terms(space.index(3).node), poly.terms(space.divisor().node)
        quotient, rest = poly.divide(p, divisor)
        assert poly.add(poly.multiply(quotient, divisor), rest) == p
        assert poly.divide(poly.multiply(p, divisor), divisor) == (p, {})


def test_a_read_is_needed_exactly_where_lazy_evaluation_reaches_it(space):
    reads = [Load(Source(f"x{n}", (), INT64), ()) for n in range(3)]
    for _ in range(5):
        leaves = [space.comparison(1) for _ in range(3)]
        # Here a twin's value is the set of reads that are made.
        made = [Twin(read, [{read}] * len(space.points)) for read in reads]
        for _ in range(5):
            a, b = space.random.sample(made, 2)
            if space.random.random() < 0.7:
                made.append(lift(logic.select, MEANINGS["select"], space.condition(2, leaves), a, b))
            else:
                made.append(lift(lambda a, b: build.op("bitxor", a, b), operator.or_, a, b))
        needs = logic.needs([(made[-1].node, TRUE)])
        for read in reads:
            assert evaluate(needs.get(read, FALSE), space.points) == [read in here for here in made[-1].values]


@pytest.mark.parametrize("dtype", [d for d in dtypes.BY_NAME.values() if not d.is_half and d.kind != "bool"], ids=str)
def test_the_interval_of_typed_arithmetic_holds_its_values(dtype):
    draw = random.Random(dtype.name)
    numbers = [0, 1, 2, 3, 7, 100, 127, -1, -2, -100, -128, dtype.lowest, dtype.highest]
    numbers += [0.5, -2.5, 1e10, math.nan] if dtype.is_float else []
    names = ["add", "sub", "mul", "min", "max", "clip", "neg", "abs", "floordiv", "mod"]
    names += ["floor", "ceil", "round", "trunc"] if dtype.is_float else ["bitand", "bitor", "shr"]

    def operand():
        low, high, *inside = (build.const(draw.choice(numbers), dtype) for _ in range(12))
        raw = np.array([c.value for c in (low, high, *inside)], dtype.numpy)
        node = Op("clip", (Var("x", dtype=dtype), low, high), dtype)
        return node, operations.evaluate("clip", dtype, raw, raw[0], raw[1])

    for _ in range(500):
        name = draw.choice([*names, "cast", "cast"])
        count = 3 if name == "clip" else 1 if name in ("neg", "abs", "floor", "ceil", "round", "trunc", "cast") else 2
        nodes, values = zip(*(operand() for _ in range(count)), strict=True)
        result = draw.choice(list(dtypes.BY_NAME.values())) if name == "cast" else dtype
        low, high = Op(name, nodes, result).interval
        for value in operations.evaluate(name, result, *np.ix_(*values)).ravel().tolist():
            assert value != value or low <= value <= high, (name, result, [node.interval for node in nodes])


SIZES = {"static": (index.of(6), index.of(4), index.of(5)), "symbolic": (Var("l"), Var("m"), Var("n"))}
both_kinds = pytest.mark.parametrize("shape", SIZES.values(), ids=SIZES)


@both_kinds
def test_division_takes_a_row_major_offset_apart(shape):
    a, b = Var("a", shape[0]), Var("b", shape[1])
    offset = index.add(index.mul(a, shape[1]), b)
    assert index.floordiv(offset, shape[1]) is a
    assert index.mod(offset, shape[1]) is b


@both_kinds
def test_flatten_and_unflatten_undo_each_other(shape):
    axes, offset = tuple(Var("i", extent) for extent in shape), Var("offset", index.mul(*shape))
    assert index.unflatten(index.flatten(axes, shape), shape) == axes
    assert index.flatten(index.unflatten(offset, shape), shape) is offset


@both_kinds
def test_the_pieces_of_a_reshape_are_proved_inside(shape):
    axes = [Var("i", extent) for extent in shape]
    for source in (shape[::-1], (index.mul(*shape[:2]), shape[2]), (shape[0], index.mul(*shape[1:]))):
        assert all(map(index.proves_within, index.unflatten(index.flatten(axes, shape), source), source))


@both_kinds
def test_quotients_of_quotients_merge(shape):
    x = Var("x", index.mul(*shape))
    assert index.floordiv(index.floordiv(x, shape[2]), shape[1]) is index.floordiv(x, index.mul(*shape[1:]))


@both_kinds
def test_windows_strides_and_reversals_are_proved_inside(shape):
    n = shape[0]
    assert index.proves_within(index.add(Var("i", index.sub(n, 2)), Var("k", index.of(3))), n)
    assert index.proves_within(index.mul(Var("i", index.ceildiv(n, 4)), 4), n)
    assert index.proves_within(index.sub(index.sub(n, 1), Var("i", n)), n)


@both_kinds
def test_ranges_pass_through_min_max_and_conditions(shape):
    n = shape[0]
    i = Var("i", n)
    assert index.proves_within(index.minimum(index.add(i, 1), index.sub(n, 1)), n)
    assert index.proves_within(index.maximum(index.sub(i, 1), 0), n)
    assert not index.proves_within(index.sub(i, 1), n)
    assert index.proves_within(index.sub(i, 1), n, logic.facts(index.lt(0, i)))
    assert index.proves_within(logic.select(index.lt(0, i), index.sub(i, 1), i), n)


def test_the_span_of_a_tile_is_tight():
    outer, inner, k = Var("outer", Var("n")), Var("inner", index.of(8)), Var("k", index.of(3))
    position = index.add(index.mul(outer, 16), index.mul(inner, 2), index.mul(k, -1))
    assert index.span(position, {inner, k}) == (index.sub(index.mul(outer, 16), 2), index.add(index.mul(outer, 16), 14))


def test_a_fingerprint_tells_indices_apart_but_not_their_builders():
    def digests(seed):
        space, digest = Space(seed), Fingerprint()
        digest.exprs([*space.sizes, *space.axes, space.data])
        nodes = [space.index(2).node for _ in range(200)]
        return nodes, digest.exprs(nodes)

    nodes, first = digests(0)
    assert len(set(first)) == len(set(nodes))
    assert digests(0)[1] == first
