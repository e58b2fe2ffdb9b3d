"""The core's schedules, which here also take TVM's hints and say which of its primitives they lack."""

from __future__ import annotations

from typing import Any

from adjoin.compat.errors import Partial
from adjoin.language.tensor import listed
from adjoin.te.schedule import decisions, loops, schedules


class Stage(loops.ScheduledStage, Partial):
    _stands_for = "tvm.te.Stage"

    def _hint(self, *args: Any, **options: Any) -> None:
        """Advice for TVM's own passes, which changes no loop and no value."""

    pragma = prefetch = double_buffer = storage_align = _hint


class Schedule(schedules.Schedule, Partial):
    _stands_for = "tvm.te.Schedule"

    def __getitem__(self, key: Any) -> Stage:
        return Stage(self.decisions, key)


def create_schedule(ops: Any) -> Schedule:
    """It takes tensors too. Stages left alone are planned, so it also stands for TOPI's and TBE's own schedules."""
    return Schedule([decisions.stage_of(op) for op in listed(ops)])
