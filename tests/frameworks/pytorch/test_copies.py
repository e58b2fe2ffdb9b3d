"""Modules that hold a jitted function are copied, pickled and forked."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

import adjoin
from adjoin import topi
from tests.support.torch_cases import Layer, assert_same, eager_layer, layer, square

anonymous = adjoin.jit(lambda x, w: topi.tanh(x @ w))


def plain_layer(x, w):
    return topi.tanh(x @ w)


class Holder:
    @staticmethod
    @adjoin.jit
    def layer(x, w):
        return topi.tanh(x @ w)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize("fn", [layer, anonymous, Holder.layer, adjoin.jit(plain_layer, dynamic={"x": ("B", None)})])
def test_a_module_that_holds_a_jitted_function_can_be_copied(fn, duplicate):
    model, x = Layer(fn), torch.randn(5, 4)
    model(x).sum().backward()
    twin = duplicate(model)
    assert twin.w is not model.w
    assert_same(lambda x, w: twin(x), eager_layer, x, twin.w)


class Rows(torch.utils.data.Dataset):
    def __init__(self, x, w):
        self.x, self.w = x, w

    def __len__(self):
        return len(self.x)

    def __getitem__(self, at):
        # The parent has compiled the first, and has not met the second's shape.
        return layer(self.x[at], self.w), square(self.x[at, :7])


def test_forked_data_loader_workers_call_and_compile():
    x, w = torch.randn(4, 256, 256) / 16, torch.randn(256, 256)
    want = [(layer(rows, w), rows[:7] ** 2) for rows in x]
    loader = torch.utils.data.DataLoader(
        Rows(x, w), batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    assert_close(list(loader), want)
