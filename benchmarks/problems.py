"""The problems that primd and oneDNN are compared on."""

from dataclasses import dataclass, replace
from typing import Any

from primd.engine.catalog import describe
from primd.engine.ir.verbose import format_dims

Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    spec: Json
    bound: tuple[str, ...] = ()  # packed ahead of time, by both
    free: tuple[str, ...] = ()  # oneDNN may reorder these on each run, if that is faster


def eltwise(alg: str) -> Json:
    return {"kind": "eltwise", "alg": alg}


def add(mask: int) -> Json:
    return {"kind": "binary", "alg": "add", "mask": mask}


def dense(name: str, m: int, k: int, n: int, *post_ops: Json) -> Case:
    spec = {"kind": "matmul", "src": [m, k], "weights": [k, n], "bias": [n], "post_ops": post_ops}
    return Case(f"{name} {m}x{k}x{n}", spec, ("weights",))


def attention(name: str, heads: int, m: int, k: int, n: int, tag: str) -> Case:
    weights = {"dims": [heads, k, n], "tag": tag}
    spec = {"kind": "matmul", "src": [heads, m, k], "weights": weights}
    return Case(f"{name} {heads}x{m}x{k}x{n}", spec)


GELU, RELU, RESIDUAL = eltwise("gelu_erf"), eltwise("relu"), add(3)

MATMUL = [
    dense("BERT up + gelu", 128, 768, 3072, GELU),
    dense("BERT down + residual", 128, 3072, 768, RESIDUAL),
    dense("BERT qkv", 384, 768, 2304),
    dense("ViT up + gelu", 197, 768, 3072, GELU),
    dense("ViT out + residual", 197, 768, 768, RESIDUAL),
    dense("MiniLM up + gelu", 32, 384, 1536, GELU),
    dense("MiniLM out + residual", 132, 384, 384, RESIDUAL),
    attention("BERT scores", 12, 128, 64, 128, "acb"),
    attention("ViT context", 12, 197, 197, 64, "abc"),
    dense("decode + gelu", 1, 768, 3072, GELU),
    dense("classifier", 1, 2048, 1000),
    dense("ragged + relu", 77, 333, 1001, RELU),
    dense("small + relu", 17, 129, 65, RELU),
    dense("square", 1024, 1024, 1024),
]


def laid_out(dims: list[int], tag: str, dtype: str = "f32") -> Json:
    return {"dims": dims, "tag": tag, "dtype": dtype}


def binary(name: str, src0: Json | list[int], src1: Json | list[int], **more: Json) -> Case:
    return Case(name, {"kind": "binary", "alg": "add", "src0": src0, "src1": src1, **more})


def reorder(dims: list[int], src: str, dst: str, dtype: str = "f32") -> Case:
    spec = {"kind": "reorder", "src": laid_out(dims, src), "dst": laid_out(dims, dst, dtype)}
    return Case(f"{src} to {dst} {dtype} {format_dims(dims)}", spec)


EARLY, MIDDLE, LATE, TOKENS = [4, 64, 112, 112], [1, 256, 56, 56], [8, 256, 14, 14], [8, 128, 768]
STREAMING = [
    Case("relu 4x64x112x112", {**RELU, "src": EARLY}),
    Case("relu 8x256x14x14", {**RELU, "src": LATE}),
    Case("gelu 8x128x3072", {**GELU, "src": [8, 128, 3072]}),
    Case("tanh 8x128x768", {**eltwise("tanh"), "src": TOKENS}),
    Case("swish 1x256x56x56", {**eltwise("swish"), "src": MIDDLE}),
    binary("add 1x256x56x56", MIDDLE, MIDDLE),
    binary("add per_oc nchw 1x256x56x56", MIDDLE, [1, 256, 1, 1]),
    binary(
        "add per_oc nhwc 8x256x14x14", laid_out(LATE, "nhwc"), [1, 256, 1, 1], dst={"tag": "nhwc"}
    ),
    binary("add, padded rows 1024x768", [1024, 768], {"dims": [1024, 768], "strides": [1024, 1]}),
    binary("add, strided 1024x512", [1024, 512], {"dims": [1024, 512], "strides": [2048, 4]}),
    Case("sum of 4, 8x128x768", {"kind": "sum", "srcs": [TOKENS] * 4}),
    Case(
        "concat 8x(64+128+32+32)x28x28",
        {"kind": "concat", "axis": 1, "srcs": [[8, c, 28, 28] for c in (64, 128, 32, 32)]},
    ),
    Case(
        "split qkv 8x128x2304", {"kind": "split", "axis": 2, "sections": 3, "src": [8, 128, 2304]}
    ),
    reorder(MIDDLE, "nchw", "nhwc"),
    reorder(EARLY, "nhwc", "nchw"),
    reorder(MIDDLE, "nchw", "nChw8c"),
    reorder(LATE, "nChw16c", "nhwc"),
    reorder(MIDDLE, "nhwc", "nhwc", "s8"),
]

SUM = {"kind": "sum"}


def convolution(
    name: str,
    tag: str,
    n: int,
    ic: int,
    size: int,
    oc: int,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
) -> Case:
    spec = {
        "kind": "convolution",
        "src": laid_out([n, ic, size, size], tag),
        "weights": [oc, ic // groups, kernel, kernel],
        "bias": [oc],
        "dst": {"tag": tag},
        "strides": stride,
        "padding_l": kernel // 2,
        "groups": groups,
        "post_ops": [SUM, RELU],
    }
    shape = f"{n}x{ic}x{size}x{size} to {oc}, {kernel}x{kernel}/{stride}"
    return Case(f"{name} {tag} {shape}", spec, ("weights",), ("src", "dst"))


def quantized(case: Case) -> Case:
    """u8 by s8 into u8, with a scale for each output channel."""

    def typed(md: Json | list[int], dtype: str) -> Json:
        return {**(md if isinstance(md, dict) else {"dims": md}), "dtype": dtype}

    spec = {**case.spec, "post_ops": [RELU]}
    for name, dtype in (("src", "u8"), ("weights", "s8"), ("dst", "u8")):
        spec[name] = typed(spec.get(name, {}), dtype)
    spec["scales"] = {"src": 0, "weights": 2 if spec["kind"] == "matmul" else 1, "dst": 0}
    return replace(case, name=f"u8 {case.name}", spec=spec)


_LAYERS = [
    ("ResNet stem", 1, 3, 224, 64, 7, 2),
    ("ResNet", 1, 64, 56, 64, 3),
    ("ResNet", 8, 64, 56, 256, 1),
    ("ResNet", 4, 128, 56, 128, 3, 2),
    ("ResNet", 8, 256, 14, 256, 3),
    ("ResNet", 1, 1024, 14, 256, 1),
    ("ResNet", 4, 512, 28, 1024, 1, 2),
    ("ResNet", 1, 512, 7, 512, 3),
    ("MobileNet", 1, 24, 56, 144, 1),
    ("MobileNet depthwise", 1, 144, 56, 144, 3, 1, 144),
    ("MobileNet depthwise", 8, 576, 14, 576, 3, 2, 576),
]
CONVOLUTION = [convolution(name, tag, *rest) for tag in ("nhwc", "nchw") for name, *rest in _LAYERS]
INT8 = [
    *(
        quantized(dense(name, *size))
        for name, *size in [
            ("BERT up", 128, 768, 3072),
            ("BERT down", 128, 3072, 768),
            ("ViT out", 197, 768, 768),
            ("MiniLM up", 256, 384, 1536),
            ("decode", 1, 768, 3072),
        ]
    ),
    *(quantized(convolution(name, "nhwc", *rest)) for name, *rest in _LAYERS[1:6] + _LAYERS[7:8]),
]


def asymmetric(case: Case, dtype: str, **zero_points: int) -> Case:
    spec = {**case.spec, "src": {**case.spec["src"], "dtype": dtype}, "zero_points": zero_points}
    label = " ".join([dtype, *(f"{name}-zp" for name in zero_points if name != "dst")])
    return replace(case, name=label + case.name.removeprefix("u8"), spec=spec)


ASYMMETRIC_INT8 = [
    *(asymmetric(case, "u8", src=0, dst=0) for case in INT8),
    *(asymmetric(case, "s8") for case in INT8),
    *(asymmetric(case, "s8", src=0, weights=0) for case in INT8[:3]),
]


def layer(name: str, text: str) -> Case:
    """A channels-last convolution or a deconvolution, from benchdnn's arguments."""
    driver, rest = text.split(maxsplit=1)
    spec = describe({"problem": f"{driver} --stag=axb --dtag=axb {rest}"}).document
    return Case(f"{name} `{text}`", dict(spec), ("weights",), ("src", "dst"))


_U8_TO_U8, _ZERO_POINT = "--dt=u8:s8:u8", "--attr-zero-points=src:common:3"
THIN = [
    layer("depthwise", "--conv --dt=u8:s8:s32 g144mb1ic144oc144ih56kh3ph1"),
    layer("depthwise", f"--conv {_U8_TO_U8} g192mb4ic192oc192ih28kh3ph1"),
    layer("depthwise", f"--conv {_U8_TO_U8} {_ZERO_POINT} g384mb4ic384oc384ih14kh3ph1"),
    layer("depthwise", f"--conv {_U8_TO_U8} {_ZERO_POINT} g64mb1ic64oc64ih56kh11ph5"),
    layer("depthwise", "--conv --dt=s8:s8:s8 g240mb1ic240oc240ih28kh5ph2"),
    layer("ConvNeXt", "--conv g192mb1ic192oc192ih28kh7ph3"),
    layer("Conformer", "--conv g256mb4ic256oc256iw200kw31pw15"),
    layer("multiplier", "--conv g32mb1ic32oc64ih112kh3ph1"),
    layer("multiplier", "--conv g48mb2ic48oc144ih56kh3ph1"),
    layer("depthwise", "--deconv g64mb1ic64oc64ih56oh112kh4sh2ph1"),
    layer("groups of 2", "--conv g64mb1ic128oc128ih56kh3ph1"),
    layer("ResNeXt", "--conv g32mb1ic128oc128ih56kh3ph1"),
    layer("ResNeXt", "--conv g32mb2ic256oc256ih56oh28kh3sh2ph1"),
    layer("ResNeXt", "--conv g32mb4ic512oc512ih14kh3ph1"),
    layer("ResNeXt", f"--conv {_U8_TO_U8} g32mb1ic128oc128ih56kh3ph1"),
    layer("RegNet", "--conv g19mb4ic152oc152ih14kh3ph1"),
    layer("groups of 12", "--conv g8mb2ic96oc96ih28kh3ph1"),
    layer("one map", "--conv mb1ic64oc1ih128kh3ph1"),
    layer("optical flow", "--conv mb1ic256oc2ih48kh3ph1"),
    layer("to RGB", "--conv mb1ic64oc3ih192kh3ph1"),
    layer("boxes", "--conv mb2ic256oc4ih40kh1ph0"),
    layer("to RGB", "--deconv mb4ic64oc3ih32oh64kh4sh2ph1"),
    layer("inverse STFT", "--deconv mb1ic1026oc1iw224kw1024sw256"),
]


def unary(name: str, kind: str, dims: list[int], tag: str = "abx", **options: Any) -> Case:
    spec = {"kind": kind, "src": laid_out(dims, tag), "dst": {"tag": tag}, **options}
    return Case(f"{name} {'' if tag == 'abx' else tag + ' '}{format_dims(dims)}", spec)


_AFFINE = {"use_scale": True, "use_shift": True}
_MAX_3X3 = {"alg": "max", "kernel": 3, "strides": 2, "padding_l": 1}
NORMALIZATION = [
    unary("batch norm", "batch_normalization", [8, 64, 56, 56], "nchw", **_AFFINE),
    unary("batch norm", "batch_normalization", [8, 256, 14, 14], "nhwc", **_AFFINE),
    unary(
        "batch norm, given statistics",
        "batch_normalization",
        MIDDLE,
        "nhwc",
        use_global_stats=True,
        **_AFFINE,
    ),
    unary("layer norm", "layer_normalization", TOKENS, **_AFFINE),
    unary("layer norm", "layer_normalization", [1, 197, 768], **_AFFINE),
    unary("group norm", "group_normalization", [2, 320, 32, 32], "nhwc", groups=32, **_AFFINE),
    unary("softmax", "softmax", [8, 12, 128, 128]),
    unary("softmax", "softmax", [1, 12, 197, 197]),
    unary("softmax", "softmax", [8, 30522]),
    unary("max pooling", "pooling", [1, 64, 112, 112], "nhwc", **_MAX_3X3),
    unary("max pooling", "pooling", [4, 64, 112, 112], "nchw", **_MAX_3X3),
    unary(
        "global average pooling",
        "pooling",
        [8, 2048, 7, 7],
        "nhwc",
        alg="avg_exclude_padding",
        kernel=7,
    ),
    unary("mean of tokens", "reduction", TOKENS, alg="mean", axes=[1]),
    unary("sum of rows", "reduction", TOKENS, alg="sum", axes=[2]),
]

GROUPS = {
    "matmul": MATMUL,
    "streaming": STREAMING,
    "convolution": CONVOLUTION,
    "normalization": NORMALIZATION,
    "int8": INT8,
}
# Reported beside the named suite above, and not in its mean.
MORE_GROUPS = {"asymmetric": ASYMMETRIC_INT8, "thin": THIN}
