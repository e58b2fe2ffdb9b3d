"""Every row of the table, against NumPy."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
import adjoin.numpy as anp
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
    used = {name for row in ROWS + QUESTIONS for name in re.findall(r"\bnp\.((?:linalg\.)?\w+)", row.text)}
    assert {*anp.__all__, *(f"linalg.{name}" for name in anp.linalg.__all__)} - used == {"linalg"}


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


@pytest.mark.parametrize("row", QUESTIONS, ids=lambda row: row.text[:30])
def test_questions_have_numpys_answers(row):
    tensors = {name: anp.asarray(value) for name, value in arguments().items()}
    assert evaluate(row.text, anp, tensors) == evaluate(row.oracle, np, arguments())
