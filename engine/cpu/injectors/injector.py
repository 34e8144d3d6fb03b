"""Emits an expression into a kernel, finding each operand's element for the kernel's position."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from primd.engine.cpu.injectors import integers
from primd.engine.cpu.injectors.access import Access, Pattern, Reader, Row, Span, lanes_for, spans
from primd.engine.cpu.injectors.formula_table import FORMULAS, cost
from primd.engine.cpu.injectors.precision import TypedTerm, is_wide, typed
from primd.engine.cpu.jit.convert import STORAGE, narrow
from primd.engine.cpu.jit.isa import AMX, Isa
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, F64, I64, Type, Value, Vec
from primd.engine.ir.expression import (
    IN_F64,
    INTEGER,
    LOAD,
    PRECISION_MARKS,
    SCALAR,
    Expr,
    Term,
)
from primd.engine.layout.dtypes import DType
from primd.engine.layout.space import Space

_STRIDED_COST = 24  # instructions to move a vector one lane at a time
_SIGN_FLIPS = [(Term(LOAD), Term(formula, (0,))) for formula in ("to_s8", "to_u8")]


@dataclass(frozen=True)
class Injector:
    """All of an expression that code depends on. Its operands are named "x0", "x1" and so on."""

    terms: tuple[Term, ...]
    accesses: tuple[Access, ...]
    prefix: str = "x"  # of those names; a kernel with two expressions needs a second

    @staticmethod
    def of(expr: Expr, space: Space, axis: int, prefix: str = "x") -> "Injector":
        operands = (space.operands[name] for name in expr.named_tensors(prefix))
        return Injector(expr.terms, tuple(Access.of(op, axis) for op in operands), prefix)

    @property
    def cost(self) -> int:
        strided = sum(access.pattern == Pattern.strided for access in self.accesses)
        return cost(self.terms) + _STRIDED_COST * strided

    @property
    def is_load(self) -> bool:
        return self.terms == (Term(LOAD),)

    def rows(self, k: KernelCode, along: str, at: dict[str, Value]) -> list[Row]:
        return [a.row(k, f"{self.prefix}{i}", along, at) for i, a in enumerate(self.accesses)]

    def reader(
        self, k: KernelCode, along: str, at: dict[str, Value], element: Type = F32
    ) -> Reader:
        rows = self.rows(k, along, at)
        return lambda span: self.evaluate(k, rows, span, element=element)

    def root(self, result: Value | None = None) -> TypedTerm:
        dtypes = [access.dtype for access in self.accesses]
        return typed(self.terms, dtypes, result is not None and result.type.element == F32.element)

    def evaluate(
        self,
        k: KernelCode,
        rows: list[Row],
        span: Span,
        result: Value | None = None,
        element: Type = F32,
        exact: bool = False,
        for_byte: bool = False,
    ) -> Vec:
        """The expression's value as `element`. `result` is the kernel's own, such as a sum.

        If `exact`, integer arithmetic is not rounded on the way, but only at the end.
        `for_byte` says that the value will be stored as s8 or u8.
        """
        if is_wide(self.terms):
            return self.evaluate_wide(k, rows, span, result).to(element)
        root = self.root(result)
        # Beside AMX's products, the divider is slow enough to be worth five other instructions.
        by_scale = self._division_by_scale(root) if for_byte and AMX in k.isa.extras else None

        @cache  # a node that is used twice is emitted once
        def emit(node: TypedTerm, element: Type, exact: bool) -> Vec:
            if not node.arguments:
                return self._leaf(k, rows, span, result, node, element)
            if node is by_scale:
                x, scale = node.arguments
                return rows[scale.index].divide(emit(x, F32, False)).to(element)
            needs_f64 = node.needs_f64(exact)
            arguments = [emit(x, F64 if needs_f64 else F32, needs_f64) for x in node.arguments]
            return (node.in_f64 if needs_f64 else FORMULAS[node.operation])(*arguments).to(element)

        return emit(root, element, exact or element != F32)

    def _division_by_scale(self, root: TypedTerm) -> TypedTerm | None:
        """In x / scale + zero_point, if the scale is one f32 for the whole row."""
        node = root.arguments[0] if root.operation == "add" else root
        if node.operation != "div" or (scale := node.arguments[1]).operation != LOAD:
            return None
        return node if self.accesses[scale.index] == Access(DType.f32, Pattern.broadcast) else None

    def evaluate_wide(
        self, k: KernelCode, rows: list[Row], span: Span, result: Value | None
    ) -> Value:
        """The value of a wide expression: as s64 if it is an integer, and otherwise as a float."""
        floats = F64 if any(term.operation == IN_F64 for term in self.terms) else F32

        @cache
        def emit(node: TypedTerm) -> Value:
            if not node.arguments:
                return self._leaf(k, rows, span, result, node, I64 if node.bound else floats)
            arguments = list(map(emit, node.arguments))
            if node.operation in PRECISION_MARKS:
                return arguments[0]
            if node.bound is None:
                return FORMULAS[node.operation](*(x.to(floats) for x in arguments)).to(floats)
            values = [narrow(x, DType.s64) for x in arguments[:2]]  # but not select's condition
            return integers.FORMULAS[node.operation](*values, *arguments[2:])

        return emit(self.root(result))

    def _leaf(
        self,
        k: KernelCode,
        rows: list[Row],
        span: Span,
        result: Value | None,
        node: TypedTerm,
        element: Type,
    ) -> Value:
        if node.operation == LOAD:
            return rows[node.index].load(span, element)
        if node.operation in (SCALAR, INTEGER):
            name = f"{self.prefix}.scalar{node.index}"
            with k.hoisted():
                word = k.param(name, I64 if node.operation == INTEGER else F32)
                return word.to(element).splat(span.lanes)
        assert result is not None
        return result.to(element)


@dataclass(frozen=True)
class Epilogue:
    """The end of every kernel: an expression, then the one store into the operand "dst"."""

    injector: Injector
    dst: Access
    lanes: int

    @staticmethod
    def of(expr: Expr, space: Space, axis: int, isa: Isa) -> "Epilogue":
        lanes = lanes_for(space.extents[axis], isa)
        dst = Access.of_output(space.operands["dst"], axis)
        return Epilogue(Injector.of(expr, space, axis), dst, lanes)

    @property
    def cost(self) -> int:
        return self.injector.cost + (_STRIDED_COST if self.dst.pattern == Pattern.strided else 1)

    @property
    def is_copy(self) -> bool:
        """A copy moves the stored bits, so that every NaN and every s32 arrives as it left."""
        operations = [
            x.operation for x in self.injector.terms if x.operation not in PRECISION_MARKS
        ]
        return operations == [LOAD] and self.injector.accesses[0].dtype == self.dst.dtype

    @property
    def unroll(self) -> int:
        """Independent vectors hide latency, but each is compiled, so long chains take fewer."""
        if self.lanes == 1 or self.cost > 100:
            return 1
        return 2 if self.cost > 12 else 4

    def writer(
        self, k: KernelCode, along: str, at: dict[str, Value], rows: list[Row] | None = None
    ) -> Callable[[Span, Vec | None], None]:
        """A function that finishes and stores a span of one row. `rows` replaces the operands."""
        operands = self.injector.rows(k, along, at) if rows is None else rows
        dst = self.dst.row(k, "dst", along, at)
        if self.is_copy and operands[0].dtype == dst.dtype:  # unless `rows` are widened
            return lambda span, _: dst.store_stored(span, operands[0].load_stored(span))
        if (
            self.injector.terms in _SIGN_FLIPS
            and operands[0].dtype.is_byte
            and self.dst.dtype.is_byte
        ):
            return lambda span, _: dst.store_stored(span, operands[0].load_stored(span) ^ 0x80)
        if is_wide(self.injector.terms):
            wide = self.injector.evaluate_wide
            return lambda span, result: dst.store(span, wide(k, operands, span, result))

        def write(span: Span, result: Value | None) -> None:
            dtype = self.dst.dtype
            saturates_early = dtype in (DType.s16, DType.s8, DType.u8)  # before f32 would round
            element = STORAGE[dtype] if dtype.size == 8 else F32
            if dtype == DType.s32 and self.injector.root(result).needs_f64(exact=True):
                element = F64
            value = self.injector.evaluate(
                k, operands, span, result, element, not saturates_early, dtype.is_byte
            )
            dst.store(span, value)

        return write

    def write_row(self, k: KernelCode, along: str, at: dict[str, Value], result: Reader) -> None:
        write = self.writer(k, along, at)
        for span in spans(k, k.count(along), self.lanes, self.unroll):
            write(span, result(span))
