"""Plans that run a primitive's parts one after another, to time its fusion against."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from primd.engine.catalog import describe
from primd.engine.ir.problem import ADDEND
from primd.engine.ir.quantization import COMPUTED_SCALES
from primd.engine.layout.buffers import Buffer, Constant
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.template import Template

_DST_QUANTIZATION = ("scales.dst", "zero_points.dst")


def plan_steps(build: Builder[Any]) -> None:
    """Of a backward pass."""
    Template(build, fuse=False).plan(build)


def plan_chain(build: Builder[Any]) -> None:
    """The primitive without its post-ops, and then each as a primitive, with f32 in between."""
    problem, dst = build.problem, build["dst"]
    tag = dst.md.layout if isinstance(dst.md.layout, Tag) else None
    between = Memory.dense(dst.md.dims, DType.f32, tag)

    def into_temporary(step: dict[str, Any], buffers: Mapping[str, Buffer]) -> Buffer:
        result = build.temporary(between).buffer
        _nest(build, {**step, "dst": between.to_json()}, {**buffers, "dst": result})
        return result

    step = {**problem.document, "post_ops": []}
    for field in ("scales", "zero_points"):
        step[field] = {name: mask for name, mask in step.get(field, {}).items() if name != "dst"}
    buffers = {
        name: tensor.buffer
        for name, tensor in build.tensors.items()
        if not name.startswith("post_op.") and name not in (ADDEND, *_DST_QUANTIZATION)
    }
    for index, op in enumerate(problem.document["post_ops"]):
        result, prefix = into_temporary(step, buffers), f"post_op.{index}."
        buffers = {
            name.removeprefix(prefix): tensor.buffer
            for name, tensor in build.tensors.items()
            if name.startswith(prefix)
        }
        step = _as_binary(build, op, buffers) if op["kind"] == "sum" else dict(op)
        source = "src0" if step["kind"] == "binary" else "src"
        step[source], buffers[source] = between.to_json(), result
    # Of the kinds that stand for post-ops, none writes 4 bits or computes scales.
    if dst.md.dtype.is_sent_as_bytes or COMPUTED_SCALES in problem.outputs:
        buffers = {"src": into_temporary(step, buffers)}
        step = {"kind": "reorder", "src": between.to_json()}
    for name in _DST_QUANTIZATION:
        if name in build.tensors:
            field = name.removesuffix(".dst")
            step[field] = {**step.get(field, {}), "dst": problem.document[field]["dst"]}
            buffers[name] = build[name].buffer
    _nest(build, {**step, "dst": dst.md.to_json()}, {**buffers, "dst": dst.buffer})


def _nest(build: Builder[Any], spec: dict[str, Any], buffers: Mapping[str, Buffer]) -> None:
    build.nest(describe({**spec, "constants": {}}, {}, build.planner.limits), buffers)


def _as_binary(build: Builder[Any], op: dict[str, Any], buffers: dict[str, Any]) -> dict[str, Any]:
    """A sum post-op is an add whose second source is quantized. `buffers` gains its inputs."""
    addend = build[ADDEND]
    step = {"kind": "binary", "alg": "add", "src1": addend.read_as(op.get("dtype")).md.to_json()}
    buffers["src1"] = addend.buffer
    if addend.md.dtype.is_sent_as_bytes:
        widened = build.temporary(Memory.dense(addend.md.dims))
        build.reorder(addend, widened)
        step["src1"], buffers["src1"] = widened.md.to_json(), widened.buffer
    for field, option, dtype in (
        ("scales", "scale", np.float32),
        ("zero_points", "zero_point", np.int32),
    ):
        if option in op:
            step[field], value = {"src1": 0}, op[option]
            buffers[f"{field}.src1"] = Constant(np.array([value], dtype), f"{option} {value}")
    return step
