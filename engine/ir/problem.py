"""A problem: a spec with every descriptor resolved and every spelling made canonical."""

import hashlib
import json
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from primd.engine.ir.dims import Dim, is_named
from primd.engine.ir.quantization import group_sizes
from primd.engine.layout.broadcast import axes_of_mask, dims_of_mask
from primd.engine.layout.cached import cached_property
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.schemas.algorithms import BITWISE_ALGS, DIVISIONS
from primd.schemas.base import suggestion
from primd.schemas.dims import spelled
from primd.schemas.ops.base import Spec

S_co = TypeVar("S_co", bound=Spec, covariant=True)

# A sum post-op reads what the caller sends as `dst`, which is not the buffer being written.
ADDEND = "dst.in"
DIFF = "diff_"  # before an argument's name, its gradient
NEXT = "next:"  # before a state's name, the buffer that will take its place


def wire_name(name: str) -> str:
    return "dst" if name == ADDEND else name


def id_of(document: Mapping[str, Any]) -> str:
    text = json.dumps(document, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class _Hashed(tuple[object, ...]):
    """A tuple that is hashed once, since a model looks up the same few at every layer."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


class Step(NamedTuple):
    """A step of a graph, as it was written. Equal steps share their problem."""

    problem: "Problem[Any]"
    args: Mapping[str, str]  # argument -> the name of its value
    origin: str = ""  # what an importer made it from, such as "node '/fc' (Gemm)"


@dataclass(frozen=True)
class Problem(Generic[S_co]):
    spec: S_co  # for its options; its descriptors may be partial, so read those below
    inputs: Mapping[str, Memory]  # constants included
    outputs: Mapping[str, Memory]
    fields: Mapping[str, str] = field(default_factory=dict)  # argument -> where its md is spelled
    broadcasts: Mapping[str, str] = field(default_factory=dict)  # argument -> "per_oc" or such
    # Fusion may give a post-op an earlier result as an operand: "post_op.1.src1" -> 0 reads the
    # primitive's own, and n that of the first n post-ops. No spec can say this.
    reused_results: Mapping[str, int] = field(default_factory=dict)
    steps: Sequence[Step] = ()  # of a graph, or of a backward pass
    forward: "Problem[S_co] | None" = None  # of a primitive's backward pass
    unneeded: Collection[str] = ()  # inputs of a backward pass that a call may leave out
    alternatives: Sequence[str] = ()  # the problems in its benchdnn string; this is the first
    assumed: Sequence[str] = ()  # what its benchdnn string left open, or said to no effect

    @cached_property
    def document(self) -> Mapping[str, Any]:
        """The canonical spec, as JSON."""
        document, described = self.spec.document(), self.forward or self
        for name, place in described.fields.items():
            *path, last = place.split(".")
            if last.isdigit():  # one of a list, such as srcs
                listed = document.setdefault(path[0], [])
                listed[int(last) : int(last) + 1] = [described[name].to_json()]
            else:
                owner = document["post_ops"][int(path[1])] if path else document
                owner[last] = described[name].to_json()
        return document

    @cached_property
    def id(self) -> str:
        return id_of(self.document)

    @cached_property
    def structure(self) -> Hashable:
        """Equal for problems that can share a plan. It is far cheaper than an id."""
        options = (tuple(x.items()) if type(x) is dict else x for x in vars(self.spec).values())
        arguments = (*self.inputs.items(), *self.outputs.items(), *self.reused_results.items())
        return _Hashed((*options, *arguments))

    @cached_property
    def dim_names(self) -> tuple[str, ...]:
        """The named dims of a graph that have no sizes yet, such as "batch"."""
        dims = (n for md in self._declared(self.inputs).values() for n in md.dims)
        return tuple({str(n): None for n in dims if isinstance(n, Dim)})

    @cached_property
    def named_shapes(self) -> dict[str, tuple[int | str, ...]]:
        """The wire shape of each input that has a named dim."""
        mds = self._declared(self.free_inputs).items()
        return {name: tuple(map(spelled, md.shape)) for name, md in mds if is_named(md.dims)}

    def _declared(self, inputs: Mapping[str, Memory]) -> Mapping[str, Memory]:
        """`inputs` without the gradients of a graph's outputs, whose dims are inferred."""
        if not self.spec.gradients:
            return inputs
        derived = {DIFF + name for name in self.outputs}
        return {name: md for name, md in inputs.items() if name not in derived}

    def __getitem__(self, name: str) -> Memory:
        return self.outputs[name] if name in self.outputs else self.inputs[name]

    @cached_property
    def free_inputs(self) -> dict[str, Memory]:
        """The inputs that each execution must supply."""
        given = {*self.bound_inputs, *self.state, *self.unneeded}
        return {name: md for name, md in self.inputs.items() if name not in given}

    @property
    def bound_inputs(self) -> dict[str, Memory]:
        bound = self.spec.constants
        return {name: md for name, md in self.inputs.items() if wire_name(name) in bound}

    @cached_property
    def state(self) -> dict[str, Memory]:
        """The inputs of a graph that stay on the server from one call of a sequence to the next."""
        return {name: self.inputs[name] for name in getattr(self.spec, "state", ())}

    @property
    def parts(self) -> list["Problem[Any]"]:
        """Its steps, or else the problem itself."""
        return [step.problem for step in self.steps] or [self]

    @property
    def sources(self) -> list[str]:
        """The arguments of a concat or a sum: "src.0", "src.1" and so on."""
        return [name for name in self.inputs if name.startswith("src.")]

    @cached_property
    def dtypes(self) -> set[DType]:
        return {md.dtype for md in (*self.inputs.values(), *self.outputs.values())}

    @property
    def floats(self) -> DType:
        """The type of its float arithmetic."""
        return DType.f64 if DType.f64 in self.dtypes else DType.f32

    @cached_property
    def is_wide(self) -> bool:
        """Whether it computes its integers in s64, and if it has an f64, its floats in that."""
        algs = (getattr(x, "alg", "") for x in (self.spec, *self.spec.post_ops))
        has_64_bits = DType.f64 in self.dtypes or DType.s64 in self.dtypes
        return has_64_bits or any(alg in BITWISE_ALGS or alg in DIVISIONS for alg in algs)

    def hint_for(self, name: str, arguments: Iterable[str]) -> str:
        """What to do about a `name` that is none of its `arguments`."""
        if getattr(self.spec, flag := f"use_{name}", None) is False and name != "dst":
            return f"set {flag} to true"
        return suggestion(name, arguments)

    def is_quantized(self, name: str) -> bool:
        return name in self.spec.scales or name in self.spec.zero_points

    def mask(self, field: str, name: str) -> int:
        """The dims of an argument along which its "scales" or "zero_points" vary, if any."""
        entry = getattr(self.spec, field).get(name)
        return int(entry.mask) if entry else 0

    def groups(self, field: str, name: str) -> Dims:
        """For each dim of an argument, how many indices share a scale, or a zero point."""
        entry, rank = getattr(self.spec, field).get(name), self[name].rank
        return group_sizes(entry, rank) if entry else (1,) * rank

    def group_counts(self, field: str, name: str) -> Dims:
        """The dims of an argument's "scales" or "zero_points", which are sent flat."""
        dims = dims_of_mask(self.mask(field, name), self[name].dims, field)
        return tuple(n // size for n, size in zip(dims, self.groups(field, name), strict=True))

    def varies_along(self, field: str, name: str, axis: int) -> bool:
        """Whether an argument has other "scales" or "zero_points" at each index of `axis`."""
        return axis in axes_of_mask(self.mask(field, name))
