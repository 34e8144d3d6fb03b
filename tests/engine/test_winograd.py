import numpy as np
import pytest

from primd.engine.catalog import describe, expected
from primd.engine.ir.verbose import timed
from primd.engine.ops.convolution import winograd
from primd.engine.workbench.samples import sample_inputs
from primd.schemas.errors import InvalidArgument
from tests.harness import check, create

POST_OPS = [{"kind": "sum"}, {"kind": "binary", "alg": "mul", "mask": 5}]


def conv(src, outputs, tag="nhwc", alg="winograd", **more):
    spec = {"kind": "convolution", "src": {"dims": src, "tag": tag}, "dst": {"tag": tag}}
    return {**spec, "weights": [outputs, src[1], 3, 3], "padding_l": 1, "alg": alg, **more}


def with_bound_weights(engine, spec):
    return create(engine, spec, {"weights": sample_inputs(describe(spec))["weights"]})


@pytest.mark.parametrize(
    "spec",
    [
        conv([2, 19, 13, 10], 37, bias=[37], post_ops=POST_OPS),
        conv([1, 270, 3, 7], 290, "nchw", padding_l=[0, 3]),
        conv([1, 3, 9, 70], 2, padding_l=0, padding_r=[2, -1]),
    ],
    ids=["F4", "F2", "thin"],
)
def test_tiles_that_overhang_the_image(each_isa, spec):
    assert with_bound_weights(each_isa, spec).impl.startswith("jit_wino:")
    check(each_isa, spec)


@pytest.mark.parametrize("src", [[5, 8, 9, 9], [2, 8, 45, 9]])
def test_chunks_of_images_and_of_rows(engine, monkeypatch, src):
    monkeypatch.setattr(winograd, "level2_bytes", lambda: 25_000)
    spec = conv(src, 8, post_ops=POST_OPS)
    assert len(with_bound_weights(engine, spec).program.kernels) >= 9
    check(engine, spec, bound=["weights"])


def test_ordinary_data_keeps_a_tenth_of_the_bound(engine):
    spec = conv([1, 256, 14, 14], 64)
    inputs = sample_inputs(describe(spec))
    inputs["src"] = np.abs(inputs["src"])  # as after a relu
    value, error = expected(describe(spec), inputs)["dst"]
    found = check(engine, spec, inputs)["dst"].transpose(0, 3, 1, 2)
    assert (np.abs(found - value) < error / 10).all()


def test_the_bound_is_that_of_the_largest_sum_in_each_image():
    src = np.ones((2, 1, 3, 4), "f4")
    src[1, 0, 0, 0] = 992
    inputs = {"src": src, "weights": np.ones((1, 1, 3, 3), "f4")}
    error = expected(describe(conv([2, 1, 3, 4], 1, "nchw", padding_l=0)), inputs)["dst"].error
    np.testing.assert_allclose(error.reshape(2, 2), [[9e-4, 9e-4], [0.1, 0.1]])


def test_an_infinity_spoils_only_its_tiles(engine):
    spec = conv([1, 2, 20, 20], 2, "nchw", padding_r=[1, -4])
    inputs = sample_inputs(describe(spec))
    inputs["src"][0, 0, 9, 9] = np.inf
    inputs["src"][..., 16:] = np.nan  # which the padding cuts off
    assert (~np.isfinite(check(engine, spec, inputs)["dst"])).sum() <= 2 * 4 * 4
    assert np.isinf(expected(describe(spec), inputs)["dst"].error).sum() == 2 * 9 * 9


def test_auto_chooses_by_the_image_and_not_by_the_batch(engine):
    for batch in (1, 9):
        assert "wino" in with_bound_weights(engine, conv([batch, 64, 28, 28], 64, alg="auto")).impl
        assert (
            "wino" not in with_bound_weights(engine, conv([batch, 64, 7, 7], 64, alg="auto")).impl
        )
    sent = create(engine, conv([1, 64, 28, 28], 64, alg="auto")).lines
    assert "not bound" in sent.dispatch[0] and "alg:convolution_auto" in sent.line


def test_what_winograd_cannot_do_is_direct_and_says_why(engine):
    spec = conv([1, 4, 9, 9], 4, strides=2)
    plan = create(engine, spec)
    assert plan.impl.startswith("jit:") and "strides and dilations of 1" in plan.lines.dispatch[0]
    direct = check(engine, {**spec, "alg": "direct"})["dst"]
    assert check(engine, spec)["dst"].tobytes() == direct.tobytes()


def test_direct_is_the_default_and_changes_no_id():
    spec = conv([1, 4, 9, 9], 4, alg="direct")
    assert "alg" not in describe(spec).document
    assert describe({**spec, "alg": "winograd"}).id != describe(spec).id
    with pytest.raises(InvalidArgument, match="winograd"):
        describe({**spec, "alg": "wino"})


@pytest.mark.parametrize(("flag", "alg"), [("WINO", "winograd"), ("AUTO", "auto")])
def test_benchdnn_and_verbose_lines_carry_the_alg(engine, flag, alg):
    problem = describe({"problem": f"--conv --alg={flag} mb1ic4oc4ih9kh3ph1"})
    assert problem.spec.alg == alg
    line = timed("exec", create(engine, problem.document).lines.line, 0)
    assert describe({"problem": line}).id == problem.id
