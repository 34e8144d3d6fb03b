"""Which microkernel serves each ISA and pair of dtypes, and its compiled code."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from primd.engine.cpu.jit.compiler import Code
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.locks import fork_safe_lock
from primd.engine.cpu.microkernels.microkernel import Microkernel
from primd.engine.cpu.microkernels.outer_product import outer_product
from primd.engine.cpu.microkernels.products import F32_PRODUCT, Product
from primd.engine.layout.buffers import Constant

_lock = fork_safe_lock()  # or two threads would each compile the code, and one's be unloaded


class Entry(NamedTuple):
    isa: str
    microkernel: Microkernel
    accepts: Callable[[Product], bool] = lambda _: True


# The first entry that fits is taken, so one for particular dtypes goes above its ISA's others.
MICROKERNELS = [
    Entry("avx512", outer_product(mr=8, nr=32)),
    Entry("avx2", outer_product(mr=6, nr=16)),
    Entry("neon", outer_product(mr=4, nr=16)),
    Entry("baseline", outer_product(mr=4, nr=8)),
]


def microkernel_for(isa: Isa, product: Product = F32_PRODUCT) -> Microkernel:
    for entry in MICROKERNELS:
        if entry.isa == isa.name and entry.accepts(product):
            return replace(entry.microkernel, product=product)
    raise LookupError(f"no microkernel multiplies {product.a} by {product.b} on {isa.name}")


def entry_points(microkernel: Microkernel, isa: Isa) -> Constant:
    """The address of the code for each height of strip, from 1 to MR. It is never unloaded."""
    with _lock:
        return Constant(np.array([code.address for code in _compiled(microkernel, isa)], np.int64))


@cache
def _compiled(microkernel: Microkernel, isa: Isa) -> list[Code]:
    return [Code(microkernel.source(isa, height)) for height in range(1, microkernel.mr + 1)]
