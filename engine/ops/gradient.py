"""The step `gradient`. It has no plan: `engine/gradients` puts a backward pass in its place."""

from primd.engine.ir.backward import require_differentiable
from primd.engine.ir.dims import differ
from primd.engine.ir.problem import DIFF
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary
from primd.engine.ops.kind import Kind
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.gradient import GradientSpec


def infer(spec: GradientSpec, args: Signature) -> GradientSpec:
    output = args.operand("output", spec.output)
    require_differentiable("output", output, "args.output")
    if args.has("diff_output", spec.diff_output):
        dims = args.operand("diff_output", spec.diff_output).dims
        if len(dims) != output.rank or any(map(differ, dims, output.dims)):
            message = f"diff_output has dims {list(dims)}; give output's {list(output.dims)}"
            raise InvalidArgument(message, field="args.diff_output")
    elif output.count != 1:
        raise InvalidArgument(
            f"output has dims {list(output.dims)}; reduce it to one number, or add a diff_output",
            field="args.output",
        )
    for index, md in enumerate(args.sources(spec.srcs)):
        require_differentiable(f"src.{index}", md, f"args.src.{index}")
        args.outputs[f"{DIFF}src.{index}"] = md
    return spec


KIND = Kind(infer, {}, lambda *_: {}, lambda _: Summary(""))
