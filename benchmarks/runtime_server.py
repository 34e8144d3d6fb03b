"""ONNX Runtime behind a plain FastAPI route, with primd's binary messages so `primd load` fits.

MODEL names the file. As FastAPI does for a plain function, each call gets a thread of its pool.
"""

import json
import os
from typing import Annotated, Any

import numpy as np
import onnxruntime
from fastapi import Body, FastAPI, Header, Response

from primd.schemas import wire

_options = onnxruntime.SessionOptions()
_options.intra_op_num_threads = int(os.environ["THREADS"])
_options.log_severity_level = 4  # `primd load` finds the range of an index by passing it
_session = onnxruntime.InferenceSession(os.environ["MODEL"], _options)
_DATATYPES = {"tensor(float)": "FP32", "tensor(int64)": "INT64"}
app = FastAPI()


@app.get("/v1/models/model")
@app.get("/v1/models/model/versions/1")
def describe() -> dict[str, Any]:
    inputs = [
        {"name": x.name, "datatype": _DATATYPES[x.type], "dims": x.shape}
        for x in _session.get_inputs()
    ]
    return {"name": "model", "version": 1, "inputs": inputs, "outputs": []}


@app.post("/v1/models/model/versions/1/execute")
def execute(
    body: Annotated[bytes, Body(media_type="application/octet-stream")],
    inference_header_content_length: Annotated[int, Header()],
) -> Response:
    at, inputs = inference_header_content_length, {}
    for entry in json.loads(body[:at])["inputs"]:
        inputs[entry["name"]] = x = np.ndarray(
            entry["shape"], wire.DATATYPES[entry["datatype"]], body, at
        )
        at += x.nbytes
    try:
        outputs = _session.run(None, inputs)
    except onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument as error:
        return Response(json.dumps({"error": str(error)}), 422)
    entries = [wire.entry(x.name, y) for x, y in zip(_session.get_outputs(), outputs, strict=True)]
    header = json.dumps({"verbose": [], "outputs": entries}).encode()
    content = b"".join([header, *[x.tobytes() for x in outputs]])
    return Response(content, headers={wire.HEADER_LENGTH: str(len(header))})
