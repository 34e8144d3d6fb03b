"""Turns a function into machine code, and unloads the code when nothing refers to it."""

import itertools
import queue
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from primd.engine.cpu.jit.function import SYMBOL, Function
from primd.engine.cpu.jit.isa import HOST_ARCH, Isa, host_isas

_lock = threading.Lock()
_serial = itertools.count()  # a library's name cannot be used again, even after it is unloaded
_retired: queue.SimpleQueue[Any] = queue.SimpleQueue()


class Code:
    """A loaded function. Whoever may call `address` must hold this object."""

    def __init__(self, function: Function) -> None:
        with _lock:
            with _optimized(function) as module:
                image = _machine(function.isa).emit_object(module)
            library = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
            tracker = library.export_symbol(SYMBOL).link(_linker(), f"primd{next(_serial)}")
        self.address: int = tracker[SYMBOL]
        weakref.finalize(self, _retired.put, tracker).atexit = False


def assembly(function: Function) -> str:
    """The function's instructions, for any ISA, whether or not this CPU has it."""
    with _lock, _optimized(function) as module:
        return str(_machine(function.isa).emit_assembly(module))


@contextmanager
def _optimized(function: Function) -> Iterator[Any]:
    machine = _machine(function.isa)
    # A context of its own, because a context keeps every constant and type that it has seen.
    with llvm.create_context() as context, llvm.parse_assembly(str(function), context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        # The IR is already vectorised and unrolled; more passes would only add compile time.
        with (
            llvm.create_pipeline_tuning_options() as options,
            llvm.create_pass_builder(machine, options) as builder,
            llvm.create_new_module_pass_manager() as passes,
        ):
            passes.add_sroa_pass()
            passes.add_dead_code_elimination_pass()
            passes.run(module, builder)
        yield module


@cache
def _machine(isa: Isa) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    native = isa.arch == HOST_ARCH
    triple = llvm.get_process_triple() if native else f"{isa.arch}-unknown-linux-gnu"
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=isa.cpu,
        features=",".join(f"+{name}" for name in isa.extras),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


@cache
def _linker() -> Any:
    threading.Thread(target=_unload_retired, name="primd-unload", daemon=True).start()
    return llvm.create_lljit_compiler(_machine(host_isas()[0]))


def _unload_retired() -> None:
    # Unloading waits for llvmlite's global lock, which the thread that let go (often the event
    # loop) cannot afford to do.
    while True:
        _retired.get().close()
