"""benchdnn's drivers and their options."""

from typing import NamedTuple


class Driver(NamedTuple):
    kind: str
    options: tuple[str, ...]  # those that describe a problem, as benchdnn spells them


# These ask for what primd does not have. Each is refused when it holds for the problem at hand.
UNSUPPORTED = ("attr-oscale", "encoding", "grouped", "oflag")
ATTRIBUTES = (
    *("attr-post-ops", "attr-scales", "attr-zero-points", "attr-fpmath", "attr-acc-mode"),
    *("attr-rounding-mode", "attr-dropout", "attr-precomputed-reductions"),
)
# These say how to run, check and report a problem, and change none of its results.
HARNESS = """allow-enum-tags-only attr-deterministic attr-same-pd-check attr-scratchpad
    buffer-prefix canonical check-alg check-ref-impl cold-cache cpu-isa-hints cross-engine ctx-exe
    ctx-init debug-check-ws engine execution-mode fast-ref fast-ref-gpu fix-times-per-prb
    global-impl global-skip-impl impl match max-ms-per-prb mem-check memory-kind mode mode-modifier
    num-streams perf-template repeats-per-prb skip-impl start stream-kind summary
    verbose""".split()  # noqa: SIM905
OTHER_DRIVERS = ("graph", "brgemm", "self", "zeropad")


def _driver(kind: str, options: str) -> Driver:
    return Driver(kind, (*options.split(), *ATTRIBUTES, "inplace", *UNSUPPORTED))


_WEIGHTED = "dir dt cfg stag wtag dtag strides bia-dt mb"
_CONVERTING = "sdt ddt stag dtag strides"
DRIVERS = {
    "binary": _driver("binary", f"{_CONVERTING} alg"),
    "bnorm": _driver("batch_normalization", "dir dt tag strides flags mb"),
    "concat": _driver("concat", "sdt ddt stag dtag axis"),
    "conv": _driver("convolution", f"{_WEIGHTED} alg"),
    "deconv": _driver("deconvolution", f"{_WEIGHTED} alg"),
    "eltwise": _driver("eltwise", "dir dt tag alg alpha beta mb"),
    "gnorm": _driver("group_normalization", "dir dt tag flags mb"),
    "ip": _driver("inner_product", _WEIGHTED),
    "lnorm": _driver("layer_normalization", "dir dt tag flags stat_tag ss_dt"),
    "lrn": _driver("lrn", "dir dt tag alg mb"),
    "matmul": _driver("matmul", "dt cfg stag wtag dtag strides bia-dt bia_mask runtime_dims_masks"),
    "pool": _driver("pooling", "dir dt cfg tag alg mb"),
    "prelu": _driver("prelu", "dir sdt stag"),
    "reduction": _driver("reduction", f"{_CONVERTING} alg p eps"),
    "reorder": _driver("reorder", f"{_CONVERTING} runtime-dim-mask"),
    "resampling": _driver("resampling", "dir sdt ddt tag alg mb"),
    "rnn": _driver(
        "rnn",
        "prop cfg tag alg direction activation scaling scaling-proj skip-nonlinear trivial-strides "
        "with-peephole with-projection l t mb flags",
    ),
    "sdpa": _driver("attention", "dir dt qtag ktag vtag dtag mask mdt scale"),
    "shuffle": _driver("shuffle", "dir dt tag axis group"),
    "softmax": _driver("softmax", f"dir {_CONVERTING} alg axis mb"),
    "sum": _driver("sum", "sdt ddt stag dtag scales"),
}
