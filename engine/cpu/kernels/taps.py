"""Which taps of a sliding window land on src, as a kernel works it out."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import Value, at_least, at_most
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.geometry import Window1d

SPATIAL_AXES = "dhw"
MAX_F32_TAPS = 512  # summing more in f32 would round past the numeric contract


class WindowAlg(StrEnum):
    """Pooling's algorithms, and depthwise convolution's weighted sum."""

    max = "max"
    avg_include_padding = "avg_include_padding"
    avg_exclude_padding = "avg_exclude_padding"
    weighted = "weighted"

    @property
    def is_average(self) -> bool:
        return self.startswith("avg")


class WindowTaps(NamedTuple):
    """One window's taps along one dim."""

    first: Value  # those from `first` up to `stop` land on src, and not in padding
    stop: Value
    origin: Value  # the index in src of tap 0
    counted: Value  # the taps that an average divides by


def window_taps(k: KernelCode, alg: WindowAlg, axis: str, at: Value) -> WindowTaps:
    """The taps of the output at index `at`. It reads the params that `geometry_params` gives."""
    size, dilation, extent = (k.param(f"{n}_{axis}") for n in ("kernel", "dilation", "extent"))
    origin = at * k.param(f"stride_{axis}") - k.param(f"before_{axis}")

    def taps_below(limit: Value) -> Value:
        return at_most((at_least(limit - origin, 0) + dilation - 1) // dilation, size)

    first, stop, counted = k.variable(0), k.variable(size), k.variable(size)
    with k.when((origin < 0) | (origin + (size - 1) * dilation >= extent)):
        first.value, stop.value = taps_below(k.integer(0)), taps_below(extent)
        if alg == WindowAlg.avg_include_padding:  # but not what overhangs the padding
            counted.value = taps_below(extent + k.param(f"after_{axis}"))
        elif alg == WindowAlg.avg_exclude_padding:
            counted.value = stop.value - first.value
    return WindowTaps(first.value, stop.value, origin, counted.value)


def geometry_params(windows: Sequence[Window1d], images: Mapping[str, Tensor]) -> dict[str, int]:
    """Each window's fields, as "kernel_h", and each image's strides in bytes, as "src_h"."""
    windows = [*[Window1d(1, 1)] * (len(SPATIAL_AXES) - len(windows)), *windows]
    params: dict[str, int] = {}
    for axis, window in zip(SPATIAL_AXES, windows, strict=True):
        params |= {f"{field}_{axis}": value for field, value in window._asdict().items()}
    for name, image in images.items():
        md = as_3d(image).md
        for axis, stride in zip(SPATIAL_AXES, md.strides[2:], strict=True):
            params[f"{name}_{axis}"] = stride * md.dtype.size
    return params


def as_3d(image: Tensor) -> Tensor:
    """[N, C, spatial...] as [N, C, D, H, W]."""
    return image.expanded(2, 2 + len(SPATIAL_AXES) - image.md.rank)


def first_pixel(image: Tensor) -> Tensor:
    """As [N, C, 1, 1, 1], for an operand in which the kernel finds each pixel by itself."""
    return image.restrided((*image.md.dims[:2], 1, 1, 1), as_3d(image).md.strides)
