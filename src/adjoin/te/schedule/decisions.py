"""What a schedule has decided so far.

The user's tensors never change. A primitive that adds a stage gives the stages around it new definitions, which read
the user's tensors, and `applied` makes a graph of those.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from adjoin.errors import ScheduleError
from adjoin.ir import cycles, graph, transform, walks
from adjoin.ir.expr import Var
from adjoin.ir.graph import Stage
from adjoin.ir.limits import MOST_NESTED
from adjoin.language.tensor import Operation, Tensor
from adjoin.once import cached_property
from adjoin.schedule.directives import Directives, redirected


def stage_of(value: Any) -> Stage:
    if isinstance(value, Tensor | Operation):
        return value.node.stage if isinstance(value, Tensor) else value.stage
    raise ScheduleError(f"expected a tensor or its .op, but got {value!r:.80}.")


def lineage(stage: Stage | None) -> Iterator[Stage]:
    """The stage, and those that it is a copy of."""
    while stage:
        yield stage
        stage = stage.copy_of


class Decisions:
    def __init__(self, roots: Sequence[Stage]) -> None:
        self.roots = roots
        self.directives: dict[Stage, Directives] = {}
        self._definitions: dict[Stage, Stage] = {}
        # A scan holds copies of the stages of its step. Of two copies, the one that gives the values is the earlier.
        stages = sorted(graph.stages(stage.outputs[0] for stage in roots), key=lambda stage: -stage.serial)
        self._known = {name: stage for stage in stages for name in lineage(stage)} | {stage: stage for stage in stages}

    def find(self, value: Any) -> Stage:
        stage = stage_of(value)
        if stage not in self._known:
            raise ScheduleError(f"{stage} is not part of this schedule. Pass its .op to te.create_schedule.")
        return self._known[stage]

    @property
    def stages(self) -> list[Stage]:
        """Those that the schedule now computes or reads, producers first."""
        return [stage for part in graph.components(self.roots, self._producers) for stage in part]

    def definition(self, stage: Stage) -> Stage:
        return self._definitions.get(stage, stage)

    def add(self, stage: Stage, directives: Directives) -> None:
        self._known[stage], self.directives[stage] = stage, directives

    def redefine(self, stage: Stage, definition: Stage) -> None:
        self._definitions[stage], self._known[definition] = definition, stage
        # Finding the scans takes the whole graph, and a stage that is off them cannot change them.
        if stage in self.__dict__.get("_steps", ()):
            del self.__dict__["_steps"]

    def depends(self, reader: Stage, stage: Stage) -> bool:
        """Whether `reader` needs `stage`, other than through an earlier step of its own scan."""
        scan = self.scan(reader)

        def producers(one: Stage) -> list[Stage]:
            return [] if isinstance(one, graph.State) and self.scan(one) is scan else self._producers(one)

        return stage in producers(reader) or stage in walks.walk(producers(reader), producers)

    def attached(self, parent: Stage) -> dict[Stage, Var]:
        return {child: made.at[1] for child, made in self.directives.items() if made.at and made.at[0] is parent}

    def scan(self, stage: Stage) -> cycles.Cycle | None:
        return self._steps[stage][0] if stage in self._steps else None

    def times(self, stage: Stage) -> frozenset[Var]:
        """The stage's loops over the steps of its scan."""
        return self._steps[stage][1] if stage in self._steps else frozenset()

    def applied(self, tensors: Sequence[graph.Tensor]) -> tuple[list[graph.Tensor], dict[Stage, Directives]]:
        for stage in self.directives:
            self._check_depth(stage)
        copies = self._copies(tensor.stage for tensor in tensors)
        return [copies[tensor] for tensor in tensors], redirected(self.directives, copies)

    def _check_depth(self, stage: Stage) -> None:
        made = self.directives[stage]
        depth = len(made.order or ())
        while made.at and depth <= MOST_NESTED:
            parent, loop = made.at
            made = self.directives.get(parent, Directives())
            depth += made.order.index(loop) + 1 if made.order and loop in made.order else 1
        if depth > MOST_NESTED:
            raise ScheduleError(
                f"{stage} is computed inside more than {MOST_NESTED} loops, which is the limit. "
                "Call compute_root on one of the stages that it is computed in."
            )

    def _producers(self, stage: Stage) -> list[Stage]:
        return graph.producers(self.definition(stage))

    def _copies(self, roots: Iterable[Stage]) -> transform.Copies:
        def defined(stage: Stage, copies: transform.Copies) -> Sequence[graph.Tensor]:
            definition = self.definition(stage)
            return transform.rebuilt(definition, definition.updates, copies, definition.shape).outputs

        parts = graph.components(roots, self._producers)
        return transform.map_stages((stage for part in parts for stage in part), defined)

    @cached_property
    def _steps(self) -> dict[Stage, tuple[cycles.Cycle, frozenset[Var]]]:
        copies = self._copies(self.roots)
        originals = {copy.stage: tensor.stage for tensor, copy in copies.items() if isinstance(tensor, graph.Tensor)}
        scans = cycles.scans(cycles.find(copies.values()))
        return {
            originals[copy]: (scan, frozenset(filter(None, (scan.time_of(copy, update) for update in copy.updates))))
            for scan in scans
            for copy in scan.stages
        }
