"""Holds each twin back until it is needed. Its inputs are ready much earlier, so it could run with the original.

    h1 = f(x);  h2 = g(h1);  …      ->      h1, h2, the loss;  g again, and all that reads it;  f again, …

Fusion and the order of kernels both follow the producers of each nest, so this only adds to those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from adjoin.ir.walks import walk
from adjoin.schedule.nests.nest import Nest


def delay_twins(nests: Sequence[Nest], producers: Sequence[set[int]]) -> None:
    """`producers` has the positions of the nests that each must follow."""
    twins: set[int] = set()
    for at, nest in enumerate(nests):
        if any(buffer.is_twin for buffer in nest.written) or (nest.is_packing and twins & producers[at]):
            twins.add(at)
    if not twins or all(nest.times for nest in nests):
        return
    consumers: dict[int, set[int]] = defaultdict(set)
    for at, some in enumerate(producers):
        for producer in some:
            consumers[producer].add(at)

    def wait(run: set[int], others: set[int]) -> set[int]:
        """Gives those that it can follow without closing a cycle."""
        others = others.difference(walk(run, consumers.__getitem__))
        for other in others.difference(walk(run, producers.__getitem__)):
            consumers[other] |= run
            for at in run:
                producers[at].add(other)
        return others

    runs: list[set[int]] = []  # of twins that read one another
    for at in sorted(twins):
        if not any(at in run for run in runs):
            runs.append(set(walk([at], lambda one: (producers[one] | consumers[one]) & twins)))
    readers = [{reader for at in run for reader in consumers[at]} - twins for run in runs]
    heads = [{producer for reader in some for producer in producers[reader]} - twins for some in readers]
    heads = [wait(run, some) for run, some in zip(runs, heads, strict=True)]
    # A copy of something early waits likewise, if only what follows a twin reads it.
    late = set(walk(twins, consumers.__getitem__))
    for at, nest in enumerate(nests):
        if nest.is_packing and at not in late and consumers[at] and consumers[at] <= late:
            common = set.intersection(*(set(walk([one], producers.__getitem__)) for one in consumers[at]))
            wait({at}, {head for run, some in zip(runs, heads, strict=True) if run & common for head in some})
    # A run that follows another lets all that comes of that one finish first, which frees its memory.
    for run in runs:
        wait(run, set(walk((twins - run).intersection(walk(run, producers.__getitem__)), consumers.__getitem__)))
