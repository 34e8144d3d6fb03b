"""Running sums and products. Each lane goes along a line of its own, in order."""

from dataclasses import dataclass

from primd.engine.cpu.injectors.access import spans
from primd.engine.cpu.injectors.injector import Epilogue, Injector
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F64, I64
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.space import Space

_TILE = 1 << 14  # elements
_STEPS_BETWEEN_CHECKS = 1 << 16


@dataclass(frozen=True)
class Scan:
    source: Injector
    fold: Fold
    epilogue: Epilogue
    in_integers: bool
    exclusive: bool

    def emit(self, k: KernelCode) -> None:
        element = I64 if self.in_integers else F64
        for span in spans(k, k.count("cols"), self.epilogue.lanes):
            total = k.variable(self.fold.start(k, element.times(span.lanes)))
            with k.loop(k.count("line")) as i:
                with k.when((i % _STEPS_BETWEEN_CHECKS).equals(0)):
                    k.leave_if_cancelled()
                rows, before = self.source.rows(k, "cols", {"line": i}), total.value
                x = self.source.evaluate(k, rows, span, element=element)
                total.value = after = self.fold.combine(before, x)
                write = self.epilogue.writer(k, "cols", {"line": i})
                write(span, before if self.exclusive else after)


def scan(
    machine: Machine,
    source: Expr,
    axis: int,
    fold: Fold,
    dst: Tensor,
    finish: Expr,
    exclusive: bool,
) -> Launch:
    """dst = finish(the fold of `source` up to each index along `axis`), in f64 or in s64."""
    tensors = {"dst": dst, **finish.named_tensors(), **source.named_tensors("s")}
    space = Space.of(dst.md.dims, tensors).with_innermost(axis, "dst")
    cols, line = range(len(space.extents) - 2, len(space.extents))
    epilogue = Epilogue.of(finish, space, cols, machine.isa)
    injector = Injector.of(source, space, cols, "s")
    length = space.extents[line]
    loops = [
        Loop(cols, even_step(space.extents[cols], _TILE // length, 16), "cols", epilogue.lanes),
        Loop(line, length, "line"),
    ]
    recipe = Scan(injector, fold, epilogue, finish.takes_integer_result, exclusive)
    params = {**source.named_scalars("s"), **finish.named_scalars()}
    return machine.launch(recipe, space, loops, params, space.count * (0.3 + 1 / epilogue.lanes))
