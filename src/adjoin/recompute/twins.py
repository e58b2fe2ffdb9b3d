"""The one rewrite behind every recomputation."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from adjoin.ir import graph, transform
from adjoin.ir.expr import Source
from adjoin.ir.graph import Compute, Role, Stage, State, Tensor

Restart = Callable[[Stage, Stage], Stage]  # from a stage, and its copy in the first run, to what its twin computes


@dataclass(frozen=True)
class Transients:
    """By default the late readers are the gradients."""

    stages: Collection[Stage]
    restarts: Mapping[Stage, Restart] = field(default_factory=dict)

    @property
    def is_delayed(self) -> bool:
        """Whether the twins must be held back. That of a restarted scan runs in the chunks of its readers."""
        return not self.restarts

    def is_late(self, reader: Stage, source: Stage) -> bool:
        return reader.is_adjoint and reader not in self.stages

    def reads_twin(self, reader: Stage, tensor: Tensor) -> bool:
        return tensor.stage in self.stages and self.is_late(reader, tensor.stage)

    def is_read_late(self, stages: Sequence[Stage]) -> bool:
        return bool(self.stages) and any(self.reads_twin(stage, t) for stage in stages for t in stage.inputs)

    def is_result(self, stage: Stage) -> bool:
        """Whether it is kept, and is made straight from what is not. It must not be recomputed in its turn."""
        is_kept = stage not in self.stages and not stage.is_adjoint
        return is_kept and any(tensor.stage in self.stages for tensor in stage.inputs)


def checkpointed(stages: Sequence[Stage]) -> Transients:
    """What was traced inside `adjoin.checkpoint`."""
    return Transients({stage for stage in stages if stage.is_transient})


def with_twins(outputs: Sequence[Tensor], transients: Transients, stores_results: bool = False) -> transform.Copies:
    """The new tensor for each that `outputs` depend on. One that no twin leads to stays the same."""
    copies: transform.Copies = {}
    twins: transform.Copies = {}

    def read_by(reader: Stage, tensor: Tensor) -> Tensor:
        return twins[tensor] if transients.reads_twin(reader, tensor) else copies[tensor]

    def is_changed(stage: Stage) -> bool:
        return any(copies.get(t, t) is not t or transients.reads_twin(stage, t) for t in stage.inputs)

    for part in graph.parts(outputs):
        stored = [one for one in part if stores_results and _may_be_inlined(one) and transients.is_result(one)]
        is_copied = bool(stored) or any(map(is_changed, part))
        for stage in part:
            copy = _reading(stage, lambda tensor: read_by(stage, tensor)) if is_copied else stage  # noqa: B023
            copy = replace(copy, role=Role.SAVED) if stage in stored else copy
            copies.update(zip(stage.outputs, copy.outputs, strict=True))
            if stage in transients.stages:
                again = transients.restarts[stage](stage, copy) if stage in transients.restarts else stage
                twin = _reading(again, lambda tensor: twins.get(tensor) or copies.get(tensor, tensor))
                twin = replace(twin, is_transient=False, is_twin=stage.is_twin or transients.is_delayed)
                twins.update(zip(stage.outputs, twin.outputs, strict=True))
        for state in (stage for stage in part if isinstance(stage, State)):
            [tensor], [source] = state.outputs, state.inputs
            if is_copied:
                _tie(copies[tensor], read_by(state, source))
            if tensor in twins:
                _tie(twins[tensor], twins[source])
    return copies


def _may_be_inlined(stage: Stage) -> bool:
    return isinstance(stage, Compute) and stage.reducer is None and stage.role is None


def _reading(stage: Stage, source: Callable[[Tensor], Tensor]) -> Stage:
    """A new stage in any case. A state is left to be tied."""
    if isinstance(stage, State):
        return replace(stage)
    sources: dict[Source, Tensor] = {tensor: source(tensor) for tensor in stage.inputs}
    return stage.with_updates([transform.redirected(update, sources) for update in stage.updates], stage.shape)


def _tie(state: Tensor, source: Tensor) -> None:
    assert isinstance(state.stage, State)
    state.stage.tie(source)
