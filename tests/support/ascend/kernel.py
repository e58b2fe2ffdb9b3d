"""Launches lowered kernels as a host would, by the comments at the head of their source."""

import re

import numpy as np

from tests.support.ascend.core import GM, Core
from tests.support.ascend.interpreter import Interpreter, View
from tests.support.ascend.memory import ALL, Fault, GlobalMemory, Order
from tests.support.ascend.parser import parse


def simulate(source, modules, *inputs):
    """The outputs. They and the temporaries start as NaNs."""
    arrays = {}
    for label, dtype, sizes in re.findall(r"^// (\w+) is (\w+) of shape \((.*?)\)", source, re.MULTILINE):
        shape = [int(size) for size in re.findall(r"\d+", sizes)]
        if label.startswith("in"):
            arrays[label] = np.array(inputs[int(label[2:])], order="C").reshape(shape)
            assert arrays[label].dtype == dtype
        else:
            arrays[label] = np.empty(shape, dtype)
            arrays[label].reshape(-1).view(np.uint8)[:] = 0xFF
    for labels, module in zip(re.findall(r"^// launch .*\((.*)\)", source, re.MULTILINE), modules, strict=True):
        _launch(parse(module)["kernel"], [arrays[label].squeeze() for label in labels.split(", ")])
    return [array for label, array in arrays.items() if label.startswith("out")]


def _launch(kernel, arrays):
    gm, order = GlobalMemory(), Order()
    args = [View.whole(GM, gm.add(a), a.dtype, a.shape) for a in arrays]
    # Cores that never ask for their number all do the same, so two show any race.
    cores = int(kernel.find(r"hacc.block_dim = (\d+)")) if _asks_for_its_core(kernel) else 2
    for number in range(cores):
        Interpreter(Core(number, gm, order)).run(kernel.regions[0], args)
        if order.flags:
            raise Fault("a flag is left set")
        order.barrier(ALL)


def _asks_for_its_core(operation):
    inner = (one for region in operation.regions for one in region.operations)
    return operation.name == "hivm.hir.get_block_idx" or any(map(_asks_for_its_core, inner))
