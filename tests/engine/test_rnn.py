"""What the property tests of `rnn` do not show: long sequences, lengths and options."""

import pytest

import primd
from primd.engine.catalog import describe
from primd.schemas.errors import InvalidArgument
from tests.graphs import weights
from tests.harness import check, create


@pytest.mark.system
@pytest.mark.parametrize("propagation", ["FWD_I", "BWD_DW"])
def test_a_plan_does_not_grow_with_the_steps(engine, propagation):
    short, long = (
        describe({"problem": f"--rnn --prop={propagation} --alg=VANILLA_LSTM t{n}mb2sic8"}).document
        for n in (10, 1000)
    )
    few, many = (len(create(engine, spec).program.kernels) for spec in (short, long))
    assert many <= few + 4  # long sums take a second pass
    check(engine, long)


def test_a_bias_whose_terms_cancel_is_judged_by_their_size(engine):
    check(engine, {"problem": "--rnn --prop=BWD_DW --direction=right2left l1t1mb3sic16slc32dhc64"})


def test_lengths_that_are_converted_get_valid_samples(in_process):
    g = primd.Graph()
    lengths = g.step("reorder", src=g.input("n", [4], dtype="s64"), dst={"dtype": "s32"})
    w = weights(1, 1, 2, 1, 2)
    fields = {"src_layer": g.input("x", [3, 4, 2]), "weights_layer": w, "weights_iter": w}
    spec = g.spec(y=g.step("rnn", alg="rnn", lengths=lengths, **fields))
    assert in_process.benchmark(spec, max_ms=1)["runs"]


@pytest.mark.parametrize("option", ["--with-peephole=no", "--direction=foo_sum"])
def test_a_misspelt_option_is_refused(option):
    with pytest.raises(InvalidArgument, match=option.partition("=")[2]):
        describe({"problem": f"--rnn --alg=VANILLA_LSTM {option} t2sic4"})
