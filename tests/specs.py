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


SPECS = {
    "binary": binary(),
    "eltwise": eltwise(),
    "matmul": matmul(),
    "prelu": prelu(),
    "reorder": reorder(),
}
