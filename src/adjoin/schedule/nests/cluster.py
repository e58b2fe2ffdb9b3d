"""The greedy search behind every fusion. It joins neighbours in the graph of nests, and never closes a cycle."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

from adjoin.ir.walks import walk
from adjoin.loops.tree import Buffer
from adjoin.schedule.nests.delays import delay_twins
from adjoin.schedule.nests.nest import Nest
from adjoin.tuning import TUNING

Test = Callable[[list[Nest], list[Nest]], bool]


@dataclass(eq=False)
class _Cluster:
    numbers: list[int]
    members: int  # sets of nests are bit masks
    ancestors: int = 0
    producers: set[int] = field(default_factory=set)


def cluster_nests(
    nests: Sequence[Nest], *rounds: Test, backward_rounds: Container[int] = (), delays_twins: bool = True
) -> list[list[Nest]]:
    """Groups of `nests`, producers first. In each round, a nest's group joins those that the test allows.

    The test is given an earlier group that touches the same buffers, then the nest's own.
    The `backward_rounds` take the nests from the last to the first.
    """
    clusters = [_Cluster([number], 1 << number) for number in range(len(nests))]
    writers: dict[Buffer, list[int]] = defaultdict(list)
    users: dict[Buffer, list[int]] = defaultdict(list)
    in_common: list[dict[int, int]] = []
    for number, (nest, own) in enumerate(zip(nests, clusters, strict=True)):
        sizes = {access.buffer: nest.bytes_touched(access) for access in nest.accesses}
        in_common.append(defaultdict(int))
        for buffer, size in sizes.items():
            for other in users[buffer][-TUNING.recent_users :]:
                in_common[number][other] += size * (2 if other in writers[buffer] else 1)
            # A write in place also waits for the reads of the old values.
            own.producers.update((users if buffer.updated is not None and buffer in nest.written else writers)[buffer])
            users[buffer].append(number)
        for buffer in nest.written:
            writers[buffer].append(number)
    if delays_twins:
        delay_twins(nests, [cluster.producers for cluster in clusters])
    for own in walk(clusters, lambda cluster: [clusters[producer] for producer in cluster.producers]):
        for producer in own.producers:
            own.ancestors |= clusters[producer].ancestors | 1 << producer

    def is_between(first: _Cluster, second: _Cluster) -> bool:
        return any(clusters[p] is not first and clusters[p].ancestors & first.members for p in second.producers)

    live = set(clusters)
    for round_, allows in enumerate(rounds):
        for number in range(len(nests))[:: -1 if round_ in backward_rounds else 1]:
            common_bytes: dict[_Cluster, int] = defaultdict(int)
            for other, size in in_common[number].items():
                common_bytes[clusters[other]] = max(size, common_bytes[clusters[other]])
            for candidate in sorted(common_bytes, key=lambda c: (-common_bytes[c], -c.numbers[-1]))[
                : TUNING.most_candidates
            ]:
                own = clusters[number]
                # The nest's own cluster may be among the candidates, and have joined an earlier one of them.
                if candidate is own or candidate not in live:
                    continue
                if is_between(candidate, own) or is_between(own, candidate):
                    continue
                if allows(*([nests[n] for n in one.numbers] for one in (candidate, own))):
                    live.remove(own)
                    _join(candidate, own, live)
                    for member in own.numbers:
                        clusters[member] = candidate
    order = walk(clusters, lambda cluster: [clusters[p] for p in sorted(cluster.producers)])
    return [[nests[number] for number in cluster.numbers] for cluster in order]


def _join(kept: _Cluster, other: _Cluster, live: set[_Cluster]) -> None:
    kept.numbers = sorted(kept.numbers + other.numbers)
    kept.members |= other.members
    kept.ancestors = (kept.ancestors | other.ancestors) & ~kept.members
    kept.producers = (kept.producers | other.producers).difference(kept.numbers)
    for cluster in live:
        if cluster.ancestors & kept.members:
            cluster.ancestors |= kept.ancestors | kept.members
