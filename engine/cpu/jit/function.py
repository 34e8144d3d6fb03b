"""A function under construction: control flow, variables and stack memory.

`with f.loop(n)` runs in the generated code, and a Python `for` unrolls.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.values import I64, PTR, Number, Type, Value, constant

SYMBOL = "kernel"


class Variable:
    """A value that loops and branches can change. It ends up in a register."""

    def __init__(self, place: Value, initial: Value) -> None:
        self._place, self._type = place, initial.type
        place.store(initial)

    @property
    def value(self) -> Value:
        return self._place.load(self._type)

    @value.setter
    def value(self, new: Value) -> None:
        self._place.store(new)


class Function:
    def __init__(self, isa: Isa, parameters: Sequence[Type]) -> None:
        self.isa = isa
        self.arguments = [Value(self, type_, f"%a{i}") for i, type_ in enumerate(parameters)]
        self._serial = itertools.count()
        self._entry: list[str] = []
        self._body: list[str] = []
        self._declarations: dict[str, str] = {}

    def emit(self, type_: Type, instruction: str) -> Value:
        ref = f"%v{next(self._serial)}"
        self._body.append(f"{ref} = {instruction}")
        return Value(self, type_, ref)

    def effect(self, instruction: str) -> None:
        self._body.append(instruction)

    def intrinsic(self, name: str, type_: Type | None, *arguments: Value) -> Value:
        types = ", ".join(str(argument.type) for argument in arguments)
        self._declarations[name] = f"declare {type_ or 'void'} @{name}({types})"
        call = f"call {type_ or 'void'} @{name}({', '.join(map(str, arguments))})"
        if type_ is not None:
            return self.emit(type_, call)
        self.effect(call)
        return arguments[0]

    def call(self, address: Value, *arguments: Value) -> None:
        self.effect(f"call void {address.to(PTR).ref}({', '.join(map(str, arguments))})")

    def constant(self, number: float, type_: Type = I64) -> Value:
        return constant(self, type_, number)

    def integer(self, number: Number) -> Value:
        return number if isinstance(number, Value) else self.constant(number)

    @contextmanager
    def hoisted(self) -> Iterator[None]:
        """Emits at the function's entry, so that any later block can use the values."""
        body, self._body = self._body, self._entry
        try:
            yield
        finally:
            self._body = body

    def stack(self, nbytes: int) -> Value:
        with self.hoisted():
            return self.emit(PTR, f"alloca [{nbytes} x i8], align 64")

    def variable(self, initial: Number) -> Variable:
        initial = self.integer(initial)
        with self.hoisted():
            place = self.emit(PTR, f"alloca {initial.type}")
        return Variable(place, initial)

    @contextmanager
    def loop(
        self, stop: Number, *, start: Number = 0, step: Number | Callable[[], Value] = 1
    ) -> Iterator[Value]:
        """As `for i in range(start, stop, step)`, with a positive step that the body may choose."""
        body, done = self._labels(2)
        start = self.integer(start)
        counter = self.variable(start)
        self._branch(start < stop, body, done, then=body)
        index = counter.value
        yield index
        counter.value = following = index + (step() if callable(step) else step)
        self._branch(following < stop, body, done, then=done)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, done = self._labels(2)
        self._branch(condition, body, done, then=body)
        yield
        self._body += [f"br label %{done}", f"{done}:"]

    def leave_when(self, condition: Value) -> None:
        leave, stay = self._labels(2)
        self._branch(condition, leave, stay, then=leave)
        self._body += ["ret void", f"{stay}:"]

    def _labels(self, count: int) -> list[str]:
        return [f"b{next(self._serial)}" for _ in range(count)]

    def _branch(self, condition: Value, yes: str, no: str, *, then: str) -> None:
        self._body += [f"br {condition}, label %{yes}, label %{no}", f"{then}:"]

    def __len__(self) -> int:
        return len(self._body)

    def __str__(self) -> str:
        # Without the two widths, LLVM splits 512-bit vectors on CPUs that it thinks mind them.
        bits = 32 * self.isa.lanes
        attributes = f'nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        head = f"define void @{SYMBOL}({', '.join(map(str, self.arguments))}) {attributes} {{"
        lines = [*self._declarations.values(), head, *self._entry, *self._body, "ret void", "}"]
        return "\n".join(lines)
