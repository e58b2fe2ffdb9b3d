"""Every row of the table, against NumPy."""

import ast
import functools
import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
import adjoin.numpy as anp
from adjoin.errors import TraceError
from tests.arrays.table import GROUPS, QUESTIONS, arguments, evaluate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
ROWS = [row for rows in GROUPS.values() for row in rows]
each_group = pytest.mark.parametrize("group", GROUPS)


def computed(rows, values, namespace=anp, **options):
    """All the rows in one program."""
    return adjoin.jit(lambda values: [evaluate(row.text, namespace, values) for row in rows], **options)(values)


def compare(rows, results, values):
    for row, got in zip(rows, results, strict=True):
        for at, (ours, theirs) in enumerate(zip(got, evaluate(row.oracle, np, values), strict=True)):
            assert_allclose(ours, theirs, 1e-11, 1e-13, err_msg=f"result {at} of {row.text}", strict=True)


def test_every_name_has_a_row():
    used = {name for row in ROWS + QUESTIONS for name in re.findall(r"\bnp\.((?:linalg\.|fft\.)?\w+)", row.text)}
    inner = (f"{module}.{name}" for module in ("fft", "linalg") for name in getattr(anp, module).__all__)
    assert {*anp.__all__, *inner} - used == {"fft", "linalg"}


@each_group
def test_compiled_values_and_dtypes_are_numpys(group):
    compare(GROUPS[group], computed(GROUPS[group], arguments()), arguments())


@each_group
def test_symbolic_sizes_give_the_same(group):
    rows = [row for row in GROUPS[group] if "static" not in row.tags]
    compare(rows, computed(rows, arguments(), target="reference", dynamic=True), arguments())


@each_group
def test_tensors_with_values_give_the_same_at_a_prompt(group):
    tensors = {name: anp.asarray(value) for name, value in arguments().items()}
    compare(GROUPS[group], [map(np.asarray, evaluate(row.text, anp, tensors)) for row in GROUPS[group]], arguments())


@each_group
def test_every_row_can_be_mapped(group):
    values, rows = arguments(), GROUPS[group]
    batch = {name: np.stack([a * 0.9 if a.dtype.kind == "f" else a, a]) for name, a in values.items()}
    mapped = adjoin.vmap(lambda values: [evaluate(row.text, anp, values) for row in rows])
    compare(rows, [[y[1] for y in ys] for ys in adjoin.jit(mapped, target="reference")(batch)], values)


@pytest.mark.parametrize("row", QUESTIONS, ids=lambda row: row.text[:30])
def test_questions_have_numpys_answers(row):
    tensors = {name: anp.asarray(value) for name, value in arguments().items()}
    assert evaluate(row.text, anp, tensors) == evaluate(row.oracle, np, arguments())


def each_call(rows):
    """The rows, cut into their items."""
    for row in rows:
        body = ast.parse(f"({row.text})", mode="eval").body
        if row.text == row.oracle and ":=" not in row.text:
            yield from map(ast.unparse, body.elts if isinstance(body, ast.Tuple) else [body])


def numpys(text, values):
    """None where NumPy refuses, or drops an imaginary part."""
    with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
        try:
            return evaluate(text, np, values)
        except (TypeError, ValueError, np.exceptions.ComplexWarning):
            return None


# NumPy orders complex numbers by their real parts first. Adjoin gives them no order, and a spacing must be real.
NEEDS_ORDER = re.compile(
    r"max|min|ptp|clip|searchsorted|digitize|histogram|median|[<>]|interp\((?!n)|sinc|logaddexp|linear_ramp"
    r"|gradient\(x, a"
)


@each_group
def test_complex_values_are_numpys(group):
    values = arguments()
    values |= {name: np.asarray(values[name] + 1j * np.cos(7 * values[name])) for name in "xytvwqcua"}
    tensors = {name: anp.asarray(value) for name, value in values.items()}
    for text in each_call(GROUPS[group]):
        if not NEEDS_ORDER.search(text) and (wanted := numpys(text, values)) is not None:
            for ours, theirs in zip(evaluate(text, anp, tensors), wanted, strict=True):
                assert_allclose(np.asarray(ours), theirs, 1e-11, 1e-13, err_msg=text, strict=True)


@each_group
def test_an_update_of_a_result_reaches_an_argument_only_where_numpys_would(group):
    """Where NumPy's result is a view, the argument changes as it would there, or may not be used again."""
    for text in each_call(GROUPS[group]):
        values = arguments()
        names = set(re.findall(r"\b[a-z]\b", text)) & {*values}
        tensors = {name: anp.asarray(values[name]) for name in names}
        ours, theirs = evaluate(text, anp, tensors)[0], evaluate(text, np, values)[0]
        is_writable = isinstance(theirs, np.ndarray) and theirs.ndim and theirs.flags.writeable
        if is_writable and not re.search("broadcast|order=", text):  # whether those copy depends on NumPy's strides
            ours[...] = theirs[...] = 1
            for name in names:
                try:
                    assert_allclose(np.asarray(tensors[name]), values[name], err_msg=text)
                except TraceError:
                    assert np.shares_memory(theirs, values[name]), text


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_narrow_floats_stay_narrow(dtype):
    @functools.cache
    def narrowed(dtype):
        return {name: a.astype(dtype) if a.dtype.kind == "f" else a for name, a in arguments().items()}

    values, texts = narrowed(dtype), list(each_call(ROWS))

    def check(values_as_tensors):
        for text in texts:
            # NumPy's factorisations refuse float16, so what they keep narrow is judged in float32.
            like = "float32" if "linalg." in text and numpys(text, values) is None else dtype
            results = evaluate(text, np, narrowed(like))
            for ours, theirs in zip(evaluate(text, anp, values_as_tensors), results, strict=True):
                assert np.asarray(theirs).dtype != like or ours.dtype == dtype, text

    adjoin.jit(lambda tensors: check(tensors) or tensors["a"], target="reference")(values)
