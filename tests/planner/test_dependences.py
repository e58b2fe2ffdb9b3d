"""The order of nested scans and each skew, checked by isl, which knows only the accesses and the loops."""

import itertools
import random
from unittest import mock

import islpy as isl
import numpy as np
import pytest

import adjoin
from adjoin import te
from adjoin.errors import ScanError
from adjoin.ir.expr import Const, Op, Poly, Var
from adjoin.schedule.nests.nest import StepLoop
from adjoin.schedule.scans import rings
from tests.support.plain_loops import OURS
from tests.support.plans import plan, rules_of
from tests.support.random_loops import Loops

ROWS, COLUMNS = 29, 43


def text(node, names):
    """An index or a condition on indices. What comes from data may be anything, so it is `true`."""
    match node:
        case Const(value):
            return str(value).lower()
        case Var():
            return names[node]
        case Poly():
            return (
                "(" + " + ".join("*".join([str(c), *(text(a, names) for a in m)]) for m, c in node.terms.items()) + ")"
            )
        case Op("and", operands):
            return " and ".join(text(a, names) for a in operands)
        case _ if node.reads:
            return "true"
        case Op("nonneg", (gap,)):
            return f"{text(gap, names)} >= 0"
        case Op("quotient", (a, b)):
            return f"floor({text(a, names)}/{b.value})"
    raise NotImplementedError(node)


def statements(members, when=()):
    """Each nest, with its place in the order: the position of each loop around it, and that loop's time."""
    for position, member in enumerate(members):
        if isinstance(member, StepLoop):
            yield from statements(member.members, (*when, position, (member.time, member.backward)))
        else:
            yield from ((member, block, (*when, position, at)) for at, block in enumerate(member.blocks))


def early_reads(groups):
    """The reads that do not come after the write of their element. A nest's own axes are in no order."""
    accesses = {True: [], False: []}
    for nest, block, when in statements([member for group in groups for member in group.members]):
        names = {axis: f"a{at}" for at, axis in enumerate(nest.axes)}
        order = [f"{'-' * one[1]}{names[one[0]]}" if isinstance(one, tuple) else str(one) for one in when]
        domain = [f"0 <= {name} < {axis.size.value}" for axis, name in names.items()]
        for access in (a for a in block.accesses if a.buffer.slot is None and not any(i.reads for i in a.indices)):
            holds = " and ".join([*domain, text(block.guard, names), text(access.guard, names)])
            moment = ", ".join(f"t{at}" for at in range(10))
            ties = [f"t{at} = {value}" for at, value in enumerate([*order, *"0" * 10][:10])]
            ties += [f"e{at} = {text(position, names)}" for at, position in enumerate(access.indices)]
            element = ", ".join(f"e{at}" for at in range(len(access.indices)))
            some = f"exists {', '.join(names.values())}: " * bool(names)
            relation = isl.Map(f"{{ [{moment}] -> [{element}] : {some}{' and '.join([holds, *ties])} }}")
            accesses[access.is_write].append((access.buffer, relation))
    assert accesses[False]
    for (buffer, write), (other, read) in itertools.product(accesses[True], accesses[False]):
        if buffer is other:
            flow = write.apply_range(read.reverse())
            if not flow.is_subset(isl.Map.lex_lt(flow.domain().get_space())):
                yield buffer.name


def groups_and_rules(function, *args):
    with mock.patch.object(rings, "fold_histories", wraps=rings.fold_histories) as folding:
        kernels, _ = plan(function, *args)
    return list(folding.call_args.args[0]), rules_of(kernels)


def table(distances, x):
    def cell(d, i, j):
        reads = []
        for rows, columns in distances:
            is_inside = (i - rows >= 0) & (i - rows < ROWS) & (j - columns >= 0) & (j - columns < COLUMNS)
            reads.append(te.if_then_else(is_inside, d[i - rows, j - columns], 0.0))
        return te.tanh(x[i, j] + sum(reads))

    return te.recurrence(x.shape, cell, x.dtype)


def has_order(distances):
    """Whether some order of the two loops, each up or down, puts every write before its reads."""
    flow = isl.Map("{" + "; ".join(f"[i, j] -> [i + {rows}, j + {columns}]" for rows, columns in distances) + "}")
    for (first, second), a, b in itertools.product(("ij", "ji"), "+-", "+-"):
        order = isl.Map(f"{{ [i, j] -> [0 {a} {first}, 0 {b} {second}] }}")
        if flow.apply_domain(order).apply_range(order).is_subset(isl.Map.lex_lt(flow.domain().get_space())):
            return True
    return False


@pytest.mark.parametrize("seed", range(40))
def test_a_table_runs_in_a_legal_order_or_has_none(seed):
    draw = random.Random(seed)
    axial = draw.choice([(0, 1), (0, -1), (1, 0), (-2, 0)])
    distances = [axial, *((draw.randint(-1, 2), draw.randint(-3, 3)) for _ in range(draw.randint(1, 3)))]
    both = adjoin.value_and_grad(lambda x: (table(distances, x) ** 2).sum())
    if not has_order(distances):
        with pytest.raises(ScanError, match="in no order"):
            plan(both, (ROWS, COLUMNS))
        return
    groups, _ = groups_and_rules(both, (ROWS, COLUMNS))
    assert not list(early_reads(groups))


@pytest.mark.parametrize("distances", [[(0, 1), (1, 0), (1, 1)], [(0, -1), (1, 2)], [(0, 2), (-1, -3), (-2, 1)]])
def test_a_table_with_no_batch_runs_by_wavefronts(distances):
    groups, rules = groups_and_rules(lambda x: table(distances, x)[-1].sum(), (ROWS, COLUMNS))
    assert "wavefront" in rules and not list(early_reads(groups))


def test_random_scans_in_scans_run_in_a_legal_order():
    programs = (Loops(seed, has_while=False) for seed in itertools.count())
    grids = (loops for loops in programs if len(loops.lines) < 14 and "def row" in str(loops))
    seen = set()
    for loops in itertools.islice(
        (one for one in grids if min(one.arrays[3].shape) > 11 and "point" not in str(one)), 8
    ):
        function = loops.function(OURS)
        total = adjoin.grad(lambda *args: sum(y.sum() for y in function(*args)), (0, 1, 2, 3))  # noqa: B023
        groups, rules = groups_and_rules(total, *loops.arrays)
        seen |= rules
        assert not list(early_reads(groups)), loops
    assert "wavefront" in seen


def test_the_check_sees_waves_that_run_the_wrong_way():
    groups, _ = groups_and_rules(lambda x: table([(0, 1), (1, 0)], x).sum(), np.zeros((ROWS, COLUMNS)))
    [loop] = [member for group in groups for member in group.members if isinstance(member, StepLoop)]
    object.__setattr__(loop, "backward", True)
    assert list(early_reads(groups))
