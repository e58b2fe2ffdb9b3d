"""The record of a function's plan, for tests to ask about."""

import re
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

import adjoin
from adjoin.loops.tree import Kind
from adjoin.machine import Cpu
from adjoin.runtime import host
from adjoin.schedule.kernels.explain import loops_of, notes_of
from adjoin.schedule.kernels.plan import Part, Plan

MACHINE = Cpu("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma", vector_bytes=32, threads=4)


@dataclass
class Kernel:
    """Questions about the record of one kernel."""

    part: Part
    plan: Plan

    @property
    def sweeps(self):
        """The path to each."""
        return [path for path in self.part.walk() if path[-1].blocks]

    @property
    def stored(self):
        return {target.name for path in self.sweeps for block in path[-1].blocks for target in block.targets}

    @property
    def fused(self):
        return {stage.name for path in self.sweeps for block in path[-1].blocks for stage in block.stages[:-1]}

    @property
    def rules(self):
        return {note.value for note in notes_of(self.part, self.plan)}

    @property
    def tasks(self):
        return [var for path in self.part.walk() for var in path[-1].loops(Kind.PARALLEL)]

    @property
    def parallel(self):
        """The first parallel axis, before any split."""
        return unsplit(self.tasks[0].name) if self.tasks else None

    @property
    def stored_by_scalars(self):
        scalar = [path for path in self.sweeps if not loops_of(path, Kind.VECTOR)]
        return {target.name for path in scalar for block in path[-1].blocks for target in block.targets}

    def vectors(self, stored):
        """The axes, before any split, and the lanes of the vector loops that store a tensor."""
        storing = [path for path in self.sweeps if any(t.name == stored for b in path[-1].blocks for t in b.targets)]
        return {unsplit(var.name): var.size.value for path in storing for var in loops_of(path, Kind.VECTOR)}


def unsplit(axis):
    return re.sub(r"\.(inner|outer)", "", axis)


def planned(function, *args):
    """The kernels that `function.explain(*args)` would describe, and the bytes of scratch if the sizes are known."""
    with (
        mock.patch("adjoin.driver.target.explain_plan", return_value="") as explained,
        mock.patch("adjoin.driver.target.Target._summary", return_value=""),
    ):
        text = function.explain(*args)
    [made] = explained.call_args.args
    scratch = re.search(r"scratch: ([\d,]+) bytes", text)
    return [Kernel(part, made) for part in made.kernels], scratch and int(scratch[1].replace(",", ""))


def plan_text(function, *args):
    """What `.explain()` gives below its summary, which quotes the source."""
    return function.explain(*args).partition("\n\n")[2]


def plan(function, *shapes, dynamic=None, **changes):
    """The same for `MACHINE`. An argument is the shape of a float32 array, or an array."""
    arrays = [np.zeros(shape, np.float32) if isinstance(shape, tuple) else shape for shape in shapes]
    with host.use_machine(replace(MACHINE, **changes)):
        return planned(adjoin.jit(function, dynamic=dynamic), *arrays)


def rules_of(kernels):
    return {rule for kernel in kernels for rule in kernel.rules}


def rules(function, *args):
    return rules_of(planned(function, *args)[0])


def innermost_bodies(text):
    """Of the loops in some LLVM IR."""
    return [body for _, body in re.findall(r"^loop(\d+):\n((?:(?!^loop).)*?)^latch\1:", text, re.DOTALL | re.MULTILINE)]
