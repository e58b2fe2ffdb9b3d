"""Random programs in which features meet. `random_callers` checks them.

A program is one expression, all of whose parts are matrices of n by m. It may use `x` and `y`, which are such matrices,
`w` of m by m, `v` of m, `ids` with n integers below n, a float `rate`, and `noise`, which keeps elements from tying.
"""

import random
import re
from typing import NamedTuple

from tests.support.random_forms import FORMS, IN_TORCH, LEAVES, WORDS

ARGUMENTS = "x, y, w, v, ids, rate, noise"
# How the whole is called, and how often.
WAYS = {"symbolic": 0.1, "strides": 0.3, "inplace": 0.25, "complex argument": 0.1, "float32": 0.3, "captured": 0.15}
CALLERS = {
    (): 915,
    ("export",): 25,
    ("jax",): 15,
    ("torch",): 30,
    ("back end",): 4,
    ("back end", "export"): 1,
    ("back end", "from_torch"): 5,
    ("torch", "from_torch"): 5,
}
FEATURES = {*FORMS, *WAYS, *(one for callers in CALLERS for one in callers)}
# Towards a program's three features, the kinds of one family count once, and those of none do not count.
_FAMILIES = {
    **dict.fromkeys(["layout", "dtypes", "indices", "sorting", "fft", "linalg", "random", "layers"], "arrays"),
    **dict.fromkeys(["scan", "while", "cond", "table"], "loops"),
    **dict.fromkeys(["nested", "float32", "captured", "jax", "torch"]),
    "hessian": "grad",
    "inplace": "writes",
    "complex argument": "complex",
    "from_torch": "back end",
}
_WEIGHTS = {"arrays": 12, "layout": 8, "scan": 12, "grad": 10, "vmap": 6, "indices": 4, "writes": 4, "jvp": 4}
_WEIGHTS |= dict.fromkeys(["fft", "linalg", "hessian", "random", "nested", "table"], 1.5)
_ALL = {(kind, form): _WEIGHTS.get(kind, 3) / len(forms) for kind, forms in FORMS.items() for form in forms}
_NESTING = {(kind, form): weight for (kind, form), weight in _ALL.items() if re.search(r"\bF\b|IMP", form)}
_EDGES = [1, 2, 3, 4, 8, 15, 16, 17, 24, 31, 32, 33, 40, 48, 63, 64, 65, 100, 130]


class Part(NamedTuple):
    feature: str
    text: str  # with {0}, {1} and so on for its parts
    parts: tuple = ()

    def __str__(self):
        return self.text.format(*self.parts)

    def features(self):
        return {self.feature, *(one for part in self.parts for one in part.features())} - {""}

    def size(self):
        return bool(self.feature) + sum(part.size() for part in self.parts)

    def smaller(self):
        yield from [Part("", "x"), *self.parts] if self.parts else []
        for at, part in enumerate(self.parts):
            yield from (self._replace(parts=(*self.parts[:at], one, *self.parts[at + 1 :])) for one in part.smaller())


class Mixture(NamedTuple):
    body: Part  # which may give a tuple
    ways: frozenset
    sizes: tuple
    is_differentiated: bool  # by its caller
    seed: int

    def features(self):
        return self.body.features() | self.ways

    def families(self):
        return families_of(self.features())

    def __str__(self):
        how = "differentiated" if self.is_differentiated else "called"
        return f"{self.body}\n{how} with {sorted(self.ways)}, for n, m = {self.sizes}"

    def smaller(self):
        is_kept = self.is_differentiated or "from_torch" in self.ways
        ways = self.ways - {"jax", "torch", "back end"} if is_kept else self.ways
        yield from [self._replace(is_differentiated=False)] if self.is_differentiated else []
        yield from (self._replace(ways=self.ways - {way}) for way in sorted(ways))
        yield from (self._replace(body=body) for body in self.body.smaller())
        n, m = self.sizes
        yield from (self._replace(sizes=less) for less in [(n // 2, m), (n, m // 2)] if min(less) > 1)


def families_of(features):
    return {_FAMILIES.get(feature, feature) for feature in features} - {None}


def mixture(seed):
    """It has features of at least three families. Most are small, since the time goes into compiling."""
    draw = random.Random(f"mixture {seed}")
    size = draw.choice([4, 4, 5]) if seed % 8 == 7 else draw.choice([1, 1, 1, 2, 2, 2, 2, 2, 3])
    [callers], is_symbolic = draw.choices([*CALLERS], [*CALLERS.values()]), draw.random() < WAYS["symbolic"]
    is_differentiated = bool({"jax", "torch", "from_torch"} & {*callers}) and draw.random() < 0.5
    size += 2 * bool({"back end", "from_torch"} & {*callers})  # Dynamo takes long over even the least
    while True:
        ways = {way for way, share in WAYS.items() if (is_symbolic if way == "symbolic" else draw.random() < share)}
        ways |= {*callers}
        body = _whole(draw, size, is_differentiated, callers)
        ways -= _impossible_ways(body, ways, is_differentiated)
        made = Mixture(body, frozenset(ways), _sizes(seed, str(body)), is_differentiated, seed)
        if len(made.families()) >= 3 and not _confuses_jax(made):
            return made
        size += draw.random() < 0.02


def _confuses_jax(made):
    """Under two derivatives it forgets a custom rule in a scan, and so differs from the same steps unrolled."""
    text = str(made.body)
    order = len(re.findall(r"(grad|vjp|jvp|jacrev|jacfwd)\(", text)) + 2 * ("hessian" in text) + made.is_differentiated
    # It has no forward mode for a custom_vjp.
    return order > 1 and ("clipped" in text or ("steep" in text and "loops" in made.families()))


def _impossible_ways(body, ways, is_differentiated):
    rules = [
        ({"inplace"}, "jax" in ways),
        ({"strides"}, "jax" in ways and ("captured" not in ways or is_differentiated)),
        ({"inplace", "captured"}, is_differentiated),
        ({"captured", "complex argument"}, "from_torch" in ways),
        ({"symbolic"}, re.search("imported|clipped", str(body))),
        # Rounding could tip a comparison, and draws depend on the default float.
        ({"float32"}, re.search(r"noise \*|bernoulli|key\(3", str(body))),
    ]
    return {way for some, holds in rules if holds for way in some}


def _whole(draw, size, is_reversed, callers):
    names, is_in_torch = ["y", "x"], "from_torch" in callers
    if is_in_torch and "torch" in callers:
        step, options = _part(draw, [*names, "z2"], size - 1, is_reversed, is_in_torch), ["0]", "1].sum(0)"]
        text = "scan(lambda z2, x: (soft({0}) + x, z2 * x), x, np.stack([y, x, -y]))[" + draw.choice(options)
        return Part("scan", text, (step,))
    if size > 1 and draw.random() < 0.15:
        share = draw.randrange(1, size)
        first = _part(draw, names, share, is_reversed, is_in_torch)
        second = _part(draw, [*names, "z2"], size - share, is_reversed, is_in_torch)
        return Part("", "(lambda z2: (z2, {1}))({0})", (first, second))
    return _part(draw, names, size, is_reversed, is_in_torch)


def _part(draw, names, size, is_reversed, is_in_torch):
    if size <= 0:
        is_plain = is_in_torch or draw.random() > 0.08
        return Part("", draw.choice([*names, names[-1], names[-1]] if is_plain else LEAVES))
    feature, form = _form(draw, size, is_reversed)
    while is_in_torch and not IN_TORCH.fullmatch(form):
        feature, form = _form(draw, size, is_reversed)
    if form == "IMPORTED":
        text = f"imported({ARGUMENTS.replace('x', names[-1], 1)})(lambda np, NAMES, {ARGUMENTS}: {{0}})"
        return Part(feature, text, (_part(draw, ["y", "x"], size - 1, is_reversed, is_in_torch),))
    holes, parts = re.findall(r"\b[ABF]\b", form), []
    shares = draw.choices(range(len(holes)), [1 + 5 * (hole == "F") for hole in holes], k=size - 1)
    is_reversed = is_reversed or bool(re.search(r"grad\(|vjp|jacrev|hessian", form))

    def filled(hole):
        own = [f"z{len(names)}"] * (hole[0] == "F")
        parts.append(_part(draw, names + own, shares.count(len(parts)), is_reversed, is_in_torch))
        part, start = f"({{{len(parts) - 1}}})", draw.choice(["soft(Z) + ", "soft(Z) * ", "soft", ""])
        return f"(lambda Z: {start}{part})".replace("Z", *own) if own else part

    return Part(feature, re.sub(r"\b[ABF]\b", filled, form), tuple(parts))


def _form(draw, size, is_reversed):
    # Most faults are where loops and transforms nest.
    choices = _NESTING if size > 1 and draw.random() < 0.5 else _ALL
    [(feature, form)] = draw.choices([*choices], [*choices.values()])
    form = re.sub(r"\{(.*?)\}", lambda choice: draw.choice(choice[1].split("|")), form)
    form = re.sub("|".join(WORDS), lambda word: draw.choice(WORDS[word[0]]), form).replace("AX", draw.choice("01"))
    form = re.sub(r"\bN\b", lambda _: f"noise * {draw.uniform(0.5, 1):.4f}", form)
    return feature, form.replace("MOST", "9" if is_reversed or draw.random() < 0.3 else "None")


def _sizes(seed, text):
    """A thousand seeds share ten pairs, for which JAX keeps its traces."""
    draw = random.Random(f"sizes {seed // 1000} {random.Random(seed).randrange(10)}")
    n, m = (draw.choice([draw.randint(1, 9), draw.randint(2, 20), draw.choice(_EDGES)]) for _ in "nm")
    if re.search(r"lambda (j, d|d, e)|table\(", text):  # the oracle takes a step for each element
        return min(n, 17), min(m, 9)
    return (draw.choice([256, 259, 300]), min(m, 9)) if draw.random() < 0.04 else (n, m)
