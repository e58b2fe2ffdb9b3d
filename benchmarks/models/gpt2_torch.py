"""The mathematics of examples/gpt2.py in eager PyTorch, and random weights for both."""

import numpy as np
import torch
from torch.nn import functional


def random_weights(config, rng):
    width = config["n_embd"]
    shapes = {"wte.weight": (config["vocab_size"], width), "wpe.weight": (config["n_positions"], width)}
    layer = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    layer |= {"ln_2": (width,), "mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
    parts = {f"h.{n}.{name}": shape for n in range(config["n_layer"]) for name, shape in layer.items()}
    for name, shape in (parts | {"ln_f": (width,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    weights = {name: (rng.random(shape, np.float32) - 0.5) * (3 / width**0.5) for name, shape in shapes.items()}
    return {name: array + np.float32("ln_" in name and "weight" in name) for name, array in weights.items()}


def gpt2(weights, config):
    def dense(x, name):
        return torch.addmm(weights[f"{name}.bias"], x, weights[f"{name}.weight"])

    def norm(x, name):
        scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return functional.layer_norm(x, x.shape[-1:], scale, shift, config["layer_norm_epsilon"])

    @torch.inference_mode()
    def next_logits(tokens, caches):
        count, length = len(tokens), len(caches[0])
        x = weights["wte.weight"][tokens] + weights["wpe.weight"][length - count : length]
        mask = {"is_causal": True} if count == length else {}
        if 1 < count < length:
            mask = {"attn_mask": torch.ones(count, length, dtype=torch.bool).tril(length - count)}
        for layer, cache in enumerate(caches):
            qkv = dense(norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn").view(count, 3, config["n_head"], -1)
            cache[length - count :] = qkv[:, 1:]
            heads = (part.transpose(0, 1)[None] for part in (qkv[:, 0], cache[:, 0], cache[:, 1]))
            mixed = functional.scaled_dot_product_attention(*heads, **mask)[0]
            x = x + dense(mixed.transpose(0, 1).reshape(x.shape), f"h.{layer}.attn.c_proj")
            hidden = dense(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            x = x + dense(functional.gelu(hidden, approximate="tanh"), f"h.{layer}.mlp.c_proj")
        return weights["wte.weight"] @ norm(x[-1], "ln_f")

    return next_logits
