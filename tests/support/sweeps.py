"""Long lists of cases, whose tails run only with `pytest --long`."""

import pytest


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def sweep(cases, usual):
    """`cases`, of which the first `usual` always run."""
    return [case if at < usual else long(case) for at, case in enumerate(cases)]
