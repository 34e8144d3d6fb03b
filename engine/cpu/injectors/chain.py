"""A problem's attributes as expressions: dequantized sources, post-ops, a quantized dst."""

from collections.abc import Mapping
from typing import Any

from primd.engine.cpu.injectors.expression import Expr, apply, function_of, integer, load
from primd.engine.ir.problem import ADDEND, Problem
from primd.engine.layout.broadcast import dims_of_mask
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.memory import Memory
from primd.schemas.post_ops import BinaryPostOp, EltwisePostOp, PreluPostOp


class Chain:
    def __init__(self, problem: Problem[Any], tensors: Mapping[str, Tensor]) -> None:
        self._problem, self._tensors = problem, tensors

    def source(self, name: str) -> Expr:
        """The real values of an input: scale * (x - zero_point)."""
        x = load(self._tensors[name])
        if zero_point := self.parameter("zero_points", name):
            x -= zero_point
        if scale := self.parameter("scales", name):
            x *= scale
        return x

    def finish(self, x: Expr, name: str = "dst") -> Expr:
        """What an output stores for the result `x`: post_ops(x) / scale + zero_point."""
        for index, op in enumerate(self._problem.spec.post_ops if name == "dst" else ()):
            if isinstance(op, EltwisePostOp):
                x = function_of(x, op.alg, *op.parameters)
            elif isinstance(op, BinaryPostOp):
                roles = ("src1", "src2") if op.alg == "select" else ("src1",)
                x = apply(op.alg, x, *(load(self._tensors[f"post_op.{index}.{r}"]) for r in roles))
            elif isinstance(op, PreluPostOp):
                x = apply("prelu", x, load(self._tensors[f"post_op.{index}.weights"]))
            else:
                addend = load(self._tensors[ADDEND].read_as(op.dtype))
                x = x.plus(op.scale, addend - integer(op.zero_point) if op.zero_point else addend)
        if scale := self.parameter("scales", name):
            x /= scale
        if zero_point := self.parameter("zero_points", name):
            x += zero_point
        return x

    def parameter(self, field: str, name: str) -> Expr | None:
        """The scales or zero points of an argument, shaped to broadcast to it."""
        flat = self._tensors.get(f"{field}.{name}")
        if flat is None:
            return None
        dims = dims_of_mask(self._problem.mask(field, name), self._problem[name].dims, field)
        return load(Tensor(flat.buffer, Memory.dense(dims, flat.md.dtype)))
