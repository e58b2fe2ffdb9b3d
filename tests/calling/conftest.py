import functools

import pytest

import adjoin


@pytest.fixture
def counted(target):
    """Like `adjoin.jit`, but the result counts its `traces`."""

    def jit(function, **options):
        @functools.wraps(function)
        def counting(*args, **kwargs):
            jitted.traces += 1
            return function(*args, **kwargs)

        jitted = adjoin.jit(counting, target=target, **options)
        jitted.traces = 0
        return jitted

    return jit
