"""Divides the nests into segments, each of which is planned by itself.

With no hand schedule, one segment has them all. A stage that the user scheduled is a segment, and so are the stages
between two such. A *stepwise* scan has the kernels of its segments inside one loop over its steps.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence

from adjoin.ir.cycles import Cycle
from adjoin.ir.expr import Var
from adjoin.ir.graph import Stage
from adjoin.machine import Machine
from adjoin.schedule.graph.translate import Translation
from adjoin.schedule.nests.nest import Nest, Segment
from adjoin.schedule.scans.one_step import drop_time


def divide(
    translation: Translation, by_hand: Container[Nest], is_stepwise: Callable[[Cycle], bool], machine: Machine
) -> Iterator[tuple[Cycle | None, list[Segment]]]:
    """Lists of segments, in order. With a scan, the list is one step of it."""
    directives = translation.directives
    users = Counter(buffer for own in translation.nests.values() for nest in own for buffer in nest.read | nest.written)

    def owner(pair: tuple[Stage, Nest]) -> object:
        return pair[1] if pair[1] in by_hand else pair[0] in directives and pair[0]

    def segments(pairs: Sequence[tuple[Stage, Nest]], time: Var | None = None) -> Iterator[Segment]:
        # A stage that is attached to another's loop is planned with that one.
        roots = [(stage, nest) for stage, nest in pairs if not (stage in directives and directives[stage].at)]
        for key, some in itertools.groupby(roots, owner):
            nests = tuple(nest for _, nest in some)
            inside = Counter(buffer for nest in nests for buffer in nest.read | nest.written)
            segment = Segment(nests, frozenset(b for b, count in inside.items() if count < users[b]), machine)
            yield drop_time(segment, time) if time and not isinstance(key, Nest) else segment

    stepwise = {stage: scan for scan in filter(is_stepwise, translation.times) for stage in scan.stages}
    for scan, stages in itertools.groupby(translation.nests, stepwise.get):
        pairs = [(stage, nest) for stage in (scan.stages if scan else stages) for nest in translation.nests[stage]]
        yield None, list(segments([pair for pair in pairs if not (scan and pair[1].time)]))
        if scan:
            yield scan, list(segments([pair for pair in pairs if pair[1].time], translation.times[scan]))
