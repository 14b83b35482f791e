"""Converts SmolLM2's published weights to CTranslate2's format. CTranslate2's own converter needs PyTorch."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
import numpy as np
from ctranslate2.specs import Activation, TransformerDecoderModelSpec
from huggingface_hub.constants import HF_HOME
from safetensors import safe_open

from support.hub import Vocabulary, fetch

START, END = "<|im_start|>", "<|im_end|>"


def converted(model: str, vocabulary: Vocabulary) -> Path:
    """Returns the folder of the model's 8-bit copy. The copy is made once, beside the Hub's cache."""
    folder = Path(HF_HOME, "assets", "unlost-examples", model.replace("/", "--"))
    if folder.is_dir():
        return folder
    config = json.loads(fetch(model, "config.json").read_bytes())
    plain_llama = config.get("model_type") == "llama" and not config.get("rope_scaling")
    if not (plain_llama and config.get("tie_word_embeddings") and END in vocabulary.ids):
        raise SystemExit(f"Only SmolLM2-Instruct models run in this process. Serve {model}, and pass --base-url.")
    print(f"Preparing {model}. This is done once.", file=sys.stderr)
    with safe_open(fetch(model, "model.safetensors"), "numpy") as weights:
        spec = _spec(config, weights)
    spec.register_vocabulary(vocabulary.tokens)
    spec.config.bos_token = START
    spec.config.eos_token = END
    spec.config.unk_token = vocabulary.tokens[0]
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.validate()
    spec.optimize("int8")
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The model is saved elsewhere and then moved, so that an interruption cannot leave half of one.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        unfinished = Path(scratch, "model")
        unfinished.mkdir()
        spec.save(str(unfinished))
        if not folder.is_dir():
            unfinished.rename(folder)
    return folder


def _spec(config: dict[str, Any], weights: Any) -> Any:
    def read(*names: str) -> Any:
        return np.concatenate([weights.get_tensor(f"model.{name}.weight").astype(np.float32) for name in names])

    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    spec = TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        heads,
        num_heads_kv=None if key_heads == heads else key_heads,
        activation=Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,
        rotary_interleave=False,
        rotary_base=config["rope_theta"],
    )
    decoder = spec.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = read("embed_tokens")
    decoder.projection.weight = read("embed_tokens")
    decoder.layer_norm.gamma = read("norm")
    for number, layer in enumerate(decoder.layer):
        prefix = f"layers.{number}"
        layer.self_attention.layer_norm.gamma = read(f"{prefix}.input_layernorm")
        layer.self_attention.linear[0].weight = read(*(f"{prefix}.self_attn.{part}_proj" for part in "qkv"))
        layer.self_attention.linear[1].weight = read(f"{prefix}.self_attn.o_proj")
        layer.ffn.layer_norm.gamma = read(f"{prefix}.post_attention_layernorm")
        layer.ffn.linear_0.weight = read(f"{prefix}.mlp.gate_proj")
        layer.ffn.linear_0_noact.weight = read(f"{prefix}.mlp.up_proj")
        layer.ffn.linear_1.weight = read(f"{prefix}.mlp.down_proj")
    return spec
