"""The LSTM layer, as an ordinary `te.scan`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from adjoin import te
from adjoin.errors import ArgumentError, DTypeError, ShapeError
from adjoin.ir import dtypes, graph, index, printer
from adjoin.language import callbacks, sizes
from adjoin.language.tensor import Data, Tensor, as_node

Activation = Callable[[Any], Any]

# The arguments whose shapes give the sizes.
_AXES = {"Xs": ("steps", "batch", "inputs"), "Wh": ("4 * hidden", "outputs"), "proj": ("outputs", "hidden")}


def lstm(
    Xs: Data,
    Wi: Data,
    Wh: Data,
    Bi: Data = None,
    Bh: Data = None,
    h_init: Data = None,
    c_init: Data = None,
    proj: Data = None,
    p_i: Data = None,
    p_f: Data = None,
    p_o: Data = None,
    f_act: Activation = te.sigmoid,
    g_act: Activation = te.tanh,
    h_act: Activation = te.tanh,
    reverse: bool = False,
    weight_layout: str = "IFGO",
) -> tuple[Tensor, Tensor]:
    """An LSTM over the T steps of `Xs` (T, B, I): the hidden states (T, B, P) and the cell states (T, B, H).

        i, f, g, o = the four blocks of x @ Wi.T + Bi + h @ Wh.T + Bh, in the order of weight_layout
        c' = f_act(f + p_f * c) * c + f_act(i + p_i * c) * g_act(g)
        h' = (f_act(o + p_o * c') * h_act(c')) @ proj.T

    `Wi` is (4H, I), `Wh` (4H, P), the biases (4H), `proj` (P, H), `h_init` (B, P), and `c_init` and the peepholes
    (B, H). What is left out is zero, so a peephole works on its own. Without `proj` nothing is projected, and P is H.
    An activation maps one element to one element, as the functions of `te` do.

    Half precision runs in float32, and each result is rounded once.

    With `reverse` the results stay in the order of the steps: row 0 belongs to the last input. `adjoin.scan` differs,
    as its results are always in the order of its inputs.
    """
    if not isinstance(weight_layout, str) or sorted(weight_layout) != sorted("IFGO"):
        raise ArgumentError(f'lstm has weight_layout={weight_layout!r:.80}. Give the letters "IFGO" in some order.')
    for name, activation in (("f_act", f_act), ("g_act", g_act), ("h_act", h_act)):
        callbacks.check(activation, f"the {name} of lstm", "x")
    optional = {"Bi": Bi, "Bh": Bh, "h_init": h_init, "c_init": c_init, "proj": proj}
    optional |= {"p_i": p_i, "p_f": p_f, "p_o": p_o}
    nodes = {"Xs": as_node(Xs), "Wi": as_node(Wi), "Wh": as_node(Wh)}
    nodes |= {name: as_node(value) for name, value in optional.items() if value is not None}
    steps, batch, inputs, hidden, outputs = sizes.public(_checked_sizes(nodes))
    result = functools.reduce(dtypes.promote, (node.dtype for node in nodes.values()))
    if not result.is_float:
        raise DTypeError(f"the arguments of lstm are {result}. Cast them to a float dtype with astype.")
    dtype = result.arithmetic
    given = {name: Tensor(node).astype(dtype) for name, node in nodes.items()}

    # Row 0 of a state is its initial value, and row t follows the t-th step.
    h = te.placeholder((steps + 1, batch, outputs), dtype, "h")
    c = te.placeholder((steps + 1, batch, hidden), dtype, "c")
    ki, kh, kp = (te.reduce_axis((0, extent), "k") for extent in (inputs, outputs, hidden))
    from_x = te.compute(
        (steps * batch, 4 * hidden),
        lambda tb, j: te.sum(given["Xs"][tb // batch, tb % batch, ki] * given["Wi"][j, ki], axis=ki),
        name="from_x",
    )
    from_h = te.compute(
        (steps + 1, batch, 4 * hidden),
        lambda t, b, j: te.sum(h[t - 1, b, kh] * given["Wh"][j, kh], axis=kh),
        name="from_h",
    )

    def total(t: Any, b: Any, j: Any) -> Any:
        row = (steps - t if reverse else t - 1) * batch + b
        return sum((given[name][j] for name in ("Bi", "Bh") if name in given), from_x[row, j] + from_h[t, b, j])

    gates = te.compute(from_h.shape, total, name="gates")

    def gate(letter: str, t: Any, b: Any, j: Any, cell: Any = None) -> Any:
        value, peephole = gates[t, b, weight_layout.index(letter) * hidden + j], given.get(f"p_{letter.lower()}")
        return value if peephole is None else value + peephole[b, j] * cell

    def cell(t: Any, b: Any, j: Any) -> Any:
        old = c[t - 1, b, j]
        kept = f_act(gate("F", t, b, j, old)) * old
        return (kept + f_act(gate("I", t, b, j, old)) * g_act(gate("G", t, b, j))).astype(dtype)

    def shown(t: Any, b: Any, j: Any) -> Any:
        return (f_act(gate("O", t, b, j, next_c[t, b, j])) * h_act(next_c[t, b, j])).astype(dtype)

    next_c = te.compute(c.shape, cell, name="next_c")
    next_h = unprojected = te.compute(c.shape, shown, name="next_h")
    if "proj" in given:
        next_h = te.compute(
            h.shape, lambda t, b, j: te.sum(unprojected[t, b, kp] * given["proj"][j, kp], axis=kp), name="projected"
        )

    inits = [_first_row(given.get("h_init"), h), _first_row(given.get("c_init"), c)]
    hs, cs = te.scan(inits, [next_h, next_c], [h, c], name="lstm")

    def after_init(state: Tensor, name: str) -> Tensor:
        rows: Tensor = te.compute((steps, *state.shape[1:]), lambda t, b, j: state[t + 1, b, j], name=name)
        return rows.astype(result)

    return after_init(hs, "hidden"), after_init(cs, "cell")


def _first_row(init: Tensor | None, state: Tensor) -> Any:
    def element(t: Any, b: Any, j: Any) -> Any:
        return te.const(0, state.dtype) if init is None else init[b, j]

    return te.compute((1, *state.shape[1:]), element, name=f"{state.name}_init")


def _checked_sizes(given: Mapping[str, graph.Tensor]) -> sizes.Shape:
    """The numbers of steps, sequences, inputs, hidden units and outputs."""
    for name, axes in _AXES.items():
        if name in given and len(given[name].shape) != len(axes):
            raise ShapeError(
                f"the {name} of lstm is {sizes.describe(given[name])}. Give one of shape ({', '.join(axes)})."
            )
    (steps, batch, inputs), outputs = given["Xs"].shape, given["Wh"].shape[1]
    hidden = given["proj"].shape[1] if "proj" in given else outputs
    rows = index.mul(hidden, 4)
    wanted = {"Wh": (rows, outputs), "Wi": (rows, inputs), "Bi": (rows,), "Bh": (rows,)}
    wanted |= {"proj": (outputs, hidden), "h_init": (batch, outputs)}
    for name, shape in (wanted | dict.fromkeys(("c_init", "p_i", "p_f", "p_o"), (batch, hidden))).items():
        if name in given and not sizes.shapes_agree(given[name].shape, shape):
            raise ShapeError(
                f"the {name} of lstm is {sizes.describe(given[name])}, but Xs is {sizes.describe(given['Xs'])} and "
                f"the last axis of {'proj' if 'proj' in given else 'Wh'} gives {printer.show(hidden)} hidden units. "
                f"Give one of shape {printer.show_shape(shape)}."
            )
    return steps, batch, inputs, hidden, outputs
