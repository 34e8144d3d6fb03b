"""A node that reads only constants runs once, when the graph is created."""

from typing import Any

from primd.engine.ir.graph import Graph
from primd.engine.ir.problem import ADDEND
from primd.engine.ir.substitution import is_traced
from primd.engine.ops.builder import Builder


def fold_constants(graph: Graph, build: Builder[Any]) -> None:
    for node in graph.nodes():
        if ADDEND in node.reads or not all(use.value.is_constant for use in node.uses):
            continue
        if any(x.value.is_output or x.md.has_gaps for x in node.writes.values()):
            continue
        problem, values = node.as_primitive()
        if is_traced(problem):  # its result would serve one shape alone
            continue
        sources = {name: x.buffer for name, x in values.items() if x.buffer is not None}
        for name, result in build.precomputed_outputs(problem, sources, node.blame).items():
            values[name].buffer = result
        graph.remove(node)
        graph.notes.append(f"{node.label} reads only constants, so it ran once")
