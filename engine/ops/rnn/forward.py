"""Each layer is one product for all its steps' inputs, and then a loop over the steps."""

from collections.abc import Iterator
from functools import partial

from primd.engine.cpu.kernels.bounds import check_bounds
from primd.engine.ir.expression import RESULT, Expr, apply, integer, load
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder
from primd.engine.ops.lowering.lookups import positions
from primd.engine.ops.rnn.layer import Layer
from primd.engine.ops.rnn.steps import Finish
from primd.engine.ops.rnn.weights import Weights
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.rnn import RnnSpec, directions_of, gates_of

Build = Builder[RnnSpec]


def plan(build: Build) -> None:
    weights, is_running, tops = Weights(build), _is_running(build), []
    for direction in range(directions_of(build.spec.direction)):
        for layer in stack(build, weights, direction, is_running, is_kept=False):
            for name, state in (("dst_iter", layer.h), ("dst_iter_c", layer.c)):
                if name in build.tensors:
                    finish = build.chain.finish(RESULT, name).map_tensors(layer.part)
                    last = load(state.last.expanded(0))
                    build.stream(layer.part(build[name]), finish.with_result(last))
        top = load(layer.h.after)
        tops.append(apply("select", top, 0, is_running) if is_running else top)
    finish = build.chain.finish(RESULT, "dst_layer")
    for index, top in enumerate([tops[0] + tops[1]] if build.spec.direction == "sum" else tops):
        half = partial(
            Tensor.slice_unless_broadcast, axis=2, start=index * layer.width, count=layer.width
        )
        build.stream(half(build["dst_layer"]), finish.map_tensors(half).with_result(top))


def stack(
    build: Build, weights: Weights, direction: int, is_running: Expr | None, *, is_kept: bool
) -> Iterator[Layer]:
    """Plans the layers of one direction, and yields each when it is done."""
    src = build.chain.source("src_layer").map_tensors(build.unblocked)
    for index in range(build["weights_iter"].md.dims[0]):
        layer = Layer(build, weights, (index, direction), src, is_kept=is_kept)
        _start(layer)

        def held_when_done(state: Tensor) -> Finish:
            """A row that is past its length keeps its state."""
            return lambda new: apply("select", new, load(state), is_running) if is_running else new

        cell = _CELLS[gates_of(build.spec.alg)]
        cell(layer, held_when_done(layer.h.before), held_when_done(layer.c.before))
        yield layer
        src = load(layer.h.after)


def _start(layer: Layer) -> None:
    build, weights = layer.build, layer.weights
    bias = layer.vector("bias", 0, gates_of(build.spec.alg))
    matrix = weights.matrix("weights_layer", layer.place)
    weights.multiply(
        layer.steps, layer.from_src, layer.src, matrix, lambda x: x + bias if bias else x
    )
    build.stream(layer.h.first, layer.given("src_iter"))
    if build.spec.alg == "vanilla_lstm":
        build.stream(layer.c.first, layer.given("src_iter_c"))


def _vanilla(layer: Layer, finish_h: Finish, finish_c: Finish) -> None:
    steps, matrix = layer.steps, layer.weights.matrix("weights_iter", layer.place)

    def finish(product: Expr) -> Expr:
        return finish_h(apply(layer.build.spec.activation, product + load(layer.from_src)))

    with steps.loop():
        layer.weights.multiply(steps, layer.h.after, load(layer.h.before), matrix, finish)


def _lstm(layer: Layer, finish_h: Finish, finish_c: Finish) -> None:
    steps, weights, h, c = layer.steps, layer.weights, layer.h, layer.c
    matrix, projection = weights.matrix("weights_iter", layer.place), None
    if "weights_projection" in layer.build.tensors:
        projection = weights.matrix("weights_projection", layer.place)
    input_gate, forget, candidate, output = layer.lstm_gates()
    with steps.loop():
        weights.multiply(steps, layer.from_state, load(h.before), matrix)
        cell = steps.stream(c.after, finish_c(forget * load(c.before) + input_gate * candidate))
        result = output * apply("tanh", cell)
        if projection:
            weights.multiply(
                steps, h.after, steps.stream(layer.inner, result), projection, finish_h
            )
        else:
            steps.stream(h.after, finish_h(result))


def _gru(layer: Layer, finish_h: Finish, finish_c: Finish) -> None:
    steps, weights, hidden, before = layer.steps, layer.weights, layer.hidden, load(layer.h.before)
    first_columns = layer.first_columns
    first = weights.matrix("weights_iter", layer.place, range(first_columns))
    rest = range(first_columns, 3 * hidden)
    second = weights.matrix("weights_iter", layer.place, rest) if rest else None
    _, reset, candidate, retained = layer.gru_gates()
    with steps.loop():
        weights.multiply(steps, layer.from_state.slice(2, 0, first_columns), before, first)
        if second:
            a = steps.stream(layer.inner, reset * before)
            weights.multiply(steps, layer.from_state.slice(2, first_columns, hidden), a, second)
        steps.stream(
            layer.h.after, finish_h(apply("linear", before - candidate, retained, candidate))
        )


_CELLS = {1: _vanilla, 3: _gru, 4: _lstm}  # by the number of gates


def _is_running(build: Build) -> Expr | None:
    """[T, N, 1]: whether a row has that step."""
    if "lengths" not in build.tensors:
        return None
    count, batch, _ = build["src_layer"].md.dims
    lengths = load(build.unblocked(build["lengths"]))
    fault = build.fault(lambda found: bad_length(found, count))
    for part, bound in ((apply("min", lengths, integer(0)), 0), (lengths, count)):
        values = build.packed(part, Memory.dense((batch,), DType.s32))
        build.add(check_bounds(build.machine, values, bound, fault))
    by_row = lengths.map_tensors(lambda x: x.expanded(1).expanded(0))
    is_running = apply("lt", positions(build, (count, 1, 1)), by_row)
    return load(build.packed(is_running, Memory.dense((count, batch, 1))))


def bad_length(found: int, steps: int) -> InvalidArgument:
    message = f"lengths holds {found}, but there are {steps} steps; use 0 to {steps}"
    return InvalidArgument(message, field="lengths")
