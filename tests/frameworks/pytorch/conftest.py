import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(314)
    torch.compiler.reset()
