"""Four processes generate text with one copy of GPT-2's weights and one compile.

    pip install huggingface_hub safetensors 'tokenizers>=1'
    python examples/jax/gpt2.py [--model NAME_OR_FOLDER] [--tokens N] [--check] [PROMPT]...

It uses the server in TENSORD_SERVER, or else starts one.
"""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tensord
from huggingface_hub import snapshot_download
from jax import Array, lax
from safetensors.numpy import load_file
from tokenizers import Tokenizer

PROMPTS = [
    "The meaning of life is",
    "A database server lets many programs",
    "In a shocking finding, scientists discovered",
    "Once upon a time, in a small village,",
]

Weights = dict[str, Any]
Cache = list[tuple[Array, Array]]  # Each layer's keys and values: [head, position, feature].


class Config(NamedTuple):
    n_layer: int
    n_head: int
    n_positions: int
    layer_norm_epsilon: float


def normalize(config: Config, weights: Weights, name: str, x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + config.layer_norm_epsilon)
    return jnp.asarray(scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"])


def dense(weights: Weights, name: str, x: Array) -> Array:
    return jnp.asarray(x @ weights[f"{name}.weight"] + weights[f"{name}.bias"])


def advance(config: Config, weights: Weights, cache: Cache, tokens: Array, start: Array | int) -> tuple[Array, Cache]:
    """Takes in the tokens at the positions from `start`, and gives their last hidden states."""
    positions = start + jnp.arange(len(tokens))
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    updated = []
    for i, (keys, values) in enumerate(cache):
        mixed = dense(weights, f"h.{i}.attn.c_attn", normalize(config, weights, f"h.{i}.ln_1", x))
        query, key, value = mixed.reshape(len(tokens), 3, config.n_head, -1).transpose(1, 2, 0, 3)
        keys = lax.dynamic_update_slice_in_dim(keys, key, start, axis=1)
        values = lax.dynamic_update_slice_in_dim(values, value, start, axis=1)
        updated.append((keys, values))
        scores = jnp.einsum("hqd,hkd->hqk", query, keys) / np.sqrt(query.shape[-1])
        attention = jax.nn.softmax(scores, where=jnp.arange(keys.shape[1]) <= positions[:, None])
        x += dense(weights, f"h.{i}.attn.c_proj", jnp.einsum("hqk,hkd->qhd", attention, values).reshape(x.shape))
        hidden = dense(weights, f"h.{i}.mlp.c_fc", normalize(config, weights, f"h.{i}.ln_2", x))
        x += dense(weights, f"h.{i}.mlp.c_proj", jax.nn.gelu(hidden))
    return normalize(config, weights, "ln_f", x), updated


@partial(jax.jit, static_argnames=("config", "count"))
def generate(config: Config, weights: Weights, prompt: Array, length: Array, count: int) -> Array:
    """The `count` likeliest tokens, one after another. `prompt` is padded beyond `length`, so one program serves all."""
    embedding = weights["wte.weight"]
    empty = jnp.zeros((config.n_head, len(prompt) + count, embedding.shape[1] // config.n_head))
    states, cache = advance(config, weights, [(empty, empty)] * config.n_layer, prompt, 0)

    def step(carry: tuple[Array, Cache], position: Array) -> tuple[tuple[Array, Cache], Array]:
        token = jnp.argmax(embedding @ carry[0])
        state, cache = advance(config, weights, carry[1], token[None], position)
        return (state[0], cache), token

    return lax.scan(step, (states[length - 1], cache), length + jnp.arange(count))[1]


def complete(config: Config, weights: Weights, width: int, count: int, prompt: list[int]) -> list[int]:
    padded = np.array(prompt + [0] * (width - len(prompt)), np.int32)
    return [int(token) for token in np.asarray(generate(config, weights, padded, np.int32(len(prompt)), count))]


def work(name: str, config: Config, width: int, count: int, prompt: list[int]) -> list[int]:
    """What each process does."""
    return complete(config, tensord.lookup(name), width, count, prompt)


def read_weights(folder: Path) -> Weights:
    stored = load_file(folder / "model.safetensors")
    unused = (".attn.bias", ".attn.masked_bias", "lm_head.weight")  # Masks, and a second name for the embedding.
    return {
        name.removeprefix("transformer."): array.astype(np.float32, copy=False)
        for name, array in stored.items()
        if not name.endswith(unused)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompts", nargs="*", default=PROMPTS, metavar="PROMPT", help="each gets a process")
    parser.add_argument("--model", default="openai-community/gpt2", help="on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=32, help="how many to add to each prompt")
    parser.add_argument("--check", action="store_true", help="compare the tokens with those of JAX's own CPU backend")
    options = parser.parse_args()

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    folder = Path(
        options.model if os.path.isdir(options.model) else snapshot_download(options.model, allow_patterns=files)
    )
    stated = json.loads((folder / "config.json").read_bytes())
    config = Config(*(stated[field] for field in Config._fields))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompts = [list(tokenizer.encode(prompt).ids) for prompt in options.prompts]
    width = max(map(len, prompts))
    if not all(prompts) or not 0 < options.tokens <= config.n_positions - width:
        parser.error(f"a prompt and what is added must each have a token, and at most {config.n_positions} together")

    os.environ["JAX_PLATFORMS"] = "tensord,cpu"
    jax.config.update("jax_platforms", "tensord,cpu")
    with ExitStack() as stack:
        if os.environ.get("TENSORD_SERVER", "") in ("", "private"):
            os.environ["TENSORD_SERVER"] = stack.enter_context(tensord.private_server())
        name = f"gpt2-example-{os.getpid()}"
        tensord.publish(name, read_weights(folder))
        stack.callback(tensord.unpublish, name)
        before = tensord.status()
        with ProcessPoolExecutor(len(prompts), multiprocessing.get_context("spawn")) as pool:
            results = list(pool.map(partial(work, name, config, width, options.tokens), prompts))
            after = tensord.status()

    for prompt, tokens in zip(prompts, results):
        print(tokenizer.decode(prompt + tokens), end="\n\n")
    print(
        f"processes: {len(prompts)}, compiles: {after.compiles - before.compiles}, "
        f"cache hits: {after.cache_hits - before.cache_hits}, "
        f"held by the server: {after.live_bytes / 2**20:.0f} MiB"
    )
    if options.check:
        weights = jax.device_put(read_weights(folder), jax.devices("cpu")[0])
        if results != [complete(config, weights, width, options.tokens, prompt) for prompt in prompts]:
            raise SystemExit("the tokens differ from those of JAX's own CPU backend")
        print("the tokens equal those of JAX's own CPU backend")


if __name__ == "__main__":
    main()
