"""benchdnn's arguments: each is obeyed, refused by name, or listed as assumed."""

import numpy as np
import pytest

from primd.engine.catalog import describe
from primd.schemas.errors import Refusal
from primd.schemas.notation.command import Command
from tests.cases.problem_strings import MATMUL, PASTED_COMMANDS
from tests.graphs import weights


def read(text):
    return describe({"problem": text})


@pytest.mark.parametrize(("text", "ignored"), PASTED_COMMANDS.items())
def test_a_command_as_people_paste_it(text, ignored):
    problem = read(text)
    assert (problem.id, list(problem.alternatives)) == (read(MATMUL).id, [])
    assert ignored in " ".join(problem.assumed) if ignored else not problem.assumed


@pytest.mark.parametrize(
    ("text", "cases"),
    [
        (
            "--sum 1 --ddt=s8,u8 2 --ddt= 3 --reset 4",
            ["--sum 1", "--sum --ddt=s8 2", "--sum --ddt=u8 2", "--sum --ddt= 3", "--sum 4"],
        ),
        ("--sum --ddt=s8, \\\n    u8 \\\n    2", ["--sum --ddt=s8 2", "--sum --ddt=u8 2"]),
        ("--sum --ddt=s8 1 --reorder 2", ["--sum --ddt=s8 1", "--reorder 2"]),
        (
            "--sum --ddt=s8 1\n2\nbenchdnn ic1oc1iw1kw1",
            ["--sum --ddt=s8 1", "--sum --ddt=s8 2", "--conv ic1oc1iw1kw1"],
        ),
        ("--lnorm --ss-dt=f16 1 2", ["--lnorm --ss_dt=f16 1", "--lnorm --ss_dt=f16 2"]),
        ("--ip --cfg=f16 ic1oc1 --dt=s8 ic1oc1", ["--ip --cfg=f16 ic1oc1", "--ip --dt=s8 ic1oc1"]),
    ],
)
def test_an_option_holds_until_it_is_set_again(text, cases):
    assert list(read(text).alternatives) == cases and read(text).id == read(cases[0]).id


def test_settings_outlast_a_list_of_arguments():
    command = Command("sum")
    assert not list(command.cases(["--ddt=s8", "--mode=P"]))
    assert list(map(str, command.cases(["3"]))) == ["--sum --ddt=s8 3"]
    assert command.harness == {"mode": "P"}


CONV = "mb1ic4oc6ih5kh3"


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("--reduction --p=3 --p= --alg=norm_lp_sum 4x4:4", "--reduction --alg=norm_lp_sum 4x4:4x1"),
        ("--matmul 2x3x4:2x4", "--matmul 2x3x4:2x4x1"),
        ("--matmul --attr-dropout= --encoding= m3n5k4_n7", "--matmul 3x4:4x5"),
        ("--concat --sdt=bf16 2x3:2", "--concat --sdt=bf16 --ddt=bf16 --dtag=ab 2x3:2x1"),
        ("--sum --sdt=s8:u8 3", "--sum --sdt=s8:u8 --ddt=s8 --dtag=a 3"),
        ("--binary --alg=select 4x1:4x4", "--binary --alg=select --sdt=f32:f32:s8 4x1:4x4:4x1"),
        ("--binary --alg=select --stag=ba:ab 4x4:4", "--binary --alg=select --stag=ba:ab:ba 4x4:4"),
        ("--prelu --stag=aBx16b:abx 3:1", "--prelu 3:1"),
        (f"--conv --wtag=xcab g1{CONV}", f"--conv --wtag=hwio {CONV}"),
        (f"--conv {CONV}oh0pd0sw1", f"--conv {CONV}"),
        ("--conv ic1oc1iw2kw3sw2", "--conv ic1oc1iw2ow1kw3sw2pw0"),
        ("--eltwise --alg=clip --beta=inf 3", "--eltwise --alg=relu 3"),
        (
            "--eltwise --attr-post-ops=linear:1e+1+abs 3",
            "--eltwise --attr-post-ops=linear:10;abs 3",
        ),
    ],
)
def test_deductions(text, same):
    assert read(text).document == read(same).document and not read(text).assumed


@pytest.mark.parametrize(
    ("text", "name", "dims", "dtype"),
    [
        ("--matmul --attr-scales=wei:PER_DIM_1:f16 2x3x5:2x5x7", "scales.weights", (7,), "f16"),
        ("--matmul --attr-zero-points=src:0:3:u8 3x5:5x7", "zero_points.src", (1,), "u8"),
        ("--matmul --attr-post-ops=add:s8:per_oc 2x3x5:2x5x7", "post_op.0.src1", (1, 3, 1), "s8"),
        ("--lnorm --attr-post-ops=prelu:per_oc 2x3x5", "post_op.0.weights", (1, 3, 1), "f32"),
        (f"--conv --attr-scales=wei:per_oc g2{CONV}", "scales.weights", (6,), "f32"),
        (f"--conv --attr-scales=wei:1 g2{CONV}", "scales.weights", (2,), "f32"),
        (f"--deconv --attr-scales=dst:per_oc {CONV}", "scales.dst", (6,), "f32"),
        ("--reorder --attr-scales=src:per_ocic 2x3x5", "scales.src", (6,), "f32"),
        ("--pool ic1iw8ow2kw2sw2pw0", "dst", (2, 1, 2), "f32"),
    ],
)
def test_an_argument(text, name, dims, dtype):
    assert (read(text)[name].dims, read(text)[name].dtype) == (dims, dtype)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("--matmul 2x3:3x4 --dt=bf16", "--dt has no effect"),
        ("--mode=P -v2 --matmul 2x3:3x4", "--mode, --verbose"),
        ("--matmul --attr-fpmath=bf16:true 2x3:3x4", "attr-fpmath"),
        ("--matmul --attr-acc-mode=f16 2x3:3x4", "attr-acc-mode"),
        ("--matmul --runtime_dims_masks=1:0 2x3:3x4", "runtime_dims_masks"),
        ("--matmul --attr-scales=src:common:0.25 2x3:3x4", "scales.src is an input; send 0.25"),
        ("--matmul --bia_mask=3 2x3:3x4", "no bias"),
        ("--matmul --attr-post-ops=add:f32:6 2x3:3x4", "has mask 2"),
        ("--matmul --stag=ba --strides=8x1:: 2x3:3x4", "the tag 'ba'"),
        ("--matmul 5x2x3:3x4", "as in NumPy"),
        ("--reorder --stag=aB8b --strides=64x8: 2x8", "blocks are dense"),
        ("--eltwise --inplace=true 3", "--inplace"),
        ("--eltwise --alg=clip --alpha=-inf --beta=1 3", "infinite bound"),
        ("--eltwise --alg=soft_relu 3", "alpha is 1"),
        ("--eltwise --attr-post-ops=prelu:per_tensor 2x3x4", "channels-last"),
        ("--lnorm --stat_tag=ba 2x3x4", "mean and variance"),
        ("--sum --ddt=s8 3", "--dtag"),
        (CONV, "the driver is --conv"),
        (f"--conv --cfg=f32_full {CONV}", "'full'"),
        (f"--conv --bia-dt=bf16 {CONV}", "FWD_B"),
        (f"--conv {CONV}sh2sw1", "'sw1' has no effect"),
        ("--conv ic1oc1iw9ow3kw1sw3", "benchdnn deduces -1"),
    ],
)
def test_what_is_not_obeyed_is_listed(text, words):
    (note,) = read(text).assumed
    assert words in note


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("--matmul --batch=shapes 2x3:3x4", "--batch"),
        ("--matmul --dt bf16 2x3:3x4", "--dt has no value"),
        ("--matmul 2x3:3x4 -dt=bf16", "'-dt=bf16' is neither"),
        ("--matmul --sum 3", "no shape between"),
        ("matmul 2x3:3x4", "'matmul 2x3:3x4' is no argument"),
        ("--matmul 2x3:3x4:2x5", "dst has dims"),
        ("--matmul --dt=f4_e3m0 2x3:3x4", "f4_e3m0"),
        ("--matmul --grouped=0:1:2 2x3:3x4", "--grouped"),
        ("--matmul --attr-dropout=0.5 2x3:3x4", "attr-dropout"),
        ("--matmul --attr-rounding-mode=dst:stochastic 2x3:3x4", "attr-rounding-mode"),
        ("--matmul --attr-scales=wei:3:f32:2x1 2x3:3x4", "groups of 2"),
        ("--matmul --attr-scales=dst:mx 2x3:3x4", "a dst of 8 or 4 bits"),
        ("--sdpa --mask=alibi 1x1x2x3:1x1x3x4:1x1x4x3", "alibi"),
        ("--matmul --attr-scales=wei:per_oc:s4 2x3:3x4", "s4"),
        ("--matmul --attr-scales=wei:per_co 2x3:3x4", "did you mean 'per_oc'"),
        ("--matmul --attr-post-ops=relu:0:0:1:7 2x3:3x4", "too many fields"),
        ("--eltwise --alg=relu --alpha=inf 3", "finite"),
        (f"--conv --cfg=u8xs8 {CONV}", "--cfg"),
        ("--sum " + "1 " * 257, "over 256"),
    ],
    ids=lambda value: value[:40],
)
def test_what_cannot_be_obeyed_is_refused_by_name(text, words):
    with pytest.raises(Refusal) as refusal:
        read(text)
    assert refusal.value.field == "problem" and words in refusal.value.message


def test_a_backward_shuffle_of_integers_undoes_the_forward_one(in_process):
    x, text = np.arange(12, dtype="i4").reshape(2, 6), "--shuffle --dt=s32 --group=2 --dir={} 2x6"
    shuffled = in_process.execute({"problem": text.format("FWD_D")}, src=x)["dst"]
    restored = in_process.execute({"problem": text.format("BWD_D")}, src=shuffled)["dst"]
    assert shuffled.tolist() != x.tolist() == restored.tolist()


def test_the_depthwise_post_op_is_a_second_convolution(in_process):
    spec = {
        "problem": "--conv --dir=FWD_I --attr-post-ops=relu+dw:k3s2p1+linear:2:0 mb1ic2oc3ih5kh1"
    }
    x, w, dw = weights(1, 2, 5, 5), weights(3, 2, 1, 1), weights(3, 1, 1, 3, 3)
    found = in_process.execute(spec, {"src": x, "weights": w, "dw.weights": dw})["dst"]
    between = np.pad(np.einsum("chw,oc->ohw", x[0], w[..., 0, 0]).clip(0), [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(between, (3, 3), (1, 2))[:, ::2, ::2]
    np.testing.assert_allclose(found[0], 2 * (windows * dw).sum((3, 4)), atol=1e-5)
