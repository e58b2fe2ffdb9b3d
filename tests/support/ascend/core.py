"""One vector core: its registers, its synchronisation, and the instructions that move data."""

import numpy as np

from tests.support.ascend import vectors
from tests.support.ascend.memory import BLOCK, LOAD, SCALAR, STORE, VECTOR, Fault, unified_buffer
from tests.support.ascend.vectors import field

GM, UB = 1, 6  # the library's address spaces
COUNTING = 56  # the bit of the control register by which the mask is a count of elements
_ATOMIC = 0b111 << 6


class Core:
    def __init__(self, number, gm, order):
        self.number, self.gm, self.order, self.ub = number, gm, order, unified_buffer()
        self.control, self.mask, self.padding = 0, [2**64 - 1] * 2, 0
        self.comparison = None  # the 16 bytes that a selection consults
        self.statistics = {}  # what reductions leave in registers

    @property
    def is_counting(self):
        return bool(self.control >> COUNTING & 1)

    def execute(self, name, *args):
        """An instruction, by its name in the library."""
        match name.split("."):
            case ["GET", "BLOCK", "IDX"]:
                return self.number
            case ["GET", "CTRL"]:
                return self.control
            case ["SET", "CTRL"]:
                self.control = args[0]
            case ["SBITSET0"]:
                return args[0] & ~(1 << args[1])
            case ["SBITSET1"]:
                return args[0] | 1 << args[1]
            case ["MOVEMASK"]:
                self.mask[args[0]] = args[1]
            case ["SET", "MOV", "PAD", "VAL"]:
                self.padding = args[0]
            case ["SET", "CMPMASK"]:
                self.order.issue(VECTOR)
                self.comparison = self.read(args[0], np.arange(16), np.uint8)
            case ["GET", *_] if name in self.statistics:
                return self.statistics[name]
            case ["DCCI"]:  # it flushes the scalar unit's cache, and none is simulated
                pass
            case ["BARRIER"]:
                self.order.barrier(*args)
            case ["SET", "FLAG", "IMM"]:
                self.order.set_flag(*args)
            case ["WAIT", "FLAG", "IMM"]:
                self.order.wait_flag(*args)
            case ["MOV", "OUT", "TO", "UB", "ALIGN", width, _]:
                self._load(int(width[1:]) // 8, *args)
            case ["MOV", "UB", "TO", "OUT", "ALIGN", _, _]:
                self._store(*args)
            case ["MOV", "UB", "TO", "UB", _]:
                self._copy(*args)
            case _:
                self.order.issue(VECTOR)
                with np.errstate(all="ignore"):
                    vectors.execute(self, name, *args)

    def scalar(self, space, address, size, is_write):
        """The bytes that the scalar unit is about to read or write."""
        self.order.issue(SCALAR)
        if space == GM:
            return self.gm.scalar(self.number, self.order, address, size, is_write)
        self._places(SCALAR, address, np.arange(size), is_write, size)
        return self.ub.data[address:][:size]

    def read(self, address, elements, dtype, alignment=BLOCK):
        size = np.dtype(dtype).itemsize
        return self.ub.data.view(dtype)[self._places(VECTOR, address, elements * size, False, alignment) // size]

    def write(self, address, elements, dtype, values, alignment=BLOCK):
        size = np.dtype(dtype).itemsize
        self.ub.data.view(dtype)[self._places(VECTOR, address, elements * size, True, alignment) // size] = values

    def _places(self, pipe, address, offsets, is_write, alignment=BLOCK):
        if address % alignment:
            raise Fault(f"the address {address} in UB is not a multiple of {alignment}")
        self.ub.access(self.order, pipe, address + offsets, is_write)
        return address + offsets

    def _load(self, size, target, source, shape, gaps):
        """Rows of any length. In UB each is padded to whole blocks, and gaps are counted in blocks."""
        self.order.issue(LOAD)
        count, length = field(shape, 4, 12), field(shape, 16, 21)
        left, right = size * field(shape, 48, 6), size * field(shape, 54, 6)
        offsets = _rows(count, length, length + field(gaps, 0, 32))
        values = self.gm.read(self.number, self.order, LOAD, source, offsets)
        width = _whole_blocks(left + length + right)
        rows = np.full((count, width), 0xFF, np.uint8)
        if left or right:
            rows.view(f"u{size}")[:] = field(self.padding, 0, 8 * size)
        rows[:, left : left + length] = values.reshape(count, length)
        offsets = _rows(count, width, width + BLOCK * field(gaps, 32, 32))
        self.ub.data[self._places(LOAD, target, offsets, True)] = rows.ravel()

    def _store(self, target, source, shape, gaps):
        if self.control & _ATOMIC:
            raise NotImplementedError("an atomic store")
        self.order.issue(STORE)
        count, length = field(shape, 4, 12), field(shape, 16, 21)
        offsets = _rows(count, length, _whole_blocks(length) + BLOCK * field(gaps, 0, 32))
        values = self.ub.data[self._places(STORE, source, offsets, False)]
        offsets = _rows(count, length, length + field(gaps, 32, 32))
        self.gm.write(self.number, self.order, STORE, target, offsets, values)

    def _copy(self, target, source, shape):
        self.order.issue(VECTOR)
        count, length = field(shape, 4, 12), BLOCK * field(shape, 16, 16)
        values = self.read(source, _rows(count, length, length + BLOCK * field(shape, 32, 16)), np.uint8)
        self.write(target, _rows(count, length, length + BLOCK * field(shape, 48, 16)), np.uint8, values)


def _rows(count, length, pitch):
    return np.add.outer(np.arange(count) * pitch, np.arange(length)).ravel()


def _whole_blocks(length):
    return length + -length % BLOCK
