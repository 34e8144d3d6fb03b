"""A Hypothesis strategy of valid specs for each kind."""

from hypothesis import strategies as st

from schemas.algorithms import BINARY_ALGS
from tests.strategies import (
    EXTENTS,
    broadcast_descriptors,
    descriptors,
    eltwise_options,
    finished,
    shapes,
)


@st.composite
def eltwise(draw):
    src = draw(descriptors(draw(shapes())))
    return draw(finished({"kind": "eltwise", "src": src, **draw(eltwise_options())}))


@st.composite
def binary(draw):
    dims, alg = draw(shapes()), draw(st.sampled_from(BINARY_ALGS))
    spec = {"kind": "binary", "alg": alg}
    for index in range(3 if alg == "select" else 2):
        trailing = dims[draw(st.integers(0, len(dims) - 1)) :]
        spec[f"src{index}"] = draw(descriptors(dims) | broadcast_descriptors(trailing))
    return draw(finished(spec))


@st.composite
def prelu(draw):
    dims = draw(shapes())
    weights = draw(broadcast_descriptors(dims))
    return draw(finished({"kind": "prelu", "src": draw(descriptors(dims)), "weights": weights}))


@st.composite
def reorder(draw):
    return draw(finished({"kind": "reorder", "src": draw(descriptors(draw(shapes(most=5))))}))


@st.composite
def matmul(draw):
    batch = draw(shapes(0, 2, limit=8))
    m, k, n = (draw(st.sampled_from((*EXTENTS, 1, 0))) for _ in range(3))
    src, weights = ([b if draw(st.booleans()) else 1 for b in batch] for _ in range(2))
    spec = {
        "kind": "matmul",
        "src": draw(descriptors([*src, m, k])),
        "weights": draw(descriptors([*weights[draw(st.integers(0, len(batch))) :], k, n])),
    }
    if draw(st.booleans()):
        spec["bias"] = draw(broadcast_descriptors([m, n]))
    return draw(finished(spec))


@st.composite
def sum_(draw):
    srcs = draw(st.lists(descriptors(draw(shapes())), min_size=1, max_size=4))
    coefficients = [draw(st.sampled_from([1, 1, -0.5, 0, 3])) for _ in srcs]
    return draw(finished({"kind": "sum", "srcs": srcs, "coefficients": coefficients}))


@st.composite
def pieces(draw):
    dims = draw(shapes(limit=600))
    axis = draw(st.integers(-len(dims), len(dims) - 1))
    sizes = draw(st.lists(st.sampled_from([1, 0, 2, 3, 8, 17]), min_size=1, max_size=3))
    at = axis % len(dims)
    return axis, sizes, *([*dims[:at], n, *dims[at + 1 :]] for n in (sum(sizes), *sizes))


@st.composite
def concat(draw):
    axis, _, _, *parts = draw(pieces())
    return draw(
        finished({"kind": "concat", "axis": axis, "srcs": [draw(descriptors(p)) for p in parts]})
    )


@st.composite
def split(draw):
    axis, sizes, whole, *parts = draw(pieces())
    dsts = [draw(descriptors(part, output=True)) for part in parts]
    masks = st.dictionaries(st.sampled_from(["src", "dst.0"]), st.integers(0, 2 ** len(whole) - 1))
    spec = {"kind": "split", "axis": axis, "sizes": sizes, "dsts": dsts, "scales": draw(masks)}
    return {**spec, "src": draw(descriptors(whole))}


@st.composite
def gather(draw):
    dims = draw(shapes(most=3, limit=600, empty=False))
    indices = descriptors(
        draw(shapes(most=2, limit=40)), dtype=st.sampled_from(["s32", "s32", "u8"])
    )
    spec = {"kind": "gather", "src": draw(descriptors(dims)), "indices": draw(indices)}
    return draw(finished({**spec, "axis": draw(st.integers(-1, len(dims) - 1))}))


SPECS = {
    "concat": concat(),
    "gather": gather(),
    "split": split(),
    "sum": sum_(),
    "binary": binary(),
    "eltwise": eltwise(),
    "matmul": matmul(),
    "prelu": prelu(),
    "reorder": reorder(),
}
