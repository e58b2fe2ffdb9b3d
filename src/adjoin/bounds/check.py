"""Makes every access safe, by the earliest means that is exact.

An access is proved inside its tensor; or proved outside, which is an error now; or depends on
sizes alone, and is checked once before a call; or else is checked as the code runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from adjoin.bounds import boxes
from adjoin.bounds.demand import Demand, is_inside, unproved_reads
from adjoin.errors import BoundsError
from adjoin.ir import build, graph, index, logic, printer, transform
from adjoin.ir.expr import FALSE, TRUE, Expr, Fail, Load, Source, postorder
from adjoin.ir.graph import Stage, Tensor, Update
from adjoin.ir.rewrite import substitute, with_operands

_ADVICE = "Guard it with te.if_then_else in the same stage, clip the index, or correct the shape."
_NEGATIVE = "In te.compute and topi.take, a negative index from data does not count from the end."


@dataclass(frozen=True)
class Hazard:
    """A condition on sizes under which an access would be out of bounds."""

    condition: Expr
    message: str


@dataclass(frozen=True)
class Checked:
    copies: dict[Source, Tensor]  # the safe version of each tensor
    hazards: list[Hazard]
    failures: list[str]  # the message for each code of a Fail, counting from 1


def check(outputs: Sequence[Tensor]) -> Checked:
    checker = _Checker(Demand(outputs))
    copies = transform.map_updates(graph.stages(outputs), checker.make_safe)
    return Checked(copies, checker.hazards, checker.failures)


def refuse_if_outside(stage: Stage, update: Update, demand: Demand) -> None:
    """Raise the error, if any, that compiling this update would."""
    _Checker(demand).make_safe(stage, update)


class _Checker:
    def __init__(self, demand: Demand) -> None:
        self.demand = demand
        self.hazards: list[Hazard] = []
        self.failures: list[str] = []

    def make_safe(self, stage: Stage, update: Update) -> Update:
        writes_inside = update.is_empty or is_inside(update.indices, stage.shape, update.guard, update)
        if writes_inside and not unproved_reads(update):
            return update
        update = _restricted(stage, update, self.demand.region(stage))
        unproved = unproved_reads(update)
        codes = {read: self._test(stage, update, "reads", read, need) for read, need in unproved.items()}
        write = Load(stage.outputs[0], update.indices)
        write_code = 0 if writes_inside else self._test(stage, update, "writes", write, update.guard)

        done: dict[Expr, Expr] = {}
        for node in postorder(update.exprs, lambda node: node.reads):
            safe = done[node] = with_operands(node, tuple(done.get(a, a) for a in node.operands))
            if isinstance(node, Load) and isinstance(safe, Load) and (code := codes.get(node)):
                # A value that the tensor could hold, since later indices may have been proved safe on that ground.
                harmless = build.const(min(max(0, node.interval[0]), node.interval[1]), node.dtype)
                done[node] = logic.select(logic.in_bounds(safe), safe, Fail(code, harmless))
        update = update.with_exprs([done.get(root, root) for root in update.exprs])
        if write_code:
            allowed = logic.either(logic.in_bounds(Load(write.source, update.indices)), Fail(write_code, FALSE))
            update = replace(update, guard=logic.both(update.guard, allowed))
        return update

    def _test(self, stage: Stage, update: Update, verb: str, access: Load, need: Expr) -> int:
        """The code with which to check an access as it runs, or 0 if a check of the sizes covers it."""
        source = access.source
        what = f"{stage} {verb} {printer.show(access)}"
        outside = f"outside {source.name!r} of shape {printer.show_shape(source.shape)}"
        complaint = source.stage.complaint if isinstance(source, Tensor) else ""
        box = boxes.narrow(update.axes, need)
        is_exact = all(not part.reads and part.free.isdisjoint(update.axes) for part in box.others)
        hazards, covered = [], True
        for position, extent in zip(access.indices, source.shape, strict=True):
            if is_inside([position], [extent], need, update):
                continue
            for highest in (False, True):
                point = None if position.reads else box.corner(position, highest)
                covered = covered and is_exact and point is not None
                if point is None:
                    continue
                value = substitute(position, point)
                beyond = index.le(extent, value) if highest else index.lt(value, 0)
                reached = logic.both(box.nonempty, *(substitute(part, point) for part in box.others))
                if reached is FALSE or reached.reads or beyond is FALSE:
                    continue
                at = ", ".join(f"{printer.show(a)} = {printer.show(point[a])}" for a in point if a in access.free)
                message = complaint or f"{what}, which {f'at {at} ' * bool(at)}is {outside}. {_ADVICE}"
                if beyond is TRUE:
                    raise BoundsError(message)
                hazards.append(Hazard(logic.both(reached, beyond), message))
        self.hazards += hazards
        if covered:
            return 0
        met = f"{what}, and met an index {outside}. {_NEGATIVE} {_ADVICE}"
        self.failures.append(complaint or met)
        return len(self.failures)


def _restricted(stage: Stage, update: Update, region: Expr) -> Update:
    if stage.reducer is not None:
        return replace(update, guard=logic.both(region, update.guard))
    return replace(update, values=tuple(logic.select(region, v, build.const(0, v.dtype)) for v in update.values))
