"""Kernels for CPUs that this machine may not have: compiled and read, but not run."""

import itertools
import re
from dataclasses import replace

import pytest

from primd.engine.cpu.jit.compiler import assembly
from primd.engine.cpu.jit.isa import ISAS
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.microkernels.products import Product, byte_dot_dtype, has_saturating_byte_dot
from primd.engine.cpu.microkernels.registry import microkernel_for, microkernel_for_groups
from primd.engine.layout.dtypes import DType
from tests.cases.problem_strings import PROBLEMS
from tests.harness import create

TARGETS = [*ISAS, *(replace(isa, extras=isa.optional) for isa in ISAS if isa.optional)]
MULTIPLY = re.compile(r"\t(vfmadd|mulps|fmla|v?pmaddwd|(\{vex\}\s+)?vpdp|smlal|sdot)")
STACK = re.compile(r"%[xyz]mm.*\(%rsp\)|\(%rsp\).*%[xyz]mm|\b[qd][0-9]+, \[sp")


def label(isa):
    return "-".join([isa.arch, isa.name, *isa.extras])


def byte_products(isa):
    dtype = DType.u8 if has_saturating_byte_dot(isa) else byte_dot_dtype(isa)
    return [Product(dtype, DType.s8)] if dtype else []


def busiest_loop(microkernel, isa):
    blocks = re.split(r"\n\.?LBB\w+:", assembly(microkernel.source(isa)))
    return max(blocks, key=lambda block: len(MULTIPLY.findall(block)))


@pytest.mark.parametrize("isa", TARGETS, ids=label)
def test_the_gemm_inner_loop_does_not_spill(isa):
    products = [Product(), Product(b=DType.bf16), Product(DType.s16, DType.s8)]
    products += byte_products(isa)
    pairs = itertools.product(products, (8, 32, 48, 64))
    for microkernel in {microkernel_for(isa, *pair) for pair in pairs}:
        loop = busiest_loop(microkernel, isa)
        assert len(MULTIPLY.findall(loop)) >= 4 * microkernel.mr * microkernel.nr // isa.lanes
        assert not STACK.findall(loop), microkernel


@pytest.mark.parametrize("isa", [isa for isa in TARGETS if isa.name != "baseline"], ids=label)
def test_the_thin_microkernels_do_not_spill(isa):
    for product in [Product(), *byte_products(isa)]:
        half = isa.lanes // 2
        few = microkernel_for(isa, product, min(half, 4), steps=isa.lanes)
        for microkernel in (few, microkernel_for_groups(isa, product, half, half)):
            assert not STACK.findall(busiest_loop(microkernel, isa)), microkernel


@pytest.mark.parametrize("isa", [isa for isa in ISAS if isa.name in ("avx512", "neon")], ids=label)
def test_every_family_compiles_without_calling_a_library(engine, isa):
    primitives = [create(engine, spec) for spec in PROBLEMS.values()]
    winograd = {"kind": "convolution", "src": [1, 16, 12, 12], "weights": [16, 16, 3, 3]}
    primitives.append(create(engine, {**winograd, "alg": "winograd"}))
    for queries in (1, 20):
        heads = {name: [1, 2, queries, 8] for name in ("query", "key", "value")}
        primitives.append(create(engine, {"kind": "attention", "mask": [queries], **heads}))
    for dtype in ("s4", "f4_e2m1", "f8_e4m3"):
        narrow = {"dims": [64], "dtype": dtype}
        primitives.append(create(engine, {"kind": "reorder", "src": narrow, "dst": narrow}))
    for recipe in {kernel.recipe for p in primitives for kernel in p.program.kernels}:
        recipe.emit(code := KernelCode(isa))
        assert not re.findall(r"\t(?:callq?|bl)\t[a-z_]", assembly(code)), recipe
