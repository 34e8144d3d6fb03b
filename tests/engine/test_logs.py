"""The analysis of a verbose log."""

import numpy as np
import pytest

from primd.engine.catalog import describe
from primd.engine.ir import verbose
from primd.engine.workbench.logs import LogAnalysis
from tests.cases import PASTED
from tests.engine.descriptions import verbose_body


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


def test_nested_time_counts_once():
    reorder = verbose_body(describe({"kind": "reorder", "src": [3]}))
    relu = verbose_body(describe({"kind": "eltwise", "alg": "relu", "src": [3]}))
    call = [
        (verbose.nested(verbose.nested(reorder)), 0.25),
        (verbose.nested(relu), 0.75),
        (verbose.nested(reorder), 1.5),
        (verbose_body(describe({"kind": "softmax", "src": [3]})), 4.25),
    ]
    log = "\n".join(verbose.timed("exec", *line) for line in [*call, (reorder, 0.5), *call])
    report = analyzed(log.encode())
    found = {p["kind"]: (p["count"], p["total_ms"], p["assumed"]) for p in report["problems"]}
    assert found == {"reorder": (5, 4, []), "eltwise": (2, 1, []), "softmax": (2, 4, [])}
    assert report["total_ms"] == 2 * 4.25 + 0.5


def test_a_call_with_a_nested_reorder_adds_up_to_its_own_time(engine):
    problem = describe({"problem": "--matmul --stag=aB4b 8x8:8x8"})
    inputs = {name: np.ones(md.shape, np.float32) for name, md in problem.inputs.items()}
    execution = engine.create(problem).primitive.execute(inputs, lines=True)
    report = analyzed("\n".join(execution.lines).encode())
    assert {kind["kind"] for kind in report["by_primitive"]} == {"matmul", "reorder"}
    assert report["total_ms"] == pytest.approx(execution.milliseconds, rel=1e-5)


def test_gemm_and_external_lines(in_process):
    mds = "src_f32::blocked:ba:f0 wei_f32::blocked:ab:f0 dst_f32::blocked:ab:f0"
    more = "lda:10 ldb:12 attr-scales:src:common:2 attr-post-ops:sum:0.5 "
    head = "onednn_verbose,v1,primitive,exec"
    log = f"{head}:external,CpuGemm/a64_hybrid_6x16,0.25\n" * 2
    report = in_process.analyze_log(f"{log}{head},cpu,gemm_api,,undef,{mds},{more},,2x3:3x4,1.5\n")
    assert (report["total_ms"], report["skipped"]) == (1.5, [])
    assert report["external"] == [{"kind": "CpuGemm/a64_hybrid_6x16", "count": 2, "total_ms": 0.5}]
    spec = report["problems"][0]["spec"]
    assert (spec["src"]["strides"], spec["weights"]["strides"]) == ([1, 10], [12, 1])
    assert spec["post_ops"] == [{"kind": "sum", "scale": 0.5}] and "src" in spec["scales"]
