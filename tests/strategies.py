"""Hypothesis strategies for descriptors, post-op chains and quantization."""

import string

from hypothesis import strategies as st

from primd.engine.catalog import describe
from primd.schemas.algorithms import BINARY_ALGS, ELTWISE_ALGS

DTYPES = ("f32", "bf16", "f16", "s32", "s8", "u8")
SCALE_DTYPES = ("f32", "bf16", "f16", "f8_e4m3", "f8_e5m2", "e8m0")
ZERO_POINT_DTYPES = ("s32", "s8", "u8", "s4", "u4")
QUANTIZED = ("src", "weights", "key", "dst")
ONEDNN_ELTWISE = ELTWISE_ALGS[: ELTWISE_ALGS.index("tanh") + 1]
ONEDNN_BINARY = BINARY_ALGS[: BINARY_ALGS.index("select") + 1]
# Around the vector lengths and the tiles of every ISA.
EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 65)

dtypes = st.sampled_from((("f32",) * 4 + DTYPES) * 2 + ("f8_e4m3", "f8_e5m2"))


@st.composite
def shapes(draw, least=1, most=4, limit=6000, empty=True):
    dims, room = [], limit
    for _ in range(draw(st.integers(least, most))):
        dims.append(draw(st.sampled_from([n for n in EXTENTS if n <= room])))
        room //= dims[-1]
    if empty and dims and draw(st.sampled_from([False] * 19 + [True])):
        dims[draw(st.integers(0, len(dims) - 1))] = 0
    return draw(st.permutations(dims))


@st.composite
def tags(draw, rank, blocked):
    letters = draw(st.permutations(string.ascii_lowercase[:rank]))
    sizes = st.sampled_from([2, 3, 4, 8, 16])
    blocks = (
        draw(st.lists(st.tuples(sizes, st.sampled_from(letters)), min_size=1, max_size=3))
        if blocked
        else []
    )
    inner = {letter for _, letter in blocks}
    outer = "".join(c.upper() if c in inner else c for c in letters)
    return outer + "".join(f"{size}{letter}" for size, letter in blocks)


@st.composite
def strides(draw, dims, output):
    result, step = [0] * len(dims), draw(st.sampled_from([1, 1, 2, 3]))
    for dim in draw(st.permutations(range(len(dims)))):
        result[dim] = step
        step = step * max(dims[dim], 1) + draw(st.integers(0, 2))
        if dims[dim] == 1 or not output:
            result[dim] = draw(st.sampled_from([result[dim]] * 4 + [0, 1]))
    return result


@st.composite
def descriptors(draw, dims, *, output=False, dtype=dtypes):
    md = {"dims": list(dims), "dtype": draw(dtype)}
    if draw(st.sampled_from([False] * 4 + [True])):
        offsets = [draw(st.sampled_from([0, 0, 1, 3])) for _ in dims]
        md["view"] = {"dims": list(dims), "offsets": offsets}
        md["dims"] = [n + at + draw(st.integers(0, 1)) for n, at in zip(dims, offsets, strict=True)]
    layout = draw(st.sampled_from(["dense", "dense", "tag", "tag", "strides", "blocked"]))
    if layout == "strides":
        md |= {"strides": draw(strides(md["dims"], output)), "offset": draw(st.integers(0, 3))}
    elif layout != "dense":
        md["tag"] = draw(tags(len(dims), layout == "blocked"))
    return md


@st.composite
def broadcast_descriptors(draw, dims):
    return draw(descriptors([n if draw(st.booleans()) else 1 for n in dims]))


@st.composite
def eltwise_options(draw):
    alg = draw(st.sampled_from(ELTWISE_ALGS))
    alpha = draw(st.sampled_from([1.0, 0.25, -0.5, 2.0] + [0.0] * (alg != "soft_relu")))
    beta = draw(st.sampled_from([2.0, 0.0, 0.5, 1.0, 3.0, -1.0, -2.0, 1.5]))
    return {"alg": alg, "alpha": alpha, "beta": max(alpha, beta) if "clip" in alg else beta}


@st.composite
def post_ops(draw, dims):
    kind = draw(st.sampled_from(["eltwise", "binary", "binary", "prelu", "sum"]))
    if kind == "eltwise":
        return {"kind": kind, **draw(eltwise_options())}
    if kind == "sum":
        scale, zero_point = draw(st.sampled_from([(1, 0), (0.5, 0), (-2, 3), (1, -1)]))
        return {"kind": kind, "scale": scale, "zero_point": zero_point}
    op = {"kind": kind}
    if kind == "binary":
        op["alg"] = draw(st.sampled_from(BINARY_ALGS))
    if op.get("alg") == "select":
        op["src2"] = draw(broadcast_descriptors(dims))
    if draw(st.booleans()):
        return op | {"mask": draw(st.integers(0, 2 ** len(dims) - 1)), "dtype": draw(dtypes)}
    return op | {"src1" if kind == "binary" else "weights": draw(broadcast_descriptors(dims))}


@st.composite
def finished(draw, spec):
    """`spec` with a dst of any descriptor, a chain of post-ops, and sometimes quantization."""
    problem = describe(spec)
    dims = problem["dst"].dims
    spec = {
        **spec,
        "dst": draw(descriptors(dims, output=True)),
        "post_ops": draw(st.lists(post_ops(dims), max_size=3)),
    }
    names = [n for n in (*problem.inputs, "dst") if n.startswith(QUANTIZED)]
    for field in ("scales", "zero_points"):
        if draw(st.sampled_from([False] * 3 + [True])):
            chosen = draw(st.lists(st.sampled_from(names), max_size=2, unique=True))
            spec[field] = {
                name: draw(quantization(field, _dims(spec, name, problem))) for name in chosen
            }
    for op in spec["post_ops"]:
        if op["kind"] == "sum" and spec["dst"]["dtype"] in ("s8", "u8"):
            op["dtype"] = draw(st.sampled_from(["s8", "u8"]))
    return spec


@st.composite
def quantization(draw, field, dims, grouped=st.booleans()):  # noqa: B008
    usual, *others = SCALE_DTYPES if field == "scales" else ZERO_POINT_DTYPES
    entry = {
        "mask": draw(st.integers(0, 2 ** len(dims) - 1)),
        "dtype": draw(st.sampled_from([usual, usual, *others])),
    }
    if draw(grouped):
        divisors = ([size for size in (32, 8, 4, 3, 2, 5, 1) if n % size == 0] for n in dims[-3:])
        entry["groups"] = [draw(st.sampled_from(sizes)) for sizes in divisors]
    return entry


def _dims(spec, name, problem):
    md = spec.get(name)
    return md.get("view", md)["dims"] if isinstance(md, dict) else problem[name].dims
