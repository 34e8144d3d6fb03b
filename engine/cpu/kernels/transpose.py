"""Transposes in registers, four rows at a time."""

from collections.abc import Sequence

from primd.engine.cpu.jit.values import Value, concatenate

QUAD = 4


def transpose(quads: Sequence[Value]) -> list[Value]:
    """Four vectors, where lane j of vector i is lane i of `quads[j]`.

    Loading each quad straight into its 128-bit part means that no shuffle crosses parts.
    """
    lanes = len(quads)
    a, b, c, d = (concatenate(quads[i::QUAD]) for i in range(QUAD))

    def interleave(x: Value, y: Value, *picks: int) -> Value:
        """The same shuffle in each 128-bit part. Picks 0 to 3 are lanes of x, and 4 to 7 of y."""
        within = [pick % QUAD + lanes * (pick // QUAD) for pick in picks]
        return x.shuffle([part + pick for part in range(0, lanes, QUAD) for pick in within], y)

    low, high = (0, 4, 1, 5), (2, 6, 3, 7)
    pairs = [(interleave(a, b, *picks), interleave(c, d, *picks)) for picks in (low, high)]
    return [interleave(x, y, *picks) for x, y in pairs for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]
