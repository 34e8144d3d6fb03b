"""PyTorch tensors, on every client."""

import warnings

import ml_dtypes
import numpy as np
import pytest

import primd
from primd.engine.cpu.runtime.program import Program
from tests.service.wire import COPY, RELU, X, Y


def test_every_dtype_and_view(each_client, torch):
    for name in ("float32", "bfloat16", "float16", "int32", "int8", "uint8", "float64", "int64"):
        tensor = torch.arange(6).reshape(2, 3).to(getattr(torch, name))
        array = np.arange(6).reshape(2, 3).astype(getattr(ml_dtypes, name, name))
        for ours, expected in [
            (tensor, array),
            (tensor.T, array.T),
            (tensor[1:, ::2], array[1:, ::2]),
            (tensor[1, 2], array[1, 2]),
            (tensor[:1].expand(2, 3), array[[0, 0]]),
            (tensor[:0], array[:0]),
            (tensor > 2, array > 2),
        ]:
            result, wanted = (each_client.execute(COPY, src=x)["dst"] for x in (ours, expected))
            np.testing.assert_array_equal(result, wanted, strict=True)


def test_tensors_with_gradients_and_lazy_signs(each_client, torch):
    leaf = torch.nn.Parameter(torch.tensor(X))
    negated = torch.complex(torch.zeros(2, 3), torch.tensor(-X)).conj().imag
    for tensor in (leaf, leaf * 1, leaf.bfloat16(), negated):
        np.testing.assert_array_equal(each_client.execute(RELU, src=tensor)["dst"], Y)
    with torch.inference_mode():
        np.testing.assert_array_equal(each_client.execute(RELU, src=leaf * 1)["dst"], Y)
    assert leaf.requires_grad and leaf.tolist() == X.tolist()


def test_wherever_an_array_goes(each_client, torch):
    layer, x = torch.nn.Linear(3, 400), torch.tensor(X)
    src = {"dims": x.shape, "dtype": x.dtype}
    spec = {"kind": "inner_product", "src": src, "post_ops": [{**RELU, "alpha": torch.tensor(1.0)}]}
    dense = each_client.create(spec, {"weights": layer.weight, "bias": layer.bias})
    np.testing.assert_allclose(dense(src=x)["dst"], layer(x).detach().numpy(), atol=1e-5)
    stored = each_client.upload(layer.state_dict())
    assert (
        each_client.create(spec, {"weights": stored["weight"], "bias": stored["bias"]}).id
        == dense.id
    )
    assert each_client.verify(RELU, {"src": x}, actual={"dst": x.relu()})["ok"]


def test_in_a_graph(each_client, torch):
    g, x, w = primd.Graph(), torch.tensor(X), torch.nn.Parameter(torch.ones(3, 2))
    spec = g.spec(y=g.input("x", x.shape) @ w * torch.tensor(2.0))
    assert each_client.execute(spec, x=x)["y"].tolist() == (x @ w * 2).tolist()


def test_in_process_the_kernel_reads_the_tensors_own_memory(in_process, torch, monkeypatch):
    def run(program, arrays, times):
        addresses.append(arrays[0].ctypes.data)
        original(program, arrays, times)

    addresses, original = [], Program.run
    monkeypatch.setattr(Program, "run", run)
    ones = torch.ones(4, 5)
    for tensor in (ones, ones[1:], ones.bfloat16(), torch.nn.Parameter(ones)):
        assert in_process.execute(RELU, src=tensor)["dst"].all()
        assert addresses[-1] == tensor.data_ptr()


def test_other_tensors_are_refused_by_name(each_client, torch):
    x = torch.tensor(X)
    with warnings.catch_warnings(action="ignore"):  # that some of these are not stable
        unusable = [
            (x.to("meta"), "no data"),
            (x.bfloat16().to("meta"), "no data"),
            (x.to_sparse(), "to_dense"),
            (x.bfloat16().to_sparse_csr(), "to_dense"),
            (torch.quantize_per_tensor(x, 1.0, 0, torch.qint8), "int_repr"),
            (torch.nested.nested_tensor([x, x[:1]]), "nested"),
            (x.to(torch.float8_e4m3fnuz), "float8_e4m3fnuz; convert"),
            (x.to(torch.int16), "int16; convert"),
            (x.to(torch.complex64).conj(), "complex64; convert"),
            (torch.nn.UninitializedParameter(), "cannot be read"),
        ]
    for tensor, words in unusable:
        with pytest.raises(primd.Error, match=words) as error:
            each_client.execute(RELU, src=tensor)
        assert (error.value.status, error.value.field) == (422, "src")
