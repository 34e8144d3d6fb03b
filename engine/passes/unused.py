"""Nodes that no output depends on are dropped."""

from primd.engine.ir.graph import Graph


def drop_unused(graph: Graph) -> None:
    for node in graph.nodes(backwards=True):
        if not any(x.value.uses or x.value.is_output for x in node.writes.values()):
            graph.remove(node)
            graph.notes.append(f"{node.label} is dropped: no output depends on it")
