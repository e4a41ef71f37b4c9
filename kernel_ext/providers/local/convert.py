"""A dense Granite 4 model's safetensors as an 8-bit GGUF file, without torch."""

import json
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from kernel_ext.values.base import Json

Tensor = NDArray[np.float32]


def can_convert(config: Json) -> bool:
    return (
        config.get("model_type") == "granitemoehybrid"
        and set(config.get("layer_types", ())) == {"attention"}
        and not config.get("num_local_experts")
    )


def convert(source: Path, config: Json, target: Path) -> None:
    writer = gguf.GGUFWriter(target, "granite")
    writer.add_name(target.stem)
    _add_architecture(writer, config)
    _add_tokenizer(writer, config, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
    for file in sorted(source.glob("*.safetensors")):
        for stored in _read_safetensors(file):
            for name, tensor in _as_llama_cpp_wants(*stored, config):
                _add_tensor(writer, names[name.removesuffix(".weight")] + ".weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_architecture(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    for key, add in {
        "vocab_size": writer.add_vocab_size,
        "max_position_embeddings": writer.add_context_length,
        "num_hidden_layers": writer.add_block_count,
        "hidden_size": writer.add_embedding_length,
        "shared_intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
        "embedding_multiplier": writer.add_embedding_scale,
        "attention_multiplier": writer.add_attention_scale,
        "residual_multiplier": writer.add_residual_scale,
        "logits_scaling": writer.add_logit_scale,
    }.items():
        add(config[key])


def _add_tokenizer(writer: gguf.GGUFWriter, config: Json, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    kinds = gguf.TokenType
    known = {number: (text, kinds.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = kinds.CONTROL if added["special"] else kinds.USER_DEFINED
        known[added["id"]] = (added["content"], kind)
    tokens = [known.get(n, (f"[PAD{n}]", kinds.UNUSED)) for n in range(config["vocab_size"])]
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")  # llama.cpp's name for the way Granite 4 splits words
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_merges([" ".join(pair) if isinstance(pair, list) else pair for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template((source / "chat_template.jinja").read_text(encoding="utf-8"))


def _read_safetensors(file: Path) -> Iterator[tuple[str, Tensor]]:
    """The `safetensors` package cannot give numpy the bfloat16 that these models are made of."""
    with file.open("rb") as stream:
        index = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        start = stream.tell()
    index.pop("__metadata__", None)
    for name, entry in index.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}, and only BF16 is converted")
        begin, end = entry["data_offsets"]
        halves = np.fromfile(file, "<u2", count=(end - begin) // 2, offset=start + begin)
        # A bfloat16 is the upper half of a float32.
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def _as_llama_cpp_wants(name: str, tensor: Tensor, config: Json) -> list[tuple[str, Tensor]]:
    layer, _, part = name.removesuffix(".weight").rpartition(".")
    mlp = layer.replace("shared_mlp", "mlp")
    match part:
        case "q_proj":
            return [(name, _pair_up(tensor, config["num_attention_heads"]))]
        case "k_proj":
            return [(name, _pair_up(tensor, config["num_key_value_heads"]))]
        case "input_linear":
            gate, up = np.split(tensor, 2)
            return [(f"{mlp}.gate_proj", gate), (f"{mlp}.up_proj", up)]
        case "output_linear":
            return [(f"{mlp}.down_proj", tensor)]
    return [(name, tensor)]


def _pair_up(tensor: Tensor, heads: int) -> Tensor:
    """llama.cpp rotates neighbouring rows of a head, where transformers rotates its two halves."""
    halves = tensor.reshape(heads, 2, -1, tensor.shape[-1])
    return halves.transpose(0, 2, 1, 3).reshape(tensor.shape)


def _add_tensor(writer: gguf.GGUFWriter, name: str, tensor: Tensor) -> None:
    """Norms are small and sensitive, so only matrices are quantized."""
    kinds = gguf.GGMLQuantizationType
    kind = kinds.Q8_0 if tensor.ndim == 2 else kinds.F32
    writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)
