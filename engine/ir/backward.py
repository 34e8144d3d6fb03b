"""What all backward passes share: their arguments, and their verbose lines."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from primd.engine.ir.dims import is_named
from primd.engine.ir.problem import DIFF, Problem
from primd.engine.ir.verbose import Summary
from primd.engine.layout.memory import Memory
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, Unsupported, brief
from primd.schemas.notation.directions import direction_of, gradients_of
from primd.schemas.post_ops import BinaryPostOp, EltwisePostOp

STATISTICS = ("mean", "variance")  # outputs that take no gradient
_RELU = EltwisePostOp(kind="eltwise", alg="relu")
# oneDNN's labels, where they are not those of the forward pass.
_DATA_AND_DIFF = {"src": "data", "diff_src": "diff"}
_LABELS = {
    **dict.fromkeys(("batch_normalization", "eltwise", "lrn"), _DATA_AND_DIFF),
    "prelu": {"src": "data", "weights": "wei", "diff_src": "diff", "diff_weights": "diff_wei"},
    "shuffle": {"src": "data"},
}
_MORE_LABELS = {
    **dict.fromkeys(("group_normalization", "layer_normalization"), ("diff_src",)),
    "softmax": ("diff_dst",),
}


def has_gradient(md: Memory) -> bool:
    return not md.dtype.is_integer and not md.dtype.is_sent_as_bytes


def require_differentiable(name: str, md: Memory, field: str) -> None:
    if not has_gradient(md):
        message = f"{brief(name)} is {md.dtype}, which has no gradient; use f32, bf16, f16 or f64"
        raise InvalidArgument(message, field=field)


def checked_gradients(listed: Sequence[str], inputs: Mapping[str, Memory]) -> tuple[str, ...]:
    """The `listed` names in the order of the inputs, so that any order of them gives one id."""
    seen: set[str] = set()
    for index, name in enumerate(listed):
        field = f"gradients.{index}"
        if name not in inputs or name in seen:
            unknown = f"which is not sent or described; {suggestion(name, inputs)}"
            why = "twice" if name in seen else unknown
            raise InvalidArgument(f"gradients lists {brief(name)}, {why}", field=field)
        require_differentiable(name, md := inputs[name], field)
        if not is_named(md.dims) and md.overlaps_itself():
            raise Unsupported(
                f"the strides of {brief(name)} repeat elements, so its gradient cannot have them; "
                "give it dims of size 1, which broadcast",
                field=field,
            )
        seen.add(name)
    return tuple(name for name in inputs if name in seen)


def forward_of(problem: Problem[Any]) -> Problem[Any]:
    """The forward problem. Where a backward step lacks a tensor, its gradient describes it."""
    if problem.forward:
        return problem.forward
    outputs = {x.removeprefix(DIFF): md for x, md in problem.inputs.items() if x.startswith(DIFF)}
    inputs = {x.removeprefix(DIFF): md for x, md in problem.outputs.items()}
    inputs |= {x: md for x, md in problem.inputs.items() if x.removeprefix(DIFF) not in outputs}
    return Problem(problem.spec, inputs, outputs)


def summarize(problem: Problem[Any], of_forward: Callable[[Problem[Any]], Summary]) -> Summary:
    forward, spec = forward_of(problem), problem.spec
    summary = of_forward(forward)
    direction = "backward" if spec.kind in ("prelu", "rnn") else direction_of(spec.gradients)
    if direction == "backward_weights" and spec.kind.endswith("normalization"):
        direction = "backward"
    implied = gradients_of(direction, forward.inputs)
    auxiliary = summary.auxiliary
    if flag := _fused_relu_flag(forward):
        auxiliary = auxiliary.replace(" eps:", f"{flag} eps:")
        implied += ["post_op.0.src1"] * (flag == "A")
        inputs = {x: md for x, md in forward.inputs.items() if not x.startswith("post_op.")}
        forward = Problem(spec.model_copy(update={"post_ops": ()}), inputs, forward.outputs)
    if getattr(spec, "use_dst", False):
        auxiliary = auxiliary.replace(" alpha:", "_use_dst_for_bwd alpha:")
    if set(implied) != set(spec.gradients):
        auxiliary = f"{auxiliary} gradients:{'+'.join(spec.gradients)}".lstrip()
    labels = _labels(forward, summary, spec.gradients)
    diffs = {x: forward[x.removeprefix(DIFF)] for x in labels if x.startswith(DIFF)}
    return replace(
        summary,
        arguments=labels,
        auxiliary=auxiliary,
        propagation=direction,
        shown={**summary.shown, **diffs},
        has_line=True,
        described=forward,
    )


def _labels(forward: Problem[Any], summary: Summary, gradients: Collection[str]) -> dict[str, str]:
    kind, labels = forward.spec.kind, dict(summary.arguments)
    if kind == "rnn":
        return labels | {
            DIFF + name: DIFF + label
            for name, label in labels.items()
            if name in gradients or name in forward.outputs
        }
    if kind not in _LABELS:
        return labels | {name: name for name in _MORE_LABELS.get(kind, ())}
    if forward["dst"] == forward["src"]:
        del labels["dst"]
    return _LABELS[kind] | {x: label for x, label in labels.items() if x not in _LABELS[kind]}


def _fused_relu_flag(forward: Problem[Any]) -> str:
    """A batch normalization's R for a relu, or A for an add and then a relu."""
    *others, last = forward.spec.post_ops or [None]
    if forward.spec.kind != "batch_normalization" or last != _RELU or len(others) > 1:
        return ""
    if not others:
        return "R"
    is_add = isinstance(others[0], BinaryPostOp) and others[0].alg == "add"
    return "A" if is_add and forward["post_op.0.src1"] == forward["src"] else ""
