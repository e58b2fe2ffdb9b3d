"""A request's plan for its machine: lowered, or as text for people."""

from __future__ import annotations

from adjoin import lowering
from adjoin.debugging import Level
from adjoin.driver import shapes
from adjoin.driver.shapes import Sizes
from adjoin.ir import memo, printer
from adjoin.ir.rewrite import substitute
from adjoin.loops.show import show_loops
from adjoin.loops.tree import LoopProgram
from adjoin.machine import Cpu, Gpu
from adjoin.schedule import planner
from adjoin.schedule.kernels.build import build_loops
from adjoin.schedule.kernels.explain import explain_plan
from adjoin.schedule.kernels.plan import Plan
from adjoin.schedule.request import Request

LLVM = Level[str]("llvm", str)  # LLVM verifies it
_PIPELINES = {Cpu: planner.CPU, Gpu: planner.GPU}
_LOWERINGS = {Cpu: lowering.CPU, Gpu: lowering.GPU}


def plan(request: Request) -> Plan:
    return planner.plan_request(request, _PIPELINES[type(request.machine)])


def lowered(request: Request, made: Plan | None = None) -> LoopProgram:
    built = lowering.LOOPS.after(build_loops, build_loops(made or plan(request)))
    return lowering.LOOPS.run(_LOWERINGS[type(request.machine)], built, request.machine)


@memo.forgetting()
def loops(request: Request) -> str:
    return show_loops(lowered(request))


@memo.forgetting()
def explain(request: Request, sizes: Sizes) -> str:
    made = plan(request)
    scratch = lowered(request, made).placement.scratch_bytes
    for var, value in reversed(list(made.derived.items())):
        scratch = substitute(scratch, {var: value})
    amount = f"{shapes.evaluate([scratch], sizes)[0]:,}" if scratch.free <= sizes.keys() else printer.show(scratch)
    return f"{explain_plan(made)}\nscratch: {amount} bytes"
