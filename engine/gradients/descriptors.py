"""Gradients through descriptors: a step may read a buffer otherwise than it was written."""

import math
from dataclasses import replace

from primd.engine.gradients.tape import Value
from primd.engine.ir.problem import ADDEND
from primd.engine.layout.addressing import is_dense, same_elements
from primd.engine.layout.memory import Memory
from primd.schemas.errors import Unsupported


def restated(diff: Value, read: Memory, wanted: Memory) -> Value:
    """`diff` is the gradient of a buffer as `read` sees it. Returns it as `wanted` sees it."""
    if same_elements(read, replace(wanted, dtype=read.dtype)):
        return diff
    if not read.count or not wanted.count:
        return diff.tape.zeros(wanted.dims)
    if is_dense(read) and is_dense(wanted) and read.count == wanted.count:
        in_memory = diff.transpose(read.order).reshape(wanted.dims[d] for d in wanted.order)
        return in_memory.untranspose(wanted.order)
    buffer = _buffer(diff, read, math.prod(wanted.shape))
    return Value(diff.tape, buffer.name, replace(wanted, dtype=buffer.md.dtype))


def in_gaps(diff: Value, read: Memory, written: Memory) -> Value:
    """The gradient of the gaps around `written`: its whole buffer, flat, with its elements 0."""
    tape, count = diff.tape, math.prod(written.shape)
    around, md = _buffer(diff, read, count), replace(written, dtype=tape.floats)
    zeroed = tape.step("reorder", {"src": tape.zeros(md.dims), ADDEND: around}, dst=md)
    return Value(tape, zeroed.name, md.flat_payload)


def _buffer(diff: Value, read: Memory, least: int) -> Value:
    """Flat, with `diff` where `read` has its elements, and zeros elsewhere."""
    if read.overlaps_itself():
        raise Unsupported(
            "its strides read an element twice, and a gradient cannot pass through those; "
            "use a broadcast or a gather"
        )
    tape, md = diff.tape, replace(read, dtype=diff.tape.floats)
    flat = Value(tape, tape.step("reorder", {"src": diff}, dst=md).name, md.flat_payload)
    return flat.padded(0, 0, max(least, flat.dims[0]))
