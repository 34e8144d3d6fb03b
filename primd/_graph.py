"""Builds a graph's spec from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from primd._arrays import is_tensor
from primd._dims import Dim
from primd._errors import Error
from primd._results import StoredTensor
from primd._value import Comparison, Operand, Value, check_operand, is_argument, is_number
from primd.schemas.wire import SENT_AS_BYTES, Array

if TYPE_CHECKING:
    from primd._shapes import Shapes

_S32 = np.iinfo(np.int32)


class Graph:
    """Steps are added in order.

    g = primd.Graph()
    x = g.input("x", ["batch", 384])
    model = client.create(g.spec(y=(x @ w + b).apply("gelu_erf")))  # arrays become constants
    """

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        self._constants: dict[str, ArrayLike | StoredTensor] = {}
        self._steps: list[dict[str, Any]] = []
        self._state: dict[str, str] = {}

    def input(self, name: str, dims: Sequence[Dim] | None = None, **md: Any) -> Value:
        """A dim may be a name. Without `dims`, `Client.execute` takes them from the array."""
        if isinstance(dims, str | int):  # a string would give a dim for each letter
            raise TypeError(f"dims must be a list, as in g.input({name!r}, [{dims!r}])")
        if name in self._inputs:
            vars(self).pop("_shapes", None)  # they may follow from its earlier dims
        self._inputs[name] = md if dims is None else {"dims": list(dims), **md}
        return Value(self, name)

    def constant(self, tensor: ArrayLike | StoredTensor) -> Value:
        name = f"%c{len(self._constants)}"
        self._constants[name] = tensor
        if isinstance(tensor, np.ndarray) and tensor.dtype in SENT_AS_BYTES:
            return self.input(name, tensor.shape or (1,), dtype=tensor.dtype.name)
        return Value(self, name)

    def step(self, kind: str, args: Mapping[str, Operand] = {}, /, **fields: Any) -> Value:
        """Adds a step and returns its `dst`, or an rnn's `dst_layer`.

        A field that holds a tensor is an argument, and the others are the spec's. `args` takes
        names such as "scales.src" and "post_op.0.src1".
        """
        return self._add(kind, {**args, **fields}, ["dst_layer" if kind == "rnn" else "dst"])[0]

    def step_outputs(
        self, kind: str, outputs: Sequence[str], args: Mapping[str, Operand] = {}, /, **fields: Any
    ) -> list[Value]:
        """As `step`, for the outputs that are named, such as an rnn's "dst_layer"."""
        if isinstance(outputs, str):
            raise TypeError(f"outputs must be a list, as in [{outputs!r}]")
        return self._add(kind, {**args, **fields}, outputs)

    def gradients(
        self, output: Value, values: Sequence[Value], diff: Operand | None = None
    ) -> list[Value]:
        """The gradient of `output` with respect to each of `values`.

        `diff` is the gradient that flows into `output`. One number, such as a loss, needs none.
        """
        # An array would become a new constant, and one value would give its rows.
        if isinstance(values, Value) or not all(isinstance(x, Value) for x in values):
            raise TypeError("give a list of this graph's values, as in g.gradients(loss, [w])")
        if not values:
            return []
        given = {"output": output, **({} if diff is None else {"diff_output": diff})}
        fields = {name: self._value(x) for name, x in given.items()} | {"srcs": values}
        return self._add("gradient", fields, [f"diff_src.{i}" for i in range(len(values))])

    def split(self, src: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
        fields = {"src": src, "axis": axis, "sizes": list(sizes)}
        return self._add("split", fields, [f"dst.{i}" for i in range(len(sizes))])

    def where(self, condition: Operand, x: Operand, y: Operand) -> Value:
        """`x` where `condition` is not 0, and else `y`."""
        check_operand(condition)
        if is_argument(y) and not is_argument(x):  # so that the tensor gives the result's dtype
            return self.where(self._value(condition) == 0, y, x)
        src0, src1, src2 = self._operands(x, y, condition, keep_integers=True)
        return self._checked_step("binary", alg="select", src0=src0, src1=src1, src2=src2)

    def keep(self, input: Value, value: Value) -> None:
        """Makes `input` state: it stays on the server, and after each call it holds `value`."""
        for x in (input, value):
            self._check_is_own(x)
        if input._name not in self._inputs or input._md:
            raise ValueError("only an input can be state; pass what `Graph.input` returned")
        view, base = value._known, Value(self, value._name)._known
        is_entire = view and base and view == replace(base, dims=base.parent, origin=view.origin)
        copied = self.step("reorder", src=value) if value._md and not is_entire else value
        self._state[input._name] = copied._name

    def spec(self, outputs: Mapping[str, Value] = {}, /, **more: Value) -> dict[str, Any]:
        """For `Client.create` and the others, with the outputs under the names given here."""
        if isinstance(outputs, Value | list | tuple):
            raise TypeError("give each output a name, as in g.spec(y=value)")
        copies, names = [], {}
        for name, value in {**outputs, **more}.items():
            if not isinstance(value, Value):
                found = type(value).__name__
                raise TypeError(f"output {name!r} is of type {found}; give a value of this graph")
            self._check_is_own(value)
            if value._md is None and value._name.startswith("%s") and value._name not in names:
                names[value._name] = name
            else:  # an output needs a buffer of its own
                md = {"src": value._md} if value._md else {}
                copies.append({"kind": "reorder", **md, "args": {"src": value._name, "dst": name}})
        return {
            "kind": "graph",
            "inputs": dict(self._inputs),
            "constants": dict(self._constants),
            "steps": [
                {**step, "args": {a: names.get(n, n) for a, n in step["args"].items()}}
                for step in self._steps + copies
            ],
            "outputs": [*outputs, *more],
            **(
                {"state": {x: names.get(y, y) for x, y in self._state.items()}}
                if self._state
                else {}
            ),
        }

    @cached_property
    def _shapes(self) -> "Shapes":
        from primd._shapes import Shapes  # the shape rules take a moment to import

        return Shapes(self._inputs, self._constants, self._steps)

    def _checked_step(self, kind: str, **fields: Any) -> Value:
        """A wrong step raises here, at its caller's line, and is not kept."""
        result = self.step(kind, **fields)
        try:
            self._shapes.check_last_step()
        except Error:
            self._steps.pop()
            raise
        return result

    def _binary(self, alg: str, a: Operand, b: Operand, **fields: Any) -> Value:
        src0, src1 = self._operands(a, b, keep_integers=alg != "div")
        return self.step("binary", alg=alg, src0=src0, src1=src1, **fields)

    def _matmul(self, a: Operand, b: Operand) -> Value:
        """As in NumPy, a vector is a row on the left and a column on the right."""
        for x in (a, b):
            check_operand(x)
            if _is_scalar(x):
                raise TypeError("`@` takes no single number; use `*`")
        src, weights = self._value(a), self._value(b)
        is_row, is_column = (x._known is not None and x.ndim == 1 for x in (src, weights))
        result = self._checked_step(
            "matmul",
            src=src[None] if is_row else src,
            weights=weights[:, None] if is_column else weights,
        )
        if not (is_row or is_column):
            return result
        return result[..., 0 if is_row else slice(None), 0 if is_column else slice(None)]

    def _operands(self, *given: Operand, keep_integers: bool) -> list[Any]:
        """Numbers become constants: s32 after an s32 value, f64 beside an f64, and else f32."""
        for x in given:
            check_operand(x)
        if all(is_argument(x) and not _is_scalar(x) for x in given):
            return list(given)
        mds = [x._known if isinstance(x, Value) else None for x in given]
        is_s32 = keep_integers and mds[0] is not None and mds[0].dtype.numpy == np.int32
        is_f64 = any(md and md.dtype.numpy == np.float64 for md in mds)
        is_rank_0 = all(
            _is_scalar(x) or (md and md.rank == 0) for x, md in zip(given, mds, strict=True)
        )

        def operand(x: Any) -> Any:
            tensor = x if is_argument(x) else _from_numbers(x, is_s32)
            if is_f64 and not is_argument(x):
                wide = self.constant(array := np.array(x, np.float64, ndmin=1))
                tensor = self.input(wide._name, array.shape, dtype="f64")
            return self._value(tensor).reshape(()) if is_rank_0 and _is_scalar(x) else tensor

        return [operand(x) for x in given]

    def _add(self, kind: str, fields: Mapping[str, Any], outputs: Sequence[str]) -> list[Value]:
        step: dict[str, Any] = {"kind": kind, "args": {}}
        for field, given in fields.items():
            if field == "srcs":
                values = [self._value(x) for x in given]
                step["args"] |= {f"src.{i}": value._name for i, value in enumerate(values)}
                if any(value._md for value in values):
                    step["srcs"] = [value._md or {} for value in values]
            elif is_argument(given):
                value = self._value(given)
                if (kind, field) == ("attention", "mask") and isinstance(value, Comparison):
                    # As floats, it would be added to the scores.
                    value = self.step("reorder", src=value, dst={"dtype": "bool"})
                step["args"][field] = value._name
                has_descriptor = not field.startswith(("dst.in", "scales.", "zero_points."))
                step |= {field: value._md} if value._md and has_descriptor else {}
            else:
                step[field] = given
        results = {output: f"%s{len(self._steps)}.{output}" for output in outputs}
        step["args"] |= results
        self._steps.append(step)
        return [Value(self, name) for name in results.values()]

    def _value(self, tensor: Any) -> Value:
        if not isinstance(tensor, Value):
            return self.constant(tensor)
        self._check_is_own(tensor)
        return tensor

    def _check_is_own(self, value: Value) -> None:
        """Every graph numbers its values alike, so another's would name the wrong one here."""
        if value._graph is not self:
            raise ValueError("this value belongs to another graph; make it with this one")


def _is_scalar(x: Any) -> bool:
    return is_number(x) or (is_tensor(x) and x.ndim == 0)


def _from_numbers(numbers: Any, may_be_s32: bool) -> Array:
    """From a number, or from nested lists of them."""
    is_exact = may_be_s32 and all(
        isinstance(n, int | np.integer) and _S32.min <= n <= _S32.max
        for n in np.array(numbers, object).flat
    )
    return np.array(numbers, np.int32 if is_exact else np.float32, ndmin=1)
