"""The example models in eager PyTorch and in ONNX Runtime, each as a function of named arrays."""

import io
import warnings
from collections.abc import Callable

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional

from benchmarks.onnx_exports import MINILM
from benchmarks.runtimes import runtime_session
from primd.engine.layout.dtypes import Array

Model = Callable[[dict[str, Array]], Array]


class _ResNet(torch.nn.Module):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.w = load_file(path)

    def conv_bn(self, x: torch.Tensor, conv: str, bn: str, stride: int = 1) -> torch.Tensor:
        weight = self.w[f"{conv}.weight"]
        x = functional.conv2d(x, weight, stride=stride, padding=int(weight.shape[-1]) // 2)
        names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(self.w[f"{bn}.{name}"] for name in names))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(self.conv_bn(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for block in sorted({name[:8] for name in self.w if name.startswith("layer")}):
            stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
            strides = (1, stride, 1) if f"{block}.conv3.weight" in self.w else (stride, 1)
            y = x
            for i, step in enumerate(strides, 1):
                y = self.conv_bn(
                    y.relu_() if i > 1 else y, f"{block}.conv{i}", f"{block}.bn{i}", step
                )
            if f"{block}.downsample.0.weight" in self.w:
                x = self.conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = y.add_(x).relu_()
        pooled = functional.adaptive_avg_pool2d(x, 1).flatten(1)
        return functional.linear(pooled, self.w["fc.weight"], self.w["fc.bias"])


def resnet_peers(path: str, example: dict[str, Array], threads: int) -> dict[str, Model]:
    torch.set_num_threads(threads)
    network, exported = _ResNet(path).eval(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        images = (torch.from_numpy(example["images"]),)
        torch.onnx.export(network, images, exported, input_names=["images"], dynamo=False)
    session = runtime_session(exported.getvalue(), threads)
    eager = torch.inference_mode()(lambda x: network(torch.from_numpy(x["images"])).numpy())
    return {"ONNX Runtime": lambda x: session.run(None, x)[0], "PyTorch": eager}


def minilm_peers(path: str, _example: dict[str, Array], threads: int) -> dict[str, Model]:
    torch.set_num_threads(threads)
    w = load_file(path)
    session = runtime_session(str(MINILM.path()), threads)

    def pooled(hidden: Array, mask: Array) -> Array:
        total = (hidden * mask[..., None]).sum(1)
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    def runtime(x: dict[str, Array]) -> Array:
        ids, mask = x["ids"].astype(np.int64), x["mask"].astype(np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        return pooled(session.run(None, feed)[0], x["mask"])

    def dense(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(x: torch.Tensor, name: str) -> torch.Tensor:
        affine = (w[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(x, x.shape[-1:], *affine, eps=1e-12)

    @torch.inference_mode()
    def eager(tokens: dict[str, Array]) -> Array:
        ids, mask = (torch.from_numpy(tokens[name]) for name in ("ids", "mask"))
        word, position, kind = (
            w[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
        )
        x = norm(word[ids] + position[: ids.shape[1]] + kind[0], "embeddings")
        for layer in (f"encoder.layer.{i}" for i in range(6)):
            qkv = (dense(x, f"{layer}.attention.self.{name}") for name in ("query", "key", "value"))
            heads = (t.unflatten(2, (12, -1)).transpose(1, 2) for t in qkv)
            mixed = functional.scaled_dot_product_attention(*heads, mask[:, None, None] > 0)
            attended = dense(mixed.transpose(1, 2).flatten(2), f"{layer}.attention.output.dense")
            x = norm(attended + x, f"{layer}.attention.output")
            inner = functional.gelu(dense(x, f"{layer}.intermediate.dense"))
            x = norm(dense(inner, f"{layer}.output.dense") + x, f"{layer}.output")
        return pooled(x.numpy(), tokens["mask"])

    return {"ONNX Runtime": runtime, "PyTorch": eager}
