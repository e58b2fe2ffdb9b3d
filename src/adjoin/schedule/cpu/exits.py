"""Plans the end of a while loop's step. A tile leaves the loop once all its rows are done, or a check has failed.

forward for t:
    for b: test[t, b] = …; h[t, b] = …      ->      for b: test.any max= test[t, b], over b
                                                    break if not test.any
"""

from __future__ import annotations

from dataclasses import replace

from adjoin.ir import build, logic, reducers
from adjoin.ir.dtypes import BOOL
from adjoin.ir.expr import Expr
from adjoin.ir.graph import Role
from adjoin.loops.tree import Block, Buffer
from adjoin.machine import Cpu
from adjoin.schedule.cpu.sweeps import plan_sweep
from adjoin.schedule.graph.prepare import PASSED
from adjoin.schedule.kernels.plan import Part
from adjoin.schedule.kernels.splits import Splits
from adjoin.schedule.nests.nest import Nest, StepLoop
from adjoin.schedule.nests.vectors import choose_vector


def plan_exit(loop: StepLoop, splits: Splits, machine: Cpu) -> list[Part]:
    flags: dict[Role | None, list[Expr]] = {Role.TEST: [], Role.CHECK: []}
    sweeps: list[Part] = []
    own = [(nest, block) for nest in loop.members if not isinstance(nest, StepLoop) for block in nest.blocks]
    for nest, block in (pair for pair in own if pair[1].targets[0].role in flags):
        [target] = block.targets
        value = target(*block.indices)
        holds = value if target.role is Role.TEST else build.op("ne", value, PASSED)
        flag, rows = Buffer(f"{target.name}.any", (), BOOL), [a for a in nest.axes if a in value.free - {*nest.times}]
        reducer = reducers.builtin("max", BOOL) if splits.left(rows) else None
        whole = Block((flag,), (), (holds,), reducer=reducer, over=frozenset(rows if reducer else ()))
        search = Nest((*nest.times, *rows), (whole,), nest.times)
        # Each tile has a flag of its own.
        in_tile = replace(whole, over=frozenset(splits.left(rows)))
        sweeps += plan_sweep(search, [in_tile], choose_vector(search, machine) if reducer else None, splits, machine)
        flags[target.role].append(flag())
    is_done = logic.either(logic.negate(logic.either(*flags[Role.TEST])), *flags[Role.CHECK])
    return [*sweeps, Part(blocks=(Block((), (), (is_done,), is_exit=True),))]
