"""One layer in one direction: its tensors, and its gates as expressions over all the steps."""

from primd.engine.ir.expression import Expr, apply, load, scalar
from primd.engine.layout.buffers import Tensor
from primd.engine.ops.builder import Builder
from primd.engine.ops.rnn.steps import Steps, by_gate
from primd.engine.ops.rnn.weights import Weights
from primd.schemas.ops.rnn import RnnSpec


class Layer:
    """A gate is an activation of `from_src + from_state`, which are the two products."""

    def __init__(
        self,
        build: Builder[RnnSpec],
        weights: Weights,
        place: tuple[int, int],
        src: Expr,
        *,
        is_kept: bool,
    ) -> None:
        """`place` is its layer and direction. `is_kept` keeps each step, for a backward pass."""
        self.build, self.weights, self.place, self.src = build, weights, place, src
        count, batch, _ = build["src_layer"].md.dims
        *_, states, gates, self.hidden = build["weights_iter"].md.dims
        projection = build.tensors.get("weights_projection")
        self.width = projection.md.dims[3] if projection else self.hidden
        backwards = build.spec.direction == "right2left" or place[1] == 1
        self.steps = steps = Steps(build, count, batch, backwards=backwards)
        self.from_src = steps.sequence(gates * self.hidden)
        self.from_state = steps.sequence(gates * self.hidden, kept=is_kept)
        self.h, self.c = steps.carried(self.width, states), steps.carried(self.hidden)
        # An LSTM's result before its projection, or a GRU's state times its reset gate.
        self.inner = steps.sequence(self.hidden, kept=is_kept)
        self._vectors = {name: self._flat_vectors(name) for name in ("bias", "weights_peephole")}
        attention = "src_layer_attention"
        is_augmented = attention in build.tensors
        self.attention = (
            build.chain.source(attention).map_tensors(build.unblocked) if is_augmented else None
        )

    @property
    def is_linear_before_reset(self) -> bool:
        return self.build.spec.alg.startswith("lbr")

    @property
    def first_columns(self) -> int:
        """Of a GRU's weights_iter, those that need not wait for the reset gate."""
        return (3 if self.is_linear_before_reset else 2) * self.hidden

    def part(self, tensor: Tensor) -> Tensor:
        """This layer's part of a tensor whose dims start with [L, D]."""
        layer, direction = self.place
        return tensor.slice_unless_broadcast(0, layer, 1).slice_unless_broadcast(1, direction, 1)

    def given(self, name: str) -> Expr:
        """This layer's part of an input [L, D, ...], as [1, ...]. It is 0 if there is no input."""

        def own(tensor: Tensor) -> Tensor:
            tensor = self.part(self.build.unblocked(tensor))
            return tensor.restrided(tensor.md.dims[1:], tensor.md.strides[1:])

        is_given = name in self.build.tensors
        return self.build.chain.source(name).map_tensors(own) if is_given else scalar(0)

    def vector(self, name: str, gate: int, count: int = 1) -> Expr | None:
        """The bias or the peephole of some gates, if there is one."""
        flat = self._vectors[name]
        return load(flat.slice(2, gate * self.hidden, count * self.hidden)) if flat else None

    def recurrent(self, gate: int) -> Expr:
        """A gate's part of `from_state`. A linear-before-reset cell's last has its own bias."""
        product = load(by_gate(self.from_state, self.hidden)[gate])
        has_bias = gate == 2 and self.is_linear_before_reset
        return product + bias if has_bias and (bias := self.vector("bias", 3)) else product

    def gate(self, index: int, activation: str, extra: Expr | None = None) -> Expr:
        total = load(by_gate(self.from_src, self.hidden)[index]) + self.recurrent(index)
        return apply(activation, total + extra if extra else total)

    def lstm_gates(self) -> list[Expr]:
        """Input, forget, candidate and output. Only the last reads the new cell state."""

        def peephole(index: int, cell: Tensor) -> Expr | None:
            weights = self.vector("weights_peephole", index)
            return weights * load(cell) if weights else None

        return [
            self.gate(0, "logistic", peephole(0, self.c.before)),
            self.gate(1, "logistic", peephole(1, self.c.before)),
            self.gate(2, "tanh"),
            self.gate(3, "logistic", peephole(2, self.c.after)),
        ]

    def gru_gates(self) -> list[Expr]:
        """Update, reset and candidate, and then the share of the old state that is retained."""
        update, reset = self.gate(0, "logistic"), self.gate(1, "logistic")
        candidate = self.gate(2, "tanh")
        if self.is_linear_before_reset:
            from_src = load(by_gate(self.from_src, self.hidden)[2])
            candidate = apply("tanh", from_src + reset * self.recurrent(2))
        retained = update * (scalar(1) - self.attention) if self.attention else update
        return [update, reset, candidate, retained]

    def _flat_vectors(self, name: str) -> Tensor | None:
        """This layer's bias or peephole weights, as f32 [1, 1, gates * hidden]."""
        if name not in self.build.tensors:
            return None
        dims = self.build[name].md.dims[2:]
        vectors = self.build.packed(self.given(name), self.build.dense((1, *dims)))
        return vectors.reshaped((1, 1, vectors.md.count))
