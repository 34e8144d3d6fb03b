"""The gradients that a kernel or a plan of their own makes faster than a rule could.

Each is a step that only a rule adds. It has no post-ops, reads the forward inputs that it needs and
`diff_dst`, and writes `diff_<input>` for each of its spec's `gradients`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from primd.engine.ir.backward import forward_of, summarize
from primd.engine.ir.expression import scalar
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import Array
from primd.engine.ops.backward import (
    convolution,
    lrn,
    normalization,
    pointwise,
    pooling,
    resampling,
    softmax,
)
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.ops.rnn import backward as rnn
from primd.engine.reference.estimate import Estimate

Implementation = Callable[[Builder[Any]], None]
Reference = Callable[[Problem[Any], Mapping[str, Array]], Mapping[str, Estimate]]
Pass = tuple[Mapping[str, Implementation], Reference]

_BY_CHANNEL: Pass = ({"jit": normalization.by_channel}, normalization.reference)
PASSES: dict[str, Pass] = {
    "batch_normalization": _BY_CHANNEL,
    "convolution": ({"jit": convolution.plan}, convolution.reference),
    "deconvolution": ({"jit": convolution.plan}, convolution.reference),
    "eltwise": ({"jit": pointwise.plan_eltwise}, pointwise.eltwise_reference),
    "group_normalization": _BY_CHANNEL,
    "layer_normalization": (
        {"jit": normalization.in_cache, "jit_passes": normalization.by_row},
        normalization.reference,
    ),
    "lrn": ({"jit": lrn.in_cache, "jit_passes": lrn.in_passes}, lrn.reference),
    "pooling": ({"jit": pooling.plan}, pooling.reference),
    "prelu": ({"jit": pointwise.plan_prelu}, pointwise.prelu_reference),
    "resampling": ({"jit": resampling.plan}, resampling.reference),
    "rnn": ({"jit": rnn.plan}, rnn.reference),
    "softmax": ({"jit": softmax.in_cache, "jit_passes": softmax.in_passes}, softmax.reference),
}


@dataclass(frozen=True)
class _Backward(Kind[Any]):
    def operations(self, problem: Problem[Any]) -> int:
        """As many as the forward pass has. A recurrent layer also runs that again."""
        forward = super().operations(forward_of(problem))
        return max(3 * forward if problem.spec.kind == "rnn" else forward, 1)


def kind(forward: Kind[Any], backward: Pass) -> Kind[Any]:
    implementations, reference = backward
    return _Backward(
        forward.infer,
        {name: partial(_plan, plan) for name, plan in implementations.items()},
        partial(_reference, reference),
        partial(summarize, of_forward=forward.summarize),
        forward.intensity,
    )


def _is_empty(problem: Problem[Any]) -> bool:
    return any(not md.count for md in problem.inputs.values())


def _plan(plan: Implementation, build: Builder[Any]) -> None:
    if not _is_empty(build.problem):
        plan(build)
        return
    for name in build.problem.outputs:
        build.stream(build[name], scalar(0))


def _reference(
    reference: Reference, problem: Problem[Any], x: Mapping[str, Array]
) -> Mapping[str, Estimate]:
    if _is_empty(problem) or not any(md.count for md in problem.outputs.values()):
        return {name: Estimate.exact(np.zeros(md.dims)) for name, md in problem.outputs.items()}
    return reference(forward_of(problem), x)
