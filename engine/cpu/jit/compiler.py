"""Turns a function into machine code, and unloads the code when nothing refers to it."""

import _thread
import atexit
import itertools
import os
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from primd.engine.cpu.jit.function import SYMBOL, Function
from primd.engine.cpu.jit.isa import HOST_ARCH, Isa, host_isas
from primd.engine.cpu.jit.locks import fork_safe_lock

_lock = fork_safe_lock()
_serial = itertools.count()  # a library's name cannot be used again, even after it is unloaded


class Code:
    """A loaded function. Whoever may call `address` must hold this object."""

    def __init__(self, function: Function) -> None:
        with _lock:
            with _optimized(function) as module:
                image = _machine(function.isa).emit_object(module)
            library = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
            tracker = library.export_symbol(SYMBOL).link(_linker(), f"primd{next(_serial)}")
        self.address: int = tracker[SYMBOL]
        weakref.finalize(self, _unloader.retire, tracker).atexit = False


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
        features=",".join(f"+{name}" for name in isa.extras if not isa.is_emulated),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_machine(host_isas()[0]))


class _Unloader:
    """Unloads code on a thread that lasts only while there is some to unload.

    That waits for llvmlite's global lock, which the thread that let go of the code (often the event
    loop) cannot afford to do.
    """

    def __init__(self) -> None:
        self._retired: deque[Any] = deque()
        self._is_scheduled = self._is_closed = False

    def retire(self, tracker: Any) -> None:
        self._retired.append(tracker)
        if self._is_scheduled or self._is_closed:
            return
        self._is_scheduled = True
        try:
            # The garbage collector may call this anywhere, and `threading` takes locks.
            _thread.start_new_thread(self._unload, ())
        except RuntimeError:  # no thread can be started, so the code stays until the next try
            self._is_scheduled = False

    def forget_thread(self) -> None:
        self._is_scheduled = False

    def close(self) -> None:
        """No thread may be inside LLVM when the process destroys LLVM's globals."""
        with _lock:
            self._is_closed = True

    def _unload(self) -> None:
        with _lock:
            self._is_scheduled = False
            while self._retired and not self._is_closed:
                self._retired.popleft().close()


_unloader = _Unloader()
os.register_at_fork(after_in_child=_unloader.forget_thread)
atexit.register(_unloader.close)
