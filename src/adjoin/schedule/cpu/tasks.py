"""Plans the kernel of one group: tasks for the threads, tiles in a task, and a sweep over each tile for each nest.

    group, in tiles of i                        parallel for i.outer:                   a task
        s[i] += x[i, k], over k         ->          for i.inner.outer:                  a tile
        y[i, k] = x[i, k] / s[i]                        for i.inner.inner, k: s[i] += …     a sweep
                                                        for i.inner.inner, k: y[i, k] = …   a sweep

This is where threads are chosen. `nests/parallel.py` ranks the axes to divide, and `tiles.py` sizes the tiles.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from adjoin.ir import estimate, graph, index, logic
from adjoin.ir.expr import TRUE, Expr, Var
from adjoin.loops.notes import Note
from adjoin.loops.tree import Block, Buffer, Kind
from adjoin.machine import Cpu
from adjoin.schedule.cpu import masks, prefetch
from adjoin.schedule.cpu.exits import plan_exit
from adjoin.schedule.cpu.register_tiles import plan_register_tiles
from adjoin.schedule.cpu.streaming import plan_stream
from adjoin.schedule.cpu.sweeps import plan_sweep
from adjoin.schedule.cpu.tiles import Tiles
from adjoin.schedule.kernels.plan import Kernel, Part, SelfPlanned, Sizes, step_loop
from adjoin.schedule.kernels.splits import Splits, Splitter, parts
from adjoin.schedule.nests import parallel, vectors
from adjoin.schedule.nests.few_rows import few_rows
from adjoin.schedule.nests.group import Group
from adjoin.schedule.nests.nest import Chain, Nest, StepLoop, TiledContraction, joined
from adjoin.tuning import TUNING


def plan_kernels(group: Group, sizes: Sizes) -> list[Part]:
    """The group's kernel. If its tasks have private copies, others clear those before it and merge them after it."""
    if isinstance(group.members[0], SelfPlanned):
        return group.members[0].plan(sizes, Splits())
    planner = _Planner(group, sizes, Splits())
    kernel = planner.plan()
    merges = (Group([nest], group.machine, may_copy=False) for nest in planner.merges.values())
    return [*planner.before, kernel, *(merge for one in merges for merge in plan_kernels(one, sizes))]


class _Planner:
    """`splits` are those of the loops that the kernel is inside, if any."""

    def __init__(self, group: Group, sizes: Sizes, splits: Splits) -> None:
        self.group, self.machine, self.sizes, self.splitter = group, cast(Cpu, group.machine), sizes, Splitter(splits)
        self.vectors = {nest: vectors.choose_vector(nest, self.machine) for nest in group.nests}
        self.tiles = Tiles(group, self.machine, self.vectors, sizes)
        self.notes: set[Note] = set()
        self.changed: dict[Block, Block] = {}  # those that now write a private copy, or only a worker's own range
        self.before, self.merges = list[Part](), dict[object, Nest]()  # one merge for all the results of one shape
        self.dealt: dict[Var, Var] = {}  # the loop over a task's tiles, where those are not side by side
        self.workers = self._choose_workers(splits)

    def _choose_workers(self, splits: Splits) -> Expr:
        """As many as each have work that is worth waking a thread for."""
        work = index.add(*(index.mul(nest.cost, *graph.extents(splits.left(nest.axes))) for nest in self.group.nests))
        # A packing is followed by a large contraction, and a merge follows a kernel, so the workers are needed anyway.
        are_awake = self.group.is_in_step or not self.group.may_copy or all(n.is_packing for n in self.group.nests)
        least = -(-self.machine.task_work // (TUNING.spinning_discount if are_awake else 1))
        return self.sizes("workers", index.minimum(index.floordiv(work, least), self.machine.threads))

    def plan(self) -> Kernel:
        group, is_parallel = self.group, self.workers is not index.ONE
        owned = parallel.owned_axis(group) if is_parallel else None
        axes = parallel.parallel_axes(group) if is_parallel and owned is None else []
        # If tasks cannot each take rows of a scan through all its steps, the threads divide each nest of each step.
        divides_steps = bool(group.scans) and is_parallel and not self._has_enough_rows(axes)
        axes = [] if divides_steps else axes

        wanted = self._task_count(axes)
        mask = masks.find_mask(group, axes) if group.is_chain else None
        tiles = {} if divides_steps else self.tiles.sizes(self._task_sizes(axes, wanted), mask.axis if mask else None)
        if group.is_chain and self._takes_too_much(axes, tiles, bool(mask)):
            # So the threads divide each nest of each tile.
            divides_steps, axes, tiles = True, [], self.tiles.sizes({})
        tasks = self._cut_tasks(axes, wanted, tiles if len(group.nests) > 1 or group.scans else {})
        for targets in dict.fromkeys(block.targets for axis in tasks for block in group.contended(axis)):
            self._privatise(targets, tasks)
        order = [*(tasks[axis] for axis in group.axes if axis in tasks), *([] if owned is None else [self._own(owned)])]
        order += self._cut_row_blocks(tasks)
        kinds = dict.fromkeys(order, Kind.PARALLEL)
        self.notes |= {Note.THREADS} if kinds else set()
        if len(group.nests) > 1 and not group.scans:
            self.notes.add(Note.CHAIN if group.is_chain else Note.FUSE_TILES)

        cuts = ((axis, [self.dealt[axis]] if axis in self.dealt else self._cut(axis, tiles[axis])) for axis in tiles)
        tiled = {axis: loop for axis, loops in cuts for loop in loops}
        order += tiled.values()
        if mask and not divides_steps and mask.suits(group, tiled):
            self._skip_masked(mask)
        innermost = [prefetch.Tile(axis, self.splitter.splits.remaining[axis]) for axis in tiled][-1:]
        prefetches = prefetch.plan_prefetches(group, self.machine, self.vectors, *innermost)

        chunk = self.tiles.chunk(tiles) if group.timing else 1
        if group.timing and (len(group.members) > 1 or any(group.time in block.over for block in group.blocks)):
            for loop in self._cut(group.time, index.of(chunk)):
                order.append(loop)
                kinds[loop] = Kind.BACKWARD if group.is_backward else Kind.FORWARD
                self.notes.add(Note.CHUNKS)

        splits = self.splitter.splits
        members = _with_packings(group) if divides_steps and group.is_chain else group.members
        body = tuple(part for nest in members for part in self._member(nest, splits, prefetches, divides_steps))
        sizes = {axis: tiles[axis] for axis in tiled}
        notes = frozenset(self.notes)
        return Kernel(tuple(order), kinds, splits, body, notes=notes, workers=self.workers, tiles=sizes, chunk=chunk)

    def _member(self, nest: Nest, splits: Splits, prefetches: Mapping[Nest, Block], divides_steps: bool) -> list[Part]:
        """The loops of one member of the group, over its part of a tile."""
        if isinstance(nest, SelfPlanned):
            return nest.plan(self.sizes, splits)
        if divides_steps and nest not in self.group.scans:
            tile = {axis: estimate.points(splits.left([axis])) for axis in nest.axes if self.group.is_chain}
            members = nest.members if isinstance(nest, Chain) else [nest]
            kernel = _Planner(Group(members, self.machine, may_copy=False, tile=tile), self.sizes, splits).plan()
            return [kernel.around([*prefetch.plan_handed_rows(self.group, nest, kernel.splits), *kernel.body])]
        if isinstance(nest, StepLoop):
            in_step = Splitter(splits)
            in_step.leave(nest.time, None)
            body = [p for one in nest.members for p in self._member(one, in_step.splits, prefetches, divides_steps)]
            body += plan_exit(nest, in_step.splits, self.machine) if nest.time.size is graph.FOREVER else []
            return [step_loop(splits.remaining.get(nest.time, nest.time), nest.backward, splits).around(body)]
        blocks = [self.changed.get(block, block) for block in nest.blocks]
        if isinstance(nest, TiledContraction):
            return [plan_register_tiles(nest, blocks[0], splits, self.machine, self.sizes)]
        few, vector = few_rows(nest, self.machine), self.vectors[nest]
        if few and vector and vector.axis is few.along and splits.left([few.along]):
            return [plan_stream(blocks, few, vector, splits, self.machine)]
        blocks += filter(None, [prefetches.get(nest)])
        return plan_sweep(nest, blocks, vector, splits, self.machine)

    def _has_enough_rows(self, axes: Sequence[Var]) -> bool:
        """With a row or two each, every thread would spend its steps fetching all of the weights."""
        stepping = (one for one in self.group.contractions if one.times)
        weights = sum(estimate.points([*c.terms, c.column]) * c.blocks[0].values[0].dtype.bytes for c in stepping)
        has_rows = estimate.points(axes) >= TUNING.fewest_scan_rows * self.machine.threads
        return bool(axes) and (has_rows or weights <= self.machine.l2_bytes)

    def _takes_too_much(self, axes: Sequence[Var], tiles: Mapping[Var, Expr], is_masked: bool) -> bool:
        """Whether a chain's workers cannot each have their own tile, and their own copies of its results."""
        copied = max((parallel.copied_bytes(self.group, axis) for axis in axes), default=0)
        room = TUNING.dwarfed_caches * self.machine.l2_bytes * (TUNING.masked_room if is_masked else 1)
        return bool(axes) and 2 * copied + self.tiles.private_bytes(tiles) > room

    def _skip_masked(self, mask: masks.Mask) -> None:
        alone = replace(self.machine, threads=1)  # threads would save less time than they take to compile
        self.before += (kernel for one in mask.checks for kernel in plan_kernels(Group([one], alone), self.sizes))
        self.splitter.splits = replace(self.splitter.splits, window=mask.window(self.splitter.splits))
        self.notes.add(Note.MASK)

    def _task_count(self, axes: Sequence[Var]) -> Expr:
        group = self.group
        # A scan's rows use the same weights and the same walk through memory, so a task takes as many as it can.
        takes_all = (group.scans or group.main.times) and (group.contractions or any(map(group.is_contiguous, axes)))
        # So does a task in a tile of a chain, each of which fetches all of one operand.
        takes_all = takes_all or (group.contractions and not group.may_copy)
        takes_all = takes_all or any(parallel.has_dear_copies(group, axis) for axis in axes)
        each = 1 if takes_all else TUNING.tasks_per_worker
        # One task for one worker, and `each` apiece for more.
        return index.minimum(index.mul(self.workers, each), index.sub(index.mul(self.workers, 2 * each), 2 * each - 1))

    def _task_sizes(self, axes: Sequence[Var], wanted: Expr) -> dict[Var, Expr]:
        """The most of each axis that a tile may take, if there are to be so many tasks."""
        sizes = {}
        for axis in axes:
            sizes[axis] = index.ceildiv(axis.size, self.sizes("tasks", wanted))
            if axis.size.free or self.group.scans:
                break
            wanted = index.ceildiv(wanted, parallel.pieces(self.group, axis))
        return sizes

    def _cut(self, axis: Var, size: Expr) -> list[Var]:
        """Cut what is left of an axis into pieces of `size`. Gives the loop over them, if there are several."""
        for var in self.splitter.splits.left([axis]):
            outer, rest = self.splitter.split(var, size)
            if outer:
                self.splitter.leave(axis, rest)
                return [outer]
        return []

    def _cut_tasks(self, axes: Sequence[Var], wanted: Expr, units: Mapping[Var, Expr]) -> dict[Var, Var]:
        """Cut `axes` into about `wanted` tasks of whole `units`, and give the loop over the tasks of each."""
        tasks: dict[Var, Var] = {}
        for axis in axes:
            count, contended = wanted, self.group.contended(axis)
            for block in contended:
                spent = index.maximum(index.mul(*(task.size for task in tasks.values())), 1)
                count = index.minimum(count, index.floordiv(parallel.copies_allowed(self.group, block), spent))
            unit = units.get(axis, index.of(self.tiles.granule(axis)))
            in_all = parts(index.mul(*graph.extents(self.splitter.splits.left([axis]))), unit)
            if parallel.has_dear_copies(self.group, axis) and axis in units:
                tasks |= self._deal(axis, self.sizes("tasks", index.minimum(count, in_all)), unit)
                continue
            in_task = index.ceildiv(in_all, self.sizes("tasks", count))
            if not contended and not tasks and not self.group.scans:
                in_task = _balanced(in_task, in_all, self.workers)
            size = index.mul(self.sizes("task_size", in_task), unit)
            # A reduction keeps a loop of its own inside the task.
            is_last = any(block.over <= {axis, *tasks} for block in contended)
            for task in self._cut(axis, index.of(2) if is_last and size is index.ONE else size):
                tasks[axis] = task
                wanted = index.ceildiv(wanted, index.maximum(task.size, 1))
        return tasks

    def _cut_row_blocks(self, tasks: Mapping[Var, Var]) -> list[Var]:
        """A contraction fetches its panels anew for each block of rows, so each block may as well be a task.

        That loop goes innermost, so that tasks which run together write no cache line in common.
        """
        [main, *others] = self.group.nests
        if others or not isinstance(main, TiledContraction) or main.times or not self.group.may_copy or not tasks:
            return []
        rows = [axis for axis in main.rows[-1:] if axis not in tasks and axis in self.group.axes]
        return [
            task for axis in rows for task in self._cut(axis, index.of(TUNING.block_rows // main.height * main.height))
        ]

    def _deal(self, axis: Var, count: Expr, tile: Expr) -> dict[Var, Var]:
        """Deals the tiles out in turn, so that few tasks finish together even if a mask makes some tiles cheap."""
        if count is index.ONE:
            return {}
        task, inner = Var(f"{axis.name}.outer", count), Var(f"{axis.name}.inner", tile)
        turn = self.dealt[axis] = Var(f"{axis.name}.turn", parts(axis.size, index.mul(count, tile)))
        self.splitter.assign(axis, index.add(index.mul(index.add(index.mul(turn, count), task), tile), inner))
        self.splitter.leave(axis, inner)
        return {axis: task}

    def _privatise(self, targets: tuple[Buffer, ...], tasks: dict[Var, Var]) -> None:
        """Give each task its own copy of `targets`.

        total[i] += x[i, k]     ->      total.partial[task, i] += x[i, k];  then total[i] += total.partial[task, i]
        """
        blocks = [block for block in self.group.blocks if block.targets == targets]
        first, shape = blocks[0], targets[0].shape
        owners = [task for axis, task in tasks.items() if first in self.group.contended(axis)]
        count, wide = index.mul(*graph.extents(owners)), first.widened()
        dtypes, reducer = [value.dtype for value in wide.values], wide.reducer
        assert reducer is not None
        row = index.add(index.mul(*shape), TUNING.private_padding // dtypes[0].bytes if first.is_scatter else 0)
        copies = tuple(
            Buffer(f"{t.name}.partial", (count, row), dtype) for t, dtype in zip(targets, dtypes, strict=True)
        )
        own = index.flatten(owners, graph.extents(owners))
        for block in blocks:
            self.changed[block] = replace(block, targets=copies, indices=(own, index.flatten(block.indices, shape)))
        self.notes.add(Note.PRIVATE if first.is_scatter else Note.PARTIALS)

        key = count, shape, first.is_scatter
        merge = self.merges.get(key) or Nest((Var("task", count), *graph.axes_for(shape)), ())
        task, axes = merge.axes[0], merge.axes[1:]
        if first.is_scatter:
            element = Var("i", row)
            clear = Block(copies, (task, element), reducer.identity, stages=first.stages[-1:])
            self.before += plan_kernels(Group([Nest((task, element), (clear,))], self.machine), self.sizes)
        values = tuple(copy(task, index.flatten(axes, shape)) for copy in copies)
        over = frozenset([task] if first.over else [])
        total = Block(targets, axes, values, TRUE, reducer, over, first.stages[-1:])
        self.merges[key] = replace(merge, blocks=(*merge.blocks, total))

    def _own(self, at: int) -> Var:
        """Every worker visits every row of a scatter, and keeps those that fall in its range of the result's axis."""
        worker = Var("worker", self.workers)
        size = self.sizes("range", index.ceildiv(self.group.blocks[0].targets[0].shape[at], self.workers))
        for block in self.group.blocks:
            is_own = logic.within(index.sub(block.indices[at], index.mul(worker, size)), size)
            self.changed[block] = replace(block, guard=logic.both(block.guard, is_own))
        self.notes.add(Note.OWN_RANGES)
        return worker


def _with_packings(chain: Group) -> list[Nest]:
    """Its members. A contraction takes in the packing of its many rows, so that each block of those stays cached."""
    found: list[Nest] = []
    for nest in chain.members:
        if found and found[-1].is_packing and isinstance(nest, TiledContraction) and nest.read >= found[-1].written:
            pair = Group([found[-1], nest], chain.machine, may_copy=False)
            if set(nest.rows[-1:]).intersection(pair.axes).difference(chain.axes) and parallel.is_well_divided(pair):
                nest = joined(Chain, [found.pop(), nest])
        found.append(nest)
    return found


def _balanced(size: Expr, total: Expr, workers: Expr) -> Expr:
    """A task of about that size with which the workers finish most nearly together."""
    if size.free or total.free or workers.free:
        return size
    most, count, threads = (int(value.interval[0]) for value in (size, total, workers))

    def longest(one: int) -> int:
        rounds, rest = divmod(count, one * threads)
        return rounds * one + min(rest, one)

    return index.of(min(range(most, most // 2, -max(most // 16, 1)), key=longest, default=1))
