"""Recurrent cells

B is the batch, I the number of inputs and H that of hidden units. A cell is one step: `adjoin.scan` runs it over a
sequence.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

from adjoin import te, topi
from adjoin.language.tensor import Data, Tensor
from adjoin.ops import checks
from adjoin.ops.define import is_data, operator


def _checked(blocks: int, use_bias: bool, **given: Any) -> tuple[str, list[Any]]:
    """The arguments of a cell: its input, its states, two weights and two biases, which are None unless used."""
    unused = () if checks.flag("use_bias", use_bias) else ("b_ih", "b_hh")
    dtype, tensors = checks.widened(**{name: value for name, value in given.items() if name not in unused})
    x, *states, w_ih, w_hh = tensors[: len(given) - 2]
    (batch, inputs), (_, hidden) = checks.axes(x, "B, I"), checks.axes(states[0], "B, H")
    for state in states:
        checks.shape(state, (batch, hidden), like=x)
    checks.shape(w_hh, (blocks * hidden, hidden), like=states[0])
    checks.shape(w_ih, (blocks * hidden, inputs), like=x)
    for bias in tensors[len(given) - 2 :]:
        checks.shape(bias, (blocks * hidden,), like=w_hh)
    return dtype, [*tensors, *(None for _ in unused)]


def _heads(dtype: str, state: Tensor, **given: Any) -> list[Tensor]:
    _, heads = checks.widened([dtype], **given)
    for head in heads:
        checks.shape(head, state.shape, like=state)
    return heads


@operator
def rnn_tanh_cell(
    inputs: Data, hidden: Data, w_ih: Data, w_hh: Data, b_ih: Data = None, b_hh: Data = None, use_bias: bool = True
) -> Any:
    """`tanh(inputs @ w_ih.T + b_ih + hidden @ w_hh.T + b_hh)`, for the shapes (B, I), (B, H), (H, I), (H, H), (H), (H).

    Without `use_bias` the biases are not read, and may be left out.
    """
    dtype, [x, h, w_ih, w_hh, b_ih, b_hh] = _checked(
        1, use_bias, inputs=inputs, hidden=hidden, w_ih=w_ih, w_hh=w_hh, b_ih=b_ih, b_hh=b_hh
    )
    return topi.tanh(topi.nn.dense(x, w_ih, b_ih) + topi.nn.dense(h, w_hh, b_hh)).astype(dtype)


@operator
def rnn_tanh_cell_grad(
    input: Data, hidden: Data, w_ih: Data, w_hh: Data, b_ih: Data, b_hh: Data, grad: Data
) -> tuple[Tensor, ...]:
    """The gradients of `rnn_tanh_cell`: (dinput, dhidden, dw_ih, dw_hh, db). The last serves both biases."""
    dtype, [x, h, w_ih, w_hh, b_ih, b_hh] = _checked(
        1, True, input=input, hidden=hidden, w_ih=w_ih, w_hh=w_hh, b_ih=b_ih, b_hh=b_hh
    )
    [g] = _heads(dtype, h, grad=grad)
    gradients = te.gradient(rnn_tanh_cell(x, h, w_ih, w_hh, b_ih, b_hh), [x, h, w_ih, w_hh, b_ih], g)
    return tuple(gradient.astype(dtype) for gradient in gradients)


@operator
def lstmcell(
    inputs: Data,
    hx: Data,
    cx: Data,
    w_ih: Data,
    w_hh: Data,
    b_ih: Data = None,
    b_hh: Data = None,
    use_bias: bool = True,
) -> tuple[Tensor, Tensor]:
    """One step of an LSTM: (h', c').

        i, f, u, o = the four blocks of inputs @ w_ih.T + b_ih + hx @ w_hh.T + b_hh
        c' = σ(f) * cx + σ(i) * tanh(u)
        h' = σ(o) * tanh(c')

    The shapes are (B, I), (B, H), (B, H), (4H, I), (4H, H), (4H) and (4H). Without `use_bias` the biases are not read.
    """
    dtype, [x, h, c, w_ih, w_hh, b_ih, b_hh] = _checked(
        4, use_bias, inputs=inputs, hx=hx, cx=cx, w_ih=w_ih, w_hh=w_hh, b_ih=b_ih, b_hh=b_hh
    )
    i, f, u, o = topi.split(topi.nn.dense(x, w_ih, b_ih) + topi.nn.dense(h, w_hh, b_hh), 4, axis=1)
    c = topi.sigmoid(f) * c + topi.sigmoid(i) * topi.tanh(u)
    h = topi.sigmoid(o) * topi.tanh(c)
    return h.astype(dtype), c.astype(dtype)


def _lstmcell_grad(heads: dict[str, Any], **given: Any) -> tuple[Tensor, ...]:
    dtype, [x, h, c, w_ih, w_hh, b_ih, b_hh] = _checked(4, True, **given)
    outputs = dict(zip(("dh", "dc"), lstmcell(x, h, c, w_ih, w_hh, b_ih, b_hh), strict=True))
    pairs = zip(heads, _heads(dtype, h, **heads), strict=True)
    total = sum(topi.sum(outputs[name] * head) for name, head in pairs)
    return tuple(gradient.astype(dtype) for gradient in te.gradient(total, [w_ih, w_hh, b_ih, b_hh, c, h, x]))


@operator
def lstmcell_grad_h(
    input: Data, hx: Data, cx: Data, w_ih: Data, w_hh: Data, b_ih: Data, b_hh: Data, dh: Data, dc: Data
) -> tuple[Tensor, ...]:
    """The gradients of `lstmcell`, given those of h' and c': (dw_ih, dw_hh, db_ih, db_hh, dcx, dhx, dinput)."""
    return _lstmcell_grad({"dh": dh, "dc": dc}, input=input, hx=hx, cx=cx, w_ih=w_ih, w_hh=w_hh, b_ih=b_ih, b_hh=b_hh)


@operator
def lstmcell_grad_c(
    input: Data, hx: Data, cx: Data, w_ih: Data, w_hh: Data, b_ih: Data, b_hh: Data, dc: Data
) -> tuple[Tensor, ...]:
    """`lstmcell_grad_h` with dh = 0, so the rows of the output gate are zero."""
    return _lstmcell_grad({"dc": dc}, input=input, hx=hx, cx=cx, w_ih=w_ih, w_hh=w_hh, b_ih=b_ih, b_hh=b_hh)


@functools.partial(operator, like=topi.nn.lstm)
def lstm(*args: Any, **named: Any) -> tuple[Tensor, Tensor]:
    signature = inspect.signature(topi.nn.lstm)
    given = signature.bind(*args, **named).arguments
    names = [p.name for p in signature.parameters.values() if is_data(p) and given.get(p.name) is not p.default]
    dtype, tensors = checks.widened(**{name: given[name] for name in names})
    checks.flag("reverse", given.get("reverse", False))
    given.update(zip(names, tensors, strict=True))
    h, c = topi.nn.lstm(**given)
    return h.astype(dtype), c.astype(dtype)


@operator
def lltm_cell(
    input: Data, weight_for_gate: Data, bias_for_gate: Data, old_h: Data, old_c: Data
) -> tuple[Tensor, Tensor]:
    """One step of an LLTM, which has no forget gate: (h', c').

        i, o, u = the three blocks of [old_h, input] @ weight_for_gate.T + bias_for_gate
        c' = old_c + elu(u) * σ(i)
        h' = tanh(c') * σ(o)

    The shapes are (B, I), (3H, H + I), (3H), (B, H) and (B, H).
    """
    dtype, [x, w, b, h, c] = checks.widened(
        input=input, weight_for_gate=weight_for_gate, bias_for_gate=bias_for_gate, old_h=old_h, old_c=old_c
    )
    (batch, inputs), (_, hidden) = checks.axes(x, "B, I"), checks.axes(h, "B, H")
    checks.shape(h, (batch, hidden), like=x)
    checks.shape(c, (batch, hidden), like=h)
    checks.shape(w, (3 * hidden, hidden + inputs), like=h)
    checks.shape(b, (3 * hidden,), like=h)

    i, o, u = topi.split(topi.nn.dense(topi.concatenate([h, x], axis=1), w, b), 3, axis=1)
    c = c + topi.where(u > 0, u, topi.expm1(u)) * topi.sigmoid(i)
    h = topi.tanh(c) * topi.sigmoid(o)
    return h.astype(dtype), c.astype(dtype)
