"""f8, 4-bit types, grouped quantization and computed scales."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from primd.engine.catalog import describe
from primd.engine.layout.dtypes import DType
from primd.engine.workbench.samples import sample_inputs
from primd.schemas.wire import as_bytes
from tests.engine.descriptions import assert_refused
from tests.harness import check, create, microkernels, reordered, run_guarded
from tests.strategies import descriptors, dtypes, post_ops, quantization, shapes

FOUR_BIT = ["s4", "u4", "f4_e2m1"]
NARROW = [*FOUR_BIT, "f8_e4m3", "f8_e5m2", "s8", "u8"]
narrow = st.sampled_from(NARROW)


def payload(values, dtype):
    values = values.astype(dtype.element)
    return as_bytes(values) if dtype.is_sent_as_bytes else values


@pytest.mark.parametrize("dtype", [DType(x) for x in (*FOUR_BIT, "f8_e4m3", "f8_e5m2", "e8m0")])
def test_every_code_widens_and_every_tie_rounds_as_in_ml_dtypes(each_isa, dtype):
    codes = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.element)
    values = codes.astype(np.float32)
    md = {"dims": [len(codes)], "dtype": dtype}
    found = reordered(each_isa, md, {"dtype": "f32"}, payload(codes, dtype))
    np.testing.assert_array_equal(found, values)
    finite = np.unique(values[np.isfinite(values)])
    if dtype != DType.e8m0:
        finite = np.r_[1.04 * finite[0], finite, finite[-1] * np.float32([15 / 14, 8 / 7, 99])]
        finite = np.r_[finite, (finite[1:] + finite[:-1]) / 2].astype(np.float32)
        finite = np.r_[finite, np.nextafter(finite, np.inf), np.nextafter(finite, -np.inf)]
    wanted = np.clip(np.rint(finite), *dtype.limits) if dtype.is_integer else finite
    found = reordered(each_isa, [len(finite)], {"dtype": dtype}, finite)
    assert found.tobytes() == payload(wanted, dtype).tobytes()


def test_the_first_element_is_the_low_half(engine):
    found = reordered(engine, [3], {"dtype": "s4"}, np.float32([1, -2, 300]))
    assert found.tolist() == [0xE1, 0x07]


@st.composite
def attributes(draw, spec, weights_are_grouped=False):
    problem = describe(spec)
    dims = problem["dst"].dims
    spec["dst"] = draw(descriptors(dims, output=True, dtype=narrow | dtypes))
    spec["post_ops"] = draw(st.lists(post_ops(dims), max_size=2))
    for field in ("scales", "zero_points"):
        names = [x for x in ("src", "weights") if x in spec and draw(st.booleans())]
        spec[field] = {x: draw(quantization(field, problem[x].dims)) for x in names}
        if "weights" in names and weights_are_grouped:
            k_axis = -2 if spec["kind"] == "matmul" else -1
            depth, groups = problem["weights"].dims[k_axis], [1, 1]
            groups[k_axis] = draw(
                st.sampled_from([g for g in (8, 32, 12, depth) if depth % g == 0])
            )
            spec[field]["weights"]["groups"] = groups
    if spec["dst"]["dtype"] in NARROW and draw(st.booleans()):
        mode = draw(st.sampled_from(["mx", "dynamic_fp"]))
        entry = draw(quantization("scales", dims)) | {"mode": mode}
        spec["scales"]["dst"] = entry | ({"dtype": "e8m0"} if mode == "mx" else {})
    return spec


def agrees(every_isa, data, spec, bound=()):
    problem = describe(spec)
    assert describe(problem.document).id == problem.id
    note(str(problem.document))
    engine = data.draw(st.sampled_from(every_isa))
    check(engine, spec, bound=[name for name in bound if name in problem.inputs])


@given(data=st.data())
def test_reorders(every_isa, data):
    src = data.draw(descriptors(data.draw(shapes()), dtype=narrow | st.just("f32")))
    agrees(every_isa, data, data.draw(attributes({"kind": "reorder", "src": src})))


@pytest.mark.parametrize("kind", ["matmul", "inner_product"])
@given(data=st.data())
def test_products(every_isa, kind, data):
    draw = data.draw
    m, n = (draw(st.sampled_from([1, 2, 5, 7, 16, 17, 40, 64, 65, 150])) for _ in range(2))
    k = draw(st.sampled_from([32, 96, 1, 7, 24, 260, 2112]))
    batch = draw(st.sampled_from([[], [], [2]])) if kind == "matmul" else []
    weights = (
        [*(draw(st.sampled_from([1, 2])) for _ in batch), k, n] if kind == "matmul" else [n, k]
    )
    spec = {
        "kind": kind,
        "src": draw(descriptors([*batch, m, k], dtype=dtypes | narrow)),
        "weights": draw(descriptors(weights, dtype=narrow | st.just("bf16"))),
    }
    bound = ["weights", "scales.weights", "zero_points.weights"][: draw(st.sampled_from([3, 1, 0]))]
    agrees(every_isa, data, draw(attributes(spec, weights_are_grouped=True)), bound)


def quantized_matmul(dtype, rows, k=256, n=192):
    grouped = {"mask": 3, "groups": [32, 1]}
    return {
        "kind": "matmul",
        "src": [rows, k],
        "weights": {"dims": [k, n], "dtype": dtype, "tag": "ba"},
        "scales": {"weights": grouped | {"dtype": "f16"}},
        "zero_points": {"weights": grouped | {"dtype": dtype}} if dtype in ("u4", "u8") else {},
    }


@pytest.mark.parametrize("dtype", NARROW)
def test_bound_weights_stay_narrow_and_a_row_keeps_its_bits(each_isa, dtype):
    inputs = sample_inputs(describe(quantized_matmul(dtype, 11)))
    src, results = inputs.pop("src"), []
    for rows in (11, 1):
        primitive = create(each_isa, quantized_matmul(dtype, rows), inputs)
        assert microkernels(primitive)[0].product.b == dtype
        held = sum(x.array.nbytes for x in primitive.program.constants if x.key)
        assert held <= 256 * 192 * (DType(dtype).bits / 8 + 3 / 32)
        results.append(run_guarded(primitive, {"src": src[:rows]})["dst"])
    assert results[0][:1].tobytes() == results[1].tobytes()


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_narrow_weights_stay_narrow(engine, dtype):
    spec = {"kind": "matmul", "src": [9, 512], "weights": {"dims": [512, 64], "dtype": dtype}}
    weights = sample_inputs(describe(spec))["weights"]
    assert max(create(engine, spec, {"weights": weights}).packed.values()) == weights.nbytes
    check(engine, spec, bound=["weights"])


@pytest.mark.parametrize(
    ("dtype", "zero"),
    [("s4", np.int8(-128)), ("u4", np.uint8(255)), ("u4", np.int32(2**23 + 1)), ("f4_e2m1", None)],
)
def test_a_product_widens_4_bit_codes_exactly(each_isa, dtype, zero):
    k, n = 32, 48
    codes = np.random.default_rng(0).integers(0, 16, (k, n), np.uint8).view(DType(dtype).element)
    spec = {"kind": "matmul", "src": [k, k], "weights": {"dims": [k, n], "dtype": dtype}}
    bound = {"weights": payload(codes, DType(dtype))}
    if zero is not None:
        name = {"int8": "s8", "uint8": "u8", "int32": "s32"}[zero.dtype.name]
        spec["zero_points"] = {"weights": {"mask": 0, "dtype": name}}
        bound["zero_points.weights"] = zero.reshape(1)
    primitive = create(each_isa, spec, bound)
    assert microkernels(primitive)[0].product.b == dtype
    found = run_guarded(primitive, {"src": np.eye(k, dtype=np.float32)})["dst"]
    np.testing.assert_array_equal(found, codes.astype(np.float64) - (zero or 0))


def test_mx_scales_are_powers_of_two_and_elements_saturate(engine):
    entry = {"mask": 1, "groups": [2], "mode": "mx"}
    spec = {"kind": "reorder", "src": [8], "dst": {"dtype": "f8_e4m3"}, "scales": {"dst": entry}}
    outputs = check(engine, spec, {"src": np.float32([1, -3, 0, 0, 511, 1, np.nan, 2])})
    scales = outputs["scales.dst"].view(ml_dtypes.float8_e8m0fnu).astype(np.float64)
    np.testing.assert_array_equal(scales, [2.0**-7, 2.0**-127, 1, np.nan])
    wanted = [128, -384, 0, 0, 448, 1, np.nan, np.nan]
    np.testing.assert_array_equal(outputs["dst"].astype(np.float32), wanted)


@pytest.mark.parametrize("mode", ["mx", "dynamic_fp"])
@pytest.mark.parametrize("dtype", ["f8_e4m3", "s4"])
def test_computed_scales_of_an_infinity(engine, mode, dtype):
    spec = {"kind": "reorder", "src": [2], "dst": {"dtype": dtype}}
    check(
        engine,
        spec | {"scales": {"dst": {"mask": 0, "mode": mode}}},
        {"src": np.float32([np.inf, 1])},
    )


def test_spelling_of_groups_changes_no_id():
    def id_with(entry):
        spec = {"kind": "matmul", "src": [2, 64], "weights": [64, 8]}
        return describe({**spec, "scales": {"weights": entry}}).id

    assert id_with({"mask": 3, "groups": [64, 1]}) == id_with({"mask": 2, "groups": [32, 1]})
    assert (
        id_with({"mask": 3, "groups": [64, 1]}) == id_with({"mask": 2, "groups": []}) == id_with(2)
    )
    assert (
        id_with({"mask": 3, "groups": [4]}) == id_with({"mask": 3, "groups": [1, 4]}) != id_with(3)
    )


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"scales": {"src": {"mask": 3, "groups": [1, 3]}}}, "scales.src.groups"),
        ({"scales": {"src": {"mask": 3, "groups": [1, 1, 2]}}}, "scales.src.groups"),
        ({"scales": {"src": {"mask": 3, "dtype": "s4"}}}, "scales.src.dtype"),
        ({"zero_points": {"src": {"mask": 3, "dtype": "e8m0"}}}, "zero_points.src.dtype"),
        ({"scales": {"src": {"mask": 3, "mode": "mx"}}}, "scales.src.mode"),
        ({"scales": {"dst": {"mask": 3, "mode": "mx"}}}, "dst.dtype"),
        ({"scales": {"dst": {"mask": 3, "mode": "mx", "dtype": "f16"}}}, "scales.dst.dtype"),
        ({"kind": "softmax", "dst": {"dtype": "u4"}}, "dst"),
        (
            {"post_ops": [{"kind": "binary", "alg": "add", "mask": 0, "dtype": "s4"}]},
            "post_ops.0.src1",
        ),
    ],
)
def test_refusals_name_their_field(change, field):
    assert_refused({"kind": "reorder", "src": [2, 8], **change}, field)
