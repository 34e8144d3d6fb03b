"""Finds the elements that a descriptor reads, after they have been given another place."""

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


def translated(read: Memory, declared: Memory, actual: Memory) -> Memory | None:
    """`read` sees a buffer laid out as `declared`, whose elements really lie as in `actual`.

    None if strides cannot say where, as when a reshape merges dims that are no longer adjacent.
    """
    if _runs_backwards(read) or _runs_backwards(actual):  # which only a copy can read
        return None
    if same_elements(read, declared):
        return actual
    if any(md.is_blocked or not md.count for md in (read, declared, actual)):
        return None
    if not is_dense(declared):
        return None
    runs: list[list[int]] = []  # [declared stride, extent, actual stride], innermost first
    for unit, extent, stride in sorted(
        zip(declared.strides, declared.dims, actual.strides, strict=True)
    ):
        if runs and runs[-1][1] * runs[-1][2] == stride:
            runs[-1][1] *= extent
        elif extent > 1:
            runs.append([unit, extent, stride])
    last = [read.start // unit % extent for unit, extent, _ in runs]  # each run's highest index
    start = actual.start + sum(index * run[2] for index, run in zip(last, runs, strict=True))
    strides = []
    for extent, step in zip(read.dims, read.strides, strict=True):
        if step == 0:
            strides.append(0)
            continue
        at = max(i for i, run in enumerate(runs) if run[0] <= step)
        unit, room, stride = runs[at]
        last[at] += (extent - 1) * (step // unit)
        if step % unit or last[at] >= room:
            return None
        strides.append(step // unit * stride)
    return Memory.strided(read.dims, read.dtype, tuple(strides), start)


def _runs_backwards(md: Memory) -> bool:
    return isinstance(md.layout, tuple) and min(md.layout) < 0
