"""What a created primitive runs, and what that costs."""

from primd.engine.cpu.jit.compiler import assembly
from primd.engine.cpu.microkernels.registry import microkernels_of
from primd.engine.primitive import Primitive


def decisions(primitive: Primitive) -> list[dict[str, str]]:
    """The dispatch lines, as fields."""
    rows = (line.split(",") for line in primitive.lines.dispatch)
    return [{"kind": row[4], "impl": row[7], "reason": row[-1]} for row in rows]


def bytes_touched(primitive: Primitive) -> int:
    """If each element of each argument moves once."""
    mds = (*primitive.problem.inputs.values(), *primitive.problem.outputs.values())
    return sum(min((md.count * md.dtype.bits + 7) // 8, md.nbytes) for md in mds)


def listings(primitive: Primitive) -> dict[str, str]:
    """The assembly of each kernel, by name. A gemm kernel's microkernels come with it."""
    kernels = dict.fromkeys(primitive.program.kernels)
    found = {kernel.name: assembly(kernel.source()) for kernel in kernels}
    for inner in dict.fromkeys(microkernels_of(primitive.program.constants)):
        found[inner.name] = assembly(inner.source(next(iter(kernels)).isa))
    return found
