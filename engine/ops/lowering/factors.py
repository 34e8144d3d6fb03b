"""src and weights as the A and B of a matrix product, and the dtypes they are multiplied in."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from primd.engine.cpu.kernels.bounds import check_bounds
from primd.engine.cpu.microkernels.products import Product, byte_dot_dtype
from primd.engine.cpu.microkernels.registry import microkernel_for
from primd.engine.ir.expression import INTEGER_RESULT, RESULT, Expr, load
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType, ceil_div
from primd.engine.ops.builder import Builder
from primd.schemas.errors import Unsupported

Transform = Callable[[Tensor], Tensor]
# Up to here, a byte minus its zero point fits s16, and KC steps of their products fit s32.
MAX_ZERO_POINT = 1024
_BYTES = (DType.u8, DType.s8)


class Factors:
    """`src` and `weights` are expressions for the two factors. The axes given are those of K.

    8-bit factors stay integers, and their scales are applied to the sum. If a scale varies along K
    that is not possible, so both are dequantized to f32 first.
    """

    def __init__(
        self, build: Builder[Any], src_axes: Iterable[int], weights_axes: Iterable[int]
    ) -> None:
        self._build = build
        src, weights, spec = build["src"].md.dtype, build["weights"].md.dtype, build.spec
        summed = {"src": src_axes, "weights": weights_axes}
        scale_varies_along_sum = any(
            build.problem.varies_along("scales", name, axis)
            for name, axes in summed.items()
            for axis in axes
        )
        self.is_integer = src in _BYTES and weights in _BYTES and not scale_varies_along_sum
        read = self._minus_zero_point if self.is_integer else build.chain.source
        self.src, self.weights = read("src"), read("weights")
        plain_s8 = weights == DType.s8 and "weights" not in spec.zero_points
        if not self.is_integer:
            is_plain_float = not (weights.is_integer or build.problem.is_quantized("weights"))
            self.product = Product(DType.f32, weights if is_plain_float else DType.f32)
        elif plain_s8 and src == byte_dot_dtype(build.isa) and "src" not in spec.zero_points:
            self.product = Product(src, DType.s8)
        else:
            self.product = Product(DType.s16, DType.s8 if plain_s8 else DType.s16)
        self.microkernel = microkernel_for(build.isa, self.product)

    @property
    def largest_product(self) -> int:
        """The largest magnitude of (src - zero point) * (weights - zero point)."""
        build = self._build
        return math.prod(
            (255 if build[name].md.dtype == DType.u8 else 128)
            + (MAX_ZERO_POINT if name in build.spec.zero_points else 0)
            for name in ("src", "weights")
        )

    def check_zero_points(self) -> None:
        """Adds launches that refuse a call whose zero points are past `MAX_ZERO_POINT`."""
        build = self._build
        for field in (f"zero_points.{name}" for name in ("src", "weights")):
            md = build.problem.inputs.get(field)
            if self.is_integer and md and md.count and md.dtype == DType.s32:

                def explain(found: int, field: str = field) -> Unsupported:
                    return Unsupported(
                        f"{field} holds {found}, but 8-bit products are exact only for zero points "
                        f"within +-{MAX_ZERO_POINT}; reorder that tensor to f32 first",
                        field=field,
                    )

                build.add(
                    check_bounds(build.machine, build[field], MAX_ZERO_POINT, build.fault(explain))
                )

    def finish(self, of_src: Transform, of_weights: Transform, of_bias: Transform) -> Expr:
        """The expression from a sum to dst: the scales, the bias, and then the post-ops.

        Each transform lines up that argument's scales, or the bias, with the dims of dst.
        """
        chain, result = self._build.chain, INTEGER_RESULT if self.is_integer else RESULT
        for name, transform in (("src", of_src), ("weights", of_weights)):
            if self.is_integer and (scale := chain.parameter("scales", name)):
                result *= scale.map_tensors(transform)
        if "bias" in self._build.tensors:
            result += chain.source("bias").map_tensors(self._build.unblocked).map_tensors(of_bias)
        return chain.finish(result).map_tensors(self._build.unblocked)

    def pack_weights(self, arrange: Transform, n_axis: int) -> tuple[Tensor, int]:
        """The packed weights, and the steps in a panel.

        `arrange` gives them the dims [batches..., N, taps..., K]. The result has just the batches
        and N, with the strides that the gemm kernel wants.
        """
        build, k_per_step = self._build, self.product.k_per_step
        expr = self.weights.map_tensors(build.unblocked).map_tensors(arrange)
        dims = expr.tensors[0].md.dims
        packed = build.packed(expr, self.microkernel.packed_layout(dims, n_axis))
        steps = math.prod(dims[n_axis + 1 : -1]) * ceil_div(dims[-1], k_per_step)
        batch_strides = [packed.md.offset_along(dim, 1) for dim in range(n_axis)]
        padded = (*dims[:n_axis], packed.md.padded[n_axis])
        return packed.restrided(padded, (*batch_strides, steps * k_per_step)), steps

    def _minus_zero_point(self, name: str) -> Expr:
        x, zero_point = load(self._build[name]), self._build.chain.parameter("zero_points", name)
        return x - zero_point if zero_point else x
