"""4-bit arguments: each is widened whole before a kind's own plan, or packed after it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from primd.engine.cpu.kernels.nibbles import convert_nibbles
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import scalar
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder

_WIDER = {DType.s4: DType.s8, DType.u4: DType.u8, DType.f4_e2m1: DType.f8_e4m3}


@contextmanager
def widened_arguments(build: Builder[Any]) -> Iterator[None]:
    """Inside, no tensor of `build` is 4-bit. Its problem still has the true dtypes."""
    for name, md in build.problem.inputs.items():
        if md.dtype.bits == 4:
            build.tensors[name] = _unpacked(build, build[name])
    dst = build.tensors.get("dst")
    if dst is None or dst.md.dtype.bits != 4:
        yield
        return
    # A float stays f32, since in any narrower type it would be rounded twice.
    dtype, pairs = _WIDER[dst.md.dtype] if dst.md.dtype.is_integer else DType.f32, dst.md.nbytes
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
    md, dtype = tensor.md, _WIDER[tensor.md.dtype]
    if isinstance(md.layout, tuple):  # a slice that runs backwards starts at its last byte
        md = Memory.strided(md.parent, md.dtype, tuple(max(x, 0) for x in md.layout), md.offset)
    pairs = md.nbytes

    def launches(flat: Tensor) -> list[Launch]:
        buffers = (tensor.buffer, tensor.md.dtype), (flat.buffer, dtype)
        return [convert_nibbles(build.machine, *buffers, pairs, packs=False)] if pairs else []

    flat = build.derived("unpacked", [tensor], Memory.dense((2 * pairs,), dtype), launches)
    return Tensor(flat.buffer, replace(tensor.md, dtype=dtype))
