"""The records and params that pass between Python, the driver and kernels."""

from dataclasses import dataclass

import numpy as np
import pytest

from primd.engine.cpu.abi import LINE_PAIR, PoolState, Record, Segment, placed
from primd.engine.cpu.jit.kernel import Kernel
from primd.engine.cpu.jit.values import F32, F64, I64, Type
from primd.engine.cpu.runtime import driver, driver_cache
from primd.engine.cpu.runtime.plan import Plan
from primd.engine.cpu.runtime.program import Program
from primd.engine.layout.buffers import Argument
from primd.engine.layout.dtypes import DType
from primd.engine.layout.space import Operand, Space


@dataclass(frozen=True)
class StoreParam:
    types: tuple[Type, ...]

    def emit(self, k):
        for type_ in self.types:
            k.pointer("dst").store(k.param("value", type_))


def program_storing(engine, type_, value):
    space = Space((), {"dst": Operand(Argument("dst"), DType.u8, 0, ())})
    launch = engine.machine.launch(StoreParam((type_,)), space, [], {"value": value}, 1)
    return Program(Plan(launches=[launch]), ["dst"], engine.pool)


def test_a_record_gives_offsets_and_orders_words():
    class Example(Record):
        first: int
        wide: int = placed(24)
        aligned: int = placed(alignment=64)

    assert (Example.first, Example.wide, Example.aligned, Example.nbytes) == (0, 8, 64, 72)
    assert Example.offsets() == (0, 8, 64, 72)
    assert Segment.of(depth=3, a_offset=1, b_offset=2) == (1, 2, 3)
    with pytest.raises(TypeError, match="depth"):
        Segment.of(a_offset=1, b_offset=2)
    assert PoolState.nbytes % LINE_PAIR == 0  # the cursors that follow have lines of their own


@pytest.mark.parametrize(
    ("type_", "value", "expected"),
    [
        (I64, np.int64(-7), np.int64(-7)),
        (I64, 2**64 + 5, np.int64(5)),
        (F32, 3, np.float32(3)),
        (F32, np.int64(3), np.float32(3)),
        (F32, np.float32(-0.1), np.float32(-0.1)),
    ],
)
def test_a_param_is_encoded_as_the_kernel_reads_it(engine, type_, value, expected):
    program_storing(engine, type_, value).run([dst := np.zeros(1, expected.dtype)])
    assert dst[0] == expected


@pytest.mark.parametrize(("type_", "value"), [(I64, 2.0), (I64, np.float32(2)), (F32, "2")])
def test_a_param_of_the_wrong_type_is_refused(engine, type_, value):
    with pytest.raises(TypeError, match="reads 'value' as"):
        program_storing(engine, type_, value)


@pytest.mark.parametrize("types", [(I64, F32), (F64,)])
def test_a_kernel_reads_a_param_as_one_known_type(engine, types):
    with pytest.raises(TypeError, match="'value' is read as"):
        Kernel(StoreParam(types), engine.machine.isa)


def test_a_program_counts_its_arrays(engine):
    with pytest.raises(ValueError, match="takes 1 arrays, not 0"):
        program_storing(engine, I64, 1).run([])


def test_the_drivers_fingerprint_covers_what_it_imports():
    names = {path.name for path in driver_cache._sources(driver)}
    assert names >= {"driver.py", "abi.py", "intrinsics.py", "isa.py", "dtypes.py"}
