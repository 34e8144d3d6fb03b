"""The backward passes and recurrent layers that primd and oneDNN are compared on."""

from benchmarks.problems import Case

_LAYERS = {
    "ResNet stem": "mb8ic3ih224oc64oh112kh7sh2ph3",
    "ResNet 3x3, 56": "mb8ic64ih56oc64oh56kh3ph1",
    "ResNet 1x1 up, 56": "mb8ic64ih56oc256oh56kh1",
    "ResNet 3x3 stride 2": "mb8ic128ih56oc128oh28kh3sh2ph1",
    "ResNet 1x1 down, 28": "mb8ic512ih28oc128oh28kh1",
    "ResNet 3x3, 14": "mb8ic256ih14oc256oh14kh3ph1",
    "ResNet 1x1 stride 2": "mb8ic1024ih14oc2048oh7kh1sh2ph0",
    "ResNet 3x3, 7": "mb8ic512ih7oc512oh7kh3ph1",
    "AlexNet 5x5": "mb8ic64ih27oc192oh27kh5ph2",
    "Inception 1x7": "mb8ic160ih17oc192oh17kh1kw7iw17ow17ph0pw3",
    "MobileNet depthwise": "g144mb8ic144ih56oc144oh56kh3ph1",
    "MobileNet depthwise, stride 2": "g192mb8ic192ih28oc192oh14kh3sh2ph1",
    "ResNeXt groups": "g32mb8ic256ih28oc256oh28kh3ph1",
}
_PRODUCTS = {
    "BERT up": "512x768:768x3072",
    "BERT down": "512x3072:3072x768",
    "BERT out": "1024x768:768x768",
    "MiniLM up": "256x384:384x1536",
    "ViT qkv": "788x768:768x2304",
    "BERT scores": "48x128x64:48x64x128",
    "BERT context": "48x128x128:48x128x64",
    "classifier": "64x2048:2048x1000",
    "DLRM": "2048x512:512x256",
    "MNIST": "128x784:784x256",
}
_OTHERS = {
    "relu": "--eltwise --dir=BWD_D --alg=relu 8x64x56x56",
    "gelu": "--eltwise --dir=BWD_D --alg=gelu_erf 512x3072",
    "swish": "--eltwise --dir=BWD_D --alg=swish --alpha=1 8x144x28x28",
    "prelu": "--prelu --dir=BWD_DW --stag=axb:axb 8x64x56x56:1x64x1x1",
    "batch norm, 56": "--bnorm --dir=BWD_DW --flags=CH --tag=axb mb8ic256ih56",
    "batch norm, 14": "--bnorm --dir=BWD_DW --flags=CH --tag=axb mb8ic256ih14",
    "layer norm": "--lnorm --dir=BWD_DW --flags=CH 8x128x768",
    "group norm": "--gnorm --dir=BWD_DW --flags=CH --tag=axb g32mb2ic320ih32",
    "softmax": "--softmax --dir=BWD_D --axis=3 8x12x128x128",
    "log softmax": "--softmax --dir=BWD_D --alg=logsoftmax 64x30522",
    "max pooling": "--pool --dir=BWD_D --tag=axb mb8ic64ih112oh56kh3sh2ph1",
    "average pooling": "--pool --dir=BWD_D --tag=axb --alg=avg_p mb8ic192ih35oh35kh3ph1",
    "global pooling": "--pool --dir=BWD_D --tag=axb --alg=avg_np mb8ic2048ih7oh1kh7",
    "resampling": "--resampling --dir=BWD_D --tag=axb --alg=linear mb2ic256ih32oh64",
    "lrn": "--lrn --dir=BWD_D --tag=axb mb8ic96ih55ls5",
    "shuffle": "--shuffle --dir=BWD_D --tag=axb --group=4 8x240x28x28",
}
_SEQUENCES = {
    "GNMT encoder": "l1t30mb1sic512",
    "GNMT encoder, batch": "l1t30mb32sic512",
    "GNMT, 2 layers": "l2t30mb8sic1024",
    "language model": "l2t35mb20sic650",
    "PyTorch's case": "l1t50mb1sic500",
    "PaddlePaddle's case": "l1t629mb1sic128",
    "RNN-T prediction": "l1t1mb64sic320",
    "OCR": "l1t26mb16sic256slc512dhc256",
    "tagger": "l1t64mb4sic128slc100dhc128",
    "keyword spotting": "l1t98mb1sic64slc40dhc64",
}


def _convolutions(direction: str, weights: str, tags: tuple[str, str], *free: str) -> list[Case]:
    head = f"--conv --dir={direction} --stag=axb --dtag=axb"
    return [
        Case(name, {"problem": f"{head} --wtag={tags[shape[0] == 'g']} {shape}"}, (weights,), free)
        for name, shape in _LAYERS.items()
    ]


def _matmuls(gradient: str) -> list[Case]:
    dims = (
        [list(map(int, x.split("x"))) for x in shape.split(":")] for shape in _PRODUCTS.values()
    )
    return [
        Case(name, {"kind": "matmul", "src": src, "weights": weights, "gradients": [gradient]})
        for name, (src, weights) in zip(_PRODUCTS, dims, strict=True)
    ]


def _recurrent(alg: str) -> list[Case]:
    bound = ("weights_layer", "weights_iter")
    return [
        Case(f"{name} {shape}", {"problem": f"--rnn --alg={alg} {shape}"}, bound)
        for name, shape in _SEQUENCES.items()
    ]


TRAINING_GROUPS = {
    "convolution_data": _convolutions("BWD_D", "weights", ("abx", "abx"), "diff_src", "diff_dst"),
    "convolution_weights": _convolutions(
        "BWD_WB", "diff_weights", ("hwio", "hwigo"), "src", "diff_dst"
    ),
    "matmul_data": _matmuls("src"),
    "matmul_weights": _matmuls("weights"),
    "backward_others": [Case(name, {"problem": text}) for name, text in _OTHERS.items()],
    "lstm": _recurrent("VANILLA_LSTM"),
    "gru": _recurrent("VANILLA_GRU"),
    "lbr_gru": _recurrent("LBR_GRU"),
}
