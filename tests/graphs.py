"""Runs the builder's graphs on an engine, with no client between."""

import math

import numpy as np

from primd.engine.catalog import describe
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.stores import tensor_id
from tests.harness import check, create, run_guarded

random = np.random.default_rng(0)


def weights(*shape):
    return random.standard_normal(shape, "f4") / np.float32(math.sqrt(math.prod(shape[1:])))


def declared(spec):
    """The spec with its constants as inputs, and the arrays to bind to them."""
    arrays = {name: _as_stored(x) for name, x in spec["constants"].items()}
    known = {name: Memory.dense(x.shape, DType.of(x.dtype)) for name, x in arrays.items()}
    return dict(describe({**spec, "constants": {}}, known).document), arrays


def checked(engine, spec):
    """Holds the graph to the reference, fused and as written. Returns the fused primitive."""
    spec, arrays = declared(spec)
    for fuse in (False, True):
        check(engine, {**spec, "fuse": fuse}, arrays, bound=list(arrays))
    return create(engine, spec, arrays)


def kinds(primitive):
    return [section.line.split(",")[1] for section in primitive.lines.sections]


def notes(primitive):
    return "\n".join(line.rpartition(",")[2] for line in primitive.lines.dispatch)


def _as_stored(array):
    return np.ascontiguousarray(array, DType.of(array.dtype).numpy)


def creation(engine, spec, inputs=None):
    document, arrays = declared(spec)
    constants = {name: Constant(x, tensor_id(x)) for name, x in arrays.items()}
    problem = describe({**document, "constants": {n: x.key for n, x in constants.items()}})
    return engine.create(problem, constants, inputs)


def run(engine, spec, /, **inputs):
    return run_guarded(creation(engine, spec, inputs).primitive, inputs)


def self_attention(x, heads, w, out):
    batch, length, width = x.shape
    q, k, v = (x @ w).reshape(batch, length, 3, heads, width // heads).transpose(2, 0, 3, 1, 4)
    odds = x._graph.step("softmax", src=q @ k.mT / (width // heads) ** 0.5)
    return (odds @ v).transpose(0, 2, 1, 3).reshape(batch, length, width) @ out
