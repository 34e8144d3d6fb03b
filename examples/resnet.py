"""Classifies images with a pretrained ResNet, in one call to the server.

python examples/resnet.py IMAGE... [--model timm/resnet50.a1_in1k] [--url URL]
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import primd


def resnet(w, alg="auto"):
    """The graph, for any batch. `w` has timm's weights, as `Client.upload` returns them.

    With the `alg` "auto", 3x3 convolutions are Winograd's where that is faster.
    """
    g = primd.Graph()

    def conv_bn(x, conv, bn, stride=1):
        weights = w[f"{conv}.weight"]
        options = {"strides": stride, "padding_l": weights.shape[-1] // 2, "alg": alg}
        x = g.step("convolution", src=x, weights=weights, **options)
        return g.step(
            "batch_normalization", src=x, use_global_stats=True, use_scale=True, use_shift=True,
            mean=w[f"{bn}.running_mean"], variance=w[f"{bn}.running_var"],
            scale=w[f"{bn}.weight"], shift=w[f"{bn}.bias"],
        )  # fmt: skip

    x = conv_bn(g.input("images", ["batch", 3, 224, 224]), "conv1", "bn1", 2).apply("relu")
    x = g.step("pooling", alg="max", src=x, kernel=3, strides=2, padding_l=1)
    for layer, index in itertools.product(range(1, 5), range(99)):
        block, stride = f"layer{layer}.{index}", 2 if layer > 1 and index == 0 else 1
        convs = [i for i in (1, 2, 3) if f"{block}.conv{i}.weight" in w]
        if not convs:
            continue
        y = x
        for i in convs:  # the stride is on the first 3x3 convolution
            y = conv_bn(y, f"{block}.conv{i}", f"{block}.bn{i}", stride if i == convs[-2] else 1)
            y = y if i == convs[-1] else y.apply("relu")
        if f"{block}.downsample.0.weight" in w:
            x = conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (y + x).apply("relu")
    return g.spec(logits=x.mean(axis=(2, 3)) @ g.constant(w["fc.weight"]).T + w["fc.bias"])


def prepared(path):
    image = ImageOps.fit(Image.open(path).convert("RGB"), (236, 236), Image.Resampling.BICUBIC)
    pixels = np.asarray(image.crop((6, 6, 230, 230))) / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k")
    parser.add_argument("--url", help="a running server; by default, an embedded one")
    options = parser.parse_args()
    labels = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())
    images = np.array([prepared(path) for path in options.images], np.float32)
    with primd.Client(options.url) as client:
        weights = client.upload(hf_hub_download(options.model, "model.safetensors"))
        logits = client.create(resnet(weights))(images=images)["logits"]
        probabilities = client.execute({"kind": "softmax"}, src=logits)["dst"]
    for path, row in zip(options.images, probabilities, strict=True):
        best = (f"{labels['id2label'][str(i)]} {row[i]:.0%}" for i in np.argsort(-row)[:3])
        print(f"{path}: {'; '.join(best)}")


if __name__ == "__main__":
    main()
