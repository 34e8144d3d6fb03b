"""Builds a graph's spec from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from primd._results import StoredTensor


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. `+ - * /` add binary steps, which broadcast as in NumPy."""

    _graph: "Graph"
    _name: str
    _md: Mapping[str, Any] | None = None
    __array_ufunc__ = None  # so that `array + value` comes here

    def read(self, dims: Sequence[int] | None = None, **md: Any) -> "Value":
        """The same buffer under another descriptor: a reshape, a transpose or a view. No copy."""
        return Value(self._graph, self._name, md if dims is None else {"dims": list(dims), **md})

    def apply(self, alg: str, **options: Any) -> "Value":
        """Adds an eltwise step."""
        return self._graph.step("eltwise", alg=alg, src=self, **options)

    def _binary(self, alg: str, a: "Operand", b: "Operand") -> "Value":
        src0, src1 = (
            np.array([x], np.float32) if isinstance(x, int | float | np.generic) else x
            for x in (a, b)
        )
        return self._graph.step("binary", alg=alg, src0=src0, src1=src1)

    def __add__(self, other: "Operand") -> "Value":
        return self._binary("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return self._binary("sub", self, other)

    def __mul__(self, other: "Operand") -> "Value":
        return self._binary("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self._binary("div", self, other)

    def __rsub__(self, other: "Operand") -> "Value":
        return self._binary("sub", other, self)

    def __rtruediv__(self, other: "Operand") -> "Value":
        return self._binary("div", other, self)

    __radd__, __rmul__ = __add__, __mul__


Operand = Value | StoredTensor | np.ndarray | float
_TENSORS = (Value, StoredTensor, np.ndarray)


class Graph:
    """Steps are added in order; shapes are inferred and checked by the server.

    g = primd.Graph()
    h = g.step("matmul", src=g.input("x", [8, 384]), weights=w)  # an array becomes a constant
    model = client.create(g.spec(y=(h + b).apply("gelu_erf")))
    """

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        self._constants: dict[str, ArrayLike | StoredTensor] = {}
        self._steps: list[dict[str, Any]] = []

    def input(self, name: str, dims: Sequence[int] | None = None, **md: Any) -> Value:
        """Without `dims`, the graph suits `Client.execute`, which takes them from the array."""
        self._inputs[name] = md if dims is None else {"dims": list(dims), **md}
        return Value(self, name)

    def constant(self, tensor: ArrayLike | StoredTensor) -> Value:
        name = f"%c{len(self._constants)}"
        self._constants[name] = tensor
        return Value(self, name)

    def step(self, kind: str, args: Mapping[str, Operand] = {}, /, **fields: Any) -> Value:
        """Adds a step and returns its `dst`.

        A field that holds a tensor is an argument, and the others are the spec's. `args` takes
        names such as "scales.src" and "post_op.0.src1".
        """
        return self._add(kind, {**args, **fields}, ["dst"])[0]

    def split(self, src: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
        fields = {"src": src, "axis": axis, "sizes": list(sizes)}
        return self._add("split", fields, [f"dst.{i}" for i in range(len(sizes))])

    def spec(self, outputs: Mapping[str, Value] = {}, /, **more: Value) -> dict[str, Any]:
        """For `Client.create` and the others, with the outputs under the names given here."""
        steps, names = list(self._steps), {}
        for name, value in {**outputs, **more}.items():
            if value._md is None and value._name.startswith("%s") and value._name not in names:
                names[value._name] = name
            else:  # an output needs a buffer of its own
                md = {"src": value._md} if value._md else {}
                steps.append({"kind": "reorder", **md, "args": {"src": value._name, "dst": name}})
        return {
            "kind": "graph",
            "inputs": dict(self._inputs),
            "constants": dict(self._constants),
            "steps": [
                {**s, "args": {a: names.get(n, n) for a, n in s["args"].items()}} for s in steps
            ],
            "outputs": [*outputs, *more],
        }

    def _add(self, kind: str, fields: Mapping[str, Any], outputs: list[str]) -> list[Value]:
        step: dict[str, Any] = {"kind": kind, "args": {}}
        for field, given in fields.items():
            if field == "srcs":
                values = [self._value(x) for x in given]
                step["args"] |= {f"src.{i}": value._name for i, value in enumerate(values)}
                if any(value._md for value in values):
                    step["srcs"] = [value._md or {} for value in values]
            elif isinstance(given, _TENSORS):
                value = self._value(given)
                step["args"][field] = value._name
                step |= {field: value._md} if value._md else {}
            else:
                step[field] = given
        results = {output: f"%s{len(self._steps)}.{output}" for output in outputs}
        step["args"] |= results
        self._steps.append(step)
        return [Value(self, name) for name in results.values()]

    def _value(self, tensor: Any) -> Value:
        if isinstance(tensor, Value) and tensor._graph is not self:
            raise ValueError("this value belongs to another graph; make it with this one")
        return tensor if isinstance(tensor, Value) else self.constant(tensor)
