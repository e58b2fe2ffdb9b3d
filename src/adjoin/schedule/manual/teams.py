"""The threads of a kernel that the user scheduled, and the loops that are bound to them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from adjoin.errors import ScheduleError
from adjoin.ir import index, printer
from adjoin.ir.expr import Expr, Var
from adjoin.ir.graph import Stage
from adjoin.loops import tree
from adjoin.machine import MOST_THREADS
from adjoin.schedule.directives import THREADS, Directives, Mark
from adjoin.schedule.kernels.splits import Splitter, parts


@dataclass(frozen=True)
class Team:
    """A block of threads. Every thread runs every loop, so that all of them reach each barrier."""

    sizes: Mapping[Mark, int]  # threadIdx.x first

    @staticmethod
    def of(stage: Stage, directives: Mapping[Stage, Directives]) -> Team:
        """The outermost stage sets the sizes. An axis that only one inside it binds gets what there is room for."""
        root = _root(stage, directives)
        sizes: dict[Mark, int] = {}
        for var, mark in directives[root].marks.items():
            if mark in THREADS:
                sizes[mark] = max(int(var.size.interval[1]), 1)
                if var.size.free or math.prod(sizes.values()) > MOST_THREADS:
                    raise ScheduleError(
                        f"{var.name!r} of {root} has {printer.show(var.size)} iterations, and cannot be {mark.value}: "
                        f"a block has a fixed number of threads, at most {MOST_THREADS}. Split it, and bind a part."
                    )
        for made in (made for other, made in directives.items() if _root(other, directives) is root):
            for var, mark in made.marks.items():
                if mark in THREADS and mark not in sizes:
                    sizes[mark] = max(int(min(var.size.interval[1], MOST_THREADS // math.prod(sizes.values()))), 1)
        return Team({mark: sizes[mark] for mark in THREADS if mark in sizes})

    @property
    def count(self) -> int:
        return math.prod(self.sizes.values())

    def divide(
        self, order: Sequence[Var], marks: Mapping[Var, Mark], splitter: Splitter, first: int
    ) -> tuple[list[Var], dict[Var, Expr], dict[Var, Var]]:
        """The new order, with a loop for each axis of the team; the digits of those; and each bound loop's steps.

        A bound loop that is longer than the team's axis takes several steps. An axis that the stage does not bind
        goes at `first`, and only its first thread works.
        """
        order, digits, steps, below = list(order), {}, {}, 1
        for mark, size in self.sizes.items():
            var = next((var for var in order if marks.get(var) is mark), None)
            thread = Var(var.name if var else mark.value.split()[-1], index.of(size))
            digits[thread] = index.mod(index.floordiv(tree.thread_number(self.count), below), size)
            below *= size
            if var:
                steps[var] = Var(f"{var.name}.step", parts(var.size, thread.size))
                splitter.assign(var, index.add(index.mul(steps[var], size), thread))
                order[order.index(var) : order.index(var) + 1] = thread, steps[var]
            else:
                splitter.assign(Var("first", index.ONE), thread)
                order.insert(first, thread)
        return order, digits, steps


def _root(stage: Stage, directives: Mapping[Stage, Directives]) -> Stage:
    while at := directives[stage].at:
        stage = at[0]
    return stage
