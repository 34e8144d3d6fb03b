"""The words of a verbose line: oneDNN's, as primd reads them, and primd's, as oneDNN's tools do."""

import pytest

from primd.engine.catalog import describe
from primd.engine.ir import verbose
from primd.schemas.errors import InvalidArgument
from tests.engine.descriptions import verbose_body

A, AB = "f32::blocked:a::f0", "f32::blocked:ab::f0"
MATMUL = f"matmul,jit,undef,src:{AB} wei:{AB} dst:{AB},{{}},2x3:3x4"
SOFTMAX = f"softmax,jit,forward_inference,src:{AB} dst:{AB},,{{}},2x3"


def read(body):
    return describe({"problem": verbose.timed("exec", f"cpu,{body}", 0.5)})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "--prelu --sdt=bf16:f32 --stag=axb:abx 2x3x4x4:1x3",
            "data:bf16::blocked:acdb::f0 wei:f32",
        ),
        ("--softmax --alg=SOFTMAX_INF_AS_ZERO 2x3", "alg:softmax_accurate_inf_as_zero axis:1,"),
        ("--lnorm --flags=H --ss_dt=bf16 2x8", " shift:bf16::blocked:a::f0,"),
        ("--bnorm --flags=CH ic3", "dst:f32::blocked:ab::f0,"),
        ("--matmul --dt=u8:s8:u8 --attr-post-ops=sum:1:0:s8 2x3:3x4", "post-ops:sum:1:0:s8,"),
        ("--matmul --attr-scales=wei:2:bf16 2x3:3x4", "attr-scales:wei:2:bf16,"),
        ("--matmul --attr-post-ops=add:f32:3:ab:8x1 2x3:3x4", "binary_add:f32:3:ab:8x1,"),
        ("--conv --attr-scales=wei:per_oc g2ic4oc6iw5kw3", "wei:f32::blocked:abcd::f0"),
        ("--conv --attr-scales=wei:per_oc g2ic4oc6iw5kw3", "attr-scales:wei:3:f32,"),
    ],
)
def test_our_lines_use_onednns_words(text, words):
    body = verbose_body(describe({"problem": text}))
    assert words in body and read(body.removeprefix("cpu,")).id == describe({"problem": text}).id


def test_a_view_shows_its_parents_strides():
    src = {"dims": [2, 8], "view": {"dims": [2, 3]}}
    assert "src:f32::blocked:ab:8x1:f0" in verbose_body(describe({"kind": "reorder", "src": src}))


@pytest.mark.parametrize(
    ("body", "same"),
    [
        (
            SOFTMAX.format("alg:softmax_accurate axis:1 inf_as_zero:1"),
            "--softmax --alg=softmax_inf_as_zero 2x3",
        ),
        (f"prelu,jit,forward_inference,src:{A} wei:{A} dst:{A},,,3:1", "--prelu 3:1"),
        (
            f"eltwise,jit,forward_inference,data:{A},,alg:eltwise_linear alpha:-0,5 beta:1,25,3",
            "--eltwise --alg=linear --alpha=-0.5 --beta=1.25 3",
        ),
        (f"prelu,jit,forward_inference,data:{A} wei:{A},,,3:1", "--prelu 3:1"),
        (
            MATMUL.format("attr-scratchpad:userattr-post-ops:eltwise_relu,"),  # wrapped at a space
            "--matmul --attr-post-ops=relu 2x3:3x4",
        ),
    ],
)
def test_other_spellings(body, same):
    assert read(body).id == describe({"problem": same}).id and not read(body).assumed


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (MATMUL.format("attr-fpmath:bf16,"), "attr-fpmath"),
        (MATMUL.format("attr-acc-mode:relaxed,"), "attr-acc-mode"),
        (MATMUL.format(",runtime_dims_masks:1:0"), "runtime_dims_masks"),
        (MATMUL.format("attr-novel:1,"), "'attr-novel:1' is not known"),
        (MATMUL.format(",axis:1"), "'axis:1' is not known"),
        (MATMUL.format("attr-oscale:0:0.5,"), "send 0.5"),
        (MATMUL.format(",").replace("wei:", "extra:f32::blocked:a::f0 wei:"), "'extra'"),
        (MATMUL.format(",").replace(f" dst:{AB}", ""), "f32 and row-major: dst"),
        (MATMUL.format(",").replace("f0 dst", "f8:zpm2 dst"), "compensation"),
        (MATMUL.format(",").replace("f0 dst", "f0:novel dst"), "descriptor"),
    ],
)
def test_what_is_not_obeyed_is_listed(body, words):
    (note,) = read(body).assumed
    assert words in note


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (SOFTMAX.format("alg:softmax_novel axis:1"), "softmax_novel"),
        (SOFTMAX.format("axis:0 axis:1"), "twice"),
        (MATMUL.format(",").replace("blocked:ab:", "sparse:csr:", 1), "sparse"),
        (MATMUL.format("attr-scales:dst:3:f32:dynamic_mx,"), "8 or 4 bits"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(body, words):
    with pytest.raises(InvalidArgument, match=words):
        read(body)
