"""Runs a spec between guard pages, and holds the result to the float64 reference."""

import ctypes
import mmap
from contextlib import contextmanager

import numpy as np

from primd.engine.catalog import describe, expected
from primd.engine.cpu.microkernels.registry import microkernels_of
from primd.engine.cpu.runtime import program
from primd.engine.engine import Engine
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import address, round_up
from primd.engine.reference.layouts import laid_out, logical
from primd.engine.reference.rounding import mismatches
from primd.engine.stores import tensor_id
from primd.engine.workbench.samples import sample_inputs
from tests.servers import CACHE_DIR

_libc = ctypes.CDLL(None)
POISON = 0xFF  # NaN in every float type


def new_engine(isa=None, **options):
    """The first in a process would compile the driver again, were it not given the cache."""
    return Engine(isa, cache_dir=CACHE_DIR, **options)


def guarded(like, *, at_end):
    """A copy of `like` that touches an unmapped page: at its end, or else at its start."""
    page, size = mmap.PAGESIZE, round_up(like.nbytes, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    memory[:] = POISON
    for start in (0, page + size):
        assert _libc.mprotect(ctypes.c_void_p(address(memory) + start), page, 0) == 0
    start = page + (size - like.nbytes if at_end else 0)
    copy = memory[start : start + like.nbytes].view(like.dtype).reshape(like.shape)
    copy[...] = like
    return copy


@contextmanager
def poisoned_scratch(nbytes):
    arena = program._arena
    before = arena.memory, arena.start
    arena.memory = guarded(np.full(nbytes, POISON, np.uint8), at_end=True)
    arena.start = address(arena.memory)
    try:
        yield
    finally:
        arena.memory, arena.start = before


def run_guarded(primitive, inputs):
    problem, results = primitive.problem, []
    for at_end in (True, False):
        plain = primitive.arguments(inputs)
        count = len(problem.free_inputs)
        for array, md in zip(plain[count:], problem.outputs.values(), strict=True):
            if not md.has_gaps:
                array.reshape(-1).view(np.uint8)[:] = POISON
        arrays = [guarded(array, at_end=at_end) for array in plain]
        with poisoned_scratch(primitive.program.scratch_bytes):
            primitive.program.run(arrays)
        for before, after in zip(plain[:count], arrays, strict=False):
            assert before.tobytes() == after.tobytes(), "an input was written"
        results.append(dict(zip(problem.outputs, arrays[count:], strict=True)))
    assert all(results[0][name].tobytes() == results[1][name].tobytes() for name in results[0])
    return results[0]


def create(engine, spec, bound={}):  # noqa: B006
    constants = {name: Constant(guarded(x, at_end=True), tensor_id(x)) for name, x in bound.items()}
    keys = {"constants": {name: constant.key for name, constant in constants.items()}}
    return engine.create(describe({**spec, **keys}), constants).primitive


def microkernels(primitive):
    """The first that each table of entry points has."""
    called = (microkernels_of([x]) for x in primitive.program.constants)
    return [found[0] for found in called if found]


def check(engine, spec, inputs=None, *, bound=(), seed=0):
    """Returns the outputs, once they have passed."""
    problem = describe(spec)
    inputs = sample_inputs(problem, seed) | (inputs or {})
    primitive = create(engine, spec, {name: inputs[name] for name in bound})
    outputs = run_guarded(primitive, {n: x for n, x in inputs.items() if n not in bound})
    reference = expected(problem, inputs)
    for name, md in problem.outputs.items():
        values = logical(md, outputs[name])
        wrong = mismatches(reference[name], values, md.dtype)
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0])
            value, error = (part[at] for part in reference[name])
            raise AssertionError(
                f"{name}{list(map(int, at))} is {values[at]}, not {value} +- {error}; "
                f"{wrong.sum()} of {wrong.size} are wrong in {problem.document}"
            )
        whole = laid_out(md, values, inputs.get(name))
        assert whole.tobytes() == outputs[name].tobytes(), f"a gap or padding of {name} is wrong"
    return outputs


def reordered(engine, src, dst, x):
    primitive = create(engine, {"kind": "reorder", "src": src, "dst": dst})
    return run_guarded(primitive, {"src": x})["dst"]
