"""Reads a graph's steps one at a time: checks each, and gives its results their descriptors."""

import math
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from primd.engine.ir.dims import is_named
from primd.engine.ir.problem import ADDEND, DIFF, Problem, Step
from primd.engine.ir.signature import Signature
from primd.engine.layout.cached import cached_property
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.limits import Limits
from primd.engine.ops import STEP_KINDS
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, Refusal, Unsupported, brief
from primd.schemas.ops import parse_step
from primd.schemas.ops.base import Spec
from primd.schemas.ops.views import ViewSpec

Json = Mapping[str, Any]
_WRITTEN = re.compile(r"dst(\.\d+|_\w+)?|mean|variance|scales\.dst|diff_src\.\d+")
_SOURCE = re.compile(r"src\.?\d*")


@dataclass(frozen=True)
class _Checked:
    """What equal steps share."""

    given: Spec
    problem: Problem[Spec]
    results: Mapping[str, Memory]  # the problem's outputs, with a rank of 0 restored
    reads_rank_0: bool

    @cached_property
    def document(self) -> Json:
        """Descriptors are filled in, unless they would fix a named dim or hide a rank of 0."""
        mds = (*self.problem.inputs.values(), *self.problem.outputs.values())
        if isinstance(self.given, ViewSpec):
            return self.problem.spec.document()
        if self.reads_rank_0 or any(is_named(md.parent + md.dims) for md in mds):
            return self.given.document()
        return self.problem.document


class StepReader:
    def __init__(self, values: dict[str, Memory], sizes: Mapping[str, int], limits: Limits) -> None:
        """`values` has the inputs and constants, and gains each result. `sizes` is by dim name."""
        self.values, self._sizes, self._limits = values, sizes, limits
        self.steps: list[Step] = []
        self._checked_steps: list[_Checked] = []
        self._by_content: dict[Hashable, _Checked] = {}

    def add(self, index: int, step: Json) -> None:
        """A refusal names the step by its `index`."""
        try:
            self.append(step)
        except Refusal as refusal:
            kind = step.get("kind")
            place = f"step {index} ({kind if kind in list(STEP_KINDS) else '?'})"
            raise refusal.within(f"steps.{index}", place) from None

    def append(self, step: Json, origin: str = "") -> None:
        """As `add`, but the caller must say which step a refusal is about."""
        checked, names = self._checked(step), step["args"]
        results = {}
        for argument, md in checked.results.items():
            if (name := names.get(argument)) in self.values or name in results:
                message = f"{brief(name)} is assigned again; use a new name"
                raise InvalidArgument(message, field=f"args.{argument}")
            if name is not None:
                results[name] = md
        self.values.update(results)
        self.steps.append(Step(checked.problem, names, origin))
        self._checked_steps.append(checked)

    def documents(self) -> tuple[Json, ...]:
        """The steps in their canonical spelling."""
        pairs = zip(self._checked_steps, self.steps, strict=True)
        return tuple({**checked.document, "args": step.args} for checked, step in pairs)

    def _checked(self, step: Json) -> _Checked:
        """The layers of a model repeat, so equal steps on equal descriptors are checked once."""
        names = step.get("args")
        if not isinstance(names, dict) or not all(isinstance(n, str) and n for n in names.values()):
            message = 'args must name a value for each argument, as in {"src": "x", "dst": "y"}'
            raise InvalidArgument(message, field="args")
        options = {field: value for field, value in step.items() if field != "args"}
        content = (repr(options), *names, *map(self.values.get, names.values()))
        if (checked := self._by_content.get(content)) is None:
            checked = self._by_content[content] = self._check(options, names)
        return checked

    def _check(self, options: dict[str, Any], names: Mapping[str, str]) -> _Checked:
        if options.get("kind") == "graph" or options.get("constants"):
            message = "a step cannot be a graph or bind constants; put those in the graph itself"
            raise Unsupported(message, field="constants" if options.get("constants") else "kind")
        spec = parse_step(options, self._sizes)
        if spec.gradients:
            message = "a step cannot have gradients; list them on the graph, or add a gradient step"
            raise Unsupported(message, field="gradients")
        for argument, name in names.items():
            if name not in self.values and not _WRITTEN.fullmatch(argument):
                raise self._undefined(argument, name)
        known = {a: self.values[name] for a, name in names.items() if name in self.values}
        scalars = {a for a, md in known.items() if md.rank == 0 and not isinstance(spec, ViewSpec)}
        signature = Signature(known | {a: known[a].with_rank(1) for a in scalars}, self._limits)
        problem = signature.problem(STEP_KINDS[spec.kind].infer(spec, signature))
        self._check_arguments(problem, names)
        results = dict(problem.outputs)
        if scalars and "dst" in results:
            results["dst"] = _without_added_dim(problem, scalars)
        results |= {DIFF + x: known[x] for x in scalars if DIFF + x in results}
        return _Checked(spec, problem, results, bool(scalars))

    def _check_arguments(self, problem: Problem[Any], names: Mapping[str, str]) -> None:
        inputs = dict(problem.inputs)
        if ADDEND in names and "dst" in problem.fields:  # without a sum, it fills dst's gaps
            inputs[ADDEND] = problem["dst"]
        for argument in (*inputs, *names):
            name, field = names.get(argument), f"args.{argument}"
            if name is None:
                message = f"the input {argument} has no value; name one in args"
                raise InvalidArgument(message, field=field)
            if argument in inputs:
                if name not in self.values:
                    raise self._undefined(argument, name)
                _check_read(argument, inputs[argument], name, self.values[name])
            elif argument not in problem.outputs:
                hint = problem.hint_for(argument, (*inputs, *problem.outputs))
                message = f"there is no argument {brief(argument)}; {hint}"
                raise InvalidArgument(message, field=field)

    def _undefined(self, argument: str, name: str) -> InvalidArgument:
        hint = suggestion(name, self.values)
        message = f"{brief(name)} is no input, constant or earlier result; {hint}"
        return InvalidArgument(message, field=f"args.{argument}")


def _without_added_dim(problem: Problem[Any], scalars: set[str]) -> Memory:
    """A primitive sees a value of rank 0 as [1]. Its result loses that dim again, as in NumPy."""
    spec, dst = problem.spec, problem["dst"]
    given_dims = (getattr(getattr(spec, name, None), "dims", None) for name in ("dst", *scalars))
    if any(given_dims) or dst != Memory.dense(dst.dims, dst.dtype):
        return dst
    if spec.kind == "gather" and "indices" in scalars:
        return Memory.dense(dst.dims[: spec.axis] + dst.dims[spec.axis + 1 :], dst.dtype)
    sources = set(filter(_SOURCE.fullmatch, problem.inputs))
    keeps_dims = spec.kind not in ("concat", "gather") and dst.dims == (1,)
    return Memory.dense((), dst.dtype) if keeps_dims and sources <= scalars else dst


def _check_read(argument: str, md: Memory, name: str, value: Memory) -> None:
    have, need = math.prod(value.shape), math.prod(md.shape)
    counts = f"{need} elements of {md.dtype} but {brief(name)} has {have} of {value.dtype}"
    reads_bytes = md.dtype.is_sent_as_bytes and value.dtype == DType.u8
    need = md.nbytes if reads_bytes else need
    is_alike = md.dtype == value.dtype or reads_bytes
    if not is_alike or have < need or (have > need and isinstance(md.layout, Tag)):
        raise InvalidArgument(
            f"{argument} reads {counts}; change the descriptor, use a view for a part, or add a "
            "reorder",
            field=f"args.{argument}",
        )
