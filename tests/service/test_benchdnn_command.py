"""`primd benchdnn`, as scripts that read benchdnn's output would meet it."""

import re
from unittest import mock

import pytest

from primd.engine.primitive import Primitive
from primd.schemas.errors import InvalidArgument
from tests.servers import CACHE_DIR
from tests.service.commands import invoke


@pytest.fixture
def benchdnn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRIMD_CACHE_DIR", str(CACHE_DIR))

    def run(text, status=0):
        done = invoke("benchdnn", *text.split(), status=status)
        return [x for x in done.stdout.splitlines() if not x.startswith(("total: ", "assumed"))]

    return run


def states(lines):
    return [found[1] for line in lines if (found := re.match(r"\d+:([A-Z_]+) ", line))]


def test_each_case_has_a_verdict_and_a_line_that_repeats_it(benchdnn):
    first, _, summary = benchdnn("--eltwise --alg=relu,tanh 3x5")
    assert re.fullmatch(r"0:PASSED \(\d+ ms\) __REPRO: --eltwise --alg=relu 3x5", first)
    assert summary == (
        "tests:2 passed:2 skipped:0 mistrusted:0 unimplemented:0 "
        "invalid_arguments:0 failed:0 listed:0"
    )
    assert states(benchdnn(first.partition("__REPRO:")[2])) == ["PASSED"]


def test_a_wrong_result_fails(benchdnn):
    execute = Primitive.execute

    def spoiled(*arguments):
        execution = execute(*arguments)
        execution.outputs["dst"][0, :2] += 1
        return execution

    with mock.patch.object(Primitive, "execute", spoiled):
        lines = benchdnn("--matmul 2x3:3x4", status=1)
    assert lines[0].startswith("0:FAILED (errors:2 total:8)") and lines.count(lines[0]) == 2
    assert lines[-1].endswith("failed:1 listed:0")


def test_what_benchdnn_skips_is_skipped_and_a_mistake_fails(benchdnn):
    lines = benchdnn("--eltwise --alg=clip --alpha=1 --beta=0 5 --matmul --encoding=csr:: 2x3:3x4")
    assert "(Invalid case: " in lines[0] and "(Case not supported: " in lines[1]
    assert states(lines) == ["SKIPPED"] * 2
    assert "invalid_arguments:1 failed:1" in benchdnn("--matmul --dt=f33 2x3:3x4", status=1)[-1]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n"), ("utf-8-sig", "\r")]
)
def test_batch_files(benchdnn, tmp_path, encoding, newline):
    files = {
        "conv/test_all": "--reset # all\n--dt=f32,\\\n    bf16\n"
        "--match=.*fc.* --batch=../common/layers\n"
        "--reset --mb=1 \\\n--batch=layers\n",
        "common/layers": '# layers\nic4oc8ih5kh3n"net:conv*2"\n\nic4oc8ih1kh1n"net:fc"',
    }
    for name, text in files.items():
        (path := tmp_path / "inputs" / name).parent.mkdir(parents=True)
        path.write_text(text, encoding, newline=newline)
    *listed, summary = benchdnn("--mode=L --conv --batch=test_all")
    assert [line.partition("--conv ")[2] for line in listed] == [
        "--dt=f32 ic4oc8ih1kh1nnet:fc",
        "--dt=bf16 ic4oc8ih1kh1nnet:fc",
        "--mb=1 'ic4oc8ih5kh3nnet:conv*2'",
        "--mb=1 ic4oc8ih1kh1nnet:fc",
    ]
    assert summary.startswith("tests:4 passed:0") and summary.endswith("listed:4")


def test_performance_lines(benchdnn):
    entries, heading, line, summary, total = benchdnn('--mode=F --ip mb4ic8oc2n"fc"')
    assert entries.startswith("Template entries: perf,%engine%")
    figures = dict(zip(heading.split(","), line.split(","), strict=True))
    assert (figures["name"], float(figures["Gops"])) == ('"fc"', pytest.approx(128e-9))
    assert 0 < float(figures["min_time"]) <= float(figures["avg_time"])
    assert "passed:1" in summary and total.startswith(f"total perf: min(ms):{figures['min_time']} ")
    custom = benchdnn(
        "--mode=CP --max-ms-per-prb=10 --perf-template=%idx%;%dt%;%iobytes% --eltwise --dt=bf16 8"
    )
    assert states(custom) == ["PASSED"] and "0;bf16;32" in custom


def test_the_other_modes_and_a_start(benchdnn):
    lines = benchdnn("--start=1 --eltwise 5 --mode=I 6 --mode=R 7 --mode=B 8")
    assert states(lines) == ["SKIPPED", "INITIALIZED", "EXECUTED", "PASSED"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("2x3:3x4", "name a driver"),
        ("--brgemm 2x3:3x4", "--brgemm is not supported"),
        ("2x3:3x4n'", "not closed"),
        ("--matmul 2x3:3x4 --mode=X 2x3:3x4", "no mode 'X'"),
        ("--engine=gpu --matmul 2x3:3x4", "no engine 'gpu'"),
        ("--matmul --match=( 2x3:3x4", "no regular expression"),
        ("--matmul --perf-template=%clocks% 2x3:3x4", "no field 'clocks'"),
        ("--matmul --batch=absent", "'absent' is not in"),
        ("--matmul --batch=loop", "includes itself"),
    ],
)
def test_a_mistake_in_the_command_stops_it_at_once(benchdnn, tmp_path, text, words):
    (tmp_path / "loop").write_text("2x3:3x4 --batch=loop")
    with pytest.raises(InvalidArgument, match=re.escape(words)):
        benchdnn(text)


def test_options_without_effect_are_named():
    options = "--mode=L --skip-impl=ref --matmul 2x3:3x4 --mode=P --dt=bf16"
    text = invoke("benchdnn", *options.split()).output
    assert all(x in text for x in ("--skip-impl is for", "--mode has no effect", "--dt has no"))


def test_a_batch_file_may_have_the_programs_name(benchdnn, tmp_path):
    (tmp_path / "benchdnn").write_text("3x5\n")
    assert states(benchdnn("bin/benchdnn --eltwise --mode=L --batch=./benchdnn")) == ["LISTED"]
