"""Small ONNX models from their text form, and what ONNX's own evaluator gives for them."""

import numpy as np
import onnx
from onnx import numpy_helper, parser
from onnx.reference import ReferenceEvaluator

from tests.graphs import weights

W, B = weights(64, 48), weights(48)
X = weights(3, 64)


def model(text, opset=17, **initializers):
    """`text` is a graph's signature and body."""
    parsed = parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> test {text}')
    parsed.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items()
    )
    return parsed


def dense(w=W, b=B):
    text = "(float[batch, 64] x) => (float[batch, n] y) { h = MatMul(x, w)  y = Add(h, b) }"
    return model(text, w=w, b=b)


def encoder():
    text = """(int64[batch, length] ids) =>
              (float[batch, length, 32] states, float[batch, 32] mean) {
        e = Gather(table, ids)
        t = Transpose<perm = [0, 2, 1]>(e)
        scores = MatMul(e, t)
        p = Softmax<axis = -1>(scores)
        mixed = MatMul(p, e)
        states = MatMul(mixed, w)
        mean = ReduceMean<axes = [1], keepdims = 0>(states)
    }"""
    return model(text, table=weights(50, 32), w=weights(32, 32))


def ids(rows, length=9, seed=0):
    """An input for `encoder`."""
    return np.random.default_rng(seed).integers(0, 50, (rows, length))


def saved(proto, path, **options):
    """With `location`, its weights go into that file."""
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    onnx.save(copy, path, save_as_external_data=bool(options), **options)
    return path


def assert_agrees(result, proto, **inputs):
    expected = ReferenceEvaluator(proto).run(None, inputs)
    for info, wanted in zip(proto.graph.output, expected, strict=True):
        np.testing.assert_allclose(result[info.name], wanted, rtol=1e-4, atol=1e-4, strict=True)
