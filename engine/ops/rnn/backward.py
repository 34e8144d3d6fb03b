"""The forward pass runs again and keeps every step, and then the steps run in reverse.

That loop gives the gradients of each step's products. Those of the weights are then one product
each, over all the steps.
"""

from collections.abc import Mapping

from primd.engine.cpu.kernels.folds import Fold
from primd.engine.ir.expression import Expr, apply, load, scalar
from primd.engine.ir.problem import DIFF, Problem
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.lowering.reductions import fold_into, fold_into_scratch
from primd.engine.ops.lowering.weight_gradients import transposed_product
from primd.engine.ops.rnn.forward import stack
from primd.engine.ops.rnn.layer import Layer
from primd.engine.ops.rnn.steps import Steps, by_gate
from primd.engine.ops.rnn.weights import Matrix, Weights
from primd.engine.reference import rnn
from primd.engine.reference.estimate import Estimate
from primd.schemas.ops.rnn import RnnSpec, directions_of, gates_of


def plan(build: Builder[RnnSpec]) -> None:
    weights, given = Weights(build), build.unblocked(build["diff_dst_layer"])
    totals: dict[str, Expr] = {}  # the inputs that several layers or directions read

    def add(name: str, part: Expr) -> None:
        if name in totals:
            part = load(build.packed(totals[name] + part, build.dense(build[name].md.dims)))
        totals[name] = part

    for direction in range(directions_of(build.spec.direction)):
        layers = list(stack(build, weights, direction, None, is_kept=True))
        width = layers[0].width
        diff = load(given.slice(2, direction * width * (build.spec.direction == "concat"), width))
        for layer in reversed(layers):
            backward = _Backward(layer, diff)
            if backward.diff_attention and "diff_src_layer_attention" in build.tensors:
                dims = layer.h.after.md.dims
                summed = fold_into_scratch(build, backward.diff_attention, dims, [2], Fold.sum)
                add("diff_src_layer_attention", load(summed))
            if layer is not layers[0] or "diff_src_layer" in build.tensors:
                diff = backward.diff_src()
        if "diff_src_layer" in build.tensors:
            add("diff_src_layer", diff)
    for name, total in totals.items():
        build.stream(build[name], total)


def _slope(alg: str, result: Expr) -> Expr:
    return apply(f"{alg}_slope_from_dst", result, 0, 0)


class _Backward:
    """Plans one layer's gradients. `diff` is the gradient of its results at every step."""

    def __init__(self, layer: Layer, diff: Expr) -> None:
        self._layer, self._build, forward = layer, layer.build, layer.steps
        build, gates = layer.build, gates_of(layer.build.spec.alg)
        self._steps = steps = Steps(
            build, forward.count, forward.batch, backwards=not forward.backwards
        )
        # Each of these is the gradient of the layer's tensor of that name.
        self._from_src = steps.sequence(gates * layer.hidden)
        self._h = steps.carried(layer.h.before.md.dims[2], layer.width)
        build.stream(self._h.first, layer.given("diff_dst_iter"))
        self.diff_attention: Expr | None = None
        cell = {1: self._vanilla, 3: self._gru, 4: self._lstm}[gates]
        cell(diff + load(self._h.before))
        self._write("src_iter", self._h.last)
        self._write_product("weights_layer", layer.src, self._from_src)
        self._write_sums("bias", 0, load(self._from_src), gates)

    def diff_src(self) -> Expr:
        dst = self._steps.sequence(self._build["src_layer"].md.dims[2])
        matrix = self._transposed("weights_layer")
        self._layer.weights.multiply(self._steps, dst, load(self._from_src), matrix)
        return load(dst)

    def _vanilla(self, diff: Expr) -> None:
        layer, steps, matrix = self._layer, self._steps, self._transposed("weights_iter")
        slope = _slope(self._build.spec.activation, load(layer.h.after))
        with steps.loop():
            gate = steps.stream(self._from_src, diff * slope)
            layer.weights.multiply(steps, self._h.after, gate, matrix)
        self._write_product("weights_iter", load(layer.h.before), self._from_src)

    def _lstm(self, diff: Expr) -> None:
        layer, steps, build, hidden = self._layer, self._steps, self._build, self._layer.hidden
        input_gate, forget, candidate, output = layer.lstm_gates()
        gates, matrix = by_gate(self._from_src, hidden), self._transposed("weights_iter")
        c, diff_c = steps.carried(hidden), steps.sequence(hidden, kept=False)
        build.stream(c.first, layer.given("diff_dst_iter_c"))
        is_projected = "weights_projection" in build.tensors
        projection = self._transposed("weights_projection") if is_projected else None
        diff_projected, diff_inner = steps.sequence(layer.width), steps.sequence(hidden, kept=False)
        tanh_c = apply("tanh", load(layer.c.after))

        def through_peephole(total: Expr, index: int, gate: Expr) -> Expr:
            weights = layer.vector("weights_peephole", index)
            return total + gate * weights if weights else total

        with steps.loop():
            if projection:
                stored = steps.stream(diff_projected, diff)
                layer.weights.multiply(steps, diff_inner, stored, projection)
                diff = load(diff_inner)
            diff_output = steps.stream(gates[3], diff * tanh_c * _slope("logistic", output))
            cell = load(c.before) + diff * output * _slope("tanh", tanh_c)
            cell = steps.stream(diff_c, through_peephole(cell, 2, diff_output))
            diff_input = steps.stream(gates[0], cell * candidate * _slope("logistic", input_gate))
            before = load(layer.c.before)
            diff_forget = steps.stream(gates[1], cell * before * _slope("logistic", forget))
            steps.stream(gates[2], cell * input_gate * _slope("tanh", candidate))
            earlier = through_peephole(cell * forget, 0, diff_input)
            steps.stream(c.after, through_peephole(earlier, 1, diff_forget))
            layer.weights.multiply(steps, self._h.after, load(self._from_src), matrix)
        self._write("src_iter_c", c.last)
        self._write_product("weights_iter", load(layer.h.before), self._from_src)
        self._write_product("weights_projection", load(layer.inner), diff_projected)
        peepholes = (diff_input * before, diff_forget * before, diff_output * load(layer.c.after))
        for index, terms in enumerate(peepholes):
            self._write_sums("weights_peephole", index, terms)

    def _gru(self, diff: Expr) -> None:
        layer, steps, hidden = self._layer, self._steps, self._layer.hidden
        update, reset, candidate, retained = layer.gru_gates()
        is_linear, before = layer.is_linear_before_reset, load(layer.h.before)
        gates, first_columns = by_gate(self._from_src, hidden), layer.first_columns
        from_state = steps.sequence(3 * hidden) if is_linear else self._from_src
        first = self._transposed("weights_iter", range(first_columns))
        rest = range(first_columns, 3 * hidden)
        second = self._transposed("weights_iter", rest) if rest else None
        diff_inner, attention = steps.sequence(hidden, kept=False), layer.attention
        diff_retained = diff * (before - candidate)
        diff_update = diff_retained * (scalar(1) - attention) if attention else diff_retained
        with steps.loop():
            steps.stream(gates[0], diff_update * _slope("logistic", update))
            diff_candidate = diff * (scalar(1) - retained) * _slope("tanh", candidate)
            diff_candidate = steps.stream(gates[2], diff_candidate)
            if second:
                layer.weights.multiply(steps, diff_inner, diff_candidate, second)
                diff_reset = load(diff_inner) * before
                direct = diff * retained + load(diff_inner) * reset
            else:
                diff_reset, direct = diff_candidate * layer.recurrent(2), diff * retained
            steps.stream(gates[1], diff_reset * _slope("logistic", reset))
            if is_linear:
                steps.stream(
                    from_state.slice(2, 0, 2 * hidden), load(self._from_src.slice(2, 0, 2 * hidden))
                )
                steps.stream(by_gate(from_state, hidden)[2], diff_candidate * reset)
            a = load(from_state.slice(2, 0, first_columns))
            layer.weights.multiply(steps, self._h.after, a, first, lambda x: x + direct)
        self._write_product("weights_iter", before, from_state.slice(2, 0, first_columns))
        if is_linear:
            self._write_sums("bias", 3, load(by_gate(from_state, hidden)[2]))
        else:
            self._write_product("weights_iter", load(layer.inner), gates[2], first_gate=2)
        self.diff_attention = apply("neg", diff_retained * update) if attention else None

    def _transposed(self, name: str, columns: range | None = None) -> Matrix:
        return self._layer.weights.matrix(name, self._layer.place, columns, transposed=True)

    def _output(self, name: str) -> Tensor | None:
        tensor = self._build.tensors.get(DIFF + name)
        return self._layer.part(tensor) if tensor else None

    def _write(self, name: str, state: Tensor) -> None:
        if dst := self._output(name):
            self._build.stream(dst, load(state.expanded(0)))

    def _write_product(self, name: str, a: Expr, b: Tensor, first_gate: int = 0) -> None:
        """The gradient of some gates of a matrix is a.T @ b, over all the steps and rows."""
        if not (dst := self._output(name)):
            return
        build, dims = self._build, a.tensors[0].md.dims
        if dst.md.rank == 5:
            dst = dst.slice(3, first_gate, b.md.dims[2] // self._layer.hidden)
        is_dense = a.is_load and a.tensors[0].md.strides == build.dense(dims).strides
        factors = (a.tensors[0] if is_dense else build.packed(a, build.dense(dims)), b)
        left, right = (
            x.restrided((dims[0] * dims[1], x.md.dims[2]), (x.md.strides[1] or x.md.strides[0], 1))
            for x in factors
        )
        product = build.temporary(build.dense((dims[2], b.md.dims[2])))
        transposed_product(build, left, right, product)
        build.stream(dst, load(product.reshaped(dst.md.dims)))

    def _write_sums(self, name: str, gate: int, terms: Expr, count: int = 1) -> None:
        """The gradient of some gates' vectors is a sum over all the steps and rows."""
        if dst := self._output(name):
            dims, dst = terms.tensors[0].md.dims, dst.slice(2, gate, count)
            sums = self._build.temporary(self._build.dense((1, 1, dims[2])))
            fold_into(self._build, sums, terms, dims, [0, 1])
            self._build.stream(dst, load(sums.reshaped(dst.md.dims)))


def reference(forward: Problem[RnnSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    return rnn.gradients(forward, x)
