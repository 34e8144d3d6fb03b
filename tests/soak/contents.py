"""What is stored, and NumPy's answer for it.

All numbers are small integers, so each answer is exact in any order of summing, and tells whose
weights made it.
"""

import io
import json
from functools import cache

import numpy as np

import primd
from tests import onnx_models
from tests.soak.messages import EMPTY, Body, call, message

WORDS, WIDTH = 32, 64


def integers(rng, *shape):
    return rng.integers(-4, 5, shape, "i1").astype("f4")


def pick(rng, items):
    return items[int(rng.random() * len(items))]


@cache
def _table(index):
    """Few, so that a deleted version shares weights with live ones. The first is mapped: 1 MiB."""
    return integers(np.random.default_rng(index), WORDS if index else 4096, WIDTH)


class Called:
    def ask(self, replica, path, rng):
        """The reply, and the inputs for `fits`."""
        inputs = self.inputs(rng)
        return replica.ask("POST", f"{path}/execute", call(inputs)), inputs

    def fits(self, reply, inputs):
        return reply.holds(self.answer(**inputs))


class Lookup(Called):
    """A model, as an ONNX file or as a spec. All take the same inputs."""

    def __init__(self, rng, form):
        self.form, columns = form, pick(rng, (24, 64))
        self.table = _table(int(rng.integers(6)))
        self.w, self.b = integers(rng, WIDTH, columns), integers(rng, columns)

    def body(self):
        weights = {"table": self.table, "w": self.w, "b": self.b}
        if self.form == "onnx":
            text = f"""(int32[batch, length] ids, float[batch, length, {WIDTH}] x)
                => (float[batch, length, {len(self.b)}] y) {{
                rows = Gather(table, ids)  h = Add(rows, x)  p = MatMul(h, w)
                q = Add(p, b)  y = Relu(q)
            }}"""
            return Body(onnx_models.model(text, **weights).SerializeToString(), {})
        g = primd.Graph()
        table, w, b = (g.input(name, x.shape) for name, x in weights.items())
        rows = g.step("gather", src=table, indices=g.input("ids", ["batch", "length"], dtype="s32"))
        h = rows + g.input("x", ["batch", "length", WIDTH])
        return message(weights, g.spec(y=(h @ w + b).apply("relu")))

    @staticmethod
    def inputs(rng, shape=None):
        shape = shape or rng.integers(1, (9, 65))
        return {"ids": rng.integers(0, WORDS, shape, "i4"), "x": integers(rng, *shape, WIDTH)}

    def answer(self, ids, x):
        return np.maximum((self.table[ids] + x) @ self.w + self.b, 0)


class Tally(Called):
    """A model with state: a weighted total, and a log that is written in place."""

    form, ROWS = "stateful", 16

    def __init__(self, rng):
        self.w = integers(rng, 1, WIDTH)

    def body(self):
        g = primd.Graph()
        x, at = g.input("x", [1, WIDTH]), g.input("at", [1], dtype="s32")
        total, log = g.input("total", [1, WIDTH]), g.input("log", [self.ROWS, WIDTH])
        g.keep(total, new := total + x * g.input("w", [1, WIDTH]))
        g.keep(log, filled := g.step("scatter", src=log, indices=at[:, None], updates=x))
        return message({"w": self.w}, g.spec(y=filled + new))

    def inputs(self, rng):
        return {"x": integers(rng, 1, WIDTH), "at": rng.integers(0, self.ROWS, 1, "i4")}

    def after(self, steps):
        total, log = np.zeros((1, WIDTH), "f4"), np.zeros((self.ROWS, WIDTH), "f4")
        for inputs in steps:
            total += inputs["x"] * self.w
            log[inputs["at"]] = inputs["x"]
        return log + total

    def ask(self, replica, path, rng):
        inputs = self.inputs(rng)
        body = call(inputs, sequence_id="lone", sequence_start=True, sequence_end=True)
        return replica.ask("POST", f"{path}/execute", body), inputs

    def answer(self, **inputs):
        return self.after([inputs])


class Tensor:
    def __init__(self, rng):
        shape = (512, 512) if rng.random() < 0.15 else (rng.integers(16, 100), WIDTH)
        self.array = integers(rng, *shape)

    def body(self):
        return message({"w": self.array})

    def ask(self, replica, path, rng):
        download = EMPTY._replace(headers={"Accept": "application/x-npy"})
        return replica.ask("GET", path, download), None

    def fits(self, reply, _):
        return np.array_equal(np.load(io.BytesIO(reply.content)), self.array)


class Product(Called):
    """A primitive that binds a stored tensor: a matmul of fixed dims, or a graph with free ones."""

    def __init__(self, rng, tensor_id, weights):
        self.tensor_id, self.w = tensor_id, weights
        self.rows = int(rng.integers(1, 65)) if rng.random() < 0.5 else None

    def body(self):
        spec = {"kind": "matmul", "src": [self.rows, len(self.w)]}
        if not self.rows:
            step = {"kind": "matmul", "args": {name: name for name in ("src", "weights", "dst")}}
            inputs = {"src": {"dims": ["rows", len(self.w)]}}
            spec = {"kind": "graph", "inputs": inputs, "steps": [step], "outputs": ["dst"]}
        return Body(json.dumps({**spec, "constants": {"weights": self.tensor_id}}).encode(), {})

    def inputs(self, rng):
        return {"src": integers(rng, self.rows or rng.integers(1, 129), len(self.w))}

    def answer(self, src):
        return src @ self.w
