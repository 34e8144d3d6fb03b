"""Problem strings and what they mean. They also seed the fuzzer."""

CONV = {"kind": "convolution", "src": [2, 4, 7, 7], "weights": [8, 4, 3, 3]}
IMAGE = {"src": [2, 4, 6, 6]}
PROBLEMS = {
    "--conv ic4ih7oc8kh3": {**CONV, "bias": [8]},
    './benchdnn --mode=P -v2 --dir=FWD_I --conv ic4ih7oc8oh7kh3n"a:b"': {**CONV, "padding_l": 1},
    "--conv --dir=FWD_D --mb=2 g2mb9ic8iw9oc8kw2sw2dw1": {
        **CONV,
        "src": [2, 8, 9],
        "weights": [8, 4, 2],
        "groups": 2,
        "strides": 2,
        "dilations": 2,
    },
    "--deconv --dir=FWD_I ic4ih7oc8oh14kh3sh2ph1": {
        **CONV,
        "kind": "deconvolution",
        "strides": 2,
        "padding_l": 1,
        "dst": [2, 8, 14, 14],
    },
    "--matmul --dt=u8:s8:f32 --wtag=ba --bia_dt=f32 --attr-scales=wei:per_oc+src:common 3x4:4x5": {
        "kind": "matmul",
        "src": {"dims": [3, 4], "dtype": "u8"},
        "weights": {"dims": [4, 5], "dtype": "s8", "tag": "ba"},
        "bias": [5],
        "scales": {"weights": 2, "src": 0},
    },
    "--matmul --attr-post-ops=sum:0.5+clip:0:1e+1+mul:s8:per_oc m3n5k4": {
        "kind": "matmul",
        "src": [3, 4],
        "weights": [4, 5],
        "post_ops": [
            {"kind": "sum", "scale": 0.5},
            {"kind": "eltwise", "alg": "clip", "alpha": 0, "beta": 10},
            {"kind": "binary", "alg": "mul", "mask": 2, "dtype": "s8"},
        ],
    },
    "--matmul --attr-post-ops=select:f32.2:1 3x4:4x5": {
        "kind": "matmul",
        "src": [3, 4],
        "weights": [4, 5],
        "post_ops": [
            {"kind": "binary", "alg": "select", "mask": 2, "src2": {"dims": [3, 1], "dtype": "s8"}}
        ],
    },
    "--ip mb3ic4oc5": {"kind": "inner_product", "src": [3, 4], "weights": [5, 4], "bias": [5]},
    "--pool --alg=avg_np ic4ih6kh2sh2": {
        "kind": "pooling",
        "alg": "avg_exclude_padding",
        **IMAGE,
        "kernel": 2,
        "strides": 2,
    },
    "--bnorm --flags=GCR ic4ih6": {
        "kind": "batch_normalization",
        **IMAGE,
        "epsilon": 0.0625,
        "use_global_stats": True,
        "use_scale": True,
        "post_ops": [{"kind": "eltwise", "alg": "relu"}],
    },
    "--gnorm g2ic4ih6eps0.001": {
        "kind": "group_normalization",
        **IMAGE,
        "groups": 2,
        "epsilon": 0.001,
    },
    "--lnorm --flags=M 2x4x6x6": {
        "kind": "layer_normalization",
        **IMAGE,
        "rms": True,
        "epsilon": 0.0625,
    },
    "--lrn ic4ih6": {
        "kind": "lrn",
        "alg": "across_channels",
        **IMAGE,
        "local_size": 5,
        "alpha": 2**-13,
        "beta": 0.75,
        "k": 1,
    },
    "--softmax --alg=LOGSOFTMAX 2x4x6x6": {
        "kind": "softmax",
        "alg": "logsoftmax",
        **IMAGE,
        "axis": 1,
    },
    "--eltwise --alg=swish --alpha=2 2x4x6x6": {
        "kind": "eltwise",
        "alg": "swish",
        "alpha": 2,
        **IMAGE,
    },
    "--binary --alg=MUL --strides=:16x4: 2x4:2x4": {
        "kind": "binary",
        "alg": "mul",
        "src0": [2, 4],
        "src1": {"dims": [2, 4], "strides": [16, 4]},
    },
    "--prelu 2x4x6x6:1x4x1x1": {"kind": "prelu", **IMAGE, "weights": [4, 1, 1]},
    "--sum --sdt=f32:f32:f32 --scales=2 3": {
        "kind": "sum",
        "srcs": [[3]] * 3,
        "coefficients": [2] * 3,
    },
    "--concat 2x3:2x5": {"kind": "concat", "axis": 1, "srcs": [[2, 3], [2, 5]]},
    "--reorder --ddt=s8 --dtag=aBx8b 2x4x6x6": {
        "kind": "reorder",
        **IMAGE,
        "dst": {"dtype": "s8", "tag": "nChw8c"},
    },
    "--reduction --alg=mean 2x4x6x6:2x4x1x1": {
        "kind": "reduction",
        "alg": "mean",
        **IMAGE,
        "axes": [2, 3],
    },
    "--resampling ic4ih6oh9": {
        "kind": "resampling",
        "alg": "nearest",
        **IMAGE,
        "dst": [2, 4, 9, 9],
    },
    "--shuffle --group=2 2x4x6x6": {"kind": "shuffle", **IMAGE, "group_size": 2},
}

MATMUL = "--matmul --dt=bf16 2x6:6x4"
# Each is MATMUL, with what must be listed as ignored.
PASTED_COMMANDS = {
    f"$ ./benchdnn {MATMUL}": None,
    f"# ./benchdnn {MATMUL}": None,
    f"\ufeff```\r\n{MATMUL}\r\n```": None,
    f"# it's slow\n# --matmul 8x8:8x8\n{MATMUL} # or --dt=f32": None,
    "benchdnn --matmul \\ \r\n> --dt=bf16 \\\r\n> 2x6:6x4": None,
    '--matmul\n--dt=bf16:\\\n    bf16:bf16\n2x6:6x4_n"a b|c"': None,
    "\N{EN DASH}matmul --dt=\u201cbf16\u201d\xa0\u20182\xd76:6\xd74\u2019": None,
    f"\x1b[1mrun:\x1b[0m {MATMUL}": None,
    f"me@box:~/benchdnn$ ./benchdnn {MATMUL}": "me@box",
    f"PS C:\\dnn> .\\benchdnn.exe {MATMUL}": "PS C:",
    f"OMP_NUM_THREADS=4 numactl --membind=0 -C 0-3 benchdnn {MATMUL}": "numactl --membind=0",
    f"cd tests/benchdnn && ./benchdnn {MATMUL}; echo done": "echo done",
    f"$BENCHDNN {MATMUL} 2>&1|grep --color 8x8": "grep --color",
    f"benchdnn {MATMUL}>8x8 &": "> 8x8",
    f"run: {MATMUL}\n0:PASSED (1 ms) __REPRO: --impl=brg {MATMUL}\ntests:1 passed:1": "tests:1",
}
