from collections.abc import Mapping
from functools import partial, reduce

import numpy as np

from primd.engine.cpu.injectors.precision import integer_bound
from primd.engine.ir.expression import load
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary, format_dims, format_number
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference import formulas
from primd.engine.reference.estimate import Estimate, Integers, is_integer, of_sum
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.sum import SumSpec

_GROUP = 32  # terms added one after another; a longer sum adds up such groups, which rounds less


def infer(spec: SumSpec, args: Signature) -> SumSpec:
    sources = args.sources(spec.srcs)
    for index, md in enumerate(sources):
        if md.dims != sources[0].dims:
            raise InvalidArgument(
                f"srcs.{index} has dims {list(md.dims)} but srcs.0 has {list(sources[0].dims)}; "
                "a sum's sources are alike, so use binary add to broadcast",
                field=f"srcs.{index}",
            )
    if spec.coefficients is not None and len(spec.coefficients) != len(sources):
        raise InvalidArgument(
            f"there are {len(spec.coefficients)} coefficients for {len(sources)} sources; "
            "give one for each",
            field="coefficients",
        )
    args.result("dst", spec.dst, sources[0].dims, sources[0].dtype)
    all_ones = set(spec.coefficients or ()) <= {1}
    return spec.model_copy(update={"coefficients": None}) if all_ones else spec


def _terms(problem: Problem[SumSpec]) -> list[tuple[float, str]]:
    names = problem.sources
    return list(zip(problem.spec.coefficients or [1.0] * len(names), names, strict=True))


def plan(build: Builder[SumSpec]) -> None:
    terms, groups = _terms(build.problem), []
    for start in range(0, len(terms), _GROUP):
        (factor, name), *rest = terms[start : start + _GROUP]
        total = build.chain.source(name) if factor == 1 else build.chain.source(name) * factor
        for factor, name in rest:
            total = total.add_scaled(factor, build.chain.source(name))
        groups.append(total)
    total, *others = groups
    if not others:
        build.write(total)
        return
    # A launch for each group, because compile time grows faster than the operands of a kernel.
    dst, is_exact = build["dst"].md, all(integer_bound(group) is not None for group in groups)
    md = Memory.dense(dst.dims, DType.s64 if is_exact else build.problem.floats, Tag(dst.order))
    for group in others:
        build.stream(so_far := build.temporary(md), build.chain.at_precision(total))
        total = load(so_far) + group
    build.write(total)


def reference(problem: Problem[SumSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    terms = [float(np.float32(factor)) * x[name] for factor, name in _terms(problem)]
    if not problem.spec.coefficients and all(is_integer(problem, x) for x in problem.sources):
        return {"dst": reduce(partial(formulas.binary, "add"), map(Integers.saturated, terms))}
    return {"dst": of_sum(reduce(np.add, terms), reduce(np.add, map(np.abs, terms)))}


def summarize(problem: Problem[SumSpec]) -> Summary:
    coefficients = problem.spec.coefficients
    return Summary(
        format_dims(problem["dst"].dims),
        dict.fromkeys(problem.sources, "src") | {"dst": "dst"},
        f"coefficients:{':'.join(map(format_number, coefficients))}" if coefficients else "",
        "undef",
    )


KIND = Kind(infer, {"jit": plan}, reference, summarize, lambda problem: len(problem.sources))
