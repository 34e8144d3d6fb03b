"""Nests each step in the graph's plan. Values are scratch, which linking reuses by liveness."""

import math

from primd.engine.graph.dataflow import Dataflow, Node
from primd.engine.ir.expression import load, scalar
from primd.engine.ir.problem import ADDEND
from primd.engine.layout.buffers import Buffer, Scratch, Tensor
from primd.engine.layout.memory import Memory
from primd.schemas.errors import Refusal


def lower(flow: Dataflow) -> None:
    build = flow.build
    buffers = {name: tensor.buffer for name, tensor in build.tensors.items()} | flow.constants
    for node in flow.nodes:
        for use in node.writes.values():
            buffers.setdefault(use.value, Scratch(use.md.nbytes))
        _fill_gaps(flow, node, buffers)
        arguments = {name: buffers[use.value] for name, use in (node.reads | node.writes).items()}
        if all(op["kind"] != "sum" for op in node.post_ops):
            arguments.pop(ADDEND, None)
        try:
            build.nest(node.document(), arguments, node.blame)
        except Refusal as refusal:
            raise node.blame(refusal) from None


def _fill_gaps(flow: Dataflow, node: Node, buffers: dict[str, Buffer]) -> None:
    """With zeros, or `dst.in`'s elements. An output of the graph comes with its gaps filled."""
    for argument, use in node.writes.items():
        around = node.reads.get(ADDEND) if argument == "dst" else None
        if use.md.has_gaps and not use.is_piece and (around or use.value not in flow.outputs):
            flat = Memory.dense((math.prod(use.md.shape),), use.md.dtype)
            filling = load(Tensor(buffers[around.value], flat)) if around else scalar(0)
            flow.build.stream(Tensor(buffers[use.value], flat), filling)
