"""The whole order of planning, from a graph to a plan for each kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from adjoin.ir.cycles import Cycle
from adjoin.schedule import segments
from adjoin.schedule.cpu import contractions, hoist, short_rows, tasks
from adjoin.schedule.gpu import contractions as gpu_contractions
from adjoin.schedule.gpu import fuse as gpu_fuse
from adjoin.schedule.gpu import tasks as gpu_tasks
from adjoin.schedule.graph import overwrites, prepare, totals, translate
from adjoin.schedule.kernels.overwrites import overwrite_inputs
from adjoin.schedule.kernels.plan import InStep, Part, Plan, Sizes, step_loop
from adjoin.schedule.manual import shapes
from adjoin.schedule.manual.loops import HandSchedule
from adjoin.schedule.nests import axes, fuse, regroup
from adjoin.schedule.nests.group import Group
from adjoin.schedule.nests.nest import Nest, Segment
from adjoin.schedule.request import Request
from adjoin.schedule.scans import rings, step_loops
from adjoin.schedule.show import GRAPH, GROUPS, NESTS, PLAN


@dataclass(frozen=True)
class Pipeline:
    """One target's passes. Each pass on nests or groups also takes their `Segment`."""

    graph: Sequence[Callable[[Request], Request]]
    nests: Sequence[Callable[..., list[Nest]]]
    fuse_tiles: Callable[..., list[Group]]
    groups: Sequence[Callable[..., list[Group]]]
    plan_kernels: Callable[[Group, Sizes], list[Part]]
    hand_shape: type[shapes.Shape]
    launches_each_step: Callable[..., bool] = lambda scan, machine: False


_CHOOSE_AXES = (regroup.regroup_axes, axes.unify_axes, axes.merge_axes)

CPU = Pipeline(
    graph=(prepare.spell_out_stages, totals.narrow_integer_totals, overwrites.hold_back_on_failure),
    nests=(
        *_CHOOSE_AXES,
        contractions.tile_contractions,
        hoist.hoist_invariants,  # before fusion, which then places what was hoisted
        step_loops.find_step_loops,  # before fusion, which could tie two scans together
        step_loops.transpose_step_reads,
        step_loops.fuse_consumers,
        step_loops.gather_chunks,
        fuse.fuse_loops,
    ),
    fuse_tiles=fuse.fuse_tiles,
    groups=(short_rows.transpose_short_rows,),
    plan_kernels=tasks.plan_kernels,
    hand_shape=shapes.Shape,
)

GPU = Pipeline(
    graph=(prepare.spell_out_stages, totals.widen_long_scatters, overwrites.hold_back_on_failure),
    nests=(
        *_CHOOSE_AXES,
        gpu_contractions.choose_contractions,
        step_loops.find_step_loops,
        gpu_fuse.fuse_pointwise_consumers,
        fuse.fuse_loops,
        gpu_fuse.separate_reductions,
    ),
    fuse_tiles=gpu_fuse.fuse_tiles,
    groups=(),
    plan_kernels=gpu_tasks.plan_kernels,
    hand_shape=shapes.GpuShape,
    launches_each_step=gpu_fuse.launches_each_step,
)


def plan_request(request: Request, pipeline: Pipeline) -> Plan:
    request = GRAPH.run(pipeline.graph, request)
    translation = translate.translate_stages(request)
    by_hand = HandSchedule(translation, request.machine, pipeline.hand_shape)
    sizes, histories = Sizes(), rings.Rings()

    def plan_segment(segment: Segment, steps: Sequence[Part]) -> list[Part]:
        if segment.nests[0] in by_hand.sources:
            return [by_hand.plan_kernel(segment.nests[0], steps)]
        nests = NESTS.run(pipeline.nests, NESTS.after(translate.translate_stages, segment.nests), segment)
        groups = GROUPS.after(pipeline.fuse_tiles, pipeline.fuse_tiles(nests, segment))
        groups = GROUPS.run(pipeline.groups, groups, segment)
        planned = {group: pipeline.plan_kernels(group, sizes) for group in groups}
        histories.update(rings.fold_histories({g: max(k.chunk for k in ks) for g, ks in planned.items()}, segment))
        kernels = [kernel for some in planned.values() for kernel in some]
        return [InStep(body=tuple(kernels), step=segment.step)] if segment.step else kernels

    def is_stepwise(scan: Cycle) -> bool:
        return by_hand.schedules(scan) or pipeline.launches_each_step(scan, request.machine)

    kernels: list[Part] = []
    for scan, section in segments.divide(translation, by_hand.sources, is_stepwise, request.machine):
        steps = [step_loop(translation.times[scan], scan.backward)] if scan else []
        parts = [part for segment in section for part in plan_segment(segment, steps)]
        kernels += [steps[0].around(parts)] if steps else parts
    return PLAN.after(plan_request, overwrite_inputs(Plan(tuple(kernels), sizes.derived, histories), request))
