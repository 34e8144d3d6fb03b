"""Recurrent layers. The time steps are one loop of launches, so a plan does not grow with them."""

from collections.abc import Mapping

from primd.engine.ir.problem import Problem
from primd.engine.ir.verbose import Summary
from primd.engine.layout.dtypes import Array
from primd.engine.layout.memory import Memory
from primd.engine.ops.kind import Kind
from primd.engine.ops.rnn import forward
from primd.engine.ops.rnn.shape_rules import MATRICES, infer
from primd.engine.reference import rnn
from primd.engine.reference.estimate import Estimate
from primd.schemas.notation.rnn import LABELS
from primd.schemas.ops.rnn import LONG_DIRECTIONS, RnnSpec


def reference(problem: Problem[RnnSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    steps = problem["src_layer"].dims[0]
    for length in x.get("lengths", ()):
        if not 0 <= length <= steps:
            raise forward.bad_length(int(length), steps)
    return rnn.outputs(problem, x)


def summarize(problem: Problem[RnnSpec]) -> Summary:
    spec, mds = problem.spec, {**problem.inputs, **problem.outputs}
    steps, batch, inputs = mds["src_layer"].dims
    layers, _, states, _, hidden = mds["weights_iter"].dims
    # oneDNN's lines leave these out, so they are shown only where they are not as usual.
    usual = ["src_layer_attention", "dst_iter_c", *["src_iter_c"] * ("src_iter" in mds)]
    omitted = [x for x in usual if x in mds and mds[x] == Memory.dense(mds[x].dims)]
    labels = {x: label for x, label in LABELS.items() if x in mds and x not in omitted}
    activation = f"eltwise_{spec.activation}" if spec.alg == "vanilla_rnn" else "undef"
    lacks_c = spec.alg == "vanilla_lstm" and "src_iter" in mds and "src_iter_c" not in mds
    return Summary(
        f"l{layers}t{steps}mb{batch}sic{states}slc{inputs}dhc{hidden}dic{mds['dst_iter'].dims[3]}",
        labels,
        f"alg:{spec.alg} direction:{LONG_DIRECTIONS[spec.direction]} activation:{activation} flags:"
        + " src_iter_c:none" * lacks_c,
    )


def _intensity(problem: Problem[RnnSpec]) -> float:
    steps, batch, _ = problem["src_layer"].dims
    weights = sum(problem[name].count for name in MATRICES if name in problem.inputs)
    return 2 * steps * batch * weights / max(sum(x.count for x in problem.outputs.values()), 1)


KIND = Kind(infer, {"jit": forward.plan}, reference, summarize, _intensity)
