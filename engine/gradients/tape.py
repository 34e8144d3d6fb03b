"""A list of steps that grows, and values whose operators add to it."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.ir.problem import Problem, Step
from primd.engine.ir.signature import Signature
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.limits import Limits
from primd.engine.ops import STEP_KINDS
from primd.schemas.descriptor import Descriptor
from primd.schemas.ops import STEP_SPECS
from primd.schemas.ops.views import VIEW_SPECS


class Tape:
    """Options are not validated, since they may hold traced sizes. So lists must be tuples."""

    def __init__(self, names: Iterable[str], limits: Limits) -> None:
        """New values avoid `names`."""
        self.steps: list[Step] = []
        self.origin = ""  # of the steps to come
        self.floats = DType.f32  # the dtype of their results
        self.first_order_only: set[str] = set()  # see `Value.first_order_only`
        self._limits, self._count = limits, 0
        self._prefix = "%" + max((re.findall("^%*", name)[0] for name in names), default="")

    def new_name(self) -> str:
        self._count += 1
        self._limits.check("max_nodes", self._count, "values of a backward pass", "gradients")
        return f"{self._prefix}{self._count}"

    def add(self, problem: Problem[Any], inputs: Mapping[str, "Value"]) -> dict[str, "Value"]:
        checkpoint()
        results = {x: Value(self, self.new_name(), md) for x, md in problem.outputs.items()}
        names = {argument: x.name for argument, x in (*inputs.items(), *results.items())}
        self.steps.append(Step(problem, names, self.origin))
        return results

    def step(
        self,
        kind: str,
        inputs: Mapping[str, "Value"],
        *,
        dst: Memory | None = None,
        **options: Any,
    ) -> "Value":
        """Unless it is a view, its result is `dst`, or else floats laid out as an input."""
        if kind not in VIEW_SPECS:
            dtype = dst.dtype if dst else self.floats
            options["dst"] = Descriptor.model_construct(dims=dst and dst.dims, dtype=str(dtype))
        spec = STEP_SPECS[kind].model_construct(kind=kind, **options)
        args = Signature({name: x.md for name, x in inputs.items()}, self._limits)
        problem = args.problem(STEP_KINDS[kind].infer(spec, args))
        if kind in ("binary", "eltwise", "prelu", "reorder") and not dst:
            dims = problem["dst"].dims
            dst = next((self.like(x.md) for x in inputs.values() if x.dims == dims), None)
        return self.add(replace(problem, outputs={"dst": dst}) if dst else problem, inputs)["dst"]

    def like(self, md: Memory) -> Memory:
        """Dense floats, with the dims of `md` in the same order."""
        tag = md.layout if isinstance(md.layout, Tag) and not md.is_blocked else None
        return Memory.dense(md.dims, self.floats, tag)

    def iota(self, dims: Dims, axis: int = 0) -> "Value":
        return self.step("iota", {}, dst=Memory.dense(dims, DType.s32), axis=axis)

    def number(self, value: float) -> "Value":
        """It is folded into a constant when the graph is planned."""
        if self.floats == DType.f64 and isinstance(value, int):
            nearest = int(np.float32(value))  # all that an eltwise parameter holds of a count
            if nearest != value:
                return self.number(nearest) + (value - nearest)
        zero = self.step("iota", {}, dst=Memory.dense((1,), self.floats), axis=0)
        return zero.apply("clip", float(value), float(value)) if value else zero

    def zeros(self, dims: Dims) -> "Value":
        return self.number(0).broadcast_to(dims)

    def needed_for(self, names: Collection[str]) -> list[Step]:
        needed, steps = set(names), []
        for step in reversed(self.steps):
            if any(step.args.get(output) in needed for output in step.problem.outputs):
                needed.update(step.args.values())
                steps.append(step)
        return steps[::-1]


@dataclass(frozen=True, eq=False)
class Value:
    """A buffer, as one descriptor reads it."""

    tape: Tape
    name: str
    md: Memory

    @property
    def dims(self) -> Dims:
        return self.md.dims

    @property
    def rank(self) -> int:
        return self.md.rank

    def apply(self, alg: str, alpha: float | None = None, beta: float | None = None) -> "Value":
        return self.tape.step("eltwise", {"src": self}, alg=alg, alpha=alpha, beta=beta)

    def combine(self, alg: str, other: "Value | float") -> "Value":
        return self.tape.step("binary", {"src0": self, "src1": self._value(other)}, alg=alg)

    def __add__(self, other: "Value | float") -> "Value":
        return self.combine("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.combine("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self if other == 1 else self.combine("mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.combine("div", other)

    def __neg__(self) -> "Value":
        return self.apply("neg")

    def __matmul__(self, other: "Value") -> "Value":
        return self.tape.step("matmul", {"src": self, "weights": other})

    def where(self, condition: "Value", otherwise: "Value | float" = 0) -> "Value":
        inputs = {"src0": self, "src1": self._value(otherwise), "src2": condition}
        return self.tape.step("binary", inputs, alg="select")

    def first_order_only(self) -> "Value":
        """Bars a second gradient through a part of a rule whose slope is wrong at 0."""
        self.tape.first_order_only.add(self.name)
        return self

    def as_floats(self) -> "Value":
        """In the tape's dtype."""
        if self.md.dtype == self.tape.floats:
            return self
        return self.tape.step("reorder", {"src": self})

    def reduce(self, alg: str, axes: Iterable[int]) -> "Value":
        axes = tuple(axes)
        return self.tape.step("reduction", {"src": self}, alg=alg, axes=axes) if axes else self

    def summed_to(self, dims: Dims) -> "Value":
        """The gradient of an operand of `dims` that was broadcast."""
        ones = (1,) * (self.rank - len(dims))
        pairs = enumerate(zip(self.dims, ones + dims, strict=True))
        total = self.reduce("sum", (axis for axis, (n, kept) in pairs if kept == 1 and n != 1))
        return total.reshape(total.dims[len(ones) :]).broadcast_to(dims)

    def reshape(self, dims: Iterable[int]) -> "Value":
        return self._view("reshape", tuple(dims))

    def broadcast_to(self, dims: Dims) -> "Value":
        return self._view("broadcast", dims)

    def along(self, axis: int, rank: int) -> "Value":
        """All of its elements on one axis."""
        return self.reshape(math.prod(self.dims) if dim == axis else 1 for dim in range(rank))

    def transpose(self, axes: Sequence[int]) -> "Value":
        if all(a < b for a, b in itertools.pairwise(axes)):
            return self
        return self.tape.step("transpose", {"src": self}, axes=tuple(axes))

    def untranspose(self, axes: Sequence[int]) -> "Value":
        """Undoes `transpose(axes)`."""
        return self.transpose(sorted(range(len(axes)), key=axes.__getitem__))

    @property
    def mT(self) -> "Value":
        return self.transpose([*range(self.rank - 2), self.rank - 1, self.rank - 2])

    def slice(self, axis: int, start: int, count: int) -> "Value":
        if count == self.dims[axis]:
            return self
        return self.tape.step("slice", {"src": self}, axis=axis, start=start, stop=start + count)

    def padded(self, axis: int, before: int, extent: int) -> "Value":
        """With zeros around it, up to `extent`."""
        if extent == self.dims[axis]:
            return self
        widths = {"padding_l": before, "padding_r": extent - before - self.dims[axis]}
        options = {x: tuple(n * (d == axis) for d in range(self.rank)) for x, n in widths.items()}
        return self.tape.step("pad", {"src": self}, dst=None, **options)

    def _view(self, kind: str, dims: Dims) -> "Value":
        return self if dims == self.dims else self.tape.step(kind, {"src": self}, dims=dims)

    def _value(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.tape.number(other)
