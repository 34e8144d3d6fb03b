"""Cuts the K of a matrix product into segments, and groups those into passes of up to KC steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from primd.engine.cpu.abi import Segment
from primd.engine.cpu.microkernels.microkernel import Microkernel
from primd.engine.cpu.microkernels.products import A_STEP_BYTES
from primd.engine.cpu.runtime.budget import PlanBudget
from primd.engine.cpu.runtime.launch import even_step
from primd.engine.layout.dtypes import Array, ceil_div

_MAX_F32_PASSES = 128  # adding more than these in f32 would round past the numeric contract


@dataclass(frozen=True)
class Summation:
    """K, as runs of equal length that are contiguous in A and in B.

    A matmul has one run. A convolution has one for each tap, unless taps lie side by side.
    """

    runs: Sequence[tuple[int, int]] | Array  # starts: (bytes into A's rows, steps into B's panels)
    run_steps: int
    panel_steps: int  # in a panel of B, which may also hold taps that this sum leaves out
    largest_product: int  # if the factors are integers

    @property
    def steps(self) -> int:
        return len(self.runs) * self.run_steps


class Passes(NamedTuple):
    segments: Array  # one `abi.Segment` a row
    segments_each: int
    total: int
    overflows_s32: bool
    sums_in_f64: bool


def passes_over(summation: Summation, microkernel: Microkernel, budget: PlanBudget) -> Passes:
    """They follow from the shape alone, so the bits of a sum do not depend on the threads."""
    kc, product = microkernel.kc, microkernel.product
    depth = even_step(summation.run_steps, kc, 16)
    count = len(summation.runs) * ceil_div(summation.run_steps, depth)
    budget.spend(count * Segment.nbytes, "the segments of its sums")
    starts, runs = np.arange(0, summation.run_steps, depth), np.array(summation.runs, np.int64)
    fields = Segment.of(  # each broadcasts to [runs, starts]
        a_offset=runs[:, :1] + A_STEP_BYTES * starts,
        b_offset=(runs[:, 1:] + starts) * microkernel.b_step_bytes,
        depth=np.minimum(depth, summation.run_steps - starts),
    )
    segments = np.empty((len(runs), len(starts), len(fields)), np.int64)
    for index, field in enumerate(fields):
        segments[..., index] = field
    segments_each = even_step(count, kc // min(depth, summation.run_steps))
    total = ceil_div(count, segments_each)

    overflows_s32, sums_in_f64 = False, total > _MAX_F32_PASSES
    if product.a.is_integer:
        largest_step = product.k_per_step * summation.largest_product
        assert kc * largest_step < 2**31  # within a pass, sums are s32 and would wrap
        overflows_s32 = sums_in_f64 = summation.steps * largest_step >= 2**31
    return Passes(segments.reshape(count, -1), segments_each, total, overflows_s32, sums_in_f64)
