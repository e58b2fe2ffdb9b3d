"""The compiler's levels as text: golden listings, and those in the manual. `pytest --refresh` rewrites them all."""

import contextlib
import io
import re
from pathlib import Path

import numpy as np
import pytest

import adjoin
from adjoin import te, topi
from adjoin.errors import ArgumentError
from adjoin.machine import Cpu
from adjoin.runtime import host

MACHINE = Cpu("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma", vector_bytes=32, threads=4)
LISTINGS = Path(__file__).with_name("listings")
ARCHITECTURE = Path(__file__).parents[2] / "docs" / "architecture.md"
# In the manual: <!-- function: level after pass -->, and then the listing.
MARKED = re.compile(r"<!-- (\w+): ([^>]*?) -->\n```\w+\n(.*?)\n```", re.DOTALL)


def dumps(function, shapes, monkeypatch, **options):
    """The text after each pass, by its heading."""
    monkeypatch.setenv("ADJOIN_DUMP", "all")
    with host.use_machine(MACHINE), contextlib.redirect_stderr(io.StringIO()) as printed:
        adjoin.jit(function, **options).source(*(np.zeros(shape, np.float32) for shape in shapes))
    _, *pieces = re.split(r"^== (.*)\n", printed.getvalue(), flags=re.MULTILINE)
    return {heading: text.rstrip() for heading, text in zip(pieces[::2], pieces[1::2], strict=True)}


def test_the_listings_in_the_architecture_are_true(monkeypatch, request):
    page, names = ARCHITECTURE.read_text(encoding="utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    made = {name: dumps(names[name], shapes, monkeypatch) for name, shapes in names["shapes"].items()}

    def refreshed(match):
        name, heading, old = match.groups()
        return match[0].replace(f"\n{old}\n```", f"\n{made[name][heading]}\n```")

    if request.config.getoption("refresh"):
        ARCHITECTURE.write_text(page := MARKED.sub(refreshed, page), encoding="utf-8")
    assert len(MARKED.findall(page)) >= 10
    assert MARKED.sub(refreshed, page) == page


def layer(x, w):
    return topi.nn.relu(x @ w)


def column_sums(x):
    return topi.sum(x, axis=0)


def recurrent_gradient(xs, w):
    last, _ = adjoin.scan(lambda h, x: (topi.tanh(h * w + x), None), topi.zeros_like(xs[0]), xs)
    return te.gradient(topi.sum(last), [w])


GOLDEN = {
    "contraction": (layer, [(100, 300), (300, 50)], {}),
    "partial_sums": (column_sums, [(100_000, 8)], {}),
    "scan_gradient": (recurrent_gradient, [(100, 4, 16), (16,)], {}),
    "symbolic_rows": (lambda x: topi.max(x, axis=1), [(5, 7)], {"dynamic": {"x": (None, "n")}}),
    "gpu_softmax": (topi.softmax, [(512, 1000)], {"target": "cuda"}),
}


@pytest.mark.parametrize("name", GOLDEN)
def test_a_golden_listing(name, monkeypatch, request):
    function, shapes, options = GOLDEN[name]
    monkeypatch.setattr("adjoin.runtime.cuda.devices.has_gpu", lambda: False)  # so that the model is the default one
    last = {heading.split()[0]: text for heading, text in dumps(function, shapes, monkeypatch, **options).items()}
    text = "".join(f"== {level}\n{last[level]}\n" for level in ("groups", "plan", "loops"))
    if request.config.getoption("refresh"):
        (LISTINGS / f"{name}.txt").write_text(text, encoding="utf-8")
    assert text == (LISTINGS / f"{name}.txt").read_text(encoding="utf-8")


def test_one_level_is_dumped_even_if_the_code_is_cached(monkeypatch, capsys):
    x = np.ones((3, 5), np.float32)
    adjoin.jit(column_sums)(x)
    monkeypatch.setenv("ADJOIN_DUMP", "groups")
    assert adjoin.jit(column_sums)(x).tolist() == [3] * 5
    assert set(re.findall(r"^== (\w+)", capsys.readouterr().err, re.MULTILINE)) == {"groups"}


def test_an_unknown_level_is_refused(monkeypatch):
    monkeypatch.setenv("ADJOIN_DUMP", "loop")
    with pytest.raises(ArgumentError, match="some of graph, nests"):
        adjoin.jit(column_sums)(np.ones((2, 2)))
