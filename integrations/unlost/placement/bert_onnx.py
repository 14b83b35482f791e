"""Builds an ONNX graph for a BERT cross-encoder that is published as weights alone."""

import math
from collections.abc import Mapping
from typing import Any

from unlost.errors import ConfigurationError, needs


def graph_from_weights(config: Mapping[str, Any], weights_file: str) -> bytes:
    """Returns a model that takes the `input_ids` and `token_type_ids` of one unpadded text, and gives its `logits`."""
    with needs("CrossEncoderScorer", extra="rerank"):
        from onnx import numpy_helper, parser
        from safetensors.numpy import load_file
    kind = (config.get("model_type"), config.get("hidden_act"), config.get("position_embedding_type", "absolute"))
    if kind != ("bert", "gelu", "absolute"):
        raise ConfigurationError(
            "it has no onnx/model.onnx, and only plain BERT models run from their weights; export it to ONNX"
        )
    model = parser.parse_model(_graph_source(config))
    used = {name for node in model.graph.node for name in node.input}
    for name, weight in load_file(weights_file).items():
        name = name.removeprefix("bert.").replace(".", "_")
        if name in used:
            model.graph.initializer.append(numpy_helper.from_array(weight.astype("float32"), name))
    return bytes(model.SerializeToString())


def _graph_source(config: Mapping[str, Any]) -> str:
    """Writes BERT's forward pass in ONNX's text syntax. The weights are named as in Hugging Face's checkpoints."""
    width, heads = int(config["hidden_size"]), int(config["num_attention_heads"])
    lines: list[str] = []

    def op(operator: str, *inputs: str) -> str:
        """Adds one operation to the graph, and returns the name of its result."""
        lines.append(f"v{len(lines)} = {operator}({', '.join(inputs)})")
        return f"v{len(lines) - 1}"

    def dense(x: str, name: str) -> str:
        return op("Gemm<transB=1>", x, f"{name}_weight", f"{name}_bias")

    def norm(x: str, name: str) -> str:
        epsilon = float(config.get("layer_norm_eps", 1e-12))
        return op(f"LayerNormalization<epsilon={epsilon:.6e}>", x, f"{name}_LayerNorm_weight", f"{name}_LayerNorm_bias")

    def by_head(x: str, name: str, axes: str) -> str:
        return op(f"Transpose<perm=[{axes}]>", op("Reshape", dense(x, name), split))

    flat = op("Constant<value_ints=[-1]>")
    first = op("Constant<value_ints=[0]>")
    split = op(f"Constant<value_ints=[-1, {heads}, {width // heads}]>")
    merge = op(f"Constant<value_ints=[-1, {width}]>")
    scale = op(f"Constant<value_float={1 / math.sqrt(width // heads):.9e}>")

    x = op("Gather", "embeddings_word_embeddings_weight", op("Reshape", "input_ids", flat))
    x = op("Add", x, op("Gather", "embeddings_token_type_embeddings_weight", op("Reshape", "token_type_ids", flat)))
    x = op("Add", x, op("Slice", "embeddings_position_embeddings_weight", first, op("Shape<start=1>", "input_ids")))
    x = norm(x, "embeddings")
    for number in range(int(config["num_hidden_layers"])):
        layer = f"encoder_layer_{number}"
        query = by_head(x, f"{layer}_attention_self_query", "1, 0, 2")
        key = by_head(x, f"{layer}_attention_self_key", "1, 2, 0")
        value = by_head(x, f"{layer}_attention_self_value", "1, 0, 2")
        attended = op("MatMul", op("Softmax", op("Mul", op("MatMul", query, key), scale)), value)
        attended = op("Reshape", op("Transpose<perm=[1, 0, 2]>", attended), merge)
        x = norm(op("Add", x, dense(attended, f"{layer}_attention_output_dense")), f"{layer}_attention_output")
        inner = op("Gelu", dense(x, f"{layer}_intermediate_dense"))
        x = norm(op("Add", x, dense(inner, f"{layer}_output_dense")), f"{layer}_output")
    logits = dense(op("Tanh", dense(op("Gather", x, first), "pooler_dense")), "classifier")
    signature = "bert (int64[1, n] input_ids, int64[1, n] token_type_ids) => (float[1, labels] logits)"
    body = "\n".join([*lines, f"logits = Identity({logits})"])
    return f'<ir_version: 9, opset_import: ["" : 20]>\n{signature} {{\n{body}\n}}'
