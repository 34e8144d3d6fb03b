"""Cuts the K of a matrix product into segments, and groups those into passes of up to KC steps."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from primd.engine.cpu.abi import Segment
from primd.engine.cpu.microkernels.microkernel import KC_MULTIPLE, Microkernel
from primd.engine.cpu.microkernels.products import A_STEP_BYTES
from primd.engine.cpu.runtime.budget import PlanBudget
from primd.engine.cpu.runtime.launch import even_step
from primd.engine.layout.dtypes import Array, ceil_div, round_up

MAX_F32_PASSES = 128  # adding more than these in f32 would round past the numeric contract
_ZERO = np.zeros(1, np.int64)
_Tables = tuple[Array, Array, Array]


@dataclass(frozen=True)
class Summation:
    """K, as runs of equal length that are contiguous in A and in B.

    A matmul has one run. A convolution has one for each tap, unless taps lie side by side.
    """

    a_starts: Array  # of each run, in bytes from the address of a row of A
    b_starts: Array  # of each run, in steps from the start of a panel of B
    run_steps: int
    panel_steps: int  # in a panel of B, which may also hold taps that this sum leaves out
    largest_product: int  # if the factors are integers
    a_panel_bytes: int  # as in `abi.MicrokernelArguments`
    # [classes of rows, runs]: the first step that such a row has, and the one after its last.
    firsts: Array
    stops: Array

    @staticmethod
    def plain(
        steps: int, panel_steps: int, largest_product: int, a_panel_bytes: int
    ) -> "Summation":
        """One run, which every row has whole."""
        sizes = (steps, panel_steps, largest_product, a_panel_bytes)
        return Summation(_ZERO, _ZERO, *sizes, _ZERO[None], np.array([[steps]]))

    @property
    def is_plain(self) -> bool:
        if self.firsts.size > 1:
            return False
        ends = (self.a_starts, self.b_starts, self.firsts, self.stops)
        return [x.item() for x in ends] == [0, 0, 0, self.run_steps]

    @property
    def classes(self) -> int:
        return len(self.firsts)

    @property
    def steps(self) -> int:
        return len(self.a_starts) * self.run_steps

    def lengthened(self, taps: int, first: Array, stop: Array) -> "Summation":
        """The one run, `taps` times as long. Each class of rows has the taps `first` to `stop`."""
        steps = self.run_steps
        firsts, stops = steps * first[:, None], steps * stop[:, None]
        return replace(self, run_steps=steps * taps, firsts=firsts, stops=stops)

    def repeated(
        self, taps: int, a_bytes: int, b_steps: int, first: Array, stop: Array
    ) -> "Summation":
        """All the runs for each of `taps`, and all the classes for each (first, stop) of those."""
        tap = np.arange(taps)
        has_tap = (first[:, None] <= tap) & (tap < stop[:, None])
        return replace(
            self,
            a_starts=np.add.outer(tap * a_bytes, self.a_starts).ravel(),
            b_starts=np.add.outer(tap * b_steps, self.b_starts).ravel(),
            # A copy of the table wherever a class has a tap, and empty runs elsewhere.
            firsts=np.kron(has_tap, self.firsts),
            stops=np.kron(has_tap, self.stops),
        )


class Passes(NamedTuple):
    segments: Array  # one `abi.Segment` a row, by pass and then by class
    segment_starts: Array  # of each pass and class, and then the end; in bytes
    offsets: Array  # of each pass in a panel of B, in bytes
    total: int  # the number of passes
    overflows_s32: bool
    sums_in_f64: bool


def segment_depth(run_steps: int, microkernel: Microkernel) -> int:
    return even_step(run_steps, microkernel.kc, KC_MULTIPLE)


def passes_over(summation: Summation, microkernel: Microkernel, budget: PlanBudget) -> Passes:
    """The cuts follow from the shape alone, so the bits of a sum do not depend on the threads."""
    kc, product = microkernel.kc, microkernel.product
    depth = segment_depth(summation.run_steps, microkernel)
    count = len(summation.a_starts) * ceil_div(summation.run_steps, depth)
    budget.spend(summation.classes * count * Segment.nbytes, "the segments of its sums")
    room = round_up(min(depth, summation.run_steps), microkernel.steps_at_once)
    segments_each = even_step(count, kc // room)
    total = ceil_div(count, segments_each)

    overflows_s32, sums_in_f64 = False, total > MAX_F32_PASSES
    if product.a.is_integer:
        largest_step = product.k_per_step * summation.largest_product
        assert kc * largest_step < 2**31, "KC is so deep that the s32 sums of a pass could wrap"
        overflows_s32 = sums_in_f64 = summation.steps * largest_step >= 2**31
    if summation.is_plain and segments_each == 1 and total <= MAX_F32_PASSES:
        tables = _plain_tables(summation.run_steps, microkernel.b_step_bytes, depth)
    else:
        tables = _tables(summation, microkernel.b_step_bytes, depth, segments_each)
    return Passes(*tables, total, overflows_s32, sums_in_f64)


@lru_cache(1024)
def _plain_tables(steps: int, b_step_bytes: int, depth: int) -> _Tables:
    """A model has few depths of matmul, whatever its shape."""
    return _tables(Summation.plain(steps, steps, 0, 0), b_step_bytes, depth, 1)


def _tables(summation: Summation, b_step_bytes: int, depth: int, segments_each: int) -> _Tables:
    """Cuts each run every `depth` steps, and keeps of each piece what each class of rows has."""
    cuts = np.arange(0, summation.run_steps, depth)
    # These have the dims [classes, runs, cuts].
    firsts = np.maximum(summation.firsts[..., None], cuts)
    depths = np.minimum(summation.stops[..., None], cuts + depth) - firsts
    kept = depths > 0
    row_class, run, cut = kept.nonzero()
    fields = Segment.of(
        a_offset=summation.a_starts[run] + A_STEP_BYTES * firsts[kept],
        b_offset=(summation.b_starts[run] + firsts[kept]) * b_step_bytes,
        depth=depths[kept],
    )
    pass_offsets = np.add.outer(summation.b_starts, cuts).ravel()[::segments_each]
    its_pass = (run * len(cuts) + cut) // segments_each
    its_list = its_pass * summation.classes + row_class  # each pass has one for each class
    order = its_list.argsort(kind="stable")
    starts = its_list[order].searchsorted(np.arange(len(pass_offsets) * summation.classes + 1))
    segments = np.stack(fields, axis=1)[order]
    return segments, starts * Segment.nbytes, pass_offsets * b_step_bytes
