"""Kinds that move elements. Each gradient moves them back."""

import math
import operator
from collections.abc import Mapping
from functools import reduce

from primd.engine.gradients.rules.folds import product_of_the_others
from primd.engine.gradients.rules.registry import Gradients, Node, gradient_of
from primd.engine.gradients.slices import Slice
from primd.engine.gradients.tape import Value
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.ops.split import pieces
from primd.engine.ops.views import selected


@gradient_of("broadcast")
def broadcast(node: Node) -> Gradients:
    return {"src": node.diff}


@gradient_of("reshape")
def reshape(node: Node) -> Gradients:
    return {"src": node.diff.reshape(node["src"].dims)}


@gradient_of("transpose")
def transpose(node: Node) -> Gradients:
    return {"src": node.diff.untranspose(node.spec.axes)}


@gradient_of("slice")
def slice_(node: Node) -> Mapping[str, Value | Slice]:
    spec, dims = node.spec, node["src"].dims
    if not node.diff.md.count:
        return {}
    if spec.step == 1:
        first, _ = selected(spec, dims[spec.axis])
        return {"src": Slice(node.diff, spec.axis, first)}
    bounds = {"start": spec.start, "stop": spec.stop, "step": spec.step}
    places = node.tape.step("slice", {"src": node.tape.iota((dims[spec.axis],))}, **bounds)
    return {"src": _put(node.diff, places.along(spec.axis, len(dims)), spec.axis, dims, "assign")}


@gradient_of("concat")
def concat(node: Node) -> Gradients:
    found, start = {}, 0
    for name in node.problem.sources:
        count = node[name].dims[node.spec.axis]
        found[name], start = node.diff.slice(node.spec.axis, start, count), start + count
    return found


@gradient_of("split")
def split(node: Node) -> Gradients:
    spec, extent = node.spec, node["src"].dims[node.spec.axis]
    diffs = [node.diff_of(name) for name in node.problem.outputs]
    if spec.sizes is not None:
        sources = {f"src.{index}": diff for index, diff in enumerate(diffs)}
        return {"src": node.tape.step("concat", sources, axis=spec.axis)}
    cuts = zip(diffs, pieces(spec, extent), strict=True)  # which may overlap
    parts = (x.padded(spec.axis, cut.start if cut else 0, extent) for x, cut in cuts)
    return {"src": reduce(operator.add, parts)}


@gradient_of("shuffle")
def shuffle(node: Node) -> Gradients:
    axis, diff = node.spec.axis, node.diff
    if not diff.md.count:
        return {}
    size, dst = diff.dims[axis] // node.spec.group_size, node.tape.like(node["src"].md)
    return {"src": node.tape.step("shuffle", {"src": diff}, dst=dst, axis=axis, group_size=size)}


@gradient_of("pad")
def pad(node: Node) -> Gradients:
    spec, tape, diff, dims = node.spec, node.tape, node.diff, node["src"].dims
    before, after = spec.padding_l, spec.padding_r or spec.padding_l
    if spec.alg == "constant":
        inside = tape.step(
            "pad", {"src": tape.number(1).broadcast_to(dims)}, padding_l=before, padding_r=after
        )
        border = tape.number(0).where(inside, diff)
        for axis, extent in enumerate(dims):
            diff = diff.slice(axis, before[axis], extent)
        return {"src": diff, "value": border}
    for axis, extent in enumerate(dims):
        if diff.dims[axis] != extent:
            places = tape.step(
                "pad",
                {"src": tape.iota((extent,))},
                dst=Memory.dense((diff.dims[axis],), DType.s32),
                alg=spec.alg,
                padding_l=(before[axis],),
                padding_r=(after[axis],),
            )
            shrunk = (*diff.dims[:axis], extent, *diff.dims[axis + 1 :])
            diff = _put(diff, places.along(axis, len(dims)), axis, shrunk)
    return {"src": diff}


@gradient_of("gather")
def gather(node: Node) -> Gradients:
    axis, dims, indices = node.spec.axis, node["src"].dims, node["indices"]
    rows = node.diff.reshape((*dims[:axis], math.prod(indices.dims), *dims[axis + 1 :]))
    return {"src": _put(rows, indices.along(axis, len(dims)), axis, dims)}


@gradient_of("gather_elements")
def gather_elements(node: Node) -> Gradients:
    return {"src": _put(node.diff, node["indices"], node.spec.axis, node["src"].dims)}


@gradient_of("top_k")
def top_k(node: Node) -> Gradients:
    return {"src": _put(node.diff, node["dst_indices"], node.spec.axis, node["src"].dims, "assign")}


@gradient_of("scatter")
def scatter(node: Node) -> Gradients:
    tape, alg, axis, diff = node.tape, node.spec.alg, node.spec.axis, node.diff
    src, updates, indices = node["src"], node["updates"], node["indices"]

    def put(base: Value, new: Value, how: str, dst: Memory | None = None) -> Value:
        inputs = {"src": base, "indices": indices, "updates": new}
        return tape.step("scatter", inputs, dst=dst, alg=how, axis=axis)

    def taken(x: Value) -> Value:
        inputs = {"src": x, "indices": indices.broadcast_to(updates.dims)}
        dst = Memory.dense(updates.dims, DType.s32) if x.md.dtype.is_integer else None
        return tape.step("gather_elements", inputs, dst=dst, axis=axis)

    if alg == "add":
        return {"src": diff, "updates": taken(diff)}
    if alg == "assign":  # of equal indices, only the last has any effect
        position = tape.iota(updates.dims, axis)
        last = put(tape.iota(src.dims), position, "assign", Memory.dense(src.dims, DType.s32))
        kept = taken(diff).where(taken(last).combine("eq", position))
        return {"src": put(diff, tape.zeros(updates.dims), "assign"), "updates": kept}
    if alg == "mul":
        zeros = put(src.combine("eq", 0), updates.combine("eq", 0), "add")
        rest = put(src.where(src, 1), updates.where(updates, 1), "mul")
        return {
            "src": diff * product_of_the_others(src, zeros, rest),
            "updates": taken(diff) * product_of_the_others(updates, taken(zeros), taken(rest)),
        }
    extreme = node.result()
    kept, won = src.combine("eq", extreme), updates.combine("eq", taken(extreme))
    share = diff / put(kept, won, "add")
    return {"src": share.where(kept), "updates": taken(share).where(won)}


def _put(diff: Value, indices: Value, axis: int, dims: Dims, alg: str = "add") -> Value:
    """Scatters `diff` into zeros of `dims`."""
    inputs = {"src": diff.tape.zeros(dims), "indices": indices, "updates": diff}
    return diff.tape.step("scatter", inputs, alg=alg, axis=axis)
