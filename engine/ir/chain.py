"""A problem's attributes as expressions: dequantized sources, post-ops, a quantized dst."""

from collections.abc import Mapping
from typing import Any

from primd.engine.ir.expression import IN_F64, IN_S64, Expr, apply, apply_eltwise, integer, load
from primd.engine.ir.problem import ADDEND, Problem
from primd.engine.layout.broadcast import dims_of_mask
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.schemas.post_ops import AnyPostOp, BinaryPostOp, EltwisePostOp, PreluPostOp


class Chain:
    def __init__(self, problem: Problem[Any], tensors: Mapping[str, Tensor]) -> None:
        self._problem, self._tensors = problem, tensors

    def source(self, name: str) -> Expr:
        """An input, dequantized: scale * (x - zero_point)."""
        x = load(self._tensors[name])
        if zero_point := self.parameter("zero_points", name):
            x -= zero_point
        if scale := self.parameter("scales", name):
            x *= scale
        return x

    def post_ops(self, x: Expr, start: int = 0, stop: int | None = None) -> Expr:
        """Those from `start` to `stop`, applied to `x`."""
        results = [x] * (start + 1)
        for op in self._problem.spec.post_ops[start:stop]:
            results.append(self._post_op(op, results))
        return results[-1]

    def finish(self, x: Expr, name: str = "dst", first_post_op: int = 0) -> Expr:
        """What an output stores for the result `x`: post_ops(x) / scale + zero_point."""
        x = self.post_ops(x, first_post_op) if name == "dst" else x
        if scale := self.parameter("scales", name):
            x /= scale
        if zero_point := self.parameter("zero_points", name):
            x += zero_point
        return self.at_precision(x)

    def at_precision(self, x: Expr) -> Expr:
        """`x`, to be computed in the problem's own precision. What `finish` returns already is."""
        if not self._problem.is_wide:
            return x
        return apply(IN_F64 if self._problem.floats == DType.f64 else IN_S64, x)

    def parameter(self, field: str, name: str) -> Expr | None:
        """The scales or zero points of an argument, shaped to broadcast to it."""
        flat = self._tensors.get(f"{field}.{name}")
        if flat is None:
            return None
        dims = dims_of_mask(self._problem.mask(field, name), self._problem[name].dims, field)
        md = Memory.grouped(dims, flat.md.dtype, self._problem.groups(field, name))
        return load(Tensor(flat.buffer, md))

    def _post_op(self, op: AnyPostOp, results: list[Expr]) -> Expr:
        """`results` has the primitive's own result, and then that of each earlier post-op."""

        def operand(role: str) -> Expr:
            name = f"post_op.{len(results) - 1}.{role}"
            if name in self._tensors:
                return load(self._tensors[name])
            return results[self._problem.reused_results.get(name, -1)]

        x = operand("src0")
        if isinstance(op, EltwisePostOp):
            return apply_eltwise(x, op.alg, *op.parameters)
        if isinstance(op, BinaryPostOp):
            roles = ("src1", "src2") if op.alg == "select" else ("src1",)
            return apply(op.alg, x, *map(operand, roles))
        if isinstance(op, PreluPostOp):
            return apply("prelu", x, operand("weights"))
        addend = load(self._tensors[ADDEND].read_as(op.dtype))
        return x.add_scaled(op.scale, addend - integer(op.zero_point) if op.zero_point else addend)
