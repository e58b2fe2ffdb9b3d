"""`nn.LSTM` and `nn.GRU` as scans. Their calls are replaced before AOTAutograd would unroll them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

import adjoin.numpy as np
from adjoin import nn
from adjoin.calling.jit import jit
from adjoin.frontends.torch.graphs import why_unfit
from adjoin.transforms.scan import scan


def use_scans(module: fx.GraphModule) -> None:
    for node in module.graph.nodes:
        if node.op == "call_function" and node.target in (torch.lstm, torch.gru) and _is_plain(node):
            node.target = _lstm if node.target is torch.lstm else _gru
    module.recompile()


def _is_plain(node: fx.Node) -> bool:
    """Not packed, with no projection, no dropout and no autocast."""
    args: Any = fx.node.map_arg(node.args, lambda each: each.meta["example_value"])
    if len(args) != 9 or not isinstance(args[3], bool) or why_unfit(args[0]) or torch.is_autocast_enabled("cpu"):
        return False
    _, _, weights, has_biases, layers, dropout, train, is_bidirectional, _ = args
    return len(weights) == layers * (1 + is_bidirectional) * (2 + 2 * has_biases) and not (dropout and train)


def _lstm_step(state: Any, from_x: Any, from_h: Any) -> Any:
    i, f, g, o = np.split(from_x + from_h, 4, axis=1)
    c = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * np.tanh(g)
    return [nn.sigmoid(o) * np.tanh(c), c]


def _gru_step(state: Any, from_x: Any, from_h: Any) -> Any:
    (xr, xz, xn), (hr, hz, hn) = np.split(from_x, 3, axis=1), np.split(from_h, 3, axis=1)
    new = np.tanh(xn + nn.sigmoid(xr + hr) * hn)
    return [new + nn.sigmoid(xz + hz) * (state[0] - new)]


def _layer(cell: Callable[..., Any], xs: Any, init: Any, weights: Sequence[Any], reverse: bool) -> Any:
    def step(state: Any, x: Any) -> Any:
        state = cell(state, nn.linear(x, *weights[0::2]), nn.linear(state[0], *weights[1::2]))
        return state, state[0]

    return scan(step, init, xs, reverse=reverse)


_FIXED, _SYMBOLIC = jit(_layer), jit(_layer, dynamic={"xs": ("T", "B", None), "init": ("B", None)})


def _stacked(cell: Callable[..., Any], x: Any, states: Any, weights: Any, *options: Any) -> Any:
    has_biases, layers, _, _, is_bidirectional, batch_first = options
    x, count, lasts = x.transpose(0, 1) if batch_first else x, 2 + 2 * has_biases, list[Any]()
    layer = _FIXED if all(isinstance(size, int) for size in x.shape) else _SYMBOLIC
    for _ in range(layers):
        outputs = []
        for reverse in (False, True)[: 1 + is_bidirectional]:
            at = len(lasts)
            last, ys = layer(cell, x, [s[at] for s in states], list(weights[at * count : (at + 1) * count]), reverse)
            lasts.append(last)
            outputs.append(ys)
        x = torch.cat(outputs, 2) if is_bidirectional else outputs[0]
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*lasts, strict=True))


def _lstm(x: Any, states: Any, *rest: Any) -> Any:
    return _stacked(_lstm_step, x, states, *rest)


def _gru(x: Any, state: Any, *rest: Any) -> Any:
    return _stacked(_gru_step, x, [state], *rest)
