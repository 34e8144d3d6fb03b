"""What a created primitive runs, and what that costs."""

from collections.abc import Mapping
from typing import Any

from primd.engine.cpu.jit.compiler import assembly
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.microkernels.registry import microkernels_of
from primd.engine.ir.problem import Problem
from primd.engine.layout import broadcast
from primd.engine.primitive import Primitive
from primd.schemas.errors import InvalidArgument

_CHOSEN = "chosen: runs "
# By the class of a kernel's recipe, which its name starts with.
KERNEL_WORDS = {
    "bounded": "a check of bounds",
    "count": "a count of positions",
    "depthwisegradient": "sums over pixels for each channel",
    "fewqueries": "attention with vectors along a head",
    "gather": "a lookup by index",
    "gemm": "a tiled matrix product",
    "gemv": "a product that reads its weights in place",
    "lrngradient": "a gradient by rows",
    "manyqueries": "attention with a query in each lane",
    "map": "an elementwise pass",
    "mergeparts": "a merge of the parts of the keys",
    "nibbles": "a conversion of 4-bit elements",
    "normalize": "a normalization by rows",
    "normalizegradient": "a gradient by rows",
    "planes": "sliding windows with vectors along a row",
    "poolinggradient": "sums into each window",
    "reduce": "a reduction",
    "resamplingtable": "a table of source positions",
    "scan": "a running fold",
    "scatter": "updates by index",
    "select": "a selection of the best elements",
    "softmax": "a softmax by rows",
    "softmaxgradient": "a gradient by rows",
    "weightsgradient": "a matrix product over pixels",
    "window": "sliding windows with vectors along the channels",
    "winogradinput": "Winograd's transform of src",
    "winogradoutput": "Winograd's transform to dst",
}


def decisions(primitive: Primitive) -> list[dict[str, str]]:
    """The dispatch lines, as fields."""
    rows = (line.split(",") for line in primitive.lines.dispatch)
    return [{"kind": row[4], "impl": row[7], "reason": _in_words(row[4], row[-1])} for row in rows]


def _in_words(kind: str, reason: str) -> str:
    if not reason.startswith(_CHOSEN) or "_" not in reason:
        return reason
    if kind == "graph":
        return f"{_CHOSEN}its steps in one native call"
    classes = (name.partition("_")[0] for name in reason.removeprefix(_CHOSEN).split())
    return _CHOSEN + ", ".join(dict.fromkeys(KERNEL_WORDS[name] for name in classes))


def bytes_touched(problem: Problem[Any]) -> int:
    """If each element of each argument moves once. A lookup reads only those that it takes."""
    mds = [*problem.inputs.items(), *problem.outputs.items()]
    is_lookup = problem.spec.kind.startswith("gather") and not problem.forward
    taken = {"src": problem["dst"].count} if is_lookup else {}
    counts = ((min(md.count, taken.get(name, md.count)), md) for name, md in mds)
    return sum(min((count * md.dtype.bits + 7) // 8, md.nbytes) for count, md in counts)


def listings(primitive: Primitive, isa: Isa | None = None) -> dict[str, str]:
    """The assembly of each kernel, by name. A gemm kernel's microkernels come with it."""
    kernels = dict.fromkeys(primitive.program.kernels)
    found = {kernel.name: assembly(kernel.source(isa)) for kernel in kernels}
    for inner in dict.fromkeys(microkernels_of(primitive.program.constants)):
        found[inner.name] = assembly(inner.source(isa or next(iter(kernels)).isa))
    return found


def mask_sweep(problem: Problem[Any], spec: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The first binary post-op, or else a new add, under one mask of each strategy."""
    if "dst" not in spec or problem.forward:
        message = (
            f"a mask sweep needs a forward pass with a single dst, not this {problem.spec.kind}"
        )
        raise InvalidArgument(message, field="sweep_masks")
    dims, ops = problem["dst"].dims, spec.get("post_ops", [])
    at = next((i for i, op in enumerate(ops) if op["kind"] == "binary"), len(ops))
    op = {"kind": "binary", "alg": "add", **(ops[at] if at < len(ops) else {})}
    op.pop("src1", None)
    constants = {x: y for x, y in spec.get("constants", {}).items() if x != f"post_op.{at}.src1"}
    masks: dict[str, int] = {}
    for mask in range(2 ** len(dims)):
        masks.setdefault(broadcast.strategy(broadcast.dims_of_mask(mask, dims, "mask"), dims), mask)
    return [
        {
            "strategy": strategy,
            "mask": mask,
            "spec": {
                **spec,
                "post_ops": [*ops[:at], {**op, "mask": mask}, *ops[at + 1 :]],
                "constants": constants,
            },
        }
        for strategy, mask in masks.items()
    ]
