"""Recurrent layers as oneDNN's guide writes them, a step and a gate at a time.

A bound on the error would double at each step, so the tolerance is found by sampling, as a graph's
is: further runs push each product and activation to an end of its allowed error.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from primd.engine.ir.problem import DIFF, Problem
from primd.engine.layout.dtypes import Array
from primd.engine.reference.autodiff import Nudge, Record, Variable
from primd.engine.reference.estimate import TINY, TOLERANCE, Estimate
from primd.schemas.ops.rnn import RnnSpec

Index = tuple[Any, ...]
_MARGIN = 2


def outputs(problem: Problem[RnnSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    return _sampled(lambda nudge: _Run(problem, x, Record(nudge, keeps=False)).outputs())


def gradients(problem: Problem[RnnSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    return _sampled(lambda nudge: _Run(problem, x, Record(nudge, keeps=True)).gradients())


def _sampled(run: Callable[[Nudge], dict[str, Array]]) -> dict[str, Estimate]:
    """Each element gets the largest movement in its row, since one may stay still by chance."""
    exact, random = run(lambda value, _: value), np.random.default_rng(0)
    errors = {name: TOLERANCE * np.abs(value) + TINY for name, value in exact.items()}
    for signs in ([1], [-1], [-1, 1], [-1, 1]):

        def nudge(value: Array, magnitude: Array, signs: list[int] = signs) -> Array:
            return np.asarray(value + TOLERANCE * magnitude * random.choice(signs, value.shape))

        for name, value in run(nudge).items():
            moved = np.nan_to_num(np.abs(value - exact[name]), nan=0, posinf=np.inf)
            largest = moved.max(-1, keepdims=True, initial=0)
            errors[name] = np.maximum(errors[name], _MARGIN * largest)
    return {x: Estimate(y, np.where(np.isfinite(y), errors[x], 0)) for x, y in exact.items()}


class _Run:
    def __init__(self, problem: Problem[RnnSpec], x: Mapping[str, Array], record: Record) -> None:
        self._problem, self._spec, self._x, self._record = problem, problem.spec, x, record
        self._read: dict[str, tuple[str, Index, Variable]] = {}  # by name and index, as text
        self._written: list[tuple[str, Index, Variable]] = []
        layers, directions = problem["weights_iter"].dims[:2]
        for direction in range(directions):
            steps = range(len(x["src_layer"]))
            sequence = [self._input("src_layer", (t,)) for t in steps]
            for layer in range(layers):
                sequence = self._layer((layer, direction), sequence)
            width = problem["dst_iter"].dims[3]
            start = direction * width * (self._spec.direction == "concat")
            for t, h in enumerate(sequence):
                h = record.variable(np.where(self._is_running(t), h.value, 0), (h, np.asarray))
                self._written.append(("dst_layer", (t, ..., slice(start, start + width)), h))

    def outputs(self) -> dict[str, Array]:
        results = {name: np.zeros(md.dims) for name, md in self._problem.outputs.items()}
        for name, index, variable in self._written:
            results[name][index] += variable.value
        return results

    def gradients(self) -> dict[str, Array]:
        for name, index, variable in self._written:
            variable.add_diff(self._x[DIFF + name][index])
        self._record.pass_back()
        results = {DIFF + name: np.zeros(md.dims) for name, md in self._problem.inputs.items()}
        for name, index, variable in self._read.values():
            if variable.diff is not None:
                results[DIFF + name][index] += self._record.nudge(variable.diff, variable.magnitude)
        return results

    def _input(self, name: str, index: Index) -> Variable:
        """A matrix. An input that is not given is 0."""
        if name not in self._x:
            return self._record.variable([[0]])
        if (key := f"{name}{index}") not in self._read:
            self._read[key] = name, index, self._record.variable(self._x[name][index])
        return self._read[key][2]

    def _is_running(self, t: int) -> Array:
        return np.asarray(t < self._x.get("lengths", np.array([np.inf]))[:, None])

    def _layer(self, place: Index, sequence: list[Variable]) -> list[Variable]:
        states, hidden = self._problem["weights_iter"].dims[2::2]
        h, c = (
            self._input(name, place) + self._record.variable(np.zeros((len(sequence[0].value), n)))
            for name, n in (("src_iter", states), ("src_iter_c", hidden))
        )
        results, backwards = list(sequence), self._spec.direction == "right2left" or place[1]
        for t in range(len(sequence))[:: -1 if backwards else 1]:
            new_h, new_c = self._cell(place, t, sequence[t], h, c)
            if "lengths" in self._x:
                pairs = ((new_h, h), (new_c, c))
                new_h, new_c = (
                    self._record.variable(np.where(self._is_running(t), new.value, old.value))
                    for new, old in pairs
                )
            results[t], h, c = new_h, new_h, new_c
        self._written.append(("dst_iter", place, h))
        self._written += [("dst_iter_c", place, c)] * (self._spec.alg == "vanilla_lstm")
        return results

    def _cell(
        self, place: Index, t: int, src: Variable, h: Variable, c: Variable
    ) -> tuple[Variable, Variable]:
        def times(a: Variable, name: str, gate: int) -> Variable:
            return self._factor(a) @ self._input(name, (*place, slice(None), gate))

        def vector(name: str, gate: int) -> Variable:
            return self._input(name, (*place, None, gate))

        def from_src(gate: int) -> Variable:
            return times(src, "weights_layer", gate) + vector("bias", gate)

        def total(gate: int) -> Variable:
            return from_src(gate) + times(h, "weights_iter", gate)

        def lstm_gate(gate: int, peephole: int, cell: Variable) -> Variable:
            if "weights_peephole" not in self._x:
                return total(gate).activated("logistic")
            return (total(gate) + vector("weights_peephole", peephole) * cell).activated("logistic")

        if self._spec.alg == "vanilla_rnn":
            return total(0).activated(self._spec.activation), c
        if self._spec.alg == "vanilla_lstm":
            c = lstm_gate(1, 1, c) * c + lstm_gate(0, 0, c) * total(2).activated("tanh")
            result = lstm_gate(3, 2, c) * c.activated("tanh")
            if "weights_projection" in self._x:
                result = self._factor(result) @ self._input("weights_projection", place)
            return result, c
        update, reset = (total(gate).activated("logistic") for gate in (0, 1))
        if self._spec.alg.startswith("lbr"):
            recurrent = reset * (times(h, "weights_iter", 2) + vector("bias", 3))
        else:
            recurrent = times(reset * h, "weights_iter", 2)
        kept = (1 - self._input("src_layer_attention", (t,))) * update
        return kept * h + (1 - kept) * (from_src(2) + recurrent).activated("tanh"), c

    def _factor(self, a: Variable) -> Variable:
        """The left factor of a product. If src_layer has 8 bits, it is quantized the same way."""
        dtype = self._problem["src_layer"].dtype
        if not dtype.is_integer:
            return a
        scale = self._x.get("scales.src_layer", 1)
        zero_point = self._x.get("zero_points.src_layer", 0)
        nudged = self._record.nudge(a.value, np.abs(a.value))
        stored = np.clip(np.rint(nudged / scale) + zero_point, *dtype.limits)
        return self._record.variable((stored - zero_point) * scale)
