"""`.npz` files, and errors that name what was sent instead of a message."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from primd.schemas.errors import InvalidArgument, Unreadable
from primd.service.cli.arguments import read_spec, read_tensors
from tests.service.wire import LENGTH, RELU, X, Y, binary_message, form, npy, refused, result

ADD = {"kind": "binary", "alg": "add", "src0": [2, 3], "src1": [2, 3]}


def npz(*arrays, save=np.savez, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


def zipped(files, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return stream.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_wherever_tensors_go(http, client, tmp_path, save):
    content = npz(save=save, src0=X, src1=np.asfortranarray(Y, ">f8"))
    stored = http.post("/v1/tensors", content=content).json()["tensors"]
    assert {name: x["id"] for name, x in stored.items()} == {
        name: x.id for name, x in client.upload({"src0": X, "src1": Y}).items()
    }
    by_id = http.post(f"/v1/primitives/{client.create(ADD).id}/execute", content=content)
    for reply in (by_id, form(http, ADD, inputs=content)):
        np.testing.assert_array_equal(result(reply), X + Y)
    (tmp_path / "all.npz").write_bytes(content)
    np.testing.assert_equal(read_tensors([str(tmp_path / "all.npz")]), {"src0": X, "src1": Y})


def test_a_lone_array_takes_the_name_that_it_is_given(http, tmp_path):
    np.testing.assert_array_equal(result(form(http, RELU, src=npz(X))), Y)
    np.testing.assert_array_equal(result(form(http, RELU, inputs=npz(src=X))), Y)
    refused(form(http, ADD, inputs=npz(src0=X, src1=X), src1=npy(X)), 422, "src1", "twice")
    (path := tmp_path / "x.npz").write_bytes(npz(X))
    np.testing.assert_equal(read_tensors([f"src={path}"]), {"src": X})
    with pytest.raises(InvalidArgument, match="twice"):
        read_tensors([f"src={path}", f"src={path}"])


def test_safetensors_as_the_inputs_of_a_stored_primitive(http, client):
    path = f"/v1/primitives/{client.create(ADD).id}/execute"
    content = safetensors.numpy.save({"src0": X, "src1": Y})
    np.testing.assert_array_equal(result(http.post(path, content=content)), X + Y)
    refused(http.post(path, content=content[:-1]), 400, words="the file is whole")
    refused(http.post(path, content=npy(X)), 400, words="names no argument")


def test_an_archive_is_held_to_the_limit_before_it_is_inflated(http):
    content = bytearray(npz(X, save=np.savez_compressed))
    size = content.index(b"PK\x01\x02") + 24
    content[size : size + 4] = (2 << 30).to_bytes(4, "little")
    refused(http.post("/v1/tensors", content=bytes(content)), 413, words="PRIMD_MAX_BODY_BYTES")


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (npz(np.array([{}], object)), 422, "Python objects"),
        (npz(X)[:-9], 400, "damaged .npz"),
        (npz(X).replace(X.tobytes(), Y.tobytes()), 400, "CRC"),
        (npz(), 422, "needs tensors"),
        (zipped({"notes.txt": b""}), 400, "'notes.txt'"),
        (zipped({"x.npy": npy(X)}, zipfile.ZIP_BZIP2), 400, "numpy.savez"),
        (zipped({f"{n}.npy": b"" for n in range(1025)}), 413, "PRIMD_MAX_ARGUMENTS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives(http, content, status, words):
    refused(http.post("/v1/tensors", content=content), status, words=words)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b'{"metadata": {}, "weight_map": {"w": "model-1.safetensors"}}', "sharded checkpoint"),
        (zipped({"model/data.pkl": pickle.dumps({}, 2)}), "PyTorch checkpoint"),
        (pickle.dumps({"w": 1}), "a pickle"),
        (b"\x08\x08\x12\x07pytorch\x1a\x032.1:\x00", "ONNX model"),
        (b"\n<!DOCTYPE html>\n<html><title>404</title></html>", "HTML page"),
        (gzip.compress(npy(X), mtime=0), "Content-Encoding: gzip"),
        (b"weights.npy", "name, not its content"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named(http, tmp_path, content, words):
    refused(http.post("/v1/tensors", content=content), 400, words=words)
    refused(form(http, RELU, src=content), 400, "src", words)
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(Unreadable, match=words):
        read_tensors([f"src={path}"])
    if b"weight_map" not in content:  # which is JSON, and so a spec with no kind
        refused(http.post("/v1/primitives", content=content), 400, words=words)
        with pytest.raises(Unreadable, match=words):
            read_spec(str(path))


@pytest.mark.parametrize("error", [None, -(10**9), -20, -1, 1, 24, 25, 10**9])
def test_a_wrong_header_length_is_told_the_right_one(http, error):
    message = binary_message()
    right = int(message["headers"][LENGTH])
    headers = {} if error is None else {LENGTH: str(max(right + error, 0))}
    reply = http.post("/v1/execute", content=message["content"], headers=headers)
    refused(reply, 400, words=LENGTH)
    assert reply.json()["error"].endswith(f" {right}")
