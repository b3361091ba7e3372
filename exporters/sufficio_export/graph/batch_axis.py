"""Frees a batch size that an exporter froze, where that leaves every answer the same."""

from collections.abc import Callable

from sufficio_export.graph.editor import GraphEditor, attribute


def free_batch(graph: GraphEditor, image: str, logits: str, frozen: int, works: Callable[[], bool]) -> bool:
    """Edits the graph to take any batch size, and returns whether it does. If not, the graph is left unchanged."""
    if works():
        return True
    flowing = graph.dependents(image, logits)
    edits = []
    for node in graph.ancestors([logits]):
        if node.op_type != "Reshape" or node.input[0] not in flowing:
            continue
        shape = graph.value(node.input[1])
        if shape is None or shape[:1].tolist() != [frozen]:
            continue
        edits.append((node, node.SerializeToString()))
        # 0 copies the input's own size; it is needed where -1 is taken.
        node.input[1] = graph.constant([0 if -1 in shape else -1, *shape[1:]])
        if attribute(node, "allowzero"):
            del node.attribute[:]
    if edits and works():
        return True
    for node, original in edits:
        node.ParseFromString(original)
    return False
