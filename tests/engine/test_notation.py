"""Problem strings: their defaults and alternatives, and primd's own lines read back."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from primd.engine.catalog import describe
from primd.engine.ir import verbose
from primd.schemas.errors import InvalidArgument
from primd.schemas.notation import batch
from tests.cases import PASTED
from tests.cases.problem_strings import PROBLEMS
from tests.engine.descriptions import assert_refused, verbose_body
from tests.specs import SPECS

EXEC = "onednn_verbose,primitive,exec,cpu"
STEM = "ic3oc64_ih224oh112kh7sh2dh0ph3_iw224ow112kw7sw2dw0pw3"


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
    assert_refused({"problem": text}, "problem", words)


@pytest.mark.parametrize("kind", sorted(SPECS.keys() - {"split"}))
@given(data=st.data())
def test_our_own_line_gives_the_id_back(kind, data):
    problem = describe(data.draw(SPECS[kind]))
    line = verbose.timed("exec", verbose_body(problem), 1)
    assert describe({"problem": line}).document == problem.document, shlex.quote(line)


def test_a_batch_file_in_the_home_of_no_user_is_not_found():
    with pytest.raises(InvalidArgument, match="is not in"):
        list(batch.expanded(["--batch=~no-such-user/shapes"]))
