"""The instruction sets that kernels are generated for, and what this CPU has."""

import ctypes
import logging
import platform
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief


@dataclass(frozen=True)
class Isa:
    name: str
    arch: str
    cpu: str  # LLVM's name for the least CPU that has this ISA
    needs: tuple[str, ...]  # LLVM's names for the features that the host must report
    lanes: int  # of f32 in a register
    registers: int  # for vectors
    converts_f16: bool = True
    optional: tuple[str, ...] = ()  # features that are used where the host has them
    extras: tuple[str, ...] = ()  # those of `optional` that code for this record may use
    is_emulated: bool = False


AMX = "amx-int8"
_AVX2 = ("avx2", "fma", "f16c", "bmi2", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# Best first. NumPy itself needs x86-64-v2, so nothing older can get this far.
ISAS = (
    Isa("avx512", "x86_64", "x86-64-v4", _AVX512, 16, 32, optional=("avx512vnni", AMX)),
    Isa("avx2", "x86_64", "x86-64-v3", _AVX2, 8, 16, optional=("avxvnni",)),
    Isa("baseline", "x86_64", "x86-64-v2", (), 4, 16, converts_f16=False),
    Isa("neon", "aarch64", "generic", (), 4, 32, optional=("dotprod",)),
    Isa("baseline", "aarch64", "generic", (), 4, 32),
)
_NAMED = {  # each is a record's name, and then its extras
    "baseline": ("baseline",),
    "avx2": ("avx2",),
    "avx2_vnni": ("avx2", "avxvnni"),
    "avx512": ("avx512",),
    "avx512_vnni": ("avx512", "avx512vnni"),
    "avx512_amx": ("avx512", "avx512vnni", AMX),
    "neon": ("neon",),
    "neon_dotprod": ("neon", "dotprod"),
}
HOST_ARCH = {"arm64": "aarch64", "amd64": "x86_64"}.get(machine := platform.machine(), machine)
_AT_HWCAP = 16  # linux/auxvec.h
_HWCAP_ASIMDDP = 1 << 20  # arm64's asm/hwcap.h
_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA = 158, 0x1023, 18  # of Linux on x86-64


@cache
def host_isas() -> tuple[Isa, ...]:
    """Every ISA that this CPU can run, best first."""
    present = _host_features()
    return tuple(
        replace(isa, extras=tuple(name for name in isa.optional if name in present))
        for isa in ISAS
        if isa.arch == HOST_ARCH and present.issuperset(isa.needs)
    )


def named_isa(name: str) -> Isa:
    """By a name that means the same on every host."""
    if (found := _NAMED.get(name.lower())) is None:
        raise InvalidArgument(
            f"there is no ISA {brief(name)}; use {', '.join(_NAMED)}", field="isa"
        )
    return replace(next(isa for isa in ISAS if isa.name == found[0]), extras=found[1:])


def emulated(name: str, *extras: str) -> Isa:
    """The lanes, tiles and dot products of an ISA, in this CPU's own instructions."""
    isa = next(isa for isa in ISAS if isa.name == name)
    host = host_isas()[0]
    native = replace(isa, arch=host.arch, cpu=host.cpu, converts_f16=host.converts_f16)
    return replace(native, extras=extras, is_emulated=True)


def _host_features() -> set[str]:
    """The features of this CPU, by LLVM's names."""
    if HOST_ARCH == "aarch64" and sys.platform == "linux":  # where LLVM never reports dotprod
        return {"dotprod"} if _hardware_capabilities() & _HWCAP_ASIMDDP else set()
    try:
        features = {name for name, on in llvm.get_host_cpu_features().items() if on}
    except RuntimeError:  # some systems do not tell
        return set()
    if AMX in features and not ("avx512vnni" in features and _may_use_tiles()):
        features.remove(AMX)
    return features


def _may_use_tiles() -> bool:
    """Linux gives a process AMX's registers only on request. Its forks inherit them."""
    words = map(ctypes.c_long, (_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA))
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(*words)


def _hardware_capabilities() -> int:
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    return int(getauxval(_AT_HWCAP))


def best_isa(cap: str | None = None) -> Isa:
    """The best ISA of this CPU that is no wider than `cap`. Any cap leaves AMX out."""
    if not host_isas():
        raise ValueError(f"primd runs on x86-64 and AArch64, not on {HOST_ARCH}")
    if cap is None:
        return host_isas()[0]
    lanes = {isa.name: isa.lanes for isa in ISAS}
    name = cap.lower()
    if name not in lanes:
        raise ValueError(f"{cap!r} is not an ISA; {suggestion(cap, lanes)}")
    if name == "baseline":
        return host_isas()[-1]
    found = next(isa for isa in host_isas() if isa.lanes <= lanes[name])
    if not any((isa.name, isa.arch) == (name, HOST_ARCH) for isa in ISAS):
        logging.getLogger("primd").warning(
            f"{name} is no ISA of {HOST_ARCH}, so the cap gives {found.name}; "
            f"to read its kernels, use `primd explain --asm --isa {name}`"
        )
    return replace(found, extras=tuple(x for x in found.extras if x != AMX))


@cache
def level2_bytes() -> int:
    """The size of one core's L2 cache, or a modest guess where the system does not tell."""
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip()
        return min(max(int(size.removesuffix("K")), 256), 2048) << 10
    except (OSError, ValueError):
        return 512 << 10
