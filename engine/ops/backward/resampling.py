"""One spatial dim at a time, each output adds its shares to the inputs that it was made from."""

from collections.abc import Mapping

import numpy as np

from primd.engine.cpu.kernels.resampling_table import (
    fill_table,
    table_layout,
    table_rows,
)
from primd.engine.cpu.kernels.taps import MAX_F32_TAPS
from primd.engine.ir.expression import load, scalar
from primd.engine.ir.problem import Problem
from primd.engine.layout.axes import only_along, with_size
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.lowering.sliding import channels_last
from primd.engine.ops.scatter import update
from primd.engine.reference.estimate import Estimate, of_sum
from primd.schemas.ops.resampling import ResamplingSpec


def plan(build: Builder[ResamplingSpec]) -> None:
    output, diff = build["diff_src"], channels_last(build, load(build["diff_dst"]))
    wanted = output.md.dims
    changing = [dim for dim in range(2, len(wanted)) if diff.md.dims[dim] != wanted[dim]]
    for dim in sorted(changing, key=lambda dim: wanted[dim] > diff.md.dims[dim]):
        dims = with_size(diff.md.dims, dim, wanted[dim])
        has_long_sums = 2 * diff.md.dims[dim] > MAX_F32_TAPS * wanted[dim]
        dtype = DType.f64 if has_long_sums else DType.f32
        md = Memory.dense(dims, dtype, Tag.channels_last(len(dims)))
        sums = output if md == output.md else build.temporary(md)
        _add_shares(build, diff, sums, dim)
        diff = sums
    if diff is not output:
        build.stream(output, load(diff))


def _add_shares(build: Builder[ResamplingSpec], diff: Tensor, sums: Tensor, dim: int) -> None:
    alg, inputs, outputs = build.spec.alg, sums.md.dims[dim], diff.md.dims[dim]
    table = build.derived(
        (alg, inputs, outputs),
        [],
        table_layout(alg, outputs),
        lambda x: [fill_table(build.machine, alg, x, inputs, outputs, 0)],
    )
    rows = table_rows(alg, table, only_along(diff.md.dims, [dim]))
    build.stream(sums, scalar(0))
    for side in ("low", "high") if alg == "linear" else ("low",):
        share = rows.get(f"{side}_share")
        updates = load(diff) * load(share.read_as(DType.f32)) if share else load(diff)
        update(build, sums, rows[side], updates, diff.md.dims, dim, "add")


def reference(forward: Problem[ResamplingSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    def spread(diff: Array) -> Array:
        for dim, before in list(enumerate(forward["src"].dims))[2:]:
            lines = np.moveaxis(diff, dim, 0)
            total = np.zeros((before, *lines.shape[1:]))
            position = (np.arange(len(lines)) + 0.5) * before / len(lines)
            if forward.spec.alg == "nearest":
                np.add.at(total, np.floor(position).astype(int), lines)
            else:
                position = np.clip(position - 0.5, 0, before - 1)
                share = np.where(position % 1, position % 1, 0.5)
                share = share.reshape(-1, *[1] * (diff.ndim - 1))
                np.add.at(total, np.floor(position).astype(int), lines * (1 - share))
                np.add.at(total, np.ceil(position).astype(int), lines * share)
            diff = np.moveaxis(total, 0, dim)
        return diff

    return {"diff_src": of_sum(spread(x["diff_dst"]), spread(np.abs(x["diff_dst"])))}
