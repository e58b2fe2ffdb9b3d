"""Cuts a long sum into blocks, so that its error grows with their number and not with that of its terms.

    for k in range(2000): s += x[k]     ->      for k.outer in range(4):
                                                    for k.inner in range(512): s += x[k]

Lowering starts a new accumulator at the cut.
"""

from __future__ import annotations

from collections.abc import Mapping

from adjoin.ir import index
from adjoin.ir.expr import Var
from adjoin.loops.tree import SUM_BLOCK, Block, Kind
from adjoin.schedule.kernels.splits import Splitter


def summed_loops(block: Block, splitter: Splitter) -> set[Var]:
    return {var for axis in block.over for var in splitter.splits.values.get(axis, axis).free}


def cut_long_sum(block: Block, order: list[Var], kinds: Mapping[Var, Kind], splitter: Splitter) -> bool:
    """Split the loop of `order` at which the sum grows past SUM_BLOCK terms, and say whether there is one."""
    summed, terms = summed_loops(block, splitter), 1
    for at, var in reversed(list(enumerate(order))) if block.is_float_sum else ():
        if var in summed and kinds.get(var) is not Kind.VECTOR:
            if terms * var.size.interval[1] > SUM_BLOCK:
                order[at : at + 1] = filter(None, splitter.split(var, index.of(SUM_BLOCK // terms)))
                return True
            terms *= max(int(var.size.interval[1]), 1)
    return False
