"""Plans a product whose weights stay narrow: packed in blocks, among their scales."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from primd.engine.cpu.kernels.gemm.launch import multiply
from primd.engine.cpu.kernels.gemm.summation import Summation
from primd.engine.cpu.kernels.map import stream
from primd.engine.cpu.kernels.nibbles import convert_nibbles
from primd.engine.cpu.microkernels.narrow_weights import block_offsets, narrow_weights
from primd.engine.cpu.microkernels.products import A_STEP_BYTES, Product
from primd.engine.cpu.microkernels.registry import FEW_COLUMNS, microkernel_for
from primd.engine.cpu.runtime.launch import even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr, load, scalar
from primd.engine.layout.axes import with_size
from primd.engine.layout.broadcast import dims_of_mask
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Dims, DType, ceil_div
from primd.engine.layout.memory import Level, Memory
from primd.engine.layout.space import Space
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined

_FIELDS = ("scales", "zero_points")
_MIN_BLOCK, _MAX_BLOCK = 8, 256  # steps


class NarrowPanels:
    """The weights' last two dims are K and N, in either order."""

    def __init__(self, build: Builder[Any], k_axis: int, n_axis: int) -> None:
        """Declines weights that this does not suit."""
        problem, self._build = build.problem, build
        self._k_axis, self._n_axis = k_axis, n_axis
        md = problem["weights"]
        self._depth, self._columns = md.dims[k_axis], md.dims[n_axis]
        self._parameters = [x for x in _FIELDS if f"{x}.weights" in problem.inputs]
        if md.dtype.bits > 16 or not self._depth:
            raise Declined
        is_grouped = any(max(problem.groups(x, "weights")) > 1 for x in _FIELDS)
        if not (build["weights"].buffer.is_constant or is_grouped or md.dtype.bits == 4):
            raise Declined  # a few rows read such weights where they lie
        if self._columns <= FEW_COLUMNS:
            raise Declined(f"the padding of {self._columns} columns would outweigh them in f32")
        self._block = self._block_depth()
        dtypes = {x: build[f"{x}.weights"].md.dtype for x in self._parameters}
        tile = microkernel_for(build.isa, columns=self._columns)
        self._microkernel = narrow_weights(tile, build.isa, Product(DType.f32, md.dtype, **dtypes))
        step_bytes = self._microkernel.b_step_bytes
        self._blocks = ceil_div(self._depth, self._block)
        self._block_bytes = block_offsets(self._microkernel)[1] + self._block * step_bytes
        self._panel_bytes = self._blocks * self._block_bytes
        self._batch_bytes = ceil_div(self._columns, self._microkernel.nr) * self._panel_bytes

    def multiply(self, a: Tensor, dst: Tensor, finish: Expr) -> Launch:
        """dst = finish(A @ weights). A is f32, and contiguous along K."""
        build, batches = self._build, self._build["weights"].md.dims[:-2]
        flat = Memory.dense((math.prod(batches) * self._batch_bytes,), DType.u8)
        names = ("weights", *(f"{x}.weights" for x in self._parameters))
        masks = [getattr(build.spec, x)["weights"] for x in self._parameters]
        axes = (self._k_axis, self._n_axis)
        recipe = (self._microkernel, build.isa.lanes, axes, self._block, *masks)
        packed = build.derived(recipe, [build[name] for name in names], flat, self._packing)
        strides = [x * self._batch_bytes for x in Memory.dense(batches).strides]
        column_bytes = self._panel_bytes // self._microkernel.nr
        b = packed.restrided((*batches, 1, self._columns), (*strides, 0, column_bytes))
        tensors = {"a": a.slice(a.md.rank - 1, 0, 1), "b": b, "dst": dst, **finish.named_tensors()}
        space = Space.of(dst.md.dims, tensors)
        return multiply(build.machine, space, finish, self._microkernel, self._summation(), 0)

    def _block_depth(self) -> int:
        """So that each block lies within one group. It is even, for whole bytes in each column."""
        problem, k_axis = self._build.problem, self._k_axis
        varying = [x for x in _FIELDS if problem.varies_along(x, "weights", k_axis)]
        if not varying:
            return even_step(self._depth, _MAX_BLOCK, _MIN_BLOCK)
        group = math.gcd(*(problem.groups(x, "weights")[k_axis] for x in varying))
        for depth in range(_MAX_BLOCK, _MIN_BLOCK - 1, -4):
            if group % depth == 0:
                return depth
        raise Declined(f"groups of {group} along K are no multiple of 8, so weights become f32")

    def _summation(self) -> Summation:
        block_steps = self._block_bytes // self._microkernel.b_step_bytes
        index = np.arange(self._blocks)
        stops = np.minimum(self._depth - self._block * index, self._block)[None]
        plain = Summation.plain(self._block, self._blocks * block_steps, 0, 0)
        a_starts, b_starts = A_STEP_BYTES * self._block * index, block_steps * index
        return replace(plain, a_starts=a_starts, b_starts=b_starts, firsts=0 * stops, stops=stops)

    def _packing(self, packed: Tensor) -> list[Launch]:
        build, weights = self._build, self._build["weights"]
        machine, dtype = build.machine, self._microkernel.product.b
        # 4-bit weights are laid out in bytes, at twice the offsets, and then paired.
        spread = packed
        if dtype.bits == 4:
            spread = build.temporary(Memory.dense((2 * packed.md.count,), DType.u8))
        zero_points_at, weights_at = block_offsets(self._microkernel)
        md = self._layout(weights.md.dims, weights.md.dtype, dtype.bits, weights_at, self._block)
        if dtype == DType.bf16:  # a word pairs the same lane of two neighboring vectors
            lanes, levels = build.isa.lanes, list(md.levels)
            levels[self._n_axis] = (
                levels[self._n_axis][0],
                Level(2 * lanes, 2 * lanes),
                Level(lanes, 1),
                Level(1, 2),
            )
            md = Memory.of_levels(md.dims, md.dtype, tuple(levels), md.offset)
        launches = stream(machine, spread, scalar(0))
        launches += stream(machine, Tensor(spread.buffer, md), load(weights))
        if dtype.bits == 4:
            buffers = (packed.buffer, dtype), (spread.buffer, md.dtype)
            launches += [
                convert_nibbles(machine, *buffers, packed.md.count, packs=True, by_vectors=True)
            ]
        starts = {"scales": 0, "zero_points": zero_points_at}
        for field in self._parameters:
            values = self._by_block(field)
            dims = with_size(weights.md.dims, self._k_axis, self._blocks)
            md = self._layout(dims, values.md.dtype, values.md.dtype.bits, starts[field], 1)
            launches += stream(machine, Tensor(packed.buffer, md), load(values))
        return launches

    def _layout(self, dims: Dims, dtype: DType, bits: int, start: int, rows: int) -> Memory:
        """Where a tensor lies in the panels: `rows` rows in each block, from the byte `start`."""
        batch, panel, block, offset = (
            8 * x // bits for x in (self._batch_bytes, self._panel_bytes, self._block_bytes, start)
        )
        nr, k_axis, n_axis = self._microkernel.nr, self._k_axis, self._n_axis
        levels: dict[int, tuple[Level, ...]] = {
            dim: (Level(1, x * batch),) for dim, x in enumerate(Memory.dense(dims[:-2]).strides)
        }
        levels[k_axis] = (Level(rows, block), Level(1, nr)) if rows > 1 else (Level(1, block),)
        levels[n_axis] = (Level(nr, panel), Level(1, 1))
        return Memory.of_levels(dims, dtype, tuple(levels[x] for x in range(len(dims))), offset)

    def _by_block(self, field: str) -> Tensor:
        """The scales or zero points, with an index along K for each block."""
        problem, flat = self._build.problem, self._build[f"{field}.weights"]
        dims = dims_of_mask(problem.mask(field, "weights"), problem["weights"].dims, field)
        groups = problem.groups(field, "weights")
        if dims[self._k_axis] > 1:
            dims = with_size(dims, self._k_axis, self._blocks)
            groups = with_size(groups, self._k_axis, groups[self._k_axis] // self._block)
        return Tensor(flat.buffer, Memory.grouped(dims, flat.md.dtype, groups))
