"""The gRPC service, through Triton's own client and its own generated messages."""

import queue
import signal
import threading

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests.costly import NORM
from tests.onnx_models import X, dense, encoder, ids, model, saved
from tests.servers import Server, run_primd
from tests.service.stateful import counter
from tests.service.triton_inputs import triton_inputs
from tests.service.wire import RELU, metric, queue_depth
from tests.waiting import eventually

Code = grpc.StatusCode


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grpc")
    with Server(folder, grpc_port=0, max_body_bytes=20 << 20, read_timeout_seconds=2) as running:
        with running.client() as client:
            client.load("dense", saved(dense(), folder / "dense.onnx"))
            client.load("encoder", saved(encoder(), folder / "encoder.onnx"), max_batch=8)
            client.load("counter", counter())
        yield running


@pytest.fixture
def triton_client(server):
    with triton.InferenceServerClient(server.grpc) as connected:
        yield connected


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.grpc) as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return service_pb2_grpc.GRPCInferenceServiceStub(channel)


def failure(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    return caught.value


def test_metadata(triton_client):
    assert triton_client.is_server_live() and triton_client.is_server_ready()
    assert "statistics" in triton_client.get_server_metadata().extensions
    assert triton_client.is_model_ready("dense") and triton_client.is_model_ready("dense", "1")
    assert not triton_client.is_model_ready("dense", "2") and not triton_client.is_model_ready(
        "absent"
    )
    found = triton_client.get_model_metadata("dense", as_json=True)
    assert found["inputs"] == [{"name": "x", "datatype": "FP32", "shape": ["-1", "64"]}]
    config = triton_client.get_model_config("encoder", as_json=True)["config"]
    assert config["max_batch_size"] == 8 and "dynamic_batching" in config
    assert config["input"] == [{"name": "ids", "data_type": "TYPE_INT64", "dims": ["-1"]}]
    assert config["output"][1] == {"name": "mean", "data_type": "TYPE_FP32", "dims": ["32"]}
    batching = triton_client.get_model_config("counter").config.sequence_batching
    assert batching.max_sequence_idle_microseconds == 600_000_000
    index = triton_client.get_model_repository_index(as_json=True)["models"]
    assert {"name": "dense", "version": "1", "state": "READY"} in index


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("rows", [0, 3, 30_000])
def test_the_bits_are_those_of_http(triton_client, client, rows, compression):
    x = np.resize(X, (rows, 64))
    result = triton_client.infer(
        "dense", triton_inputs(x=x), request_id="é", compression_algorithm=compression
    )
    expected, reply = client.model("dense")(x=x)["y"], result.get_response()
    assert reply.raw_output_contents[0] == expected.tobytes()
    assert (reply.id, reply.model_name, reply.model_version) == ("é", "dense", "1")
    assert tuple(reply.outputs[0].shape) == expected.shape
    assert ",exec,cpu,model," in reply.parameters["verbose"].string_param


def test_outputs_are_selected_and_ranked(triton_client, client):
    wanted = [triton.InferRequestedOutput("mean", class_count=2)]
    result = triton_client.infer(
        "encoder", triton_inputs(ids=ids(1)), outputs=wanted, parameters={"verbose": "0"}
    )
    best = client.model("encoder")(ids=ids(1))["mean"].argmax()
    assert result.as_numpy("states") is None and result.as_numpy("mean").shape == (1, 2)
    assert result.as_numpy("mean")[0, 0].endswith(b":%d" % best)
    assert result.get_response().parameters["verbose"].string_param == ""


def test_a_primitive_takes_bf16_and_a_stored_tensor(stub, client):
    x = np.array([-1, 2], ml_dtypes.bfloat16)
    id = client.create({**RELU, "src": {"dims": [2], "dtype": "bf16"}}).id
    request = service_pb2.ModelInferRequest(model_name=id, raw_input_contents=[x.tobytes()])
    request.inputs.add(name="src", datatype="BF16", shape=[2])
    assert stub.ModelInfer(request).raw_output_contents == [b"\0\0\0@"]
    del request.raw_input_contents[:]
    request.inputs[0].parameters["tensor_id"].string_param = client.upload({"x": x})["x"].id
    assert stub.ModelInfer(request).raw_output_contents == [b"\0\0\0@"]


@pytest.mark.parametrize(
    ("element", "datatype", "field", "values"),
    [
        ("float", "FP32", "fp32", np.float32([1.5, -2])),
        ("double", "FP64", "fp64", np.float64([1e300, -2])),
        ("int8", "INT8", "int", np.int8([-128, 127])),
        ("uint8", "UINT8", "uint", np.uint8([0, 255])),
        ("int32", "INT32", "int", np.int32([-(2**31), 7])),
        ("int64", "INT64", "int64", np.int64([2**63 - 1, 7])),
        ("bool", "BOOL", "bool", np.array([True, False])),
    ],
)
def test_values_may_come_in_typed_fields(stub, http, element, datatype, field, values):
    same = model(f"({element}[n] x) => ({element}[n] y) {{ y = Identity(x) }}")
    http.put(f"/v1/models/{element}", content=same.SerializeToString())
    request = service_pb2.ModelInferRequest(model_name=element)
    contents = {f"{field}_contents": values.tolist()}
    request.inputs.add(name="x", datatype=datatype, shape=[2], contents=contents)
    assert stub.ModelInfer(request).raw_output_contents == [values.tobytes()]


def x_entry(**changes):
    return {"name": "x", "datatype": "FP32", "shape": [1, 64], **changes}


ROW = bytes(256)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"inputs": [x_entry()], "raw_input_contents": [ROW[4:]]}, "63 elements"),
        ({"inputs": [x_entry()], "raw_input_contents": [ROW[1:]]}, "255 bytes"),
        ({"inputs": [x_entry()], "raw_input_contents": [ROW, ROW]}, "2 raw_input_contents"),
        ({"inputs": [x_entry()] * 2, "raw_input_contents": [ROW, ROW]}, "twice"),
        ({"inputs": [x_entry(shape=[-1, 64])], "raw_input_contents": [ROW]}, "not negative"),
        ({"inputs": [x_entry(shape=[2, 32])], "raw_input_contents": [ROW]}, "send it as"),
        ({"inputs": [x_entry(datatype="BYTES")], "raw_input_contents": [ROW]}, "BYTES"),
        ({"inputs": [x_entry(contents={"int_contents": [1]})]}, "send it in fp32_contents"),
        ({"inputs": [x_entry(datatype="INT8", contents={"int_contents": [300]})]}, "300"),
        (
            {"inputs": [x_entry(contents={"fp32_contents": [1]})], "raw_input_contents": [ROW]},
            "give one",
        ),
        (
            {"inputs": [x_entry(parameters={"shared_memory_region": {"string_param": "r"}})]},
            "shared memory",
        ),
        ({"parameters": {"fast": {"bool_param": True}}}, "'fast' is not a parameter"),
        (
            {"inputs": [x_entry()], "raw_input_contents": [ROW], "outputs": [{"name": "z"}]},
            "no output",
        ),
        ({}, "x is missing"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(stub, fields, words):
    error = failure(stub.ModelInfer, service_pb2.ModelInferRequest(model_name="dense", **fields))
    assert error.code() == Code.INVALID_ARGUMENT and words in error.details()
    assert dict(error.trailing_metadata())["primd-code"] in ("invalid_argument", "unsupported")


def test_other_refusals_have_their_codes(stub, channel, http):
    request = service_pb2.ModelInferRequest(model_name="absent")
    assert failure(stub.ModelInfer, request).code() == Code.NOT_FOUND
    request.raw_input_contents.append(bytes(21 << 20))
    assert failure(stub.ModelInfer, request).code() == Code.RESOURCE_EXHAUSTED
    assert failure(stub.LogSettings, service_pb2.LogSettingsRequest()).code() == Code.UNIMPLEMENTED
    path = "/inference.GRPCInferenceService/ModelInfer"
    assert failure(channel.unary_unary(path), b"\xff\xff").code() == Code.INVALID_ARGUMENT
    over = threading.Event()
    stalled = failure(channel.stream_unary(path), iter(over.wait, True))
    over.set()
    assert "PRIMD_READ_TIMEOUT_SECONDS" in stalled.details()
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
    eventually(lambda: metric(http, "primd_requests_in_flight") == 0)


def test_calls_are_batched_and_counted(triton_client, client, http):
    before = triton_client.get_inference_statistics("encoder").model_stats[0]
    sent, replies = [ids(1, 200, seed) for seed in range(64)], queue.Queue()
    for index, x in enumerate(sent):
        done = lambda result, error: replies.put(result or error)  # noqa: E731
        triton_client.async_infer("encoder", triton_inputs(ids=x), done, request_id=str(index))
    results = {int(x.get_response().id): x for x in (replies.get(timeout=60) for _ in sent)}
    with pytest.raises(InferenceServerException):
        triton_client.infer("encoder", triton_inputs(ids=ids(1) + 50))
    after = triton_client.get_inference_statistics("encoder", "1").model_stats[0]
    sizes = [x.get_response().parameters["batch_size"].int64_param for x in results.values()]
    assert max(sizes) > 1 and after.inference_count - before.inference_count == 64
    assert after.execution_count - before.execution_count == round(sum(1 / n for n in sizes))
    assert after.inference_stats.fail.count - before.inference_stats.fail.count == 1
    assert after.inference_stats.compute_infer.ns > 0 and after.batch_stats[-1].batch_size > 1
    assert metric(http, 'primd_requests_total{.*ModelInfer",status="200"}') >= 64
    assert len(triton_client.get_inference_statistics().model_stats) >= 3
    for index, x in enumerate(sent):
        assert (
            results[index].as_numpy("mean").tobytes()
            == client.model("encoder")(ids=x)["mean"].tobytes()
        )


def test_a_stream_runs_a_sequence_in_order_and_outlives_a_refusal(triton_client):
    replies = queue.Queue()
    triton_client.start_stream(lambda result, error: replies.put(error or result.as_numpy("y")[0]))
    for step, name in enumerate(["counter", "counter", "absent", "counter"]):
        tensors = triton_inputs(x=np.float32([step + 1]), at=np.int32([0]))
        triton_client.async_stream_infer(name, tensors, sequence_id=5, sequence_start=not step)
    first, second, error, last = (replies.get(timeout=60) for _ in range(4))
    triton_client.stop_stream()
    assert (first, second, last) == (1, 3, 7) and "no model 'absent'" in str(error)


def test_a_streams_replies_are_marked_as_final(triton_client):
    replies = queue.Queue()
    triton_client.start_stream(lambda result, error: replies.put(error or result.get_response()))
    triton_client.async_stream_infer(
        "encoder", triton_inputs(ids=ids(1)), enable_empty_final_response=True
    )
    assert replies.get(timeout=60).parameters["triton_final_response"].bool_param


def test_an_idle_stream_does_not_hold_up_the_drain(tmp_path):
    replies = queue.Queue()
    with (
        Server(tmp_path, grpc_port=0, drain_seconds=600) as server,
        triton.InferenceServerClient(server.grpc) as client,
    ):
        client.start_stream(lambda result, error: replies.put(error))
        client.async_stream_infer("absent", [])
        assert "no model" in str(replies.get(timeout=60))
        server.process.terminate()
        assert "is stopping" in str(replies.get(timeout=60)) and server.process.wait(60) == 0


def test_work_stops_when_its_call_is_cancelled(triton_client, client, http):
    call = triton_client.async_infer(
        client.create(NORM).id, triton_inputs(src=np.float32([1.5])), lambda **_: None
    )
    eventually(lambda: queue_depth(http, "long") == 1)
    call.cancel()
    eventually(lambda: queue_depth(http, "long") == 0, seconds=8)
    assert metric(http, "primd_bytes_in_flight") == 0


def test_a_port_that_is_taken_is_reported(server, tmp_path):
    done = run_primd("serve", grpc_port=server.grpc.rpartition(":")[2], data_dir=tmp_path)
    assert done.returncode == 1 and done.stderr.endswith("try another --grpc-port\n")


def test_the_drain_ends_calls_that_run_on(tmp_path):
    with (
        Server(tmp_path, grpc_port=0, drain_seconds=1) as own,
        own.client() as client,
        own.http() as http,
    ):
        errors = queue.Queue()
        with triton.InferenceServerClient(own.grpc) as triton_client:
            tensors = triton_inputs(src=np.float32([1.5]))
            triton_client.async_infer(
                client.create(NORM).id, tensors, lambda result, error: errors.put(error)
            )
            eventually(lambda: queue_depth(http, "long") == 1)
            own.process.send_signal(signal.SIGTERM)
            assert "UNAVAILABLE" in errors.get(timeout=20).status()
        assert own.process.wait(20) == 0
