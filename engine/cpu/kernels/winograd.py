"""The transforms of Winograd's F(m x m, 3 x 3), for m of 2 or 4. Vectors run along the channels.

A tile of (m + 2)**2 inputs and a kernel are each evaluated at as many points. The products at those
points then give m**2 outputs, which would directly take 9 * m**2 multiplications.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from primd.engine.cpu.injectors.access import Access, Row, Span, lanes_for, spans
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, Value, Vec, at_most, fma, where
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Constant, Tensor
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space

# The points are 0, plus and minus each of these, and infinity. These round less than 1 and 2 do.
_POINTS = {2: (1.0,), 4: (0.625, 1.5)}
_MAX_CHANNELS = 256
_PITCH = DType.f32.size * (_MAX_CHANNELS + 48)  # in scratch, from one pixel's results to the next
_ZEROS = Tensor(Constant(np.zeros(_PITCH, np.uint8)), Memory.dense((1,) * 4, DType.u8))


def kernel_transform(m: int) -> Array:
    """[points of a tile, 3, 3]: what each tap of a kernel adds to its value at each point."""
    points = [0.0, *(sign * p for p in _POINTS[m] for sign in (1, -1))]
    rows = [p ** np.arange(3) / math.prod(p - q for q in points if q != p) for p in points]
    line = np.array([*rows, [0, 0, 1]])
    return np.kron(line, line).reshape(-1, 3, 3).astype(np.float32)


def _input_line(inputs: Sequence[Vec]) -> list[Vec]:
    points = _POINTS[len(inputs) - 2]

    def with_roots(roots: Sequence[float], first: int) -> Vec:
        """x**first times each (x**2 - root**2), with input i in the place of x**i."""
        coefficients = np.atleast_1d(np.poly(np.square(roots)))[::-1]
        *lower, total = inputs[first::2][: len(coefficients)]
        for coefficient, x in zip(coefficients, lower, strict=False):
            total = fma(x, float(coefficient), total)
        return total

    line = [with_roots(points, 0)]
    for point in points:
        others = [p for p in points if p != point]
        even, odd = with_roots(others, 2), with_roots(others, 1)
        line += [fma(odd, point, even), fma(odd, -point, even)]
    return [*line, with_roots(points, 1)]


def _output_line(products: Sequence[Vec]) -> list[Vec]:
    m = len(products) - 2
    pairs = [(x + y, x - y) for x, y in zip(products[1:-1:2], products[2:-1:2], strict=True)]
    line = []
    for power in range(m):
        total = {0: products[0], m - 1: products[-1]}.get(power)
        for point, pair in zip(_POINTS[m], pairs, strict=True):
            term, factor = pair[power % 2], point**power
            total = term * factor if total is None else fma(term, factor, total)
        assert total is not None
        line.append(total)
    return line


def _transformed(
    size: int,
    load: Callable[[int, int], Vec],
    line: Callable[[Sequence[Vec]], list[Vec]],
    store: Callable[[int, int, Vec], None],
) -> None:
    """Applies `line` to each row of a square tile, and then to each column."""
    rows = [line([load(i, j) for j in range(size)]) for i in range(size)]
    for j, column in enumerate(zip(*rows, strict=True)):
        for i, value in enumerate(line(column)):
            store(i, j, value)


@dataclass(frozen=True)
class WinogradInput:
    """Over the axes "h" and "w", which count tiles, and "c"."""

    m: int
    src: DType
    lanes: int

    def emit(self, k: KernelCode) -> None:
        size = self.m + 2
        with k.loop(k.count("w")) as x:
            top = k.start("h") * self.m - k.param("before_h")
            left = (k.start("w") + x) * self.m - k.param("before_w")

            def pixel(i: int, j: int) -> Row:
                y, x = top + i, left + j
                is_inside = y.is_below_unsigned(k.param("height")) & x.is_below_unsigned(
                    k.param("width")
                )
                address = k.pointer("src") + y * k.param("src_h") + x * k.param("src_w")
                return Row(Access(self.src), where(is_inside, address, k.pointer("zeros")))

            pixels = [[pixel(i, j) for j in range(size)] for i in range(size)]
            for span in spans(k, k.count("c"), self.lanes):
                self._transform(k, pixels, k.pointer("dst") + x * k.stride("dst", "w"), span)

    def _transform(self, k: KernelCode, pixels: list[list[Row]], tile: Value, span: Span) -> None:
        size, first = self.m + 2, tile + DType.f32.size * span.start
        _transformed(
            size,
            lambda i, j: pixels[i][j].load(span),
            _input_line,
            lambda i, j, value: (first + k.param("point") * (size * i + j)).store(value),
        )


@dataclass(frozen=True)
class WinogradOutput:
    """Over the axes "h", "w" and "c" of dst. It takes one row of tiles."""

    m: int
    epilogue: Epilogue

    def emit(self, k: KernelCode) -> None:
        m = self.m
        tile_row = k.pointer("products") + k.start("h") // m * k.param("products_h")
        with k.loop(k.count("w"), step=m) as left:
            tile = tile_row + (k.start("w") + left) // m * k.param("products_w")
            for span in spans(k, k.count("c"), self.epilogue.lanes):
                self._transform(k, tile, span)
            with k.loop(k.count("h")) as i, k.loop(at_most(k.count("w") - left, m)) as j:
                row = Row(Access(DType.f32), k.scratch + _PITCH * (m * i + j))
                self.epilogue.write_row(k, "c", {"h": i, "w": left + j}, row.load_stored)

    def _transform(self, k: KernelCode, tile: Value, span: Span) -> None:
        size, channel = self.m + 2, DType.f32.size * span.start
        _transformed(
            size,
            lambda i, j: (tile + channel + k.param("point") * (size * i + j)).load(
                F32.times(span.lanes)
            ),
            _output_line,
            lambda i, j, value: (k.scratch + channel + _PITCH * (self.m * i + j)).store(value),
        )


def input_launch(
    machine: Machine, m: int, windows: Sequence[Window1d], src: Tensor, dst: Tensor
) -> Launch:
    """src is [N, C, H, W], with channels innermost. dst is [points, N, C, tiles down, across]."""
    outer, size = src.md.dims[:2], src.md.dtype.size
    tiles = dst.restrided(dst.md.dims[1:], dst.md.strides[1:])
    first_pixel = src.restrided((*outer, 1, 1), src.md.strides)
    space = Space.of(tiles.md.dims, {"src": first_pixel, "dst": tiles, "zeros": _ZEROS})
    params = {
        "height": windows[0].extent,
        "width": windows[1].extent,
        "before_h": windows[0].before,
        "before_w": windows[1].before,
        "src_h": src.md.strides[2] * size,
        "src_w": src.md.strides[3] * size,
        "point": dst.md.strides[0] * DType.f32.size,
    }
    recipe = WinogradInput(m, src.md.dtype, lanes_for(outer[1], machine.isa))
    loops = _loops(space, recipe.lanes, 1)
    return machine.launch(recipe, space, loops, params, dst.md.count / recipe.lanes * 2)


def output_launch(machine: Machine, m: int, products: Tensor, dst: Tensor, finish: Expr) -> Launch:
    """`products` is [points, N, C, tiles down, across], and dst is [N, C, H, W]."""
    dims, strides = products.md.dims, products.md.strides
    first_tile = products.restrided((*dims[1:3], 1, 1), strides[1:])
    space = Space.of(dst.md.dims, {"products": first_tile, "dst": dst, **finish.named_tensors()})
    point, _, _, down, across = (stride * DType.f32.size for stride in strides)
    params = {**finish.named_scalars(), "point": point, "products_h": down, "products_w": across}
    epilogue = Epilogue.of(finish, space, 1, machine.isa)
    nanoseconds = (2 * products.md.count + dst.md.count * epilogue.cost / 8) / epilogue.lanes
    loops = _loops(space, epilogue.lanes, m)
    return machine.launch(
        WinogradOutput(m, epilogue), space, loops, params, nanoseconds, m * m * _PITCH
    )


def _loops(space: Space, lanes: int, tile: int) -> list[Loop]:
    _, channels, _, width = space.extents
    return [
        Loop(0),
        Loop(2, tile, "h"),
        Loop(3, even_step(width, 16 * tile, tile), "w"),
        Loop(1, even_step(channels, _MAX_CHANNELS, 32), "c", lanes),
    ]
