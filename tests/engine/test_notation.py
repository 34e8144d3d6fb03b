"""Problem strings and logs."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from primd.engine.catalog import KINDS, describe
from primd.engine.ir import verbose
from primd.engine.workbench.logs import LogAnalysis
from primd.schemas.errors import InvalidArgument
from primd.schemas.notation import batch
from tests.specs import SPECS

PASTED = (Path(__file__).parents[1] / "cases" / "pasted.log").read_text()
STEM = "ic3oc64_ih224oh112kh7sh2dh0ph3_iw224ow112kw7sw2dw0pw3"
EXEC = "onednn_verbose,primitive,exec,cpu"
CONV = {"kind": "convolution", "src": [2, 4, 7, 7], "weights": [8, 4, 3, 3]}
IMAGE = {"src": [2, 4, 6, 6]}
PROBLEMS = {
    "--conv ic4ih7oc8kh3": {**CONV, "bias": [8]},
    './benchdnn --mode=P -v2 --dir=FWD_I --conv ic4ih7oc8oh7kh3n"a:b"': {**CONV, "padding_l": 1},
    "--conv --dir=FWD_D --mb=2 g2mb9ic8iw9oc8kw2sw2dw1": {
        **CONV,
        "src": [2, 8, 9],
        "weights": [8, 4, 2],
        "groups": 2,
        "strides": 2,
        "dilations": 2,
    },
    "--deconv --dir=FWD_I ic4ih7oc8oh14kh3sh2ph1": {
        **CONV,
        "kind": "deconvolution",
        "strides": 2,
        "padding_l": 1,
        "dst": [2, 8, 14, 14],
    },
    "--matmul --dt=u8:s8:f32 --wtag=ba --bia_dt=f32 --attr-scales=wei:per_oc+src:common 3x4:4x5": {
        "kind": "matmul",
        "src": {"dims": [3, 4], "dtype": "u8"},
        "weights": {"dims": [4, 5], "dtype": "s8", "tag": "ba"},
        "bias": [5],
        "scales": {"weights": 2, "src": 0},
    },
    "--matmul --attr-post-ops=sum:0.5+clip:0:1e+1+mul:s8:per_oc m3n5k4": {
        "kind": "matmul",
        "src": [3, 4],
        "weights": [4, 5],
        "post_ops": [
            {"kind": "sum", "scale": 0.5},
            {"kind": "eltwise", "alg": "clip", "alpha": 0, "beta": 10},
            {"kind": "binary", "alg": "mul", "mask": 2, "dtype": "s8"},
        ],
    },
    "--matmul --attr-post-ops=select:f32.2:1 3x4:4x5": {
        "kind": "matmul",
        "src": [3, 4],
        "weights": [4, 5],
        "post_ops": [
            {"kind": "binary", "alg": "select", "mask": 2, "src2": {"dims": [3, 1], "dtype": "s8"}}
        ],
    },
    "--ip mb3ic4oc5": {"kind": "inner_product", "src": [3, 4], "weights": [5, 4], "bias": [5]},
    "--pool --alg=avg_np ic4ih6kh2sh2": {
        "kind": "pooling",
        "alg": "avg_exclude_padding",
        **IMAGE,
        "kernel": 2,
        "strides": 2,
    },
    "--bnorm --flags=GCR ic4ih6": {
        "kind": "batch_normalization",
        **IMAGE,
        "epsilon": 0.0625,
        "use_global_stats": True,
        "use_scale": True,
        "post_ops": [{"kind": "eltwise", "alg": "relu"}],
    },
    "--gnorm g2ic4ih6eps0.001": {
        "kind": "group_normalization",
        **IMAGE,
        "groups": 2,
        "epsilon": 0.001,
    },
    "--lnorm --flags=M 2x4x6x6": {
        "kind": "layer_normalization",
        **IMAGE,
        "rms": True,
        "epsilon": 0.0625,
    },
    "--lrn ic4ih6": {
        "kind": "lrn",
        "alg": "across_channels",
        **IMAGE,
        "local_size": 5,
        "alpha": 2**-13,
        "beta": 0.75,
        "k": 1,
    },
    "--softmax --alg=LOGSOFTMAX 2x4x6x6": {
        "kind": "softmax",
        "alg": "logsoftmax",
        **IMAGE,
        "axis": 1,
    },
    "--eltwise --alg=swish --alpha=2 2x4x6x6": {
        "kind": "eltwise",
        "alg": "swish",
        "alpha": 2,
        **IMAGE,
    },
    "--binary --alg=MUL --strides=:16x4: 2x4:2x4": {
        "kind": "binary",
        "alg": "mul",
        "src0": [2, 4],
        "src1": {"dims": [2, 4], "strides": [16, 4]},
    },
    "--prelu 2x4x6x6:1x4x1x1": {"kind": "prelu", **IMAGE, "weights": [4, 1, 1]},
    "--sum --sdt=f32:f32:f32 --scales=2 3": {
        "kind": "sum",
        "srcs": [[3]] * 3,
        "coefficients": [2] * 3,
    },
    "--concat 2x3:2x5": {"kind": "concat", "axis": 1, "srcs": [[2, 3], [2, 5]]},
    "--reorder --ddt=s8 --dtag=aBx8b 2x4x6x6": {
        "kind": "reorder",
        **IMAGE,
        "dst": {"dtype": "s8", "tag": "nChw8c"},
    },
    "--reduction --alg=mean 2x4x6x6:2x4x1x1": {
        "kind": "reduction",
        "alg": "mean",
        **IMAGE,
        "axes": [2, 3],
    },
    "--resampling ic4ih6oh9": {
        "kind": "resampling",
        "alg": "nearest",
        **IMAGE,
        "dst": [2, 4, 9, 9],
    },
    "--shuffle --group=2 2x4x6x6": {"kind": "shuffle", **IMAGE, "group_size": 2},
}


@pytest.mark.parametrize("text", PROBLEMS)
def test_benchdnn_defaults_and_deductions(text):
    assert describe({"problem": text}).document == describe(PROBLEMS[text]).document


def test_commas_list_alternatives():
    first = describe(
        {"problem": f"benchdnn --conv --attr-post-ops=add:f32:1,add:f32:3,add:f32:14 {STEM}"}
    )
    every = [describe({"problem": text}) for text in first.alternatives]
    assert [p.broadcasts["post_op.0.src1"] for p in every] == ["per_mb", "spatial", "batch"]
    assert every[0].id == first.id and first["dst"].dims == (2, 64, 112, 112)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"--conv --dir=BWD_X {STEM}", "BWD_X"),
        ("--brgemm 2x3:3x4", "--brgemm"),
        (f"--conv --attr-postops=relu {STEM}", "did you mean 'attr-post-ops'"),
        ("--matmull 2x3:3x4", "did you mean 'matmul'"),
        ("--conv ic3oc4ih5", "no kh"),
        ("--matmul 2x3:4x5", "K = 3"),
        ("--matmul", "no shape"),
        ("--pool --alg=select ic4ih5kh3", "'select' is not known"),
        ("--rnn --attr-post-ops=add:f32 sic4", "rnn has no dst"),
        (f"{EXEC},rnn,jit,undef,,,alg:select,sic4,1", "'select' is not known"),
        (f"{EXEC},rnn,jit,undef,,,alg:vanilla_rnn src_layer.mask:1,sic4,1", "rnn has no dst"),
        (f"{EXEC},binary,jit,undef,wei_f32::blocked:a::f0,attr-scales:wei:1,,2:2,1", "'weights'"),
        (PASTED, "give one"),
        (PASTED.splitlines()[1].replace("forward_inference", "sideways"), "sideways"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(text, words):
    with pytest.raises(InvalidArgument) as refusal:
        describe({"problem": text})
    assert refusal.value.field == "problem" and words in refusal.value.message


def test_a_batch_file_in_the_home_of_no_user_is_not_found():
    with pytest.raises(InvalidArgument, match="is not in"):
        list(batch.expanded(["--batch=~no-such-user/shapes"]))


@pytest.mark.parametrize("kind", sorted(SPECS.keys() - {"split"}))
@given(data=st.data())
def test_our_own_line_gives_the_id_back(kind, data):
    problem = describe(data.draw(SPECS[kind]))
    line = verbose.timed("exec", verbose.body(problem, "jit", KINDS[kind].summarize(problem)), 1)
    assert describe({"problem": line}).document == problem.document, shlex.quote(line)


def analyzed(content, step=1 << 20):
    analysis = LogAnalysis()
    for start in range(0, len(content), step):
        analysis.feed(content[start : start + step])
    return analysis.report()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("step", [1, 1 << 20])
def test_a_log_as_people_paste_it(encoding, newline, step):
    report = analyzed(PASTED.replace("\n", newline).encode(encoding), step)
    assert (report["executions"], report["total_ms"], report["reorder_share"]) == (8, 10, 0.15)
    assert [skipped["line"] for skipped in report["skipped"]] == [13]
    by_line = {problem["line"]: problem for problem in report["problems"]}
    times = {2: 0.25, 3: 1.5, 4: 2, 6: 0.5, 7: 4, 9: 0.125, 11: 0.125, 12: 1.5}
    assert {line: problem["total_ms"] for line, problem in by_line.items()} == times
    assert {line for line, problem in by_line.items() if problem["is_reference"]} == {7, 9, 12}
    assert all(problem["spec"] for problem in by_line.values())
    assert by_line[2]["spec"]["padding_r"] == [1] and by_line[2]["spec"]["dst"]["tag"] == "aBcd8b"
    assert by_line[4]["spec"]["src"]["dims"] == [1, 8, 5, 7] and "bias" not in by_line[4]["spec"]
    assert by_line[7]["spec"]["post_ops"] == [
        {"kind": "eltwise", "alg": "clip", "alpha": 0, "beta": 6}
    ]
    assert "epsilon" in by_line[11]["assumed"][0] and len(by_line[12]["assumed"]) == 2


def test_what_primd_cannot_run_still_counts():
    log = b"""
onednn_verbose,v1,primitive,exec,gpu:0,zero_pad,ocl:ref,undef,data:f32::blocked:aBc8b::f0,,,2x3x4,1
onednn_verbose,v1,primitive,exec,cpu,matmul,brg,undef,src:f8_e5m2::blocked:ab::f0,,,?x8:8x8,2
onednn_verbose,v1,graph,exec,cpu,100002,sdp,bmm1;softmax,,in0_f32:0:strided:undef:1x2:2s1,fpm:strict,dnnl_backend,4
onednn_verbose,v1,primitive,exec,cpu,reorder,jit,undef,src:f32::blocked:a::f0,,,16,8
onednn_verbose,v1,primitive,exec:check,matmul,bad dimension,src/common/matmul.cpp:16
"""
    report = analyzed(log)
    assert [(p["total_ms"], p["spec"] is None) for p in report["problems"]] == [
        (8, False),
        (4, True),
        (2, True),
        (1, True),
    ]
    assert not report["skipped"]


def test_distinct_problems_are_bounded_and_none_is_lost(monkeypatch):
    monkeypatch.setattr("primd.engine.workbench.logs._MAX_PROBLEMS", 5)
    line = PASTED.splitlines()[5]
    report = analyzed("\n".join(line.replace("m6n", f"m{m}n") for m in range(50)).encode())
    assert (len(report["problems"]), report["executions"], report["total_ms"]) == (6, 50, 25)
