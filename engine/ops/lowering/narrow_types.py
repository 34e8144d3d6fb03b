"""What surrounds every kind's own plan: 4-bit arguments in wider types, and computed scales."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.nibbles import convert_nibbles
from primd.engine.cpu.kernels.reduce import reduce
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import RESULT, Expr, apply, load, scalar
from primd.engine.ir.quantization import COMPUTED_SCALES
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder

_HOLDERS = {DType.s4: DType.s8, DType.u4: DType.u8, DType.f4_e2m1: DType.f8_e4m3}


@contextmanager
def surroundings(build: Builder[Any], *, is_own: bool) -> Iterator[None]:
    """Of an implementation. One that is not the kind's own, or a graph's, only nests others."""
    is_narrow = (
        is_own and not build.problem.steps and min(x.bits for x in build.problem.dtypes) <= 8
    )
    with _widened_arguments(build) if is_narrow else nullcontext():
        for name in build.problem.outputs:
            if build[name].md.dtype.bits != 4:
                build.zero_padding(build[name])
        with _computed_scales(build) if is_narrow else nullcontext():
            yield


@contextmanager
def _widened_arguments(build: Builder[Any]) -> Iterator[None]:
    """Meanwhile no tensor of `build` is 4-bit. Its problem still has the true dtypes."""
    for name, md in build.problem.inputs.items():
        if md.dtype.bits == 4:
            build.tensors[name] = _unpacked(build, build[name])
    dst = build.tensors.get("dst")
    if dst is None or dst.md.dtype.bits != 4:
        yield
        return
    # A float in any type between would be rounded twice.
    dtype, pairs = _HOLDERS[dst.md.dtype] if dst.md.dtype.is_integer else DType.f32, dst.md.nbytes
    flat = build.temporary(Memory.dense((2 * pairs,), dtype))
    buffers = (dst.buffer, dst.md.dtype), (flat.buffer, dtype)
    if pairs and dst.md.has_gaps:
        build.add(convert_nibbles(build.machine, *buffers, pairs, packs=False))
    elif math.prod(dst.md.shape) % 2:
        build.stream(flat.slice(0, 2 * pairs - 1, 1), scalar(0))
    build.tensors["dst"] = Tensor(flat.buffer, replace(dst.md, dtype=dtype))
    yield
    if pairs:
        build.add(convert_nibbles(build.machine, *buffers, pairs, packs=True))


def _unpacked(build: Builder[Any], tensor: Tensor) -> Tensor:
    md, dtype = tensor.md, _HOLDERS[tensor.md.dtype]
    if isinstance(md.layout, tuple):  # a slice that runs backwards starts at its last byte
        md = Memory.strided(md.parent, md.dtype, tuple(max(x, 0) for x in md.layout), md.offset)
    pairs = md.nbytes

    def launches(flat: Tensor) -> list[Launch]:
        buffers = (tensor.buffer, tensor.md.dtype), (flat.buffer, dtype)
        return [convert_nibbles(build.machine, *buffers, pairs, packs=False)] if pairs else []

    flat = build.derived("unpacked", [tensor], Memory.dense((2 * pairs,), dtype), launches)
    return Tensor(flat.buffer, replace(tensor.md, dtype=dtype))


@contextmanager
def _computed_scales(build: Builder[Any]) -> Iterator[None]:
    """Meanwhile dst is f32 and has no scales. Each group's then follows from its largest value."""
    if COMPUTED_SCALES not in build.problem.outputs:
        yield
        return
    dst, scale = build["dst"], build.chain.parameter("scales", "dst")
    scales = build.tensors.pop(COMPUTED_SCALES)
    exact = build.tensors["dst"] = build.temporary(Memory.dense(dst.md.dims))
    yield
    formula, largest = _scale_formula(build), build.problem["dst"].dtype.largest
    if not dst.md.count:
        build.stream(scales, formula.with_result(scalar(0)))
        return
    counts = build.problem.group_counts("scales", "dst")
    groups, peaks = exact, scales.reshaped(counts)
    for axis, count in reversed(list(enumerate(counts))):
        groups, peaks = groups.split_axis(axis, count), peaks.split_axis(axis, count)
    dims, sizes = groups.md.dims, apply("abs", load(groups))
    build.add(*reduce(build.machine, sizes, dims, range(1, len(dims), 2), Fold.max, peaks, formula))
    assert scale
    x = load(exact)
    quotient = apply("select", x / scale, x, x)  # a zero stays, even if its scale is flushed to 0
    if not dst.md.dtype.is_integer:
        quotient = apply("clip", quotient, -largest, largest)
    build.stream(dst, quotient)


def _scale_formula(build: Builder[Any]) -> Expr:
    """oneDNN's, from a group's largest magnitude. Storing an e8m0 rounds down."""
    largest, dtype = build.problem["dst"].dtype.largest, build.problem[COMPUTED_SCALES].dtype
    if build.spec.scales["dst"].mode == "mx":
        return RESULT * 2.0 ** -math.floor(math.log2(largest))
    return apply("clip", RESULT / largest, dtype.least_scale, dtype.largest)
