"""Attention has no rule of its own: it is spelled out, and its steps have theirs."""

import math
from collections.abc import Mapping

from primd.engine.gradients.tape import Value
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.ops.attention import keeps, scale_of
from primd.schemas.ops.attention import AttentionSpec


def spelled_out(problem: Problem[AttentionSpec], given: Mapping[str, Value]) -> Value:
    query, key, value = given["query"], given["key"], given["value"]
    tape = query.tape
    (batch, heads, queries, depth), (_, key_heads, keys, width) = query.dims, value.dims
    if not (keys and problem["dst"].count):
        return tape.zeros(problem["dst"].dims).apply("linear")
    positions, count = tape.iota((1, 1, 1, keys), 3), tape.number(int(keys))
    allowed = []
    if lengths := given.get("lengths"):
        count = _checked(lengths, keys).along(0, 4)
        allowed.append(positions.combine("lt", count))
        key, value = (x.where(allowed[0].mT) for x in (key, value))  # the rest may hold anything
    if problem.spec.causal != "none":
        last = tape.iota((1, 1, queries, 1), 2)
        last = last + (count - int(queries)) if problem.spec.causal == "bottom_right" else last
        allowed.append(positions.combine("lt", last + 0.5))
    stacked = (batch, key_heads, heads // key_heads * queries)  # the heads that share a key
    scores = (query.reshape((*stacked, depth)) @ key.mT).reshape((batch, heads, queries, keys))
    scores *= scale_of(problem)
    if (mask := given.get("mask")) and keeps(mask.md.dtype):
        allowed.append(mask)
    elif mask:
        scores += mask
    for condition in allowed:
        scores = scores.where(condition, -math.inf)
    weights = tape.step("softmax", {"src": scores}, inf_as_zero=True)
    result = weights.reshape((*stacked, keys)) @ value
    return result.reshape((batch, heads, queries, width))


def _checked(lengths: Value, keys: int) -> Value:
    """The lengths, by way of a gather, which refuses any that is not from 0 to `keys`."""
    tape, md = lengths.tape, Memory.dense(lengths.dims, DType.s32)
    inputs = {"src0": lengths, "src1": tape.number(int(keys) + 1), "src2": lengths.combine("ge", 0)}
    indices = tape.step("binary", inputs, dst=md, alg="select")
    return tape.step("gather", {"src": tape.iota((keys + 1,)), "indices": indices}, dst=md)
