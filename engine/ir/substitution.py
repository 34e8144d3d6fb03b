"""Puts numbers in the place of a problem's traced sizes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from primd.engine.ir.problem import Problem
from primd.engine.ir.tracing import Sizing, Traced
from primd.engine.layout.memory import Memory


def traced_in(found: object) -> Iterator[Traced]:
    """The traced sizes in a problem, a spec, a descriptor or a tuple."""
    if isinstance(found, Traced):
        yield found
    elif isinstance(found, Memory):
        yield from traced_in((found.dims, found.layout, found.parent, found.origin, found.offset))
    elif isinstance(found, Problem):
        yield from traced_in((found.spec, *found.inputs.values(), *found.outputs.values()))
    elif isinstance(found, BaseModel):
        yield from traced_in(tuple(vars(found).values()))
    elif isinstance(found, tuple):
        for part in found:
            if type(part) is not int:
                yield from traced_in(part)


def is_traced(found: object) -> bool:
    return next(traced_in(found), None) is not None


class Substitution:
    def __init__(self, sizing: Sizing) -> None:
        self.size = sizing
        self._mds: dict[int, Memory] = {}  # by identity, which is far quicker than by hash

    def memory(self, md: Memory) -> Memory:
        if (sized := self._mds.get(id(md))) is None:
            size, layout = self.size, md.layout
            dims, parent = tuple(map(size, md.dims)), tuple(map(size, md.parent))
            layout = tuple(map(size, layout)) if isinstance(layout, tuple) else layout
            sized = Memory(
                dims, md.dtype, layout, parent, tuple(map(size, md.origin)), size(md.offset)
            )
            self._mds[id(md)] = sized
        return sized

    def problem(self, problem: Problem[Any], *, options_too: bool = False) -> Problem[Any]:
        return replace(
            problem,
            spec=self._options(problem.spec) if options_too else problem.spec,
            inputs={name: self.memory(md) for name, md in problem.inputs.items()},
            outputs={name: self.memory(md) for name, md in problem.outputs.items()},
        )

    def _options(self, found: Any) -> Any:
        if isinstance(found, BaseModel):
            fields = vars(found).items()
            return found.model_copy(update={name: self._options(x) for name, x in fields})
        return tuple(map(self._options, found)) if isinstance(found, tuple) else self.size(found)
