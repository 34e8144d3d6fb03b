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
from primd.engine.layout.buffers import Argument, Constant
from primd.engine.layout.dtypes import DType, address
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


@dataclass(frozen=True)
class StoreUpcoming:
    def emit(self, k):
        k.pointer("b")
        k.pointer("dst").store(k.upcoming().to(I64))


def test_a_tile_is_told_where_the_next_reads_its_weights(engine):
    first, second = (Constant(np.zeros(8, np.uint8)) for _ in range(2))

    def launch(index, weights, streamed="b"):
        dst = Operand(Argument("dst"), DType.s64, 2 * index, (1,))
        space = Space((2,), {"dst": dst, "b": Operand(weights, DType.u8, 1, (3,))})
        return engine.machine.launch(StoreUpcoming(), space, [], {}, 1, streamed=streamed)

    launches = [
        launch(0, first),
        launch(3, second, ""),
        launch(1, second),
        launch(2, Argument("x")),
    ]
    dst, x = np.zeros(8, np.int64), np.zeros(8, np.uint8)
    Program(Plan(launches=launches), ["dst", "x"], engine.pool).run([dst, x])
    a, b = address(first.array), address(second.array)
    # x is no constant, so an earlier launch may not yet have written it.
    assert dst[:6].tolist() == [a + 4, b + 1, b + 4, 0, address(x) + 4, 0]
