#!/usr/bin/env python3
"""Convert a small Llama or GPT-2 model, such as SmolLM2 or distilgpt2, to a GGUF file for llama.cpp.

Run it with the Python that scripts/setup installs for vLLM, which has gguf and safetensors.
"""

import argparse
import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which the weights use)
import numpy as np
from safetensors.numpy import load_file


def add_llama(out, config, weights):
    out.add_tokenizer_pre("smollm")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weight in weights.items():
        # llama.cpp rotates adjacent pairs; transformers rotates the two halves of a head.
        if heads := rotated_heads.get(name.split(".")[-2]):
            weight = weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        add_tensor(out, names, name, weight)


def add_gpt2(out, config, weights):
    out.add_tokenizer_pre("gpt-2")
    out.add_block_count(config["n_layer"])
    out.add_context_length(config["n_positions"])
    out.add_embedding_length(config["n_embd"])
    out.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    out.add_head_count(config["n_head"])
    out.add_layer_norm_eps(config["layer_norm_epsilon"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, weight in weights.items():
        name = "transformer." + name.removeprefix("transformer.")
        if not name.endswith((".attn.bias", ".attn.masked_bias")):  # the causal mask
            # Its layers are Conv1D, which keeps a matrix the other way round.
            add_tensor(out, names, name, weight.T if ".h." in name else weight)


ARCHITECTURES = {"llama": add_llama, "gpt2": add_gpt2}


def add_tensor(out, names, name, weight):
    name = names.get_name(name, try_suffixes=(".weight", ".bias"))
    is_added = weight.ndim == 1 or name.startswith("position_embd")  # llama.cpp adds only 32-bit numbers
    out.add_tensor(name, np.ascontiguousarray(weight, np.float32 if is_added else np.float16))


def add_tokenizer(out, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocab = tokenizer["model"]["vocab"]
    tokens = sorted(vocab, key=vocab.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(out)
    out.add_add_bos_token(False)


def convert(folder, path):
    config = json.loads((folder / "config.json").read_bytes())
    if (kind := config.get("model_type")) not in ARCHITECTURES:
        sys.exit(f"{folder} holds a {kind} model. Set TOKENPAGER_MODEL to one of type {' or '.join(ARCHITECTURES)}.")
    weights = {
        name: weight for file in sorted(folder.glob("*.safetensors")) for name, weight in load_file(file).items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    out = gguf.GGUFWriter(partial, kind)
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    add_tokenizer(out, folder)
    ARCHITECTURES[kind](out, config, weights)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    partial.replace(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("folder", type=Path, metavar="MODEL_FOLDER")
    arguments = parser.parse_args()
    try:
        convert(arguments.folder, arguments.out)
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}. The model was not converted.")
