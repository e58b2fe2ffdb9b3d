"""A training step of cells that are ordinary modules, through `adjoin.torch.scan` and in a Python loop.

    python -m benchmarks.recurrences.modules [--seconds S]

Each contender runs in a process of its own, and the losses are compared. A ratio above 1 means faster than the loop.
"""

import argparse
import math
import statistics
import sys
import time

import torch
from torch import nn

import adjoin
from benchmarks.harness.processes import in_new_process

STEPS, BATCH, WIDTH = 100, 16, 128
WARM_UP = 5


class GRU(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.init = nn.GRUCell(WIDTH, WIDTH), torch.zeros(BATCH, WIDTH)

    def forward(self, h, x):
        h = self.cell(x, h)
        return h, h


class LayerNormLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.from_x, self.from_h = nn.Linear(WIDTH, 4 * WIDTH, bias=False), nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.norm_x, self.norm_h, self.norm_c = nn.LayerNorm(4 * WIDTH), nn.LayerNorm(4 * WIDTH), nn.LayerNorm(WIDTH)
        self.init = torch.zeros(BATCH, WIDTH), torch.zeros(BATCH, WIDTH)

    def forward(self, state, x):
        h, c = state
        i, f, g, o = (self.norm_x(self.from_x(x)) + self.norm_h(self.from_h(h))).chunk(4, 1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(self.norm_c(c))
        return (h, c), h


CELLS = {"gru": GRU, "layer_norm_lstm": LayerNormLSTM}


def loop(step, carry, xs):
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, torch.stack(ys)


def measure(contender, name, seconds):
    """The losses of the first steps, and the median time of the later ones."""
    torch.manual_seed(0)
    cell, scan = CELLS[name](), adjoin.torch.scan if contender == "adjoin" else loop
    # The LSTM magnifies a rounding ten thousand times, so at a high rate the two contenders' weights would part.
    optimiser = torch.optim.SGD(cell.parameters(), lr=1e-4)
    xs, targets = torch.randn(2, STEPS, BATCH, WIDTH)
    losses, times, end = [], [], math.inf
    while len(losses) <= WARM_UP or time.perf_counter() < end:
        start = time.perf_counter()
        optimiser.zero_grad()
        loss = nn.functional.mse_loss(scan(cell, cell.init, xs)[1], targets)
        loss.backward()
        optimiser.step()
        times.append(time.perf_counter() - start)
        losses.append(loss.item())
        if len(losses) == WARM_UP:
            end = time.perf_counter() + seconds
    return losses[:WARM_UP], statistics.median(times[WARM_UP:])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each contender")
    seconds = parser.parse_args().seconds
    print(f"{'cell':16}{'Adjoin (ms)':>13}{'loop (ms)':>13}{'ratio':>8}")
    for name in CELLS:
        (got, ours), (want, theirs) = (in_new_process(measure, c, name, seconds) for c in ("adjoin", "loop"))
        if not all(math.isclose(a, b, rel_tol=1e-4) for a, b in zip(got, want, strict=True)):
            sys.exit(f"{name}: the losses differ: {got} and {want}")
        print(f"{name:16}{ours * 1e3:13.3f}{theirs * 1e3:13.3f}{theirs / ours:8.2f}")


if __name__ == "__main__":
    main()
