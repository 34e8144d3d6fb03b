"""Specs that take hours to run or long to plan, for tests that must stop them."""


def repeated(*dims):
    """A tensor of one element."""
    return {"dims": list(dims), "strides": [0] * len(dims)}


def blocked(rank):
    """Each dim has a whole block and a partial one, so it is cut into 2**rank boxes."""
    letters = "abcdefghijkl"[:rank]
    return {"dims": [3] * rank, "dtype": "u8", "tag": letters.upper() + "2" + "2".join(letters)}


ENDLESS = {
    "reduce": {
        "kind": "reduction",
        "alg": "norm_lp_sum",
        "p": 1.3,
        "axes": [0],
        "src": repeated(10**12),
    },
    "one window": {
        "kind": "pooling",
        "alg": "avg_include_padding",
        "kernel": [10**4 - 1] * 3,
        "src": repeated(1, 1, *[10**4 - 1] * 2, 10**4),
    },
}
NORM = ENDLESS["reduce"]
SLOW_TO_PLAN = {"kind": "concat", "axis": 0, "srcs": [blocked(6)] * 1000}
