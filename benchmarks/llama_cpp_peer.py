"""The example's model in llama.cpp, through `llama-cpp-python` built on this machine."""

import ctypes
import json
from collections.abc import Sequence
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from examples.generate import CONTEXT, MODEL
from primd.engine.layout.dtypes import Array

FORMATS = {16: "F16", 8: "Q8_0", 4: "Q4_0"}
_SILENT = llama_cpp.llama_log_callback(lambda *_: None)


def _write_f16(path: Path) -> None:
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    heads, layers = config["num_attention_heads"], config["num_hidden_layers"]
    depth, file = config["hidden_size"] // heads, gguf.GGUFWriter(path, "llama")
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(config["hidden_size"])
    file.add_block_count(layers)
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_head_count(heads)
    file.add_head_count_kv(config["num_key_value_heads"])
    file.add_layer_norm_rms_eps(config["rms_norm_eps"])
    file.add_rope_freq_base(config["rope_theta"])
    file.add_rope_dimension_count(depth)
    file.add_vocab_size(config["vocab_size"])
    file.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, x in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # its rotation pairs neighbors
            x = x.reshape(-1, 2, depth // 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        converted = x.astype(np.float32).astype(np.float16 if x.ndim > 1 else np.float32)
        file.add_tensor(names.get_name(name, try_suffixes=[".weight"]), converted)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def model_file(folder: Path, bits: int) -> Path:
    llama_cpp.llama_log_set(_SILENT, None)
    llama_cpp.llama_backend_init()
    f16, wanted = folder / "F16.gguf", folder / f"{FORMATS[bits]}.gguf"
    if not f16.exists():
        _write_f16(f16)
    if not wanted.exists():
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{FORMATS[bits]}")
        if llama_cpp.llama_model_quantize(bytes(f16), bytes(wanted), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp could not write {wanted.name}")
    return wanted


class LlamaCpp:
    """Its C interface, with no sampler and no Python between the calls but an argmax."""

    def __init__(self, path: Path, threads: int, *, flash_attention: bool) -> None:
        model = llama_cpp.llama_model_load_from_file(
            bytes(path), llama_cpp.llama_model_default_params()
        )
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = CONTEXT
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash_attention)
        self._model, self._context = model, llama_cpp.llama_init_from_model(model, options)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def restart(self) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)

    def logits(self, ids: Sequence[int]) -> Array:
        tokens = (llama_cpp.llama_token * len(ids))(*ids)
        if llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError("llama.cpp could not decode")
        last = llama_cpp.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(last, (self._vocabulary,))

    def close(self) -> None:
        llama_cpp.llama_free(self._context)
        llama_cpp.llama_model_free(self._model)
