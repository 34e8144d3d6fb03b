"""Which microkernel serves each ISA, pair of dtypes and width, and its compiled code."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from primd.engine.cpu.jit.compiler import Code
from primd.engine.cpu.jit.isa import AMX, Isa
from primd.engine.cpu.jit.locks import fork_safe_lock
from primd.engine.cpu.microkernels.inner_products import few_columns, small_groups
from primd.engine.cpu.microkernels.matrix_tiles import CHUNK_STEPS, matrix_tiles
from primd.engine.cpu.microkernels.microkernel import Microkernel
from primd.engine.cpu.microkernels.outer_product import outer_product
from primd.engine.cpu.microkernels.products import F32_PRODUCT, Product
from primd.engine.layout.buffers import Buffer, Constant

FEW_COLUMNS = 4
_lock = fork_safe_lock()  # or two threads would each compile the code, and one's be unloaded


class Entry(NamedTuple):
    isa: str
    microkernel: Microkernel
    most_columns: float = math.inf
    accepts: Callable[[Product, Isa], bool] = lambda _product, _isa: True


def _room_for(temporaries: int) -> Callable[[Product, Isa], bool]:
    """Accepts the products that would not make a tile spill."""
    return lambda product, isa: product.temporaries(isa) <= temporaries


# The first entry that fits is taken, so each ISA's last one has no conditions.
MICROKERNELS = [
    Entry("avx512", outer_product(mr=8, nr=16), most_columns=16),
    Entry("avx512", outer_product(mr=8, nr=32), most_columns=32),
    Entry("avx512", outer_product(mr=8, nr=48), most_columns=48, accepts=_room_for(0)),
    Entry("avx512", outer_product(mr=6, nr=64), accepts=_room_for(0)),
    Entry("avx512", outer_product(mr=8, nr=32)),
    Entry("avx2", outer_product(mr=8, nr=8), most_columns=8),
    Entry("avx2", outer_product(mr=6, nr=16), accepts=_room_for(1)),
    Entry("avx2", outer_product(mr=5, nr=16)),
    Entry("neon", outer_product(mr=8, nr=8), most_columns=8),
    Entry("neon", outer_product(mr=4, nr=16)),
    Entry("baseline", outer_product(mr=4, nr=8)),
]


def microkernel_for(
    isa: Isa,
    product: Product = F32_PRODUCT,
    columns: float = math.inf,
    steps: int = 0,
    taps: int = 1,
) -> Microkernel:
    """For a B of so many `columns`, whose K is `taps` runs of `steps`."""
    if columns <= min(FEW_COLUMNS, isa.lanes // 2) and steps >= isa.lanes:
        return few_columns(isa, product, int(columns))
    if AMX in isa.extras and product.k_per_step == 4 and steps * taps >= CHUNK_STEPS:
        return replace(matrix_tiles(), product=product)
    for entry in MICROKERNELS:
        if entry.isa == isa.name and columns <= entry.most_columns and entry.accepts(product, isa):
            return replace(entry.microkernel, product=product)
    raise LookupError(f"no microkernel multiplies {product.a} by {product.b} on {isa.name}")


def microkernel_for_groups(isa: Isa, product: Product, columns: int, steps: int) -> Microkernel:
    """For groups of so many `columns` and `steps`. It takes several groups in a call if it can."""
    if max(columns, steps) <= isa.lanes // 2:
        return small_groups(isa, product, columns, steps)
    microkernel = microkernel_for(isa, product, columns, steps)
    fills_a_panel = (
        columns == microkernel.nr and columns % isa.lanes == 0 and not microkernel.is_tiled
    )
    return replace(microkernel, groups=1) if fills_a_panel else microkernel


@dataclass(frozen=True, eq=False)
class EntryPoints(Constant):
    """The addresses of the code for each height of strip: for full panels, and for the last."""

    microkernels: tuple[Microkernel, ...] = ()


def entry_points(
    microkernel: Microkernel, isa: Isa, columns: int, heights: Iterable[int]
) -> EntryPoints:
    """Compiles just what a product of these `columns` and `heights` calls. It is never unloaded."""
    within_two_panels = min(columns, microkernel.nr + columns % microkernel.nr)
    return _entry_points(microkernel, isa, within_two_panels, frozenset(heights))


@lru_cache(1024)
def _entry_points(
    microkernel: Microkernel, isa: Isa, columns: int, heights: frozenset[int]
) -> EntryPoints:
    last = microkernel.for_last_panel(columns, isa)
    both = (last if columns < microkernel.nr else microkernel, last)
    table = np.zeros((len(both), microkernel.mr), np.int64)
    for height in heights:
        with _lock:
            table[:, height - 1] = [
                _compiled(x, isa, x.function_height(height)).address for x in both
            ]
    return EntryPoints(table, microkernels=tuple(dict.fromkeys(both)))


def microkernels_of(buffers: Iterable[Buffer]) -> list[Microkernel]:
    """Those that launches on these buffers call."""
    tables = (buffer for buffer in buffers if isinstance(buffer, EntryPoints))
    return [microkernel for table in tables for microkernel in table.microkernels]


@cache
def _compiled(microkernel: Microkernel, isa: Isa, height: int) -> Code:
    return Code(microkernel.source(isa, height))
