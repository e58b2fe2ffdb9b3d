"""A seeded generator of random programs.

A program is Python text with one tensor on each line, so that a failing one can be read, cut down and run again.
To add a kind of stage, write a function that adds its lines and mark it with `@step`.
The costly kinds are in `FAMILIES`: a program of a family has at least one of them among the usual steps.
"""

import itertools
import math
import random
import re
import zlib

import numpy as np

import adjoin
from adjoin import te, topi
from adjoin.driver.shapes import evaluate
from adjoin.ir.dtypes import BY_NAME

FLOATS = [name for name, dtype in BY_NAME.items() if dtype.is_float]
INTEGERS = [name for name, dtype in BY_NAME.items() if dtype.is_integer]
SHORT = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 16, 17, 24, 31, 32, 33]
LONG = [48, 63, 64, 65, 100, 128, 131, 256, 257, 515, 1000, 1024, 2051, 4100]
MOST_ELEMENTS = 40_000


class Program:
    """Runs lines of text, and keeps an array for each placeholder that they make."""

    def __init__(self, text=""):
        self.lines, self.arrays, self.sizes = [], {}, {}
        self.names = {"adjoin": adjoin, "te": te, "topi": topi, "size": self._size, "given": self._given}
        for line in text.strip().splitlines():
            self.add(line.strip())

    def add(self, line):
        exec(line, self.names)
        self.lines.append(line)

    def __str__(self):
        return "\n".join(self.lines)

    def shape(self, tensor):
        return evaluate(tensor.node.shape, self.sizes)

    def _size(self, name, value):
        size = te.var(name)
        self.sizes[size.node] = value
        return size

    def _given(self, name, shape, dtype, data="any", below=None):
        """A placeholder. Its array depends only on these arguments, so deleting other lines does not change it."""
        tensor = te.placeholder(shape, dtype, name)
        shape, dtype = self.shape(tensor), BY_NAME[dtype]
        rng = np.random.default_rng([zlib.crc32(name.encode()), *shape])
        if below is not None:
            array = rng.integers(0, below, shape)
        elif data == "ties" or dtype.kind == "bool":
            array = rng.integers(-1, 2, shape) * rng.integers(1, 4, shape)
        elif dtype.is_integer:
            array = rng.integers(dtype.lowest, dtype.highest, shape, dtype.numpy, endpoint=True)
        else:
            array = rng.standard_normal(shape)
            if data == "special":
                array = np.where(rng.random(shape) < 0.03, rng.choice([np.nan, np.inf, -np.inf, 0], shape), array)
        self.arrays[tensor] = np.asarray(array).astype(dtype.numpy)
        return tensor


class Unsuitable(Exception):
    """The step does not fit the tensor that it was offered."""


def require(condition):
    if not condition:
        raise Unsuitable


def listed(items):
    return "".join(f"{item}, " for item in items).rstrip(" ")


class Value:
    """A tensor, which prints as its name. It is `exact` if every target must give it the same bits."""

    def __init__(self, program, name, exact):
        self.name, self.exact, self.tensor = name, exact, program.names[name]
        self.shape, self.dtype, self.rank = program.shape(self.tensor), self.tensor.dtype, self.tensor.ndim
        self.is_float = self.dtype in FLOATS
        # The text of each extent.
        self.extents = [n if isinstance(n, int) else f"{name}.shape[{at}]" for at, n in enumerate(self.tensor.shape)]
        self.axes = [f"i{at}" for at in range(self.rank)]

    def __str__(self):
        return self.name

    def at(self, replaced=None):
        """The element at the usual axes, but for those whose positions `replaced` maps to other text."""
        return f"{self}({listed(changed(self.axes, replaced or {})).rstrip(',')})"


def changed(items, replaced):
    """`items` with those at some positions replaced. None removes one."""
    return [new for at, item in enumerate(items) if (new := replaced.get(at, item)) is not None]


class Generator(random.Random):
    """`smooth` programs keep to float64 and to what finite differences can check.

    The first input is float32, float64 or one of `dtypes`.
    """

    def __init__(self, seed, smooth=False, dtypes=tuple(BY_NAME)):
        super().__init__(seed)
        self.program, self.values, self.numbers = Program(), [], itertools.count()
        self.smooth, self.symbolic = smooth, self.chance(0.3)
        self.time_axes = 0  # 1 inside a te.scan, whose stages must leave axis 0 alone
        self.dtype = "float64" if smooth else self.choice(["float32"] * 9 + ["float64"] * 3 + list(dtypes))
        self.data = "any" if smooth else self.choice(["any"] * 6 + ["ties"] * 3 + ["special"])

    def chance(self, probability):
        return self.random() < probability

    def name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def extent(self, length):
        if not (self.symbolic and self.chance(0.7)):
            return length
        name = self.name("n")
        self.program.add(f"{name} = size({name!r}, {length})")
        return name

    def given(self, extents, dtype=None, below=None):
        name = self.name("x")
        data = f", below={below}" if below else "" if self.data == "any" else f", {self.data!r}"
        self.program.add(f"{name} = given({name!r}, ({listed(extents)}), {dtype or self.dtype!r}{data})")
        return self._record(name, exact=True, offered=not below)

    def let(self, text, exact=True):
        """Add a tensor. It is exact if the operation and all its operands are."""
        name = self.name("t")
        self.program.add(f"{name} = {text}")
        words = set(re.findall(r"\w+", text))
        return self._record(name, exact and all(value.exact for value in self.values if value.name in words))

    def _record(self, name, exact, offered=True):
        value = Value(self.program, name, exact)
        require(min(value.shape, default=0) >= 0 and math.prod(value.shape) <= MOST_ELEMENTS and value.rank <= 5)
        # Otherwise a rounding difference could become any difference at all.
        require(value.exact or value.is_float)
        self.values += [value] * offered
        return value

    def compute(self, extents, axes, body, exact=True):
        return self.let(f"te.compute(({listed(extents)}), lambda {', '.join(axes)}: {body})", exact)

    def reduce_axis(self, stop, start=0):
        name = self.name("k")
        self.program.add(f"{name} = te.reduce_axis(({start}, {stop}), {name!r})")
        return name

    def pick(self):
        """Mostly a recent value, which makes chains; sometimes any, which makes sharing."""
        return self.choice(self.values[-1:] if self.chance(0.6) else self.values)

    def axis(self, x):
        require(x.rank > self.time_axes)
        return self.randrange(self.time_axes, x.rank)

    def some_axes(self, x):
        require(axes := range(self.time_axes, x.rank))
        return tuple(sorted(self.sample(axes, 1 if self.chance(0.6) else self.randint(1, len(axes)))))

    def partner(self, x):
        """A value of the same dtype that broadcasts to the shape of `x`."""

        def fits(y):
            pairs = zip(x.tensor.node.shape[::-1], y.tensor.node.shape[::-1], y.extents[::-1], strict=False)
            aligned = y.rank == x.rank if self.time_axes else y.rank <= x.rank
            return y.dtype == x.dtype and aligned and all(a is b or n == 1 for a, b, n in pairs)

        if (others := [y for y in self.values if y is not x and fits(y)]) and self.chance(0.7):
            return self.choice(others)
        extents = x.extents[self.choice([0, self.randint(0, x.rank)]) :]
        return self.given([1 if self.chance(0.2) else n for n in extents], x.dtype)

    def generate(self, steps, family=()):
        lengths = [0 if self.chance(0.025) else self.choice(SHORT) for _ in range(self.choice([1, 2, 2, 2, 3, 3, 4]))]
        for _ in range(self.choice([0, 1, 1, 2])):
            lengths[self.randrange(len(lengths))] = self.choice(LONG)
        while math.prod(lengths) > MOST_ELEMENTS // 2:
            at = self.randrange(len(lengths))
            lengths[at] = (lengths[at] + 1) // 2
        self.given(list(map(self.extent, lengths)))
        featured = {self.randint(1, steps) for _ in range(self.choice([1, 1, 2]))} if family else ()
        while steps:
            lines, values = len(self.program.lines), len(self.values)
            try:
                self.choice(family if steps in featured else STEPS)(self, self.pick())
                steps -= 1
            except Unsuitable:
                del self.values[values:]
                self.time_axes = 0
                self.program = Program("\n".join(self.program.lines[:lines]))
                self.values = [Value(self.program, value.name, value.exact) for value in self.values]
        made = [value for value in self.values if value.name.startswith("t")]
        unused = [value for value in made if len(re.findall(rf"\b{value}\b", str(self.program))) == 1]
        outputs = [value for value in made if value in unused or self.chance(0.15)]
        self.program.add(f"outputs = [{listed(outputs)}]")
        return self.program


def generate(seed, family=None, **options):
    generator = Generator(seed, **options)
    if family in ("contraction", "rows") and generator.dtype == "bool":
        generator.dtype = "int32"  # since no step of that family takes bools
    if family:
        return generator.generate(generator.randint(1, 4), FAMILIES[family])
    return generator.generate(generator.randint(1, 7))


def differentiate(program, seed):
    """Make the outputs the gradients of the float outputs, with random heads. `pairs` keeps each output and head."""
    draw, order = random.Random(seed), sum(line.startswith("outputs") for line in program.lines)
    outputs = [name for name in re.findall(r"\w+", program.lines[-1])[1:] if program.names[name].dtype in FLOATS]
    inputs = [x.name for x in program.arrays if x.dtype in FLOATS and (x.name[0] == "x" or draw.random() < 0.3)]
    if not outputs or not inputs:
        return
    heads = [f"h{order}_{name}" for name in outputs]
    for head, name in zip(heads, outputs, strict=True):
        program.add(f"{head} = given({head!r}, {name}.shape, {name}.dtype)")
    program.add(f"pairs = [{listed(f'({y}, {head})' for y, head in zip(outputs, heads, strict=True))}]")
    program.add(f"inputs = [{listed(inputs)}]")
    gradients = [f"d{order}_{name}" for name in inputs]
    if len(outputs) == 1:
        program.add(f"{listed(gradients)} = te.gradient(pairs[0][0], inputs, pairs[0][1])")
    else:
        program.add(f"{listed(gradients)} = te.gradient(sum(topi.sum(y * head) for y, head in pairs), inputs)")
    program.add(f"outputs = [{listed(gradients + outputs * (draw.random() < 0.5))}]")


def repeated(program):
    """Three times over, each time on new arrays. The last has one operator changed, so it is only nearly equal."""
    lines, outputs = [line for line in program.lines if "= size(" in line], []
    for copy in "abc":
        *own, last = (re.sub(r"\b[xthdr]\d\w*", rf"\g<0>{copy}", one) for one in program.lines if "= size(" not in one)
        text = "\n".join(own)
        lines.append(re.sub(r"(\bt\d+c) \* ", r"\1 + ", text, count=1) if "bool" not in text else text)
        outputs.append(last.removeprefix("outputs = "))
    return Program("\n".join([*lines, f"outputs = {' + '.join(outputs)}"]))


STEPS = []


def step(weight):
    return lambda function: STEPS.extend([function] * weight) or function


# Each takes any finite argument, and none grows fast.
ROUNDED = ["te.tanh(X)", "te.sigmoid(X)", "te.exp(-X * X)", "te.log1p(X * X)", "adjoin.special.digamma(te.erf(X) + 3)"]
ROUNDED += ["te.sin(te.tanh(X) * 4)", "topi.softplus(X)", "te.rsqrt(X * X + 1)", "adjoin.special.ndtr(te.atan(X))"]
ROUNDED += ["X * te.sigmoid(X)", "(X * X + 1) ** 0.3"]
REAL = ["X * 0.37 + 1", "1 / (X * X + 2)", "te.sqrt(X * X + 1)", "-X", "abs(X)", "topi.nn.relu(X)", "X ** 2"]
REAL += ["te.clip(X, -0.6, 0.7)", "X / 3"]
JUMPS = ["te.floor(X * 2)", "te.round(X)", "te.ceil(X) * X", "te.sign(X)"]
WHOLE = ["X * 3 + 1", "X // 3", "X % 5", "~X", "X >> 2", "X << 1", "-X", "abs(X)", "X & 13", "te.clip(X, 1, 50)"]


@step(6)
def unary(g, x):
    if x.is_float:
        formula = g.choice(ROUNDED + REAL + JUMPS * x.exact)
    else:
        formula = g.choice(["~X", "X * 2", "X.astype('int32')"] if x.dtype == "bool" else WHOLE)
    g.let(formula.replace("X", x.name), exact=formula not in ROUNDED)


@step(6)
def binary(g, x):
    formulas = ["X + Y", "X * Y", "topi.maximum(X, Y)", "topi.minimum(X, Y)"]
    if x.is_float:
        formulas += ["X + Y", "X - Y", "X * Y", "Y / (X * X + 1)", "X / (Y * Y + 1)", "X * Y + Y"]
    else:
        formulas += ["X ^ Y", "X | Y", "X < Y"] + ["X - Y", "X // Y", "X % Y"] * (x.dtype != "bool")
    g.let(g.choice(formulas).replace("X", x.name).replace("Y", g.partner(x).name))


@step(2)
def cast(g, x):
    dtype = g.choice([*INTEGERS, "bool", "float64"] if g.smooth else list(BY_NAME))
    require(dtype != x.dtype and x.exact)
    y = g.let(f"{f'({x} * 50)' if x.is_float and g.chance(0.5) else x}.astype({dtype!r})")
    if g.smooth and not y.is_float:
        g.let(f"({y} % 7).astype('float64') * {x}")
    elif g.chance(0.5) and dtype != g.dtype:
        g.let(f"{y}.astype({g.dtype!r})")


@step(5)
def reduce(g, x):
    kinds = ["sum", "sum", "sum", "max", "min", "mean", "argmax", "argmin", "any", "all", "prod"]
    kind, axes = g.choice(kinds), g.some_axes(x)
    count = math.prod(x.shape[at] for at in axes)
    require(count or kind in ("sum", "prod", "any", "all") or (kind in ("max", "min") and not g.smooth))
    require(kind != "mean" or x.is_float)
    if kind == "prod" and x.is_float:
        require(count < 70)  # longer products overflow in one order and not in another
        x = g.let(f"te.clip({x}, -1.5, 1.5)")
    last = ", select_last_index=True" * (kind.startswith("arg") and g.chance(0.3))
    rounds = x.is_float and kind in ("sum", "mean", "prod")
    y = g.let(f"topi.{kind}({x}, {axes}, {g.chance(0.5)}{last})", exact=not rounds)
    if y.rank == x.rank and x.is_float and g.chance(0.6):
        g.let(f"{x} {g.choice('-*')} {y}.astype({x.dtype!r})")


@step(3)
def normalise(g, x):
    require(x.is_float and all(x.shape))
    axes = g.some_axes(x)
    if g.chance(0.5):
        g.let(f"topi.{g.choice(['softmax', 'log_softmax', 'logsumexp'])}({x}, {axes})", exact=False)
        return
    if g.chance(0.6):
        x = g.let(f"{x} - topi.mean({x}, {axes}, True)", exact=False)
    y = g.let(f"{x} * te.rsqrt(topi.mean({x} * {x}, {axes}, True) + 0.1)", exact=False)
    if g.chance(0.5):
        g.let(f"{y} * {g.partner(y)} + {g.partner(y)}")


@step(2)
def masked_reduce(g, x):
    at = g.axis(x)
    k, rest = g.reduce_axis(x.extents[at]), changed(x.axes, {at: None})
    conditions = [f"{k} % 3 != 1", f"{k} >= 2", *(f"{k} <= {axis}" for axis in rest)]
    conditions += [f"{x.at({at: k})} > 0"] * x.exact
    if rest:
        lengths = g.given([changed(x.extents, {at: None})[0]], "int32", below=x.shape[at] + 1)
        conditions.append(f"{k} < {lengths}[{rest[0]}]")
    kind = "sum" if g.smooth else g.choice(["sum", "sum", "max", "min"])
    body = f"te.{kind}({x.at({at: k})}, axis={k}, where={g.choice(conditions)})"
    g.compute(changed(x.extents, {at: None}), rest, body, exact=kind != "sum" or not x.is_float)


@step(1)
def running_reduce(g, x):
    at = g.axis(x)
    require(math.prod(x.shape) * x.shape[at] < 5 * MOST_ELEMENTS)
    kind = g.choice(["sum", "max"])
    body = f"te.{kind}({x.at({at: 'k'})}, axis=k)"
    body = f"(lambda k: {body})(te.reduce_axis({g.choice([f'(0, i{at} + 1)', f'(i{at}, {x.extents[at]})'])}))"
    g.compute(x.extents, x.axes, body, exact=kind == "max" or not x.is_float)


@step(1)
def custom_reduce(g, x):
    require(not g.smooth and x.exact and x.dtype != "bool")
    at = g.axis(x)
    k = g.reduce_axis(x.extents[at])
    item, zero = x.at({at: k}), "lambda t: te.const(0, t)"
    extremes = "lambda a, b: (te.min(a[0], b[0]), te.max(a[1], b[1])), lambda s, t: (te.max_value(s), te.min_value(t))"
    bodies = [f"te.comm_reducer({extremes})(({item}, {item} * 2), {k})[{g.randrange(2)}]"]
    bodies += [f"te.comm_reducer(lambda a, b: a ^ b, {zero})({item}, {k})"] * (not x.is_float)
    bodies += [f"te.comm_reducer(lambda a, b: b - a, {zero})({item}, {k})"]
    extents, axes = listed(changed(x.extents, {at: None})), ", ".join(changed(x.axes, {at: None}))
    g.let(f"te.stop_gradient(te.compute(({extents}), lambda {axes}: {g.choice(bodies)}))")


@step(3)
def sliced(g, x):
    cuts = ["1:", ":-1", "::2", "1::2", "::-1", "2:-1:3", "::-2", ":5", "-3:", "3:", "0", "-1", "None, :"]
    keys = {at: g.choice(cuts) for at in g.some_axes(x)}
    require(all(x.shape[at] >= 3 or key in ("::2", "::-1", ":5") for at, key in keys.items()))
    g.let(f"{x}[{listed(changed([':'] * x.rank, keys))} ...]")


@step(2)
def shifted(g, x):
    at = g.axis(x)
    i, n, shift = x.axes[at], x.extents[at], g.choice([1, 1, 2, 5, 17])
    inside, filler = f"te.all({i} >= {shift}, {i} - {shift} < {n})", True if x.dtype == "bool" else 1
    padded = f"te.if_then_else({inside}, {x.at({at: f'{i} - {shift}'})}, {filler})"
    extent, body = g.choice(
        [
            (f"{n} + {shift + g.randrange(3)}", padded),
            (n, f"{padded} + {x.at()}"),
            (n, f"{x.at({at: f'te.min({i} + {shift}, {n} - 1)'})} * {x.at({at: f'te.max({i} - 1, 0)'})}"),
            (n, x.at({at: f"({i} + {shift}) % {n}"})),
            (f"{n} * 3", x.at({at: f"{i} // 3"})),
            (f"{n} * 2", x.at({at: f"{i} % {n}"})),
        ]
    )
    g.compute(changed(x.extents, {at: extent}), x.axes, body)


@step(2)
def window(g, x):
    """Pooling or a depthwise convolution, over one or two axes."""
    extents, positions, ks, widths, inside = {}, {}, [], [], []
    for at in g.some_axes(x)[:2]:
        width, stride, dilation = g.randint(2, 4), g.choice([1, 1, 2, 3]), g.choice([1, 1, 2])
        pad, reach = g.choice([0, 0, dilation]), (width - 1) * dilation + 1
        require(x.shape[at] >= reach)
        ks.append(g.reduce_axis(width))
        widths.append(width)
        extents[at] = f"({x.extents[at]} + {2 * pad - reach}) // {stride} + 1"
        positions[at] = f"i{at} * {stride} + {ks[-1]} * {dilation} - {pad}"
        inside += [f"{positions[at]} >= 0", f"{positions[at]} < {x.extents[at]}"] * bool(pad)
    kind, item = g.choice(["sum", "sum", "max"]), x.at(positions)
    if kind == "sum" and g.chance(0.6):
        item += f" * {g.given(widths, x.dtype)}({listed(ks)})"
    body = f"te.{kind}({item}, axis=[{listed(ks)}]{f', where=te.all({listed(inside)})' * bool(inside)})"
    g.compute(changed(x.extents, extents), x.axes, body, exact=kind == "max" or not x.is_float)


@step(2)
def transpose(g, x):
    require(x.rank > 1)
    g.let(f"topi.transpose({x}, {g.sample(range(x.rank), x.rank)})")


@step(2)
def reshape(g, x):
    at = g.axis(x)
    shapes = [g.sample(x.extents, x.rank)]
    if at:
        shapes += [changed(x.extents, {at - 1: None, at: f"{x.extents[at - 1]} * {x.extents[at]}"})] * 3
    if isinstance(n := x.extents[at], int):
        shapes += [changed(x.extents, {at: f"{n // d}, {d}"}) for d in (2, 3, 4, 5, 16) if n % d == 0]
    g.let(f"topi.reshape({x}, ({listed(g.choice(shapes))}))")


@step(1)
def broadcast(g, x):
    at, n = g.randint(0, x.rank), g.choice(SHORT + LONG[:6])
    extents = [*x.extents[:at], n, *x.extents[at:]]
    g.let(f"topi.broadcast_to(topi.expand_dims({x}, {at}), ({listed(extents)}))")


@step(2)
def concatenate(g, x):
    at = g.axis(x)
    alike = [y for y in g.values if y.dtype == x.dtype and y.tensor.node.shape == x.tensor.node.shape]
    parts = [x, *g.choices(alike, k=g.randint(1, 2))]
    if g.chance(0.3):
        g.let(f"topi.stack([{listed(parts)}], {g.randint(0, x.rank)})")
        return
    if g.chance(0.6):
        parts[1] = g.given(changed(x.extents, {at: g.extent(g.choice([0, *SHORT]))}), x.dtype)
    g.let(f"topi.concatenate([{listed(g.sample(parts, len(parts)))}], {at})")


@step(1)
def split(g, x):
    at = g.axis(x)
    require(x.shape[at] > 1)
    if isinstance(x.extents[at], int) and x.shape[at] % 2 == 0:
        a, b = (g.let(f"topi.split({x}, 2, {at})[{part}]") for part in range(2))
        g.let(f"{a} * {b}")
    else:
        cut = g.randrange(1, x.shape[at])
        for part in range(2):
            g.let(f"topi.split({x}, [{cut}], {at})[{part}]")


@step(3)
def select(g, x):
    y = g.partner(x)
    if x.exact and y.exact and g.chance(0.5):
        test = g.choice([f"{x} > {y}", f"{y} <= 0", f"({x} > 0) & ({y} < 1)", str(g.given(y.extents, "bool"))])
        g.let(f"topi.where({test}, {x}, {g.choice([y, f'{x} * {y}', f'topi.zeros_like({y})'])})")
        return
    i, j = (x.axes[g.axis(x)] for _ in range(2))
    y = g.let(f"topi.broadcast_to({y}, {x}.shape)")
    tests = [f"{i} < {g.choice(SHORT)}", f"{i} % 2 == 0", f"{i} <= {j} + 1", f"{i} == {j}", f"{i} + {j} > 4"]
    tests += [f"te.any({i} == 0, {j} > 6)", f"2 * {i} < {x.extents[0]}", f"{i} // 4 % 3 != 1"]
    g.compute(x.extents, x.axes, f"te.if_then_else({g.choice(tests)}, {x.at()}, {y.at()})")


@step(1)
def add_position(g, x):
    require(x.dtype != "bool")
    i, j = (x.axes[g.axis(x)] for _ in range(2))
    g.compute(x.extents, x.axes, f"{x.at()} + (({i} * 3 + {j}) % 7).astype({x.dtype!r})")


def ids(g, extents, below):
    require(below)
    return g.given(extents, g.choice(["int32", "int64", "int64", "uint8", "int16", "uint64"]), below)


@step(3)
def gather(g, x):
    at = g.axis(x)
    require(x.shape[at])
    match g.randrange(4):
        case 0 | 1:
            rows = ids(g, [g.extent(g.choice(SHORT + LONG[:8])) for _ in range(g.choice([1, 1, 2]))], x.shape[at])
            g.let(f"topi.take({x}, {rows}, {at})")
        case 2:
            wild = g.choice([y for y in g.values if y.dtype in INTEGERS] or [g.given([g.choice(SHORT)], "int8")])
            g.let(f"topi.take({x}, {wild}, {at}, {g.choice(['clip', 'wrap'])!r})")
        case 3:
            extents, axes = changed(x.extents, {at: None}), changed(x.axes, {at: None})
            labels = g.let(f"topi.argmax({x}, {at})") if g.chance(0.3) else ids(g, extents, x.shape[at])
            g.compute(extents, axes, x.at({at: f"{labels}({listed(axes)})"}))


@step(3)
def scatter(g, x):
    at, bins, kind = g.axis(x), g.choice(SHORT + LONG[:9]), g.choice(["sum", "sum", "max", "min"])
    extents = changed(x.extents, {at: bins})
    match g.randrange(5):
        case 0 | 1:
            keys = changed(x.axes, {at: f"{ids(g, [x.extents[at]], bins)}[i{at}]"})
        case 2:
            extents, keys = [bins], [ids(g, x.extents, bins).at()]
        case 3:
            keys = changed(x.axes, {at: ids(g, x.extents, bins).at()})
        case 4:
            keys = changed(x.axes, {at: g.choice([f"i{at} * 5 % {bins}", f"te.min(i{at} // 2, {bins - 1})"])})
    index_fn = f"lambda {', '.join(x.axes)}: ({listed(keys)})"
    g.let(f"te.scatter(({listed(extents)}), {x}, {index_fn}, {kind!r})", exact=kind != "sum" or not x.is_float)


@step(2)
def matmul(g, x):
    require(x.rank and x.dtype != "bool")
    n, form = g.choice(SHORT + LONG[:5]), g.randrange(4)
    require(math.prod(x.shape) * max(n, x.shape[-1] * (form == 3)) < 10 * MOST_ELEMENTS)
    if form == 0 or x.rank == 1:
        text = f"{x} @ {g.given([x.extents[-1], g.extent(n)], x.dtype)}"
    elif form == 1:
        text = f"{g.given([g.extent(n), x.extents[-2]], x.dtype)} @ {x}"
    elif form == 2:
        text = f"{x} @ {g.given(x.extents[-1:], x.dtype)}"
    else:
        text = f"topi.transpose({x}, {[*range(x.rank - 2), x.rank - 1, x.rank - 2]}) @ {x}"
    g.let(text, exact=not x.is_float)


WIDE = [13, 17, 32, 33, 50, 64, 70, 100]
MOST_STEPS = 65


def contraction(g, x):
    """A sum of products with its axes in any order, and some of them shared as a batch."""
    if x.rank < 2 or x.dtype == "bool" or math.prod(x.shape) < 200:
        lengths = [g.choice(WIDE), g.choice(WIDE + SHORT), *[g.randint(1, 3)] * g.chance(0.3)]
        x = g.given([g.extent(n) for n in g.sample(lengths, len(lengths))], g.choice([g.dtype, x.dtype]))
        require(x.dtype != "bool")
        if g.chance(0.4):
            unary(g, x)
            x = g.values[-1]
    n, extents = g.choice([1, 3, *WIDE, *WIDE]), dict(zip("abcde", x.extents, strict=False))
    require(math.prod(x.shape) * n < 20 * MOST_ELEMENTS)
    own, summed = list(extents), ["abcde"[at] for at in g.some_axes(x)[:2]]
    kept, extents["n"] = [label for label in own if label not in summed], g.extent(n)
    other = [*summed, *(label for label in kept[1:] if g.chance(0.4)), "n"]
    other, result = g.sample(other, len(other)), g.sample([*kept, "n"], len(kept) + 1)
    operands = [("".join(own), x), ("".join(other), g.given([extents[label] for label in other], x.dtype))]
    (left, a), (right, b) = g.sample(operands, 2)
    g.let(f"topi.einsum('{left},{right}->{''.join(result)}', {a}, {b})", exact=not x.is_float)


def convolution(g, x):
    """Windows over two axes, summed across channels."""
    require(g.dtype != "bool")
    groups, layout = g.choice([1, 1, 1, 2, 3]), g.choice(["NCHW", "NHWC"])
    sizes = {"N": g.randint(1, 2), "C": groups * g.choice([1, 3, 5]), "H": g.randint(5, 10), "W": g.randint(7, 20)}
    x = g.given([sizes[axis] if axis == "C" else g.extent(sizes[axis]) for axis in layout])
    if g.chance(0.3):
        unary(g, x)
        x = g.values[-1]
    kernel = {"O": groups * g.choice([1, 7, 16, 35] if groups == 1 else [1, 9]), "I": sizes["C"] // groups}
    kernel |= {"H": g.randint(1, 3), "W": g.randint(1, 4)}
    weight = g.given([kernel[axis] for axis in ("OIHW" if layout == "NCHW" else "HWIO")], x.dtype)
    strides, dilation = ((g.choice([1, 1, 2]), g.choice([1, 1, 2])) for _ in range(2))
    padding = tuple(g.randint(0, 2) for _ in range(4))
    options = f"{strides}, {padding}, {dilation}, {layout!r}, groups={groups}"
    g.let(f"topi.nn.conv2d({x}, {weight}, {options})", exact=not x.is_float)


def sequence(g, x):
    """`x` if a scan can run over it in reasonable time, and otherwise a new input."""
    if x.rank and x.shape[0] <= MOST_STEPS and (x.is_float or not g.smooth) and g.chance(0.7):
        return x
    rest = [g.choice(SHORT[:10]), g.choice(SHORT + WIDE)][g.choice([0, 0, 0, 1, 2]) :]
    return g.given([g.extent(n) for n in [g.choice([0, *SHORT[:17], 33]), *rest]])


def advance(g, carry, x, pieces):
    """One step from the values `carry` and `x`. Gives the next carry, and the last of the random pieces.

    The comparison allows an element to move as far as rounding errors move it. A recurrence that amplified them
    would allow anything, so a float carry enters the pieces weakly, and what they give is bounded.
    """
    first = len(g.values)
    y = g.let(f"{carry} * 0.125 + {x}" if x.is_float else f"{carry} ^ {x}")
    if x.is_float and not carry.exact and x.rank > g.time_axes and g.chance(0.5):
        width = x.extents[-1]
        if g.chance(0.5):
            y, width = g.let(f"topi.concatenate([{carry} * 0.125, {x}], -1)"), f"{width} * 2"
        require(math.prod(y.shape) * x.shape[-1] < MOST_ELEMENTS)
        weight = g.given([width, x.extents[-1]], x.dtype)
        y = g.let(f"{y} @ ({weight} * {(x.shape[-1] + 1) ** -0.5:.3f})", exact=False)
    for _ in range(g.choice([0, 1, 1, 2, 3])):
        g.choice(pieces)(g, y if g.chance(0.7) else g.choice([v for v in g.values[first:] if v.name[0] == "t"]))
        y = g.values[-1]
    back = y if y.dtype == x.dtype else g.let(f"{y}.astype({x.dtype!r})")
    if back.tensor.node.shape != x.tensor.node.shape:
        require(all(back.shape))
        lead, rest = back.extents[: g.time_axes], back.extents[g.time_axes :]
        count = " * ".join(map(str, [1, *rest]))
        flat = g.let(f"topi.reshape({back}, ({listed([*lead, count])}))")
        position = " + ".join(["0", *(f"{axis} * {2 * at + 1}" for at, axis in enumerate(x.axes[g.time_axes :]))])
        back = g.compute(x.extents, x.axes, f"{flat}({listed(x.axes[: g.time_axes])} ({position}) % ({count}))")
    if x.is_float:
        bounded = f"{back} / (1 + abs({back}))" if carry.exact else f"te.tanh({back})"
        update = g.let(f"{carry} * 0.5 + {bounded} * 0.5", exact=carry.exact)
    else:
        update = g.let(f"{back} ^ {x}" if x.dtype == "bool" else f"{carry} * 3 + {back}")
    # The next step was written for a carry as exact as this one.
    require(update.exact or not carry.exact)
    return update, y


def stepped_scan(g, x):
    """`adjoin.scan`. The step's lines are made on stand-ins, and then repeated inside a function."""
    x = sequence(g, x)
    exact = x.exact and (not x.is_float or g.chance(0.25))
    inits = [g.given(x.extents[1:], x.dtype) for _ in range(g.choice([1, 1, 2]))]
    if g.chance(0.3):
        inits[0] = g.let(f"topi.zeros_like({inits[0]})")
    outer = len(g.values)
    row, *carries = (g.let(f"topi.zeros_like({inits[0]})", exact=e) for e in [x.exact] + [exact] * len(inits))
    start, updates, y = len(g.program.lines), [], row
    for carry in carries:
        update, y = advance(g, carry, updates[-1] if updates else row, STEPS)
        updates.append(update)
    require(all(math.prod(value.shape) * x.shape[0] < 2 * MOST_ELEMENTS for value in g.values[outer:]))
    del g.values[outer:]
    lines = [f"({line.replace(' = ', ' := ', 1)})" for line in g.program.lines[start:] if line[0] == "t"]
    unpacked = [f"({carry} := carry[{at}])" for at, carry in enumerate(carries)]
    y = g.choice([y, y, update, carries[0], None])
    result = f"(({listed(g.sample(updates, len(updates)))}), {y})"
    options = ", reverse=True" * g.chance(0.4) + f", checkpoint={g.choice([1, 2, 3, 4, 8])}" * g.chance(0.4)
    body, name = listed([*unpacked, *lines, result]), g.name("r")
    g.program.add(f"{name} = adjoin.scan(lambda carry, {row}: ({body})[-1], ({listed(inits)}), {x}{options})")
    if y is None or g.chance(0.4):
        g.let(f"{name}[0][{g.randrange(len(inits))}]", exact)
    if y is not None:
        g.let(f"{name}[1]", y.exact)


# These touch only the axes that they draw.
TIMELESS = [unary, unary, binary, binary, cast, reduce, normalise, masked_reduce, running_reduce, sliced, shifted]
TIMELESS += [window, split, select, add_position]


def whole_scan(g, x):
    """`te.scan`, whose stages have time as axis 0, and may read several steps back."""
    x, rows = sequence(g, x), g.choice([1, 1, 2, 3])
    require(x.shape[0] >= max(rows, 2))
    exact = x.exact and (not x.is_float or g.chance(0.25))
    inits = [g.given([rows, *x.extents[1:]], x.dtype) for _ in range(g.choice([1, 1, 2]))]
    states, updates, outer = [g.name("s") for _ in inits], [], len(g.values)
    for state in states:
        g.program.add(f"{state} = te.placeholder({x}.shape, {x.dtype!r}, {state!r})")
    g.time_axes = 1
    for state in g.sample(states, len(states)):
        reads = [f"{state}(i0 - {g.randint(1, rows)}, {listed(x.axes[1:])})" for _ in range(2)]
        carry = g.compute(x.extents, x.axes, f"te.max({listed(reads)})" if g.chance(0.3) else reads[0], exact)
        updates.append(advance(g, carry, updates[-1] if updates else x, TIMELESS)[0])
    g.time_axes, name = 0, g.name("r")
    del g.values[outer:]
    g.program.add(f"{name} = te.scan([{listed(inits)}], [{listed(updates)}], [{listed(states)}])")
    result = f"{name}[{g.randrange(len(states))}]" if len(states) > 1 else name
    g.let(result + g.choice(["", "", f"[{rows}:]", "[-1, ...]"]), exact)


def cumulative(g, x):
    """These take their elements in order, so they are as exact as their operand."""
    at, kind = g.axis(x), g.choice(["cumsum", "cumsum", "cumprod"])
    require(x.shape[at] <= 2 * MOST_STEPS)
    if kind == "cumprod" and x.is_float:
        x = g.let(f"te.clip({x}, -1.1, 1.1)")
    g.let(f"topi.{kind}({x}, {at}, exclusive={g.chance(0.3)})")


def short_rows(g, _):
    """Many rows of few elements, as a classifier's scores are, and work on each row as a whole."""
    extents = [g.extent(g.choice([2, 3, 5])) for _ in range(g.chance(0.3))] + [g.extent(g.choice(LONG[:10]))]
    x = g.given([*extents, g.choice([2, 3, 4, 5, 7, 10, 17, 21, 33, 40])])
    for _ in range(g.randint(1, 3)):
        formulas = ["X - topi.max(X, -1, True)", "topi.min(X, -1, True) * Y", "X * topi.sum(X * Y, -1, True)"]
        formulas += ["topi.softmax(X) * Y", "topi.log_softmax(X)", "te.tanh(X) * X[..., :1]"] * x.is_float
        formula = g.choice(formulas)
        require(x.dtype != "bool")
        text = formula.replace("X", x.name).replace("Y", g.partner(x).name)
        x = g.let(text, exact=not x.is_float or formula in formulas[:2])


FAMILIES = {
    "scan": [stepped_scan] * 5 + [whole_scan] * 3 + [cumulative],
    "contraction": [contraction] * 2 + [convolution],
    "rows": [short_rows],
}
