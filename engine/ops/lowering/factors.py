"""src and weights as the A and B of a matrix product, and the dtypes they are multiplied in."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from primd.engine.cpu.kernels.bounds import check_bounds
from primd.engine.cpu.microkernels.products import Product, byte_dot_dtype
from primd.engine.ir.expression import INTEGER_RESULT, RESULT, Expr, apply, integer, load
from primd.engine.layout.broadcast import axes_of_mask
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.ops.builder import Builder
from primd.schemas.errors import Unsupported

Transform = Callable[[Tensor], Tensor]
# Up to here, a byte minus its zero point fits s16, and KC steps of their products fit s32.
MAX_ZERO_POINT = 1024
_BYTES = (DType.u8, DType.s8)


class Offset(NamedTuple):
    """What must still be taken from the values that a microkernel multiplies."""

    zero_point: Expr | None = None
    shift: int = 0  # that was added to give the bytes the sign that the CPU multiplies

    @property
    def total(self) -> Expr | None:
        if self.zero_point and self.shift:
            return self.zero_point + integer(self.shift)
        return integer(self.shift) if self.shift else self.zero_point

    def map_tensors(self, transform: Transform) -> "Offset":
        return Offset(self.zero_point and self.zero_point.map_tensors(transform), self.shift)


class Factors:
    """`src` and `weights` are expressions for the two factors. The axes given are those of K.

    8-bit factors stay integers, and their scales are applied to the sum. If a scale varies along K
    that is not possible, so both are dequantized to f32 first.

    `a` and `b` are the same factors as the gemm kernel takes them. Where the CPU has a byte dot
    product they stay bytes, and `compensation` corrects the sums for their offsets.
    """

    def __init__(
        self,
        build: Builder[Any],
        src_axes: Collection[int],
        weights_axes: Collection[int],
        has_taps: bool = False,
        may_compensate: bool = True,
    ) -> None:
        self._build = build
        src, weights, spec = build["src"].md.dtype, build["weights"].md.dtype, build.spec
        self._summed = {"src": set(src_axes), "weights": set(weights_axes)}
        scale_varies_along_sum = any(
            build.problem.varies_along("scales", name, axis)
            for name, axes in self._summed.items()
            for axis in axes
        )
        # 4-bit weights are not held as bytes.
        are_bytes = src in _BYTES and build.problem["weights"].dtype in _BYTES
        self.is_integer = are_bytes and not scale_varies_along_sum
        read = self._minus_zero_point if self.is_integer else build.chain.source
        self.src, self.weights = read("src"), read("weights")
        self.a, self.b, self.a_offset, self.b_offset = self.src, self.weights, Offset(), Offset()
        native = byte_dot_dtype(build.isa)
        if self.is_integer and build.planner.has_reduced_range(
            build.problem, build["weights"].buffer
        ):
            native = DType.u8
        is_native = (src, weights) == (native, DType.s8) and spec.zero_points.keys() <= {"dst"}
        if not self.is_integer:
            is_plain_float = not (weights.is_integer or build.problem.is_quantized("weights"))
            self.product = Product(DType.f32, weights if is_plain_float else DType.f32)
        elif native and (is_native or may_compensate) and self._zero_points_factor_out(has_taps):
            self.product = Product(native, DType.s8)
            self.a, self.a_offset = self._as_bytes("src", native)
            self.b, self.b_offset = self._as_bytes("weights", DType.s8)
        else:
            plain_s8 = weights == DType.s8 and "weights" not in spec.zero_points
            self.product = Product(DType.s16, DType.s8 if plain_s8 else DType.s16)

    @property
    def largest_product(self) -> int:
        """The largest magnitude of (src - zero point) * (weights - zero point)."""
        return math.prod(self._largest(name) for name in ("src", "weights"))

    @property
    def largest_gemm_term(self) -> int:
        """The same for what the gemm kernel adds up, before or after its compensation."""
        if self.product.a not in _BYTES:  # the zero points were subtracted first
            return self.largest_product
        return max(self._largest("src"), 255) * 128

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
                result *= scale.map_tensors(self._build.unblocked).map_tensors(transform)
        if "bias" in self._build.tensors:
            result += chain.source("bias").map_tensors(self._build.unblocked).map_tensors(of_bias)
        return chain.finish(result).map_tensors(self._build.unblocked)

    def _largest(self, name: str) -> int:
        has_zero_point = name in self._build.spec.zero_points
        return (
            255 if self._build[name].md.dtype == DType.u8 else 128
        ) + MAX_ZERO_POINT * has_zero_point

    def _minus_zero_point(self, name: str) -> Expr:
        x, zero_point = load(self._build[name]), self._build.chain.parameter("zero_points", name)
        return x - zero_point if zero_point else x

    def _as_bytes(self, name: str, dtype: DType) -> tuple[Expr, Offset]:
        x, zero_point = load(self._build[name]), self._build.chain.parameter("zero_points", name)
        if self._build[name].md.dtype == dtype:
            return x, Offset(zero_point)
        return apply(f"to_{dtype}", x), Offset(zero_point, 128 if dtype == DType.u8 else -128)

    def _zero_points_factor_out(self, has_taps: bool) -> bool:
        """Whether sums by row and by column can stand for them. If not, the factors are widened."""

        def varying_axes(name: str) -> set[int]:
            mask, dims = self._build.problem.mask("zero_points", name), self._build[name].md.dims
            return {axis for axis in axes_of_mask(mask) if dims[axis] > 1}

        src, weights = varying_axes("src"), varying_axes("weights")
        if weights & self._summed["weights"]:
            return False
        if has_taps:
            return src <= {1}
        return src <= self._summed["src"] or not src & self._summed["src"]
