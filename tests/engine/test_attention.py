"""What random specs seldom reach, and graphs that spell attention out."""

import numpy as np
import pytest

import primd
from primd.engine.catalog import describe
from primd.engine.workbench.samples import sample_inputs
from primd.schemas.errors import InvalidArgument
from tests.engine.descriptions import assert_refused
from tests.graphs import checked, kinds, notes, run, weights
from tests.harness import check, create, new_engine, run_guarded

BOTH_KERNELS = pytest.mark.parametrize("queries", [1, 20])


def spec_of(queries, keys=300, batch=3, **more):
    return {
        "kind": "attention",
        "query": [batch, 4, queries, 16],
        **{name: {"dims": [batch, 2, keys, 16], "dtype": "f16"} for name in ("key", "value")},
        **more,
    }


def test_the_reference_is_the_formula(engine):
    q, k, v = weights(1, 2, 3, 4), weights(1, 1, 5, 4), weights(1, 1, 5, 6)
    spec = {"kind": "attention", "query": q.shape, "key": k.shape, "value": v.shape, "lengths": [1]}
    inputs = {"query": q, "key": k, "value": v, "lengths": np.int32([4])}
    odds = np.exp(q @ k.mT / 2) * [[1, 1, 0, 0, 0], [1, 1, 1, 0, 0], [1, 1, 1, 1, 0]]
    found = check(engine, {**spec, "causal": "bottom_right"}, inputs)["dst"]
    np.testing.assert_allclose(found, odds / odds.sum(-1, keepdims=True) @ v, atol=1e-6)


@BOTH_KERNELS
@pytest.mark.parametrize("causal", ["none", "top_left", "bottom_right"])
def test_keys_past_the_length_have_no_effect(each_isa, queries, causal):
    spec = spec_of(queries, lengths=[3], causal=causal)
    inputs = sample_inputs(describe(spec)) | {"lengths": np.int32([0, 7, 261])}
    for row, length in enumerate(inputs["lengths"]):
        inputs["key"][row, :, length:] = inputs["value"][row, :, length:] = np.nan
    found = check(each_isa, spec, inputs)["dst"]
    assert not found[0].any() and np.isfinite(found).all()
    alone = {name: x[2:, :, :261] if x.ndim > 1 else x[2:] for name, x in inputs.items()}
    one_thread = new_engine(each_isa.machine.isa, threads=1)
    primitive = create(one_thread, spec_of(queries, 261, 1, lengths=[1], causal=causal))
    assert run_guarded(primitive, alone)["dst"].tobytes() == found[2].tobytes()


@pytest.mark.parametrize(("causal", "dtype"), [("bottom_right", "f32"), ("none", "f16")])
def test_strips_that_share_a_block_keep_their_bits(each_isa, causal, dtype):
    keys = {"dims": [2, 2, 101, 10], "dtype": dtype}
    spec = {"kind": "attention", "query": [2, 4, 139, 10], "key": keys, "value": keys}
    spec |= {"mask": [139, 101], "causal": causal}
    inputs = sample_inputs(describe(spec))
    # With one thread a tile has several strips; with many it has one, so that all have work.
    shared, apart = (
        check(new_engine(each_isa.machine.isa, threads=n), spec, inputs)["dst"] for n in (1, 16)
    )
    assert shared.tobytes() == apart.tobytes()


@BOTH_KERNELS
@pytest.mark.parametrize("length", [-1, 301])
def test_a_length_out_of_range_is_refused(engine, queries, length):
    with pytest.raises(InvalidArgument, match=f"lengths holds {length}, but there are 300"):
        check(engine, spec_of(queries, lengths=[3]), {"lengths": np.int32([1, length, 2])})


@BOTH_KERNELS
def test_extreme_masks_and_scores(each_isa, queries):
    spec = spec_of(queries, batch=5, mask=[5, 1, 1, 300])
    inputs = sample_inputs(describe(spec))
    mask = inputs["mask"][:, 0, 0]
    mask[0], mask[1, :250], mask[2, 299], mask[3] = -np.inf, -np.inf, np.nan, np.arange(300) * 3
    mask[4] = np.finfo(np.float32).min  # which hides nothing, if every key has it
    found = check(each_isa, spec, inputs)["dst"]
    assert not found[0].any() and np.isnan(found[2]).all()
    mean = inputs["value"][4].astype(np.float32).mean(1)
    np.testing.assert_allclose(found[4, ::2, 0], mean, atol=1e-5)


def test_with_no_keys_a_length_is_still_checked(engine):
    with pytest.raises(InvalidArgument, match="lengths holds 7"):
        create(engine, spec := spec_of(2, 0, 1, lengths=[1])).execute(
            sample_inputs(describe(spec)) | {"lengths": np.int32([7])}
        )


def test_scratch_does_not_grow_with_the_tokens(engine):
    sizes = [create(engine, spec_of(n, n)).program.scratch_bytes for n in (1024, 16384)]
    assert sizes[0] == sizes[1] < 1 << 20


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"query": [4, 5, 16]}, "query.dims"),
        ({"query": [3, 3, 5, 16]}, "key.dims"),
        ({"query": [3, 4, 5, 8]}, "key.dims"),
        ({"value": [3, 2, 299, 16]}, "value.dims"),
        ({"mask": [5, 299]}, "mask"),
        ({"mask": {"dims": [300], "dtype": "s32"}}, "mask.dtype"),
        ({"lengths": [1]}, "lengths.dims"),
        ({"causal": True}, "causal"),
    ],
)
def test_refusals_name_their_field(change, field):
    assert_refused(spec_of(5) | change, field)


def test_benchdnn_gives_its_keys_transposed():
    text = "--sdpa --dt=f16 --mask=buffer_2d --mdt=bf16 --scale=div 2x4x5x8:2x2x8x7:2x2x7x3"
    dims = {"query": [2, 4, 5, 8], "key": [2, 2, 7, 8], "value": [2, 2, 7, 3]}
    spec = {name: {"dims": x, "dtype": "f16"} for name, x in dims.items()}
    spec["key"]["tag"], spec["mask"] = "abdc", {"dims": [5, 7], "dtype": "bf16"}
    wanted = describe({"kind": "attention", "scale": 8**-0.5, **spec})
    assert describe({"problem": text}).id == wanted.id
    causal = describe(
        {"problem": "--sdpa --mask=causal_top_left --ktag=abdc 1x1x4x8:1x1x8x4:1x1x4x8"}
    )
    assert causal.spec.causal == "top_left" and causal["key"].layout.is_row_major


def nan_as_zero(g, p):
    return g.step(
        "binary",
        alg="select",
        src0=np.float32([0]),
        src1=p,
        src2=g.step("binary", alg="ne", src0=p, src1=p, dst={"dtype": "bool"}),
    )


SPELLINGS = {
    "scaled and masked": lambda g, s, mask: g.step("softmax", src=s / 4 + mask),
    "selected": lambda g, s, mask: g.step("softmax", src=g.where(mask, s, -1e4), inf_as_zero=True),
    "capped": lambda g, s, mask: g.step("softmax", src=(s / 3).apply("tanh") * 3 + mask[0]),
    "guarded": lambda g, s, mask: nan_as_zero(g, g.step("softmax", src=s + mask)),
}


def spelled_out(spelling, queries, leading=(2, 3)):
    g = primd.Graph()
    q, k, v = (
        g.input(name, [*leading, n, 8]) for name, n in zip("qkv", (queries, 70, 70), strict=True)
    )
    y = SPELLINGS[spelling](g, q @ k.mT, g.input("mask", [queries, 70])) @ v
    return g.spec(y=y.apply("relu") * y + q)


@BOTH_KERNELS
@pytest.mark.parametrize(
    ("spelling", "leading"), [*zip(SPELLINGS, [(2, 3), (3,), (), (1, 2)], strict=True)]
)
def test_a_graph_is_rewritten(engine, spelling, leading, queries):
    assert kinds(checked(engine, spelled_out(spelling, queries, leading))) == ["attention"]


@BOTH_KERNELS
@pytest.mark.parametrize(("spelling", "empty"), [("scaled and masked", np.nan), ("guarded", 1)])
def test_a_rewritten_graph_keeps_its_own_empty_rows(engine, spelling, empty, queries):
    inputs = {"q": np.ones((queries, 8), "f4"), "k": weights(70, 8), "v": weights(70, 8)}
    found = run(
        engine,
        spelled_out(spelling, queries, ()),
        mask=np.full((queries, 70), -np.inf, "f4"),
        **inputs,
    )
    np.testing.assert_array_equal(found["y"], empty)


def test_repeated_key_heads_are_not_copied(engine):
    g = primd.Graph()
    q = g.input("q", [2, 20, 6, 8]).swapaxes(1, 2)
    k, v = (
        g.input(x, [2, 2, 1, 9, 8]).broadcast_to(2, 2, 3, 9, 8).reshape(2, 6, 9, 8) for x in "kv"
    )
    y = (g.step("softmax", src=q @ k.mT) @ v).swapaxes(1, 2).reshape(2, 20, 48)
    assert kinds(checked(engine, g.spec(y=y))) == ["attention"]


def test_weights_that_are_needed_stay(engine):
    g = primd.Graph()
    q, k, v = (g.input(name, [5, 8]) for name in "qkv")
    p = g.step("softmax", src=q @ k.mT)
    assert "softmax" in kinds(checked(engine, g.spec(y=p @ v, p=p)))
    assert "changed after the softmax" in notes(checked(engine, g.spec(y=(p * 2) @ v)))


@BOTH_KERNELS
@pytest.mark.parametrize(
    ("scaled", "post_ops"),
    [
        (lambda s: s / 3, 0),
        (lambda s: (h := s * 0.3) * h.apply("tanh"), 2),
        (lambda s: s * 3, 1),  # which could overflow a query
        (lambda s: s * 0.3 - s, 2),
    ],
)
def test_a_leading_scale_moves_to_the_queries(engine, scaled, post_ops, queries):
    g = primd.Graph()
    q, k, v = (g.input(x, [n, 8]) for x, n in zip("qkv", (queries, 71, 71), strict=True))
    (section,) = checked(
        engine, g.spec(y=g.step("softmax", src=scaled(q @ k.mT)) @ v)
    ).lines.sections
    assert f"score_post_ops:{post_ops}" in section.line
