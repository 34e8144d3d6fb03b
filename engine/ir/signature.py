"""Collects a primitive's arguments while its shape rules run, and checks what all kinds share."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from primd.engine.cancellation import checkpoint
from primd.engine.ir import quantization
from primd.engine.ir.problem import ADDEND, Problem, Step, wire_name
from primd.engine.layout import broadcast
from primd.engine.layout.descriptors import dims_of_payload, resolve
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.limits import Limits
from primd.schemas.base import MAX_RANK, suggestion
from primd.schemas.descriptor import Descriptor
from primd.schemas.errors import InvalidArgument, Refusal, Unsupported, brief
from primd.schemas.ops.base import Spec
from primd.schemas.post_ops import AnyPostOp, BinaryPostOp, EltwisePostOp, PreluPostOp, SumPostOp
from primd.schemas.quantization import Quantization

S = TypeVar("S", bound=Spec)


class Signature:
    """`known` describes the tensors that were sent or bound. They fill in what a spec omits."""

    def __init__(self, known: Mapping[str, Memory], limits: Limits) -> None:
        self.known, self.limits = known, limits
        self.inputs: dict[str, Memory] = {}
        self.outputs: dict[str, Memory] = {}
        self.steps: list[Step] = []
        self._fields: dict[str, str] = {}  # argument -> the spec's field that describes it
        self._broadcasts: dict[str, str] = {}
        self._quantizable: list[str] = []
        self._ranks: dict[str, int] = {}  # of aligned inputs, as the spec gave them

    def has(self, name: str, md: Descriptor | None) -> bool:
        return md is not None or name in self.known

    def source(self, name: str, md: Descriptor | None, field: str | None = None) -> Memory:
        """An input that the primitive itself computes on, and that may be quantized."""
        self._quantizable.append(name)
        return self.operand(name, md, field)

    def sources(self, mds: Sequence[Descriptor]) -> list[Memory]:
        """`srcs`, or else the known tensors that are named src.0, src.1 and so on."""
        count = len(mds) or max(sum(name.startswith("src.") for name in self.known), 1)
        return [self.source(f"src.{i}", mds[i] if mds else None, f"srcs.{i}") for i in range(count)]

    def indices(self, name: str, md: Descriptor | None) -> Memory:
        memory = self.operand(name, md)
        is_named = md is not None and md.dtype
        if memory.dtype == DType.boolean or (is_named and not memory.dtype.is_integer):
            message = f"{name} are {memory.dtype}; make them s32 or s64"
            raise InvalidArgument(message, field=f"{name}.dtype")
        if not memory.dtype.is_integer:
            self.inputs[name] = replace(memory, dtype=DType.s32)
        return self.inputs[name]

    def bias(self, md: Descriptor | None, channels: int) -> None:
        if self.has("bias", md) and (dims := self.source("bias", md).dims) != (channels,):
            message = f"bias has dims {list(dims)}; give [{channels}], one for each output channel"
            raise InvalidArgument(message, field="bias")

    def fixed(
        self, name: str, dims: Dims, dtype: DType = DType.f32, *, output: bool = False
    ) -> None:
        """A dense argument, which has no descriptor in the spec."""
        (self.outputs if output else self.inputs)[name] = Memory.dense(dims, dtype)

    def operand(self, name: str, md: Descriptor | None, field: str | None = None) -> Memory:
        """Any input with a descriptor. `field` is where the spec has that, if not at `name`."""
        field = self._fields[name] = field or name
        known = self.known.get(name)
        if md is not None and md.dims is not None:
            with _blaming(field):
                memory = resolve(md, md.dims, known.dtype if known else DType.f32)
        elif known is None:
            unread = self.known.keys() - self.inputs.keys()
            advice = "give its dims, or send or bind the tensor"
            for close in difflib.get_close_matches(name, unread, n=1, cutoff=0.85):
                advice += f"; if {brief(close)} is meant for it, rename that"
            raise InvalidArgument(
                f"{field} has no dims and there is no tensor {name!r} to take them from; {advice}",
                field=field,
            )
        elif known.rank > MAX_RANK:
            message = f"{name} has {known.rank} dims; reshape it to {MAX_RANK} or fewer"
            raise InvalidArgument(message, field=field)
        elif md is None:
            memory = known
        elif md.dtype and DType(md.dtype).bits == 4 != known.dtype.bits:
            message = f"the bytes of {name} do not tell the dims of its {md.dtype}; give them"
            raise InvalidArgument(message, field=f"{field}.dims")
        else:
            with _blaming(field):
                memory = resolve(md, dims_of_payload(md, known.shape), known.dtype)
        self.inputs[name] = memory
        return memory

    def align(self, name: str, rank: int) -> Memory:
        """Gives an input leading dims of size 1, up to `rank`."""
        self._ranks.setdefault(name, self.inputs[name].rank)
        self.inputs[name] = self.inputs[name].with_rank(rank)
        return self.inputs[name]

    def broadcast(self, name: str, dims: Dims, target: str = "dst") -> Memory:
        """Aligns the input `name` to the right of `dims`, to which it must broadcast."""
        given, field = self.inputs[name], self._fields[name]
        memory = self.align(name, len(dims))
        if memory.rank > len(dims) or any(
            n not in (1, full) for n, full in zip(memory.dims, dims, strict=True)
        ):
            raise InvalidArgument(
                f"{field} {list(given.dims)} does not broadcast to {target} {list(dims)}; aligned "
                "on the right, each of its dims must be the same or 1",
                field=field,
            )
        self._broadcasts[name] = broadcast.strategy(memory.dims, dims)
        return memory

    def slopes(self, name: str, dims: Dims) -> Memory:
        """`broadcast`, for prelu's weights, which frameworks align in two different ways."""
        given = self.inputs[name]
        if len(dims) > 2 and given.rank == 1 and given.count > 1:
            channels = [1, given.count, *[1] * (len(dims) - 2)]
            last = [*[1] * (len(dims) - 1), given.count]
            raise InvalidArgument(
                f"prelu weights {list(given.dims)} are ambiguous on dst {list(dims)}; "
                f"give {channels} for channels or {last} for the last axis",
                field=self._fields[name],
            )
        return self.broadcast(name, dims)

    def result(
        self, name: str, md: Descriptor | None, dims: Dims, dtype: DType, field: str | None = None
    ) -> Memory:
        field = self._fields[name] = field or name
        with _blaming(field):
            memory = resolve(md or Descriptor(), dims, dtype)
        if memory.dims != dims:
            raise InvalidArgument(
                f"{field} has dims {list(memory.dims)} but the result is {list(dims)}; dims are "
                "logical whatever the tag, and may be left out",
                field=f"{field}.view.dims" if memory.is_view else f"{field}.dims",
            )
        checkpoint()
        if memory.overlaps_itself():
            raise InvalidArgument(
                f"{field} with dims {list(dims)} and strides {list(memory.strides)} overlaps "
                "itself; let each stride clear the extent of the smaller ones",
                field=f"{field}.strides",
            )
        self._quantizable.append(name)
        self.outputs[name] = memory
        return memory

    def dense_result(self, dims: Dims, dtype: DType) -> None:
        """A dst that has no descriptor in the spec."""
        self.outputs["dst"] = resolve(Descriptor(), dims, dtype)

    def problem(self, spec: S) -> Problem[S]:
        """Adds the arguments of post-ops and quantization, and fixes the canonical spelling."""
        if spec.post_ops and "dst" not in self.outputs:
            message = f"{spec.kind} has no single dst for post-ops to act on; remove them"
            raise Unsupported(message, field="post_ops")
        spec = spec.model_copy(
            update={
                "post_ops": tuple(self._post_op(i, op) for i, op in enumerate(spec.post_ops)),
                "scales": self._quantization("scales", spec.scales),
                "zero_points": self._quantization("zero_points", spec.zero_points),
            }
        )
        self._check_wide_dtypes(spec)
        self._check_narrow_dtypes(spec)
        quantization.check_computed_scales(spec, self.outputs)
        bindable = dict.fromkeys(map(wire_name, self.inputs))
        for name in spec.constants:
            if name not in bindable:
                raise InvalidArgument(
                    f"constants binds {brief(name)}, which is not an input; "
                    f"{suggestion(name, bindable)}",
                    field=f"constants.{name}",
                )
        return Problem(
            spec,
            self.inputs,
            self.outputs,
            self._fields,
            self._broadcasts,
            steps=self.steps,
        )

    def _check_wide_dtypes(self, spec: Spec) -> None:
        """Refuses f64, s64 and bool, but any kind may have the last two in its epilogue."""
        if spec.takes_wide_dtypes:
            return
        is_f64 = spec.follows_f64_src and self.inputs["src"].dtype == DType.f64
        for name, md in (*self.inputs.items(), *self.outputs.items()):
            is_in_epilogue = name.startswith(("post_op.", "dst")) or name in ("mask", "lengths")
            if md.dtype.is_wide and not (is_f64 if md.dtype == DType.f64 else is_in_epilogue):
                may_follow = md.dtype == DType.f64 and spec.follows_f64_src
                advice = "make src f64 too, or use" if may_follow else "use"
                raise Unsupported(
                    f"this {spec.kind} takes no {md.dtype} {name}; "
                    f"{advice} a reorder to or from f32",
                    field=self._fields.get(name, name),
                )

    def _check_narrow_dtypes(self, spec: Spec) -> None:
        for name, field in self._fields.items():
            dtype = (self.outputs.get(name) or self.inputs[name]).dtype
            takes_it = spec.takes_narrow_dtypes and name in ("src", "weights", "dst")
            is_product = dtype == DType.e8m0 and "weights" in self.inputs
            if dtype.is_sent_as_bytes and (is_product or not takes_it):
                raise Unsupported(
                    f"this {spec.kind} takes no {dtype} {name}; use a reorder to or from f32",
                    field=field,
                )

    def _post_op(self, index: int, op: AnyPostOp) -> AnyPostOp:
        if isinstance(op, EltwisePostOp):
            return op.canonical()
        dst = self.outputs["dst"]
        name, field = f"post_op.{index}", f"post_ops.{index}"
        if isinstance(op, SumPostOp):
            read_as = DType(op.dtype or dst.dtype)
            is_coded = read_as.is_sent_as_bytes or dst.dtype.is_sent_as_bytes
            if read_as.size != dst.dtype.size or (is_coded and read_as != dst.dtype):
                raise InvalidArgument(
                    f"a sum cannot read dst's {dst.dtype} as {op.dtype}; use a dtype of its size",
                    field=f"{field}.dtype",
                )
            self.inputs[ADDEND] = dst
            return op.model_copy(update={"dtype": None}) if op.dtype == dst.dtype else op
        role, md = ("src1", op.src1) if isinstance(op, BinaryPostOp) else ("weights", op.weights)
        if op.mask is not None:
            dims = broadcast.dims_of_mask(op.mask, dst.dims, f"{field}.mask")
            md = Descriptor(dims=dims, dtype=op.dtype)
        elif op.dtype is not None:
            md = Descriptor(dtype=op.dtype)
        self.operand(f"{name}.{role}", md, f"{field}.{role}")
        align = self.slopes if isinstance(op, PreluPostOp) else self.broadcast
        align(f"{name}.{role}", dst.dims)
        if isinstance(op, BinaryPostOp) and op.alg == "select":
            self.operand(f"{name}.src2", op.src2, f"{field}.src2")
            self.broadcast(f"{name}.src2", dst.dims)
        return op.model_copy(update={"mask": None, "dtype": None})

    def _quantization(
        self, field: str, entries: dict[str, Quantization]
    ) -> dict[str, Quantization]:
        canonical = {}
        for name, entry in sorted(entries.items()):
            argument = f"{field}.{name}"
            if name not in self._quantizable:
                raise InvalidArgument(
                    f"{field} names {brief(name)}, which cannot be quantized here; "
                    f"{suggestion(name, self._quantizable)}",
                    field=argument,
                )
            memory = self.outputs.get(name) or self.inputs[name]
            rank = self._ranks.get(name, memory.rank)
            canonical[name], md = quantization.checked(
                argument, entry, memory, rank, self.known.get(argument)
            )
            self.fixed(argument, md.dims, md.dtype, output=entry.mode != "given")
        return canonical


def checked_axis(axis: int, rank: int, field: str = "axis") -> int:
    if not -rank <= axis < rank:
        message = f"axis {axis} is outside a tensor of {rank} dims; use {-rank} to {rank - 1}"
        raise InvalidArgument(message, field=field)
    return axis % rank


@contextmanager
def _blaming(field: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise refusal.within(field, field) from None
