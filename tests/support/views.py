"""Arrays that lie in memory in random ways."""

import random
from dataclasses import replace
from unittest import mock

import numpy as np

from adjoin.driver import layouts


def reading_small_views():
    """Within this block a view of any size is read where it lies."""
    return mock.patch.object(layouts, "TUNING", replace(layouts.TUNING, least_viewed=0))


def random_views(arrays, seed, are_written=False):
    """Arrays with the same values. For one seed in three, most are views."""
    draw = random.Random(f"views {seed}")
    return [random_view(a, draw, are_written) if seed % 3 == 2 and draw.random() < 0.8 else a for a in arrays]


def random_view(array, draw, is_written):
    """Its axes lie in any order, in either direction, with steps and gaps. Equal slices may be one."""
    if not array.ndim:
        return array
    order = draw.choice([[*range(array.ndim)], [*range(array.ndim)][::-1], draw.sample(range(array.ndim), array.ndim)])
    steps = [draw.choice([1] * 8 + [-1, 2, -2, 3]) for _ in order]
    spans = [array.shape[at] * abs(step) for at, step in zip(order, steps, strict=True)]
    whole = np.empty([span + draw.choice([0, 0, 1, 5]) for span in spans], array.dtype)
    whole.view(np.uint8).fill(0xFF)
    view = whole[(*map(slice, spans),)][(*(slice(None, None, step) for step in steps),)].transpose(np.argsort(order))
    view[...] = array
    for at in range(array.ndim) if array.size and not is_written else ():
        repeated = np.broadcast_to(view[(slice(None),) * at + (slice(1),)], view.shape)
        view = repeated if repeated.tobytes() == array.tobytes() else view
    return view
