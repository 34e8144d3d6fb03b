"""Shape rules. The letters are oneDNN's: T steps, N rows, L layers, D directions and G gates."""

from primd.engine.ir.dims import differ
from primd.engine.ir.signature import Signature
from primd.engine.layout.dtypes import Dims, DType
from primd.schemas.errors import InvalidArgument, Unsupported
from primd.schemas.ops.rnn import RnnSpec, directions_of, gates_of

MATRICES = ("weights_layer", "weights_iter", "weights_projection")
_FORMS = {
    "src_layer": "T, N, SLC",
    "src_layer_attention": "T, N, 1",
    "src_iter": "L, D, N, SIC",
    "src_iter_c": "L, D, N, DHC",
    "weights_layer": "L, D, SLC, G, DHC",
    "weights_iter": "L, D, SIC, G, DHC",
    "weights_peephole": "L, D, 3, DHC",
    "weights_projection": "L, D, DHC, DIC",
    "bias": "L, D, G, DHC",
}
_OF_LSTM = ("src_iter_c", "weights_peephole", "weights_projection", "dst_iter_c")


def infer(spec: RnnSpec, args: Signature) -> RnnSpec:
    _check_options(spec, args)
    required = ["src_layer", "weights_layer", "weights_iter"]
    required += ["src_layer_attention"] * spec.alg.endswith("augru")
    names = [x for x in _FORMS if x in required or args.has(x, getattr(spec, x))]
    dims = {name: args.source(name, getattr(spec, name)).dims for name in names}
    for name, found in dims.items():
        if len(found) != _FORMS[name].count(",") + 1:
            message = f"{name} has dims {list(found)}; give [{_FORMS[name]}]"
            raise InvalidArgument(message, field=f"{name}.dims")
    steps, batch, inputs = dims["src_layer"]
    layers, _, states, _, hidden = dims["weights_iter"]
    outputs = dims.get("weights_projection", (hidden,))[-1]
    stack, gates = (layers, directions_of(spec.direction)), gates_of(spec.alg)
    wanted = {
        "src_layer_attention": (steps, batch, 1),
        "src_iter": (*stack, batch, states),
        "src_iter_c": (*stack, batch, hidden),
        "weights_iter": (*stack, states, gates, hidden),
        "weights_layer": (*stack, inputs, gates, hidden),
        "weights_peephole": (*stack, 3, hidden),
        "weights_projection": (*stack, hidden, outputs),
        "bias": (*stack, gates + spec.alg.startswith("lbr"), hidden),
    }
    for name in filter(dims.__contains__, wanted):
        if any(map(differ, dims[name], wanted[name])):
            raise InvalidArgument(
                f"{name} has dims {list(dims[name])}; as [{_FORMS[name]}], this {spec.alg} with "
                f"direction {spec.direction} needs {list(wanted[name])}",
                field=f"{name}.dims",
            )
    has_lengths = args.has("lengths", spec.lengths)
    keeps_state = steps != 1 or has_lengths or spec.alg.endswith("gru")
    _check_channels(steps, layers, (inputs, states, hidden, outputs), keeps_state)
    if has_lengths:
        found = args.indices("lengths", spec.lengths).dims
        if len(found) != 1 or differ(found[0], batch):
            message = f"lengths has dims {list(found)}; give [{batch}], one for each of the batch"
            raise InvalidArgument(message, field="lengths.dims")
    dtype = args.inputs["src_layer"].dtype.default_product_dtype
    width = outputs * (2 if spec.direction == "concat" else 1)
    args.result("dst_layer", spec.dst_layer, (steps, batch, width), dtype)
    args.result("dst_iter", spec.dst_iter, (*stack, batch, outputs), dtype)
    if spec.alg == "vanilla_lstm":
        dtype = args.inputs["src_iter_c"].dtype if "src_iter_c" in dims else DType.f32
        args.result("dst_iter_c", spec.dst_iter_c, (*stack, batch, hidden), dtype)
    if args.inputs["src_layer"].dtype.is_integer:
        _check_integers(spec, args)
    return spec


def _check_options(spec: RnnSpec, args: Signature) -> None:
    foreign = [] if spec.alg == "vanilla_lstm" else list(_OF_LSTM)
    foreign += [] if spec.alg.endswith("augru") else ["src_layer_attention"]
    for name in foreign:
        if args.has(name, getattr(spec, name)):
            raise InvalidArgument(f"a {spec.alg} has no {name}; remove it", field=name)
    if spec.activation != "tanh" and spec.alg != "vanilla_rnn":
        message = f"only vanilla_rnn has a choice of activation, not {spec.alg}; remove it"
        raise InvalidArgument(message, field="activation")


def _check_channels(steps: int, layers: int, channels: Dims, keeps_state: bool) -> None:
    inputs, states, _, outputs = channels
    if 0 in (steps, layers, *channels):
        message = "only the batch of an rnn may be empty; give 1 or more steps, layers and channels"
        raise InvalidArgument(message, field="src_layer.dims")
    if differ(states, outputs) and keeps_state:
        raise InvalidArgument(
            f"weights_iter takes {states} channels, but each step gives the next {outputs}; "
            "make them equal",
            field="weights_iter.dims",
        )
    if differ(inputs, outputs) and layers != 1:
        raise InvalidArgument(
            f"weights_layer takes {inputs} channels, but each layer gives the next {outputs}; "
            "make them equal, or give the first layer an rnn of its own",
            field="weights_layer.dims",
        )


def _check_integers(spec: RnnSpec, args: Signature) -> None:
    """Every product is then one of integers."""
    if (dtype := args.inputs["src_layer"].dtype) not in (DType.u8, DType.s8):
        raise Unsupported(f"src_layer is {dtype}; use floats, u8 or s8", field="src_layer.dtype")
    for field in ("scales", "zero_points"):
        entry = getattr(spec, field).get("src_layer")
        if entry and entry.mask:
            message = f"src_layer's {field} also quantize the hidden state; use the mask 0"
            raise Unsupported(message, field=f"{field}.src_layer")
    for name in filter(args.inputs.__contains__, MATRICES):
        scales = spec.scales.get(name)
        varies_along_sum = scales and (scales.mask & 4 or scales.groups)
        if args.inputs[name].dtype != DType.s8 or name in spec.zero_points or varies_along_sum:
            raise Unsupported(
                f"beside an 8-bit src_layer, {name} must be s8, with no zero points, and with "
                "scales that have no groups and do not vary along dim 2",
                field=name,
            )
