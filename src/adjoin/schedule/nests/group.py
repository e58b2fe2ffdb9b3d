"""Groups: nests that run one after another on each tile of their common axes. A group becomes one kernel."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from adjoin.ir import dependences, estimate
from adjoin.ir.dependences import Dependence, Timing
from adjoin.ir.expr import Expr, Var
from adjoin.ir.memo import remembered
from adjoin.loops.tree import Access, Block, Buffer
from adjoin.machine import Machine
from adjoin.once import cached_property
from adjoin.schedule.nests.nest import Nest, StepLoop, TiledContraction, leaves
from adjoin.tuning import TUNING


class Group:
    """Unless it `may_copy`, tasks may not have partial results, which need a kernel of their own to be merged. If it
    `is_transposed`, only its temporaries lie along its innermost axis, and the call's arrays lie across that. A
    chain has the temporaries that are `private` to it. If it runs on one `tile` of a larger group, that has its sizes.
    """

    def __init__(
        self,
        members: Sequence[Nest],
        machine: Machine,
        may_copy: bool = True,
        is_transposed: bool = False,
        private: frozenset[Buffer] | None = None,
        tile: Mapping[Var, int] | None = None,
    ) -> None:
        self.members, self.nests, self.machine = members, leaves(members), machine
        self.may_copy, self.is_transposed = may_copy, is_transposed
        self.private, self.is_chain = private or frozenset(), private is not None
        self._tile = tile or {}
        self.scans = [member for member in members if isinstance(member, StepLoop)]
        self.contractions = [nest for nest in self.nests if isinstance(nest, TiledContraction)]
        self.main = max(self.nests, key=lambda nest: (bool(nest.times), nest.points, nest.cost))
        # Whether it is one member of a step that threads divide.
        self.is_in_step = any(len(member.times) > isinstance(member, StepLoop) for member in members)
        self.blocks = [block for nest in self.nests for block in nest.blocks]

    @cached_property
    def _passed(self) -> dict[Buffer, list[Access]]:
        """The accesses to each buffer that carries values between nests, or between steps."""
        uses: dict[Buffer, list[tuple[Nest, Access]]] = defaultdict(list)
        for nest in self.nests:
            for access in nest.accesses:
                uses[access.buffer].append((nest, access))
        return {
            buffer: [access for _, access in pairs]
            for buffer, pairs in uses.items()
            if any(access.is_write for _, access in pairs)
            if len({nest for nest, _ in pairs}) > 1 or (self.scans and not all(a.is_write for _, a in pairs))
        }

    def _is_everywhere(self, axis: Var) -> bool:
        is_ordered = any(block.is_ordered and axis in block.over for block in self.blocks)
        return not is_ordered and all(axis in nest.axes for nest in self.nests)

    @cached_property
    def axes(self) -> list[Var]:
        """The axes that can be cut into tiles: along each, a nest reads the others' results only at its own index."""
        times = {time for nest in self.nests for time in nest.times}
        return [
            axis
            for axis in self.main.layout
            if axis not in times and self._is_everywhere(axis)
            if all(_is_aligned(axis, [access.indices for access in accesses]) for accesses in self._passed.values())
            if not self.has_whole_products or all(_has_whole_products(one, axis) for one in self.contractions)
        ]

    @property
    def has_whole_products(self) -> bool:
        """Whether its tiles cut no matrix, since its contractions would each want another shape."""
        return len(self.contractions) > 1 and not self.scans and not self.is_chain

    @cached_property
    def has_transposed_arrays(self) -> bool:
        return not self.scans and any(access.buffer.is_transposed for nest in self.nests for access in nest.accesses)

    @cached_property
    def crossed(self) -> set[Var]:
        """Where it transposes, or a transposed array meets a row-major one, the axes along which each is contiguous."""
        if self.scans or self.is_transposed or self.contractions or self.is_chain:
            return set()
        most = self.main.points // TUNING.dwarfing

        def contiguous(nests: Sequence[Nest], least: int) -> set[Var]:
            large = (moves for nest in nests for moves in nest.strides.values() if estimate.points(moves) > most)
            found = {axis for moves in large for axis, step in moves.items() if step == 1 and len(moves) > 1}
            found = {axis for axis in found if self.size(axis) > least}
            return found if len(found) > 1 else set()

        if self.has_transposed_arrays:
            return contiguous(self.nests, 0)
        # Short rows and packed operands have tiles of their own.
        is_plain = not any(nest.is_packing for nest in self.nests)
        return {axis for nest in self.nests if is_plain for axis in contiguous([nest], TUNING.longest_transposed_row)}

    @cached_property
    def has_few_rows(self) -> bool:
        """Whether it is on a tall table that lies by columns. A strip across those is a few long runs."""
        if not self.has_transposed_arrays or len(self.main.axes) < 2:
            return False
        *rows, along = self.main.layout
        return estimate.points(rows) <= TUNING.longest_transposed_row and self.size(along) >= TUNING.tall_rows

    @property
    def time(self) -> Var:
        """The time axis of its scans."""
        return self.scans[0].time

    @cached_property
    def timing(self) -> Timing | None:
        """None if it has no scan, or if its members cannot run chunk by chunk of time."""
        if len({scan.time for scan in self.scans}) != 1 or not self._is_everywhere(self.time):
            return None
        times = self.scans[0].times
        return dependences.timing([one for accesses in self._passed.values() for one in _dependences(times, *accesses)])

    @property
    def is_backward(self) -> bool:
        """The order of its chunks."""
        return self.scans[0].backward if not self.timing or self.timing.backward is None else self.timing.backward

    @property
    def work(self) -> int:
        return sum(nest.points * nest.cost for nest in self.nests)

    def is_contiguous(self, axis: Var) -> bool:
        return axis is self.main.layout[-1] and not isinstance(self.main, TiledContraction) and not self.is_transposed

    def size(self, axis: Var) -> int:
        """An estimate."""
        return self._tile.get(axis) or estimate.size(axis.size)

    def is_batch(self, axis: Var) -> bool:
        """Whether no contraction reuses an operand along it."""
        return not any(axis in (*one.rows, one.column, *one.terms) for one in self.contractions)

    def contended(self, axis: Var) -> list[Block]:
        """The blocks that may write one element from two positions of `axis`."""
        writes = defaultdict(list)
        for block in self.blocks:
            writes[block.targets].append(block.indices)
        return [
            block
            for block in self.blocks
            if (axis in block.over if not block.is_scatter else not _is_aligned(axis, writes[block.targets]))
        ]


@remembered
def _dependences(times: tuple[Var, ...], *accesses: Access) -> list[Dependence]:
    """Among the accesses to one buffer, along the last of `times`. The others have finished their earlier steps."""
    present = tuple(one for one in accesses if not is_carried(one, times[:-1], accesses))
    is_used = present == accesses or not all(one.is_write for one in present)
    return [dependence(one, times[-1], accesses) for one in present] if is_used else []


def time_axis(accesses: Sequence[Access], time: Var) -> int | None:
    """The axis of a buffer along which each step writes its own row."""
    written = zip(*(access.indices for access in accesses if access.is_write), strict=True)
    return next((at for at, column in enumerate(written) if set(column) == {time}), None)


def dependence(read: Access, time: Var, accesses: Sequence[Access]) -> Dependence:
    """That of `read` on the writes among `accesses`, which are all to its buffer."""
    at = time_axis(accesses, time)
    shift = None if at is None else dependences.shift_of(read.indices[at], time, read.guard)
    return Dependence(read.buffer, shift, period=dependences.period_of(time, shift, read.guard))


def is_carried(read: Access, times: Sequence[Var], accesses: Sequence[Access]) -> bool:
    """Whether it reads an earlier step of a loop over any of `times`."""
    return any(dependence(read, time, accesses).shift for time in times)


def _has_whole_products(contraction: TiledContraction, axis: Var) -> bool:
    """Whether each point of the axis is a product of a batch, or has a whole block of rows, as an image does."""
    inner = itertools.takewhile(lambda row: row is not axis, reversed(contraction.rows))
    is_batch = axis not in (*contraction.rows, contraction.column, *contraction.terms)
    return is_batch or (axis in contraction.rows and estimate.points(inner) >= TUNING.block_rows)


def _is_aligned(axis: Var, accesses: Sequence[tuple[Expr, ...]]) -> bool:
    return any(all(position is axis for position in column) for column in zip(*accesses, strict=True))
