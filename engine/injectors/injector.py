"""Emits an expression into a kernel, finding each operand's element for the kernel's position."""

from collections.abc import Callable
from dataclasses import dataclass

from engine.core.dtypes import DType
from engine.core.space import Space
from engine.injectors.access import Access, Pattern, Row, Span, lanes_for, spans
from engine.injectors.expression import ARITY, FORMULAS, GIVEN, LOAD, SCALAR, Expr, cost
from engine.jit.isa import Isa
from engine.jit.kernel import KernelCode
from engine.jit.values import I32, Value, Vec, clamp

_WHOLE_TOKENS = {GIVEN, LOAD, "add", "sub"}


@dataclass(frozen=True)
class Injector:
    """An expression's structure. Its operands are named `prefix` and a number."""

    tokens: tuple[str, ...]
    accesses: tuple[Access, ...]
    prefix: str = "x"

    @staticmethod
    def of(expr: Expr, space: Space, axis: int, prefix: str = "x") -> "Injector":
        operands = (space.operands[name] for name in expr.named_tensors(prefix))
        return Injector(expr.tokens, tuple(Access.of(op, axis) for op in operands), prefix)

    @property
    def cost(self) -> int:
        strided = sum(access.pattern == Pattern.strided for access in self.accesses)
        return cost(self.tokens) + 24 * strided

    def rows(self, k: KernelCode, along: str, at: dict[str, Value]) -> list[Row]:
        return [a.row(k, f"{self.prefix}{i}", along, at) for i, a in enumerate(self.accesses)]

    def evaluate(
        self,
        k: KernelCode,
        rows: list[Row],
        span: Span,
        given: Vec | None = None,
        read: Callable[[Row, Span], Vec] = Row.load,
    ) -> Vec:
        stack: list[Vec] = []
        operands, scalars = iter(rows), 0
        for token in self.tokens:
            if token == LOAD:
                stack.append(read(next(operands), span))
            elif token == SCALAR:
                with k.hoisted():
                    stack.append(k.scalar(f"{self.prefix}.scalar{scalars}").splat(span.lanes))
                scalars += 1
            elif token == GIVEN:
                assert given is not None
                stack.append(given)
            else:
                stack[-ARITY[token] :] = [FORMULAS[token](*stack[-ARITY[token] :])]
        return stack.pop()


@dataclass(frozen=True)
class Epilogue:
    """The end of every kernel: an expression, then the one store into the operand "dst"."""

    injector: Injector
    dst: Access
    lanes: int

    @staticmethod
    def of(expr: Expr, space: Space, axis: int, isa: Isa) -> "Epilogue":
        lanes = lanes_for(space.extents[axis], isa)
        dst = Access.of(space.operands["dst"], axis)
        dst = Access(dst.dtype) if dst.pattern == Pattern.broadcast else dst  # of one element
        return Epilogue(Injector.of(expr, space, axis), dst, lanes)

    @property
    def cost(self) -> int:
        return self.injector.cost + (24 if self.dst.pattern == Pattern.strided else 1)

    @property
    def is_copy(self) -> bool:
        """A copy moves the stored bits, so that every NaN and every s32 arrives as it left."""
        return self.injector.tokens == (LOAD,) and self.injector.accesses[0].dtype == self.dst.dtype

    @property
    def is_whole(self) -> bool:
        """Whether an s32 result only has integers added to it, and so can skip f32."""
        injector = self.injector
        integers = all(access.dtype.is_integer for access in injector.accesses)
        return self.dst.dtype == DType.s32 and integers and set(injector.tokens) <= _WHOLE_TOKENS

    @property
    def unroll(self) -> int:
        """Independent vectors hide latency, but each is compiled, so long chains take fewer."""
        return 1 if self.lanes == 1 or self.cost > 100 else 2 if self.cost > 12 else 4

    def writer(
        self, k: KernelCode, along: str, at: dict[str, Value], rows: list[Row] | None = None
    ) -> Callable[[Span, Vec | None], None]:
        """Finishes and stores one span of a row. `rows` may stand in for the operands' own."""
        operands = self.injector.rows(k, along, at) if rows is None else rows
        dst = self.dst.row(k, "dst", along, at)
        if self.is_copy:
            return lambda span, _: dst.store_stored(span, operands[0].load_stored(span))
        return lambda span, given: dst.store(span, self.injector.evaluate(k, operands, span, given))

    def write_whole_row(self, k: KernelCode, along: str, at: dict[str, Value], given: Row) -> None:
        """As `write_row` for s32 sums, where `is_whole`: in f64, which holds them exactly."""
        rows, dst = self.injector.rows(k, along, at), self.dst.row(k, "dst", along, at)
        for span in spans(k, k.count(along), self.lanes):
            total = self.injector.evaluate(k, rows, span, given.load_exact(span), Row.load_exact)
            dst.store_stored(span, clamp(total, -(2**31), 2**31 - 1).to(I32))

    def write_row(
        self, k: KernelCode, along: str, at: dict[str, Value], given: Callable[[Span], Vec]
    ) -> None:
        write = self.writer(k, along, at)
        for span in spans(k, k.count(along), self.lanes, self.unroll):
            write(span, given(span))
