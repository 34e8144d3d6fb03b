"""Keeps a view on the same elements when a pass changes the layout of its buffer."""

from dataclasses import dataclass

from primd.engine.layout.memory import Memory


def same_elements(a: Memory, b: Memory) -> bool:
    if a.is_blocked or b.is_blocked:
        return a == b
    return (a.dims, a.dtype, a.strides, a.start) == (b.dims, b.dtype, b.strides, b.start)


def is_dense(md: Memory) -> bool:
    """Whether each place in the buffer holds one element, in any order of the dims."""
    if md.is_blocked or md.is_view or md.offset:
        return False
    expected = 1
    for stride, extent in sorted(zip(md.strides, md.dims, strict=True)):
        if extent > 1 and stride != expected:
            return False
        expected *= extent
    return True


@dataclass
class _Axis:
    """Dims of a dense buffer that are adjacent in both layouts, merged into one."""

    declared_stride: int
    extent: int
    actual_stride: int


def translated(read: Memory, declared: Memory, actual: Memory) -> Memory | None:
    """Restates `read`, a view of a buffer laid out as `declared`, for the layout `actual`.

    A row of a 2 x 3 matrix has the stride 1. If the matrix is really column-major, the row has 2.
    None if strides cannot say where, as when a reshape merges dims that are no longer adjacent.
    """
    if _runs_backwards(read) or _runs_backwards(actual):  # which only a copy can read
        return None
    if same_elements(read, declared):
        return actual
    if any(md.is_blocked or not md.count for md in (read, declared, actual)):
        return None
    if not is_dense(declared) or read.dtype != declared.dtype:  # such as bytes that are read as s4
        return None
    axes = _merged_axes(declared, actual)
    first = [read.start // axis.declared_stride % axis.extent for axis in axes]
    start = actual.start + sum(i * axis.actual_stride for i, axis in zip(first, axes, strict=True))
    highest, strides = first.copy(), []  # the highest index that `read` reaches along each axis
    for extent, stride in zip(read.dims, read.strides, strict=True):
        if stride == 0:
            strides.append(0)
            continue
        at = max(i for i, axis in enumerate(axes) if axis.declared_stride <= stride)
        step, remainder = stride // axes[at].declared_stride, stride % axes[at].declared_stride
        highest[at] += (extent - 1) * step
        if remainder or highest[at] >= axes[at].extent:
            return None
        strides.append(step * axes[at].actual_stride)
    return Memory.strided(read.dims, read.dtype, tuple(strides), start)


def _merged_axes(declared: Memory, actual: Memory) -> list[_Axis]:
    """Innermost first."""
    axes: list[_Axis] = []
    dims = sorted(zip(declared.strides, declared.dims, actual.strides, strict=True))
    for declared_stride, extent, actual_stride in dims:
        if axes and axes[-1].extent * axes[-1].actual_stride == actual_stride:
            axes[-1].extent *= extent
        elif extent > 1:
            axes.append(_Axis(declared_stride, extent, actual_stride))
    return axes


def _runs_backwards(md: Memory) -> bool:
    return isinstance(md.layout, tuple) and min(md.layout) < 0
