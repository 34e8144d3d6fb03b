"""A step with post-ops or quantization as several that have none, so that rules need not know them.

The passes fuse the steps again, except where the backward pass reads a value between them.
"""

from typing import Any

from primd.engine.gradients.rules.attention import spelled_out
from primd.engine.gradients.tape import Tape, Value
from primd.engine.ir.problem import ADDEND, Problem, Step
from primd.engine.layout.memory import Memory
from primd.schemas.errors import Unsupported
from primd.schemas.ops.reorder import COPY
from primd.schemas.post_ops import AnyPostOp, BinaryPostOp, EltwisePostOp, PreluPostOp

_QUANTIZATION = ("scales", "zero_points")
_PLAIN: dict[str, object] = {"post_ops": (), "scales": {}, "zero_points": {}, "constants": {}}


def is_compound(problem: Problem[Any]) -> bool:
    spec = problem.spec
    is_quantized = bool(spec.scales or spec.zero_points) and spec.kind != "reorder"
    return bool(spec.post_ops) or is_quantized or spec.kind == "attention"


def decompose(tape: Tape, step: Step) -> None:
    """Adds steps that write the same values as `step`."""
    problem, names, _ = step
    given = {x: Value(tape, names[x], md) for x, md in problem.inputs.items()}
    if problem.spec.kind == "rnn":
        raise Unsupported("a quantized rnn has no gradient; use floats")
    if any(entry.mode != "given" for entry in problem.spec.scales.values()):
        raise Unsupported("computed scales have no gradient; give the scales")

    def converted(name: str, x: Value, role: str, md: Memory) -> Value:
        """A reorder whose `role` is quantized as the argument `name` is."""
        entries = {field: getattr(problem.spec, field).get(name) for field in _QUANTIZATION}
        options = {field: {role: entry} for field, entry in entries.items() if entry}
        inputs = {"src": x} | {f"{field}.{role}": given[f"{field}.{name}"] for field in options}
        mds = {argument: value.md for argument, value in inputs.items()}
        reorder = Problem(COPY.model_copy(update=options), mds, {"dst": md}, {"src": "src"})
        return tape.add(reorder, inputs)["dst"]

    sources = {
        name: converted(name, x, "src", tape.like(x.md)) if problem.is_quantized(name) else x
        for name, x in given.items()
        if not name.startswith(("post_op.", "scales.", "zero_points.", ADDEND))
    }
    results = _plain_results(tape, problem, sources)
    for index, op in enumerate(problem.spec.post_ops):
        operands = {x.rpartition(".")[2]: given[x] for x in given if f"post_op.{index}." in x}
        results["dst"] = _post_op(op, results["dst"], operands, given.get(ADDEND))
    for name, result in results.items():
        if name not in names:
            continue
        md, gap_filler = problem[name], {}
        if ADDEND in names and name == "dst" and md.has_gaps:
            gap_filler[ADDEND] = names[ADDEND]
        if gap_filler or result.md != md or problem.is_quantized(name):
            result = converted(name, result, "dst", md)
            tape.steps[-1] = tape.steps[-1]._replace(args={**tape.steps[-1].args, **gap_filler})
        _rename(tape, result.name, names[name])


def _rename(tape: Tape, old: str, new: str) -> None:
    """Renames a result that no step reads."""
    index = next(i for i in reversed(range(len(tape.steps))) if old in tape.steps[i].args.values())
    names = {x: new if name == old else name for x, name in tape.steps[index].args.items()}
    tape.steps[index] = tape.steps[index]._replace(args=names)


def _plain_results(
    tape: Tape, problem: Problem[Any], sources: dict[str, Value]
) -> dict[str, Value]:
    if problem.spec.kind == "attention":
        return {"dst": spelled_out(problem, sources)}
    outputs = {
        name: tape.like(md) if name.partition(".")[0] == "dst" else md
        for name, md in problem.outputs.items()
    }
    mds = {name: x.md for name, x in sources.items()}
    fields = {name: name for name in sources if name in problem.fields}
    plain = Problem(problem.spec.model_copy(update=_PLAIN), mds, outputs, fields)
    return tape.add(plain, sources)


def _post_op(op: AnyPostOp, x: Value, operands: dict[str, Value], addend: Value | None) -> Value:
    if isinstance(op, EltwisePostOp):
        return x.apply(op.alg, op.alpha, op.beta)
    if isinstance(op, BinaryPostOp):
        return x.tape.step("binary", {"src0": x, **operands}, alg=op.alg)
    if isinstance(op, PreluPostOp):
        return x.tape.step("prelu", {"src": x, **operands})
    assert addend
    if op.dtype:
        raise Unsupported("a sum that reads dst as another dtype has no gradient; remove its dtype")
    return x + (addend - op.zero_point if op.zero_point else addend) * op.scale
