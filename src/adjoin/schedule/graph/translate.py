"""From stages to nests: one for each update that is stored, with the inlined tensors written out in it.

compute total: float32[4]           ->      nest i: 4, k: 9
    total[i] += square[i, k], over k            total[i] += x[i, k] * x[i, k], over k
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from adjoin.ir import build, cycles, graph, index, logic
from adjoin.ir.cycles import Cycle
from adjoin.ir.expr import FALSE, Expr, Load, Source, Var
from adjoin.ir.graph import Compute, Input, Stage, State, Tensor, Update
from adjoin.ir.rewrite import substitute, substitute_all, with_operands
from adjoin.ir.walks import walk
from adjoin.loops.notes import Note
from adjoin.loops.tree import STATUS, Block, Buffer
from adjoin.schedule.directives import Directives
from adjoin.schedule.graph import inline, overwrites, placement
from adjoin.schedule.nests.nest import Nest
from adjoin.schedule.request import Request


@dataclass(frozen=True)
class Translation:
    nests: Mapping[Stage, Sequence[Nest]]  # for every stage, producers first
    times: Mapping[Cycle, Var]  # the one time axis of each scan's nests
    directives: Mapping[Stage, Directives]


def translate_stages(request: Request) -> Translation:
    results = _distinct(request.outputs)
    slots: dict[Source, int] = {tensor: slot for slot, tensor in enumerate([*request.inputs, *results])}
    slots |= {results[-1]: STATUS} if request.has_status else {}
    stages = graph.stages(results)
    directives = {stage: request.directives[stage] for stage in stages if stage in request.directives}
    scans = [cycles.analyse(part) for part in graph.parts(results) if cycles.is_cyclic(part)]
    stored = slots.keys() | {t for stage, made in directives.items() if not made.is_inline for t in stage.outputs}
    stored |= overwrites.read_beforehand(request)
    forced = placement.must_inline(stages, set(results), directives, scans)
    translator = _Translator(inline.choose_inlined(stages, stored, forced, scans), slots, scans, directives)
    nests = {stage: translator.nests(stage) for stage in stages}
    if request.has_status:
        nests[results[-1].stage] = [Nest((), (nests[results[-1].stage][0].blocks[0].noting(Note.CHECK),))]
    return Translation(nests, translator.times, directives)


def _distinct(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Each result needs a stage of its own to fill it."""
    results: dict[Tensor, None] = {}
    for tensor in outputs:
        needs_copy = tensor in results or isinstance(tensor.stage, Input | State)
        results[graph.tabulate(tensor.name, tensor.shape, tensor) if needs_copy else tensor] = None
    return list(results)


class _Translator:
    def __init__(
        self,
        inlined: Container[Source],
        slots: Mapping[Source, int],
        scans: Sequence[Cycle],
        directives: Mapping[Stage, Directives],
    ) -> None:
        self._scans = {stage: scan for scan in scans for stage in scan.stages}
        self.times = {scan: Var("t", scan.length) for scan in scans}
        self._inlined, self._slots, self._directives = inlined, slots, directives
        # What later steps read is a ring of all the steps, until a rule shortens it.
        self._histories = {
            stage: len(_without_units(stage.shape[: scan.time[stage]], stage.shape[: scan.time[stage]]))
            for scan in scans
            for stage in (graph.untied(tensor).stage for tensor in scan.delayed)
        }
        self._buffers: dict[Source, Buffer] = {}

    def buffer(self, tensor: Tensor) -> Buffer:
        """Axes of size 1 are left out, so that they do not keep their neighbours from merging."""
        if tensor not in self._buffers:
            shape = _without_units(tensor.shape, tensor.shape)
            slot, ring = self._slots.get(tensor), self._histories.get(tensor.stage)
            scope = self._directives.get(tensor.stage, Directives()).scope
            self._buffers[tensor] = Buffer(tensor.name, shape, tensor.dtype, slot, ring=ring, scope=scope)
        return self._buffers[tensor]

    def nests(self, stage: Stage) -> list[Nest]:
        """One for each update, after the one that clears a scatter. Loops by hand keep every update and axis."""
        keeps_axes = self._directives.get(stage, Directives()).order is not None
        stored = [tensor for tensor in stage.outputs if tensor not in self._inlined]
        if (
            not stored
            or isinstance(stage, State)
            or not stage.updates
            or (index.ZERO in stage.shape and not keeps_axes)
        ):
            return []
        targets = tuple(map(self.buffer, stored))
        updates = [update for update in stage.updates if keeps_axes or not update.is_empty]
        nests = [self._nest(stage, update, stored, keeps_axes) for update in updates]
        if stage.reducer and not (nests and isinstance(stage, Compute)):
            axes = graph.axes_for(targets[0].shape)
            first = tuple(build.cast(value, t.dtype) for value, t in zip(stage.reducer.identity, targets, strict=True))
            nests.insert(0, Nest(axes, (Block(targets, axes, first, stages=(stage.name,)),)))
        return nests

    def _nest(self, stage: Stage, update: Update, stored: Sequence[Tensor], keeps_axes: bool) -> Nest:
        time = None
        if (scan := self._scans.get(stage)) and (own := scan.time_of(stage, update)):
            time = self.times[scan]
            renamed = tuple(time if axis is own else axis for axis in update.axes)
            update = update.with_exprs(substitute_all(update.exprs, {own: time}), renamed)
        units = {axis: index.ZERO for axis in update.axes if axis.size is index.ONE and not keeps_axes}
        axes = tuple(axis for axis in update.axes if axis not in units)
        indices = _without_units(update.indices, stage.shape)
        roots = [*indices, *(update.values[tensor.position] for tensor in stored), update.guard]
        (*exprs, guard), names = self._expanded(substitute_all(roots, units))
        targets, values, reducer = tuple(map(self.buffer, stored)), tuple(exprs[len(indices) :]), stage.reducer
        over: frozenset[Var] = frozenset()
        if reducer and isinstance(stage, Compute):
            over = frozenset(stage.reduce_axes).intersection(axes)
            if not over:
                results = zip(reducer.combine(reducer.identity, values), reducer.identity, targets, strict=True)
                values = tuple(build.cast(logic.select(guard, r, first), t.dtype) for r, first, t in results)
                guard, reducer = logic.both(), None
        notes = frozenset([Note.INLINE] if names else [])
        block = Block(targets, tuple(exprs[: len(indices)]), values, guard, reducer, over, (*names, stage.name), notes)
        return Nest(axes, (block,), time)

    def _expanded(self, roots: Sequence[Expr]) -> tuple[list[Expr], list[str]]:
        """From the reader down, so that each stage of a long chain is rewritten once."""
        bodies: dict[Expr, Expr] = {}

        def children(node: Expr) -> Iterable[Expr]:
            if not (isinstance(node, Load) and (tensor := graph.untied(node.source)) in self._inlined):
                return node.operands
            assert isinstance(tensor.stage, Compute)
            at = dict(zip(tensor.stage.axes, node.indices, strict=True))
            bodies[node] = substitute(tensor.stage.values[tensor.position], at)
            return (bodies[node],)

        done: dict[Expr, Expr] = {}
        names: dict[Source, str] = {}
        for node in walk(roots, children, lambda node: node.reads):
            if not isinstance(node, Load):
                done[node] = with_operands(node, tuple([done.get(a, a) for a in node.operands]))
            elif node in bodies:
                done[node], names[node.source] = done.get(bodies[node], bodies[node]), node.source.name
            else:
                done[node] = self._safe_read(
                    graph.untied(node.source), [done.get(a, a) for a in node.indices], node.guard
                )
        return [done.get(root, root) for root in roots], list(names.values())

    def _safe_read(self, tensor: Tensor, indices: Sequence[Expr], guard: Expr) -> Expr:
        """Both branches of a select are evaluated, so a read that only a condition excuses tests its own bounds."""
        guard = logic.both(guard, *map(logic.within, indices, tensor.shape))
        if guard is FALSE or index.ZERO in tensor.shape:
            return build.const(0, tensor.dtype)
        return Load(self.buffer(tensor), _without_units(indices, tensor.shape), guard)


def _without_units(items: Sequence[Expr], shape: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(item for item, extent in zip(items, shape, strict=True) if extent is not index.ONE)
