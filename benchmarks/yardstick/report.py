"""A run of the yardstick as a table and a chart, with each workload's share of what this machine can do.

    python -m benchmarks.yardstick.run --json run.json
    python -m benchmarks.yardstick.report run.json [--chart docs/speed.svg]

The peak is that of a loop of independent fused multiply-adds on every thread. The bandwidth is the best at which NumPy
on every thread, or Adjoin, adds two arrays of the streaming workloads' size into a third. A workload's least traffic is
to read its inputs and its head once, and to write its results once. Needs matplotlib for the chart.
"""

import argparse
import ctypes
import importlib
import json
import math
import statistics
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import adjoin
from adjoin.runtime import host, native
from benchmarks.yardstick import cases, run, with_adjoin

CHAINS, TURNS = 12, 5_000_000  # enough chains to hide the latency, and few enough for 16 registers
ELEMENTS = 4 << 20
PALETTE = "#0072b2", "#009e73", "#e69f00", "#cc79a7", "#888", "#56b4e9", "#d55e00"
COLOURS = dict(zip(dict.fromkeys(case.group for case in cases.CASES), PALETTE, strict=True))


def fastest(function, repeat=30):
    return min(timeit.repeat(function, number=1, repeat=repeat))


def peak(machine, pool):
    """In floating-point operations a second."""
    lanes = machine.lanes(4)
    kind, chains = f"<{lanes} x float>", range(CHAINS)
    lines = ["define void @spin(ptr %data) {", "entry:", f"%x = load {kind}, ptr %data, align 4", "br label %loop"]
    lines += ["loop:", "%turn = phi i64 [0, %entry], [%next, %loop]"]
    lines += [f"%a{n} = phi {kind} [splat (float {n}.0), %entry], [%b{n}, %loop]" for n in chains]
    lines += [f"%b{n} = call {kind} @llvm.fma({kind} %x, {kind} %x, {kind} %a{n})" for n in chains]
    lines += [
        "%next = add i64 %turn, 1",
        f"%more = icmp ult i64 %next, {TURNS}",
        "br i1 %more, label %loop, label %end",
    ]
    lines += ["end:", *(f"store volatile {kind} %b{n}, ptr %data, align 4" for n in chains), "ret void }"]
    library = native.Library(native.object_code("\n".join(lines), machine))
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("spin"))
    seconds = fastest(lambda: list(pool.map(lambda _: spin((ctypes.c_float * lanes)()), range(machine.threads))))
    return 2 * lanes * CHAINS * TURNS * machine.threads / seconds


def bandwidth(machine, pool):
    """In bytes a second."""
    a, b, c = np.ones((3, ELEMENTS), np.float32)
    shares, add = [np.array_split(array, machine.threads) for array in (a, b, c)], adjoin.jit(lambda a, b: a + b)
    return 3 * a.nbytes / min(fastest(lambda: list(pool.map(np.add, *shares)), 200), fastest(lambda: add(a, b), 200))


def operations(case, inputs, result):
    """Those of its sums of products. The weights are the inputs after the first that have several axes."""
    weights = [array for array in inputs[1:] if array.ndim > 1]
    if case.name == "causal_attention":
        forward = 2 * result.size * result.shape[1]  # two products, of which the mask leaves half
    elif case.group == "contraction" or case.name == "strided_conv":
        forward = 2 * result.size * math.prod(weights[0].shape[1:])
    elif case.group == "recurrent" and all(array.ndim == 2 for array in weights):
        forward = 2 * math.prod(inputs[0].shape[:2]) * sum(array.size for array in weights)
    else:
        return 0
    return forward * (3 if case.grads else 1)


def share(case, seconds, flops, traffic):
    """The fraction of the machine's limit that it reaches, and the name of that limit."""
    inputs = case.make(np.random.default_rng(0))
    result = adjoin.jit(getattr(with_adjoin, case.name))(*inputs)
    if count := operations(case, inputs, result):
        return count / seconds / flops, "peak"
    least = sum(array.nbytes for array in [*inputs, *inputs[: case.grads], *[result] * (2 if case.grads else 1)])
    return least / seconds / traffic, "bandwidth"


def draw(ratios, path):
    pyplot = importlib.import_module("matplotlib.pyplot")
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "adjoin", "font.family": "sans-serif"})
    figure, axes = pyplot.subplots(figsize=(7, 1 + len(ratios) / 5), layout="constrained")
    for group, colour in COLOURS.items():
        names = [name for name in ratios if cases.BY_NAME[name].group == group]
        bars = axes.barh(names, [ratios[name] for name in names], color=colour, label=group)
        axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Adjoin's speed, as a multiple of the fastest peer's")
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("--chart", type=Path)
    arguments, machine = parser.parse_args(), host.current_machine()
    table = json.loads(arguments.run.read_text())
    with ThreadPoolExecutor(machine.threads) as pool:
        flops, traffic = peak(machine, pool), bandwidth(machine, pool)
    print(f"Peak {flops / 1e9:.0f} GFLOP/s, bandwidth {traffic / 1e9:.0f} GB/s\n")
    print("| Group | Workload | Time (ms) | × fastest peer | × under PyTorch | First call (s) | XLA's (s) | Share |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    ratios = {name: run.speedup(rows, "adjoin", run.PEERS) for name, rows in table.items()}
    shares = {name: share(cases.BY_NAME[name], rows["adjoin"]["time"], flops, traffic) for name, rows in table.items()}
    for name, rows in table.items():
        case, ours = cases.BY_NAME[name], rows["adjoin"]
        under_torch = run.speedup(rows, "adjoin+torch", ["eager", "inductor"])
        figures = [ratios[name], under_torch, ours["first"], rows["xla"]["first"]]
        cells = [case.group, name, f"{1e3 * ours['time']:.3g}", *(f"{figure:.2f}" for figure in figures)]
        print(f"| {' | '.join(cells)} | {'{:.0%} of {}'.format(*shares[name]) if case.group != 'latency' else ''} |")
    print("\n| Group | × fastest peer | At worst | Share of the limit |\n|---|--:|--:|--:|")
    for group in COLOURS:
        if names := [name for name in table if cases.BY_NAME[name].group == group != "latency"]:
            speeds, part = [ratios[name] for name in names], statistics.geometric_mean(shares[n][0] for n in names)
            print(f"| {group} | {statistics.geometric_mean(speeds):.2f} | {min(speeds):.2f} | {part:.0%} |")
    firsts = statistics.geometric_mean(rows["adjoin"]["first"] / rows["xla"]["first"] for rows in table.values())
    print(f"\nThe first call takes {firsts:.2f} of XLA's, as a geometric mean.")
    if arguments.chart:
        draw(ratios, arguments.chart)


if __name__ == "__main__":
    main()
