"""The vector unit. An instruction is repeated, and each repeat works on eight blocks of 32 bytes.

Its last word packs the count of repeats with two strides for each operand, both in blocks: from one block to the next,
and from one repeat to the next.
"""

import re
from typing import NamedTuple

import numpy as np

from tests.support.ascend.memory import BLOCK

REPEAT = 8 * BLOCK

_BINARY = {
    "VADD": np.add,
    "VSUB": np.subtract,
    "VMUL": np.multiply,
    "VDIV": np.divide,
    "VMAX": np.maximum,
    "VMIN": np.minimum,
    "VAND": np.bitwise_and,
    "VOR": np.bitwise_or,
}
_WITH_SCALAR = {f"{name}S": _BINARY[name] for name in ("VADD", "VMUL", "VMAX", "VMIN")}
_UNARY = {
    "VABS": np.abs,
    "VEXP": np.exp,
    "VLN": np.log,
    "VNOT": np.invert,
    "VREC": np.reciprocal,
    "VRELU": lambda x: np.maximum(x, 0),
    "VSQRT": np.sqrt,
}
_TESTS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
_ROUNDINGS = {"r": np.rint, "f": np.floor, "c": np.ceil, "z": np.trunc}
_PATTERNS = {1: np.s_[::2], 2: np.s_[1::2], **{3 + at: np.s_[at::4] for at in range(4)}, 7: np.s_[:]}


def field(word, start, width):
    return word >> start & (1 << width) - 1


class Lanes(NamedTuple):
    """The repeat of each element that an instruction works on, and its lane in that."""

    repeat: np.ndarray
    lane: np.ndarray

    def at(self, dtype, block_stride, repeat_stride):
        """The places of an operand's elements."""
        per_block = BLOCK // dtype.itemsize
        block, within = np.divmod(self.lane, per_block)
        return (self.repeat * repeat_stride + block * block_stride) * per_block + within


def _every_lane(word, dtype):
    width = REPEAT // dtype.itemsize
    return Lanes(*np.divmod(np.arange(field(word, 56, 8) * width), width))


def _masked_lanes(core, word, dtype):
    if core.is_counting:
        return Lanes(*np.divmod(np.arange(core.mask[0]), REPEAT // dtype.itemsize))
    lanes = _every_lane(word, dtype)
    is_on = np.unpackbits(np.array(core.mask, np.uint64).view(np.uint8), bitorder="little")[lanes.lane] == 1
    return Lanes(lanes.repeat[is_on], lanes.lane[is_on])


def _strides_of_three(word):
    """Of the target and two sources."""
    return [(field(word, 8 * at, 8), field(word, 24 + 8 * at, 8)) for at in range(3)]


def _strides_of_two(word):
    target = field(word, 0, 16), field(word, 32, 8) | field(word, 52, 4) << 8
    return target, (field(word, 16, 16), field(word, 40, 12))


def _dtype(name):
    return np.dtype({"f": "f", "s": "i", "u": "u", "b": "u"}[name[0]] + str(int(name[1:]) // 8))


def execute(core, name, *args):
    match name.split("."):
        case [operation, kind] if operation in _BINARY:
            _binary(core, _BINARY[operation], _dtype(kind), *args)
        case [operation, kind] if operation in _UNARY:
            _unary(core, _UNARY[operation], _dtype(kind), _dtype(kind), *args)
        case [operation, kind] if operation in _WITH_SCALAR:
            target, source, number, word = args
            dtype, function = _dtype(kind), _WITH_SCALAR[operation]
            _unary(core, lambda x: function(x, np.array(number).astype(dtype)), dtype, dtype, target, source, word)
        case ["VCONV", kinds, *_]:
            _convert(core, *re.fullmatch(r"([fsu](?:8|16|32|64))2([fsu]\d+)([a-z]?)", kinds).groups(), *args)
        case ["VCOPY", kind]:
            _copy(core, _dtype(kind), *args)
        case ["MOVEV", kind]:
            _fill(core, _dtype(kind), *args)
        case ["VBRCB", kind]:
            _spread(core, _dtype(kind), *args)
        case ["VCMPV" | "VCMPVS" as operation, test, kind]:
            _compare(core, _TESTS[test], _dtype(kind), operation == "VCMPVS", *args)
        case ["VSEL", kind, *_]:
            _select(core, _dtype(kind), *args)
        case [operation, kind, *_] if found := re.fullmatch("VC([GP]?)(ADD|MAX|MIN)", operation):
            _reduce(core, found[1], found[2], _dtype(kind), *args)
        case ["VREDUCEv2", kind]:
            _compress(core, _dtype(kind), *args)
        case _:
            raise NotImplementedError(name)


def _binary(core, function, dtype, target, first, second, word):
    lanes = _masked_lanes(core, word, dtype)
    z, x, y = (lanes.at(dtype, *strides) for strides in _strides_of_three(word))
    a, b = core.read(first, x, dtype), core.read(second, y, dtype)
    if _strides_of_three(word)[0][1] or not lanes.repeat.any():
        core.write(target, z, dtype, function(a, b))
    elif function is not np.subtract and function is not np.divide and target in (first, second):
        # Every repeat has the same target, and reads what the one before has left there.
        own, start, terms = (x, a, b) if target == first else (y, b, a)
        assert np.array_equal(own, z)
        totals = np.empty(z.max() + 1, dtype)
        totals[z] = start
        function.at(totals, z, terms)
        core.write(target, z, dtype, totals[z])
    else:
        raise NotImplementedError("repeats that overwrite each other")


def _unary(core, function, dtype, result, target, source, word):
    lanes = _masked_lanes(core, word, max(dtype, result, key=lambda one: one.itemsize))
    to, of = _strides_of_two(word)
    core.write(target, lanes.at(result, *to), result, function(core.read(source, lanes.at(dtype, *of), dtype)))


def _convert(core, kind, result_kind, mode, *args):
    dtype, result = _dtype(kind), _dtype(result_kind)
    is_to_whole = dtype.kind == "f" and (result.kind != "f" or result == dtype)
    if mode not in (_ROUNDINGS if is_to_whole else ("", "r")):
        raise NotImplementedError(f"the rounding {mode!r} from {kind} to {result_kind}")

    def converted(x):
        x = _ROUNDINGS[mode](x) if is_to_whole else x
        if result.kind != "f":
            x = np.clip(np.nan_to_num(x.astype(np.float64)), np.iinfo(result).min, np.iinfo(result).max)
        return x.astype(result)

    _unary(core, converted, dtype, result, *args)


def _copy(core, dtype, target, source, word):
    """Unlike in arithmetic, a counting mask is the length of each repeat: the library broadcasts a row that way."""
    if core.is_counting:
        lanes = Lanes(*np.divmod(np.arange(field(word, 56, 8) * core.mask[0]), core.mask[0]))
    else:
        lanes = _masked_lanes(core, word, dtype)
    to, of = _strides_of_two(word)
    core.write(target, lanes.at(dtype, *to), dtype, core.read(source, lanes.at(dtype, *of), dtype))


def _fill(core, dtype, target, number, word):
    places = _masked_lanes(core, word, dtype).at(dtype, *_strides_of_two(word)[0])
    core.write(target, places, dtype, np.array(number).astype(dtype))


def _spread(core, dtype, target, source, word):
    """Each element of the source fills a block. The library calls it under any mask, so that must not count."""
    lanes = _every_lane(word, dtype)
    values = core.read(source, np.arange(lanes.lane.size) // (BLOCK // dtype.itemsize), dtype)
    core.write(target, lanes.at(dtype, *_strides_of_two(word)[0]), dtype, values)


def _compare(core, test, dtype, is_with_scalar, target, first, second, word):
    """It writes a bit for each lane. The library calls it too under any mask of bits."""
    lanes = _masked_lanes(core, word, dtype) if core.is_counting else _every_lane(word, dtype)
    # The last repeat may run on into another buffer. Nobody uses those bits, so that is no race.
    is_surely_used = (lanes.repeat < lanes.repeat.max(initial=0)) | (lanes.lane == 0)

    def operand(address, strides):
        places = lanes.at(dtype, *strides)
        core.read(address, places[is_surely_used], dtype)
        return core.ub.data[address:].view(dtype).take(places, mode="clip")

    if is_with_scalar:
        x, y = operand(first, _strides_of_two(word)[1]), np.array(second).astype(dtype)
    else:
        x, y = map(operand, (first, second), _strides_of_three(word)[1:])
    bits = np.packbits(test(x, y), bitorder="little")
    core.write(target, np.arange(bits.size), np.uint8, bits)


def _select(core, dtype, target, first, second, word):
    lanes = _masked_lanes(core, word, dtype)
    z, x, y = (lanes.at(dtype, *strides) for strides in _strides_of_three(word))
    bit = lanes.repeat * (REPEAT // dtype.itemsize) + lanes.lane
    match field(word, 48, 2):
        case 0:  # the register has the bits, which serve every repeat
            conditions, otherwise = core.comparison[lanes.lane // 8], core.read(second, y, dtype)
        case 1:  # it has the other value, and the second source has the bits
            conditions, otherwise = core.read(second, bit // 8, np.uint8), core.comparison.view(dtype)[0]
        case _:  # it has the address of the bits
            conditions = core.read(int(core.comparison.view(np.uint32)[0]), bit // 8, np.uint8)
            otherwise = core.read(second, y, dtype)
    core.write(target, z, dtype, np.where(conditions >> bit % 8 & 1, core.read(first, x, dtype), otherwise))


def _reduce(core, group, operation, dtype, target, source, word, form=None):
    """One result for each repeat; or with the `group` G for each block, and with P for each pair."""
    if form not in (None, 0 if operation == "ADD" else 2):
        raise NotImplementedError(f"a reduction of the form {form}, which gives more than its values")
    lanes, width = _masked_lanes(core, word, dtype), REPEAT // dtype.itemsize
    length = {"": width, "G": width // 8, "P": 2}[group]
    values = core.read(source, lanes.at(dtype, field(word, 16, 16), field(word, 32, 16)), dtype)
    starts = np.flatnonzero(np.diff((lanes.repeat * width + lanes.lane) // length, prepend=-1))
    places = lanes.repeat * field(word, 0, 16) * (width // length) + lanes.lane // length
    function = _BINARY[f"V{operation}"]
    core.write(target, places[starts], dtype, function.reduceat(values, starts), dtype.itemsize)
    if operation != "ADD" and not group and values.size:
        core.statistics["GET.MAX.MIN.CNT"] = int(function.reduce(values).view(f"u{dtype.itemsize}"))


def _compress(core, dtype, target, source, _, word):
    """It packs every element, or every second or fourth. Here the mask counts the elements of each repeat."""
    pattern = field(word, 16, 8)
    if not core.is_counting or pattern not in _PATTERNS:
        raise NotImplementedError(f"a compression by the pattern {pattern}, or under a mask of bits")
    repeats = np.arange(field(word, 0, 8) | field(word, 56, 8) << 8)
    lanes = Lanes(repeats[:, None], np.arange(core.mask[0])[_PATTERNS[pattern]])
    values = core.read(source, lanes.at(dtype, field(word, 8, 8), field(word, 24, 16)).ravel(), dtype)
    core.write(target, np.arange(values.size), dtype, values)
