"""Whole models under PyTorch: the examples, and data parallelism."""

import datetime
import os
import sys

import pytest
import torch
from torch import distributed
from torch.testing import assert_close

from examples import torch_lltm, torch_spiking


def test_the_lltm_learns_as_its_eager_twin_does(tmp_path):
    (ours, accuracy), (theirs, _) = torch_lltm.main(epochs=20, plot=tmp_path / "loss.png").values()
    assert ours[:2] == pytest.approx(theirs[:2], rel=1e-4)
    assert accuracy > 0.85
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_the_spiking_layer_learns():
    assert torch_spiking.main(epochs=4) > 0.85


def test_the_spiking_layer_has_the_surrogate_gradient():
    generator = torch.Generator().manual_seed(0)
    currents, head = torch.randn(2, 9, 3, 5, dtype=torch.float64, generator=generator)
    inputs = currents.requires_grad_(), torch.rand(5, dtype=torch.float64, generator=generator).requires_grad_()
    voltage, spikes = 0, []
    for current in currents:
        voltage = inputs[1] * voltage + current
        smooth = (voltage - 1) / (1 + 5 * (voltage - 1).abs())
        spikes.append((voltage > 1) + (smooth - smooth.detach()))
        voltage = voltage - spikes[-1]
    got, want = torch_spiking.integrate_and_fire(*inputs), torch.stack(spikes)
    assert_close((got, *torch.autograd.grad(got, inputs, head)), (want, *torch.autograd.grad(want, inputs, head)))


def gradients(wrap, share):
    """After a first step, since DistributedDataParallel arranges its buckets anew for the second."""
    torch.manual_seed(0)
    model = torch_lltm.Classifier(torch_lltm.lltm, hidden=16)
    images, labels = torch.rand(12, 8, 8), torch.randint(10, (12,))
    wrapped, optimiser = wrap(model), torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        torch_lltm.training_step(wrapped, optimiser, images[share], labels[share])
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    patience = datetime.timedelta(seconds=120)
    distributed.init_process_group("gloo", (folder / "rendezvous").as_uri(), patience, world_size=2, rank=rank)
    try:
        torch.save(gradients(torch.nn.parallel.DistributedDataParallel, slice(rank, None, 2)), folder / f"{rank}.pt")
    finally:
        distributed.destroy_process_group()


def test_two_data_parallel_processes_match_one(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    want = gradients(lambda model: model, slice(None))
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), want)
