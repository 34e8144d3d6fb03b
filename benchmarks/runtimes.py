"""ONNX Runtime and OpenVINO in this process, in f32, with all their optimisations."""

import sys
from collections.abc import Callable, Mapping, Sequence

import onnxruntime

from primd.engine.layout.dtypes import Array

# OpenVINO's converter reports its use to a server when it is imported, and nothing here needs it.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

Inputs = Mapping[str, Array]
Run = Callable[[Inputs], Sequence[Array]]


def runtime_session(model: str | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def in_onnx_runtime(path: str, threads: int) -> Run:
    session = runtime_session(path, threads)
    return lambda inputs: session.run(None, inputs)


def in_openvino(path: str, threads: int, shapes_of: Inputs | None = None) -> Run:
    """With `shapes_of`, it is compiled for just those inputs' shapes, which is often faster."""
    core = openvino.Core()
    model = core.read_model(path)
    if shapes_of:
        model.reshape({name: list(x.shape) for name, x in shapes_of.items()})
    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()
