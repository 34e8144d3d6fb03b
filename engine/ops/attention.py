import math
from collections.abc import Callable, Mapping
from functools import partial

from primd.engine.cpu.kernels.attention.blocks import EmptyRows
from primd.engine.cpu.kernels.attention.launch import AXES, Attention
from primd.engine.cpu.kernels.bounds import check_bounds
from primd.engine.ir.dims import differ, is_named
from primd.engine.ir.expression import RESULT, Expr, apply, load, scalar
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary, format_dims, format_number
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array, Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined, Kind
from primd.engine.reference.attention import attention
from primd.engine.reference.estimate import Estimate
from primd.schemas.base import nearest_f32
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.attention import AttentionSpec

_FORMS = {"query": "[B, H, S, D]", "key": "[B, Hkv, T, D]", "value": "[B, Hkv, T, Dv]"}
_AXES = {
    "query": ("queries", "depth"),
    "key": ("keys", "depth"),
    "value": ("keys", "width"),
    "scores": ("queries", "keys"),
    "dst": ("queries", "width"),
}


class RewrittenAttention(AttentionSpec):
    """What the passes make of a graph's steps. No request can say this."""

    score_post_ops: int  # so many of the post-ops act on the scores, and the rest on dst
    empty_rows: EmptyRows
    # If unread queries were dropped, how many there were. It chooses the kernel, and so the bits.
    original_queries: int = 0


def infer(spec: AttentionSpec, args: Signature) -> AttentionSpec:
    query, key, value = (args.source(name, getattr(spec, name)).dims for name in _FORMS)
    _check_dims(query, key, value)
    if args.has("mask", spec.mask):
        dtype = args.operand("mask", spec.mask).dtype
        if dtype.is_integer and not keeps(dtype):
            message = f"mask is {dtype}; make it bool to keep keys, or a float to add to the scores"
            raise InvalidArgument(message, field="mask.dtype")
        args.broadcast("mask", (*query[:3], key[2]), "the scores")
    if args.has("lengths", spec.lengths):
        dims = args.indices("lengths", spec.lengths).dims
        if len(dims) != 1 or differ(dims[0], query[0]):
            message = f"lengths has dims {list(dims)}; give [{query[0]}], one for each of the batch"
            raise InvalidArgument(message, field="lengths.dims")
    dtype = args.inputs["query"].dtype.default_product_dtype
    args.result("dst", spec.dst, (*query[:3], value[3]), dtype)
    is_usual = (
        not is_named(query[3:]) and spec.scale is not None and spec.scale == _usual_scale(query[3])
    )
    return spec.model_copy(update={"scale": None}) if is_usual else spec


def _check_dims(query: Dims, key: Dims, value: Dims) -> None:
    for name, dims in zip(_FORMS, (query, key, value), strict=True):
        if len(dims) != 4:
            message = (
                f"{name} has dims {list(dims)}; give {_FORMS[name]}, with a tag for another order"
            )
            raise InvalidArgument(message, field=f"{name}.dims")
    if differ(key[0], query[0]) or differ(key[3], query[3]):
        forms = f"{_FORMS['key']} and {_FORMS['query']}"
        message = f"key {list(key)} does not suit query {list(query)}; they are {forms}"
        raise InvalidArgument(message, field="key.dims")
    if any(map(differ, value[:3], key[:3])):
        message = f"value {list(value)} does not suit key {list(key)}; only the last dim may differ"
        raise InvalidArgument(message, field="value.dims")
    if query[1] % key[1] if key[1] != 0 else query[1] != 0:
        message = f"query has {query[1]} heads, which is no multiple of the {key[1]} of key"
        raise InvalidArgument(message, field="key.dims")
    if query[3] == 0:
        raise InvalidArgument(
            "query's heads are empty; give them 1 element or more", field="query.dims"
        )


def keeps(mask: DType) -> bool:
    """Whether it is true to keep a key. A tensor of bool is u8 unless its descriptor says bool."""
    return mask in (DType.boolean, DType.u8)


def _usual_scale(depth: int) -> float:
    return nearest_f32(1 / math.sqrt(depth))


def scale_of(problem: Problem[AttentionSpec]) -> float:
    given = problem.spec.scale
    return _usual_scale(problem["query"].dims[3]) if given is None else given


def plan_few_queries(build: Builder[AttentionSpec]) -> None:
    original = build.spec.original_queries if isinstance(build.spec, RewrittenAttention) else 0
    if (original or build["query"].md.dims[2]) > build.isa.lanes // 2:
        raise Declined

    def add(launches: Attention) -> None:
        build.add(*launches.for_few_queries(build.temporary(Memory.dense(launches.partial_dims()))))

    _plan(build, add)


def plan_many_queries(build: Builder[AttentionSpec]) -> None:
    _plan(build, lambda launches: build.add(launches.for_many_queries()))


def _plan(build: Builder[AttentionSpec], add: Callable[[Attention], None]) -> None:
    spec, chain = build.spec, build.chain
    batch, heads, queries, depth = build["query"].md.dims
    _, key_heads, keys, width = build["value"].md.dims
    rewritten = spec if isinstance(spec, RewrittenAttention) else None
    score_post_ops = rewritten.score_post_ops if rewritten else 0
    finish = chain.finish(RESULT, first_post_op=score_post_ops)
    if not keys:
        if lengths := build.tensors.get("lengths"):
            given = build.packed(load(lengths), Memory.dense(lengths.md.dims, DType.s32))
            build.add(
                check_bounds(build.machine, given, 0, build.fault(partial(_bad_length, keys=0)))
            )
        build.stream(build["dst"], finish.with_result(scalar(0)))
        return

    def lined_up(tensor: Tensor, role: str) -> Tensor:
        """[B, H, rows, columns], with the kernels' axes."""
        tensor = build.unblocked(tensor).split_axis(1, key_heads)
        places = [0, 1, 2, *map(AXES.index, _AXES[role])]
        dims, strides = [1] * len(AXES), [0] * len(AXES)
        for place, n, stride in zip(places, tensor.md.dims, tensor.md.strides, strict=True):
            dims[place], strides[place] = n, stride
        return tensor.restrided(tuple(dims), tuple(strides))

    def expression(expr: Expr, role: str) -> Expr:
        return expr.map_tensors(lambda tensor: lined_up(tensor, role))

    query, key, value = (expression(chain.source(name), name) for name in _FORMS)
    scores = expression(_masked(build, chain.post_ops(RESULT, stop=score_post_ops)), "scores")
    finish, others = expression(finish, "dst"), _lengths(build, keys)
    with build.unblocked_output() as dst:
        add(
            Attention(
                build.machine,
                (batch, key_heads, heads // key_heads, 1, queries, keys, depth, width),
                *(query, key, value, scores, finish),
                {"dst": lined_up(dst, "dst"), **others},
                scale_of(build.problem),
                spec.causal,
                rewritten.empty_rows if rewritten else EmptyRows.zero,
            )
        )


def _masked(build: Builder[AttentionSpec], scores: Expr) -> Expr:
    if (mask := build.tensors.get("mask")) is None:
        return scores
    return (
        apply("select", scores, -math.inf, load(mask))
        if keeps(mask.md.dtype)
        else scores + load(mask)
    )


def _lengths(build: Builder[AttentionSpec], keys: int) -> dict[str, Tensor]:
    if "lengths" not in build.tensors:
        return {}
    fault = build.fault(partial(_bad_length, keys=keys))
    return {
        "lengths": build.unblocked(build["lengths"]).expanded(1, len(AXES) - 1),
        "fault": Tensor(fault, Memory.dense((1,) * len(AXES), DType.s64)),
    }


def _bad_length(found: int, keys: int) -> InvalidArgument:
    message = f"lengths holds {found}, but there are {keys} keys; use 0 to {keys}"
    return InvalidArgument(message, field="lengths")


def reference(problem: Problem[AttentionSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    keys = problem["key"].dims[2]
    for length in x.get("lengths", ()):
        if not 0 <= length <= keys:
            raise _bad_length(int(length), keys)
    mask = x.get("mask")
    mask = mask != 0 if mask is not None and keeps(problem["mask"].dtype) else mask
    sources = x["query"], x["key"], x["value"]
    return {
        "dst": attention(*sources, mask, x.get("lengths"), scale_of(problem), problem.spec.causal)
    }


def summarize(problem: Problem[AttentionSpec]) -> Summary:
    spec = problem.spec
    names = [name for name in (*_FORMS, "mask", "lengths") if name in problem.inputs]
    words = [f"causal:{spec.causal}"]
    words += [] if spec.scale is None else [f"scale:{format_number(spec.scale)}"]
    if isinstance(spec, RewrittenAttention):
        words.append(f"score_post_ops:{spec.score_post_ops}")
    shape = ":".join(format_dims(problem[name].dims) for name in names if name != "lengths")
    return Summary(shape, {name: name for name in (*names, "dst")}, " ".join(words))


def _intensity(problem: Problem[AttentionSpec]) -> float:
    _, _, keys, width = problem["value"].dims
    return 2 * keys * (problem["query"].dims[3] + width) / max(width, 1)


KIND = Kind(
    infer,
    {"jit_decode": plan_few_queries, "jit": plan_many_queries},
    reference,
    summarize,
    _intensity,
)
