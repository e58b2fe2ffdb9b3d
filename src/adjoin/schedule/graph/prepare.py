"""Makes ordinary stages of what the graph leaves implicit, and drops crops.

    y[i] = table[ids[i]]                y[i] = table[ids[i]]
    (may fail)                  ->      y.check min= code if ids[i] is outside table, over i

A scatter by max or min gets a second one that marks the elements it reaches, since the others are 0. A stage that only
crops a reduction becomes the reduction of just its own elements.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from adjoin.bounds import boxes
from adjoin.ir import build, graph, index, logic, reducers, transform
from adjoin.ir.dependences import step_shift
from adjoin.ir.dtypes import BOOL, INT32
from adjoin.ir.expr import TRUE, Expr, Fail, Load, Op, Var, loads, postorder
from adjoin.ir.graph import FOREVER, Compute, Role, Scatter, Stage, Tensor, Update
from adjoin.ir.rewrite import rewrite, substitute_all, unnamed
from adjoin.ir.walks import walk
from adjoin.schedule.directives import Directives, redirected
from adjoin.schedule.request import Request

PASSED = build.const(INT32.highest, INT32)
CHECKED = "checked"  # among the facts of a check: its stage, and the indices that the stage's update has


def spell_out_stages(request: Request) -> Request:
    """If any index is checked, the outputs gain the status: the least code of a failed check, or 0."""
    checks: list[Expr] = []
    scatters: transform.Copies = {}
    stages = request.stages
    tested = _Tested(stages)
    kept = [*request.outputs, *(tensor for stage in request.directives for tensor in stage.outputs)]
    readers = Counter([*kept, *(tensor for stage in stages for tensor in stage.inputs)])

    def spelled_out(stage: Stage, copies: transform.Copies) -> Sequence[Tensor]:
        copy = transform.rebuilt(stage, stage.updates, copies, stage.shape)
        if len(stage.inputs) == 1 and readers[stage.inputs[0]] == 1 and stage not in request.directives:
            copy = _without_crop(copy)
        if failing := [update for update in copy.updates if logic.can_fail(update.exprs)]:
            copy = copy.with_updates([u.with_exprs(_without_failures(*u.exprs)) for u in copy.updates], stage.shape)
            for update in failing:
                for check in _checks(stage, update, tested):
                    check.stage.facts[CHECKED] = copy, update.indices
                    checks.append(check())
        is_extreme = isinstance(copy, Scatter) and copy.reducer is not None and copy.reducer.kind != "sum"
        if not is_extreme:
            return copy.outputs
        scatters[stage.outputs[0]] = copy.outputs[0]
        return [_zero_if_unreached(copy)]

    copies = transform.map_stages(stages, spelled_out)
    request = replace(request.redirected(copies), directives=redirected(request.directives, copies | scatters))
    if not checks:
        return request
    code = functools.reduce(functools.partial(build.op, "min"), checks)
    status = logic.select(build.op("eq", code, PASSED), build.const(0, INT32), code)
    checked = _with_own_stages(graph.define("status", (), status), request.directives)
    return replace(request, outputs=(*request.outputs, checked), has_status=True)


def _with_own_stages(status: Tensor, directives: Mapping[Stage, Directives]) -> Tensor:
    """A check cannot read what lives in another stage's loop, so it gets its own copy of the elementwise stages."""
    checks = {tensor.stage for tensor in status.stage.inputs}

    def is_copied(stage: Stage) -> bool:
        is_loose = stage not in directives or directives[stage].at or directives[stage].is_inline
        return stage in checks or bool(isinstance(stage, Compute) and stage.reducer is None and is_loose)

    copies: transform.Copies = {}
    for stage in walk([status.stage], graph.producers, is_copied):
        if stage in directives or any(tensor in copies for tensor in stage.inputs):
            twin = stage.with_updates([transform.redirected(update, copies) for update in stage.updates], stage.shape)
            copies.update(zip(stage.outputs, twin.outputs, strict=True))
    return copies.get(status, status)


def _without_crop(stage: Stage) -> Stage:
    """A stage that only crops or transposes a reduction, as the reduction of just its own elements."""
    match stage:
        case Compute(reducer=None, values=(Load(Tensor(stage=Compute(values=(_,)) as whole), indices),)):
            axes = [axis for axis in stage.axes if axis.size is not index.ONE]
            moving = [position for position in indices if position.interval != (0, 0)]
            moved = {axis for axis in axes for position in moving if step_shift(position, axis) is not None}
            is_crop = len(moved) == len(moving) == len(axes) and set(stage.axes).isdisjoint(whole.reduce_axes)
            # A shift would put the quotients of a strided window out of step with their axis.
            is_divided = any(isinstance(node, Op) and node.name == "quotient" for node in postorder(whole.values))
            if whole.reducer and is_crop and (set(moving) == moved or not is_divided):
                value, guard = substitute_all([*whole.values, whole.guard], dict(zip(whole.axes, indices, strict=True)))
                whole = replace(whole, is_transient=whole.is_transient and stage.is_transient)  # a result is kept
                return replace(whole, name=stage.name, shape=stage.shape, axes=stage.axes, values=(value,), guard=guard)
    return stage


def _without_failures(*roots: Expr) -> tuple[Expr, ...]:
    def passed(node: Expr) -> Expr | None:
        if isinstance(node, Load) and isinstance(node.source, Tensor) and node.source.stage.complaint:
            return build.const(0, node.dtype)
        return node.value if isinstance(node, Fail) else None

    return rewrite(roots, passed, lambda node: node.reads)


class _Tested:
    """The conditions that earlier checks look for everywhere. A gradient meets the same indices again, for one."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        # A while loop needs the checks of its own place, to end in time.
        self._remembers = all(stage.role is not Role.TEST for stage in stages)
        self._conditions: set[Hashable] = set()

    def is_new(self, failure: Expr, update: Update) -> bool:
        """If not, then an earlier check, whose code is lower, fails whenever this one would."""
        parts = logic.conjuncts(failure)
        tests = [unnamed(part, [axis for axis in update.axes if axis in part.free]) for part in parts if part.reads]
        if not self._conditions.isdisjoint(tests):
            return False
        others = _others_run(update, tuple(axis for axis in update.axes if axis in failure.free))
        if self._remembers and len(parts) == 1 and others is TRUE:
            self._conditions.update(tests)
        return True


def _checks(stage: Stage, update: Update, tested: _Tested) -> Iterator[Tensor]:
    """Stages of their own over just the indices, which leaves the stage free to be inlined."""
    groups: dict[Expr, dict[Fail, Expr]] = defaultdict(dict)
    for node, need in logic.needs(update.roots).items():
        if isinstance(node, Fail) and tested.is_new(failure := _somewhere(_without_failures(need)[0], update), update):
            # What may end a loop early stays a guard.
            *parts, last = logic.conjuncts(failure) or [TRUE]
            limits = logic.both(*(one for one in parts if one.reads and _can_skip(one, update)))
            groups[limits][node] = logic.both(*(one for one in parts if one not in logic.conjuncts(limits)), last)
    for limits, failures in groups.items():
        code: Expr = PASSED
        for failure in sorted(failures, key=lambda failure: -failure.code):
            code = logic.select(failures[failure], build.const(failure.code, INT32), code)
        yield _least(stage, update, code, limits)


def _somewhere(need: Expr, update: Update) -> Expr:
    """Without the axes that it only keeps in a range, which a check then need not run over."""
    used = {var for part in logic.conjuncts(need) if part.reads for var in part.free}
    ranged = [axis for axis in update.axes if axis in need.free - used and axis.size is not FOREVER]
    box = boxes.narrow(ranged, need)
    return need if any(not one.free.isdisjoint(ranged) for one in box.others) else logic.both(box.nonempty, *box.others)


def _can_skip(condition: Expr, update: Update) -> bool:
    """Whether a condition on data is the same all along some loop, or is a bound on one."""
    return not {var for read in loads([condition]) for var in read.free}.issuperset(update.axes)


def _least(stage: Stage, update: Update, code: Expr, guard: Expr) -> Tensor:
    """In a while loop each step has its own, since the loop must end at the first that fails."""
    used = code.free | guard.free
    count = max((at + 1 for at, axis in enumerate(update.axes) if axis.size is FOREVER and axis in used), default=0)
    kept, least = update.axes[:count], reducers.builtin("min", INT32)
    axes = tuple(axis for axis in update.axes[count:] if axis in used)
    fields = {"reduce_axes": axes, "guard": logic.both(_others_run(update, kept + axes), guard), "reducer": least}
    role = Role.CHECK if kept else None
    check = graph.define(f"{stage.name}.check", kept, code, role=role, origin=stage.origin, **fields)
    if not kept:
        return check
    outer = kept[:-1]
    return _least(stage, Update(outer, (), ()), check(*outer, index.sub(FOREVER, 1)), TRUE)


def _others_run(update: Update, axes: tuple[Var, ...]) -> Expr:
    return logic.both(*(index.le(1, axis.size) for axis in update.axes if axis not in axes))


def _zero_if_unreached(stage: Stage) -> Tensor:
    """Minus infinity is data, so a second scatter marks what was reached. Axes that are just copied need no mark."""
    [update], [total], zero = stage.updates, stage.outputs, build.const(0, stage.dtypes[0])
    if total.dtype.is_integer and stage.reducer and stage.reducer.kind == "max" and update.values[0].interval[0] >= 0:
        return graph.tabulate(stage.name, stage.shape, lambda *i: build.op("max", total(*i), zero), origin=stage.origin)

    def is_copied(at: int) -> bool:
        position, others = update.indices[at], [*update.indices[:at], *update.indices[at + 1 :], update.guard]
        is_whole = isinstance(position, Var) and position.extent is stage.shape[at]
        return is_whole and not any(position in other.free for other in others)

    marked = [at for at in range(len(stage.shape)) if not is_copied(at)]
    indices = tuple(update.indices[at] for at in marked)
    axes = tuple(axis for axis in update.axes if any(axis in root.free for root in (*indices, update.guard)))
    mark = Update(axes, indices, (TRUE,), logic.both(_others_run(update, axes), update.guard))
    fields = {"name": f"{stage.name}.reached", "dtypes": (BOOL,), "reducer": reducers.builtin("max", BOOL)}
    [reached] = replace(stage.with_updates([mark], tuple(stage.shape[at] for at in marked)), **fields).outputs  # type: ignore[arg-type]

    def element(*i: Expr) -> Expr:
        return logic.select(reached(*(i[at] for at in marked)), total(*i), zero)

    return graph.tabulate(stage.name, stage.shape, element, origin=stage.origin)
