"""Trains a small convolutional network on handwritten digits, with one call a step.

python examples/train.py [URL]      # without a URL, on an embedded server

The digits are Alpaydin and Kaynak's, from the UCI repository, as scikit-learn ships them.
"""

import math
import sys

import numpy as np
from sklearn.datasets import load_digits

import primd

BATCH, RATE, MOMENTUM = 64, 0.02, 0.9


def initial_weights(side):
    """For images of `side` by `side` pixels."""
    random, found = np.random.default_rng(0), {}
    layers = {"conv1": (32, 1, 3, 3), "conv2": (64, 32, 3, 3), "out": (10, 64, *[side // 2] * 2)}
    for name, dims in layers.items():
        found[name] = random.standard_normal(dims, "f4") / math.sqrt(math.prod(dims[1:]))
        found[f"{name}_bias"] = np.zeros(dims[0], "f4")
    return found


def training_step(initial, side):
    """The graph of one step of SGD with momentum."""
    g = primd.Graph()
    x, labels = (
        g.input("images", ["batch", 1, side, side]),
        g.input("labels", ["batch"], dtype="s32"),
    )
    # State begins as zeros, so it holds how far each weight has moved.
    moved = {name: g.input(name, w.shape) for name, w in initial.items()}
    w = {name: moved[name] + initial[name] for name in initial}

    for name in ("conv1", "conv2"):
        x = g.step("convolution", src=x, weights=w[name], padding_l=1)
        x = g.step(
            "group_normalization", src=x, groups=8, use_shift=True, shift=w[f"{name}_bias"]
        ).apply("relu")
    x = g.step("pooling", alg="max", src=x, kernel=2, strides=2)
    logits = g.step("inner_product", src=x, weights=w["out"], bias=w["out_bias"])
    log_probs = g.step("softmax", alg="logsoftmax", src=logits)
    loss = -g.step("gather_elements", src=log_probs, indices=labels[:, None], axis=1).mean()

    rate = g.input("rate", [1])
    for name, gradient in zip(w, g.gradients(loss, list(w.values())), strict=True):
        velocity = g.input(f"{name}_velocity", gradient.shape)
        g.keep(velocity, new_velocity := velocity * MOMENTUM + gradient)
        g.keep(moved[name], moved[name] - new_velocity * rate)
    return g.spec(loss=loss, logits=logits)


def digits():
    """Images and labels to train on, and others to test with."""
    data = load_digits()
    images, labels = data.images[:, None].astype("f4") / 16, data.target.astype("i4")
    return (images[:1500], labels[:1500]), (images[1500:], labels[1500:])


def batches(images, labels, count):
    random = np.random.default_rng(1)
    for _ in range(count):
        chosen = random.choice(len(images), BATCH, replace=False)
        yield images[chosen], labels[chosen]


def main(url=None):
    training, (test_images, test_labels) = digits()
    with primd.Client(url) as client:
        model = client.load("digits", training_step(initial_weights(8), 8))
        with model.sequence() as step:
            for number, (images, labels) in enumerate(batches(*training, 301)):
                loss = step(images=images, labels=labels, rate=np.float32([RATE]))["loss"]
                if number % 50 == 0:
                    print(f"step {number:3}: loss {loss:.4f}")
            tested = step(images=test_images, labels=test_labels, rate=np.float32([0]))
    right = (tested["logits"].argmax(axis=1) == test_labels).mean()
    print(f"{right:.1%} of {len(test_labels)} unseen digits are right")


if __name__ == "__main__":
    main(*sys.argv[1:])
