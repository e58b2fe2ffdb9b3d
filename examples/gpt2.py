"""GPT-2, which streams text from published weights. Needs `pip install ".[gpt2]"`.

python examples/gpt2.py "The history of the compiler" [--model distilbert/distilgpt2 or a folder] [--dtype bfloat16]
"""

import argparse
import json
from pathlib import Path

import huggingface_hub
import ml_dtypes  # noqa: F401  (it gives NumPy the name "bfloat16")
import numpy
import safetensors.numpy
import tokenizers

import adjoin
import adjoin.numpy as np
from adjoin import nn


def gpt2(weights, config):
    """A function from new tokens to the logits of the next. Each cache ends with a free row for each token."""

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        scale, shift = (np.asarray(weights[f"{name}.{part}"], "float32") for part in ("weight", "bias"))
        return nn.layer_norm(x, x.shape[-1:], scale, shift, config["layer_norm_epsilon"])

    def attend(x, cache, name):
        count, length = x.shape[0], cache.shape[0]
        qkv = dense(x, f"{name}.c_attn").reshape(count, 3, config["n_head"], -1)
        cache[length - count :] = qkv[:, 1:]
        scores = np.einsum("ihd,jhd->hij", qkv[:, 0] / qkv.shape[-1] ** 0.5, cache[:, 0])
        is_seen = np.arange(length) <= np.arange(count)[:, None] + (length - count)
        mixed = np.einsum("hij,jhd->ihd", nn.softmax(np.where(is_seen, scores, -np.inf)), cache[:, 1])
        return dense(mixed.reshape(x.shape), f"{name}.c_proj")

    @adjoin.jit(inplace=["caches"], dynamic={"tokens": ("count",), "caches": ("length", None, None, None)})
    def next_logits(tokens, caches):
        places = np.arange(tokens.shape[0]) + (caches[0].shape[0] - tokens.shape[0])
        x = np.take(weights["wte.weight"], tokens, 0).astype("float32") + np.take(weights["wpe.weight"], places, 0)
        for layer, cache in enumerate(caches):
            x = x + attend(norm(x, f"h.{layer}.ln_1"), cache, f"h.{layer}.attn")
            hidden = nn.gelu(dense(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc"))
            x = x + dense(hidden, f"h.{layer}.mlp.c_proj")
        return weights["wte.weight"] @ norm(x[-1], "ln_f")

    return next_logits


def empty_caches(config):
    shape = config["n_positions"], 2, config["n_head"], config["n_embd"] // config["n_head"]
    return [numpy.zeros(shape, "float32") for _ in range(config["n_layer"])]


def load(model, dtype="float32"):
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(model if Path(model).is_dir() else huggingface_hub.snapshot_download(model, allow_patterns=files))
    stored = safetensors.numpy.load_file(folder / "model.safetensors")
    weights = {name.removeprefix("transformer."): array.astype(dtype, copy=False) for name, array in stored.items()}
    for array in weights.values():
        array.flags.writeable = False  # so no call has to check that it is unchanged
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    return weights, json.loads((folder / "config.json").read_bytes()), tokenizer


def main():
    parser = argparse.ArgumentParser(description="Continues a text with GPT-2.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16"], help="of the weights")
    parser.add_argument("--tokens", type=int, default=100, help="the most to add")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 takes the likeliest token")
    args = parser.parse_args()
    weights, config, tokenizer = load(args.model, args.dtype)
    next_logits, caches, rng = gpt2(weights, config), empty_caches(config), numpy.random.default_rng()
    tokens = tokenizer.encode(args.prompt).ids or [config["bos_token_id"]]
    if len(tokens) > config["n_positions"]:
        parser.error(f"the prompt has {len(tokens)} tokens, but the model takes {config['n_positions']}")
    print(args.prompt, end="", flush=True)
    stream = tokenizer.decode_stream(tokens)
    for length in range(len(tokens), min(len(tokens) + args.tokens, config["n_positions"] + 1)):
        logits = next_logits(numpy.array(tokens), [cache[:length] for cache in caches])
        tokens = [int(numpy.argmax(logits + args.temperature * rng.gumbel(size=len(logits))))]
        if tokens == [config["eos_token_id"]]:
            break
        print(stream.step(tokens) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
