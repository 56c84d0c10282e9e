"""Refuses a feature that reads the label of its own row."""

from collections.abc import Iterable, Iterator

from pdp.errors import OptionError
from pdp.features.label import without_weight
from pdp.features.scope import Lowering
from pdp.program.linear import Linear
from pdp.program.nodes import Node
from pdp.sources.names import fold


def _own_row_columns(nodes: Iterable[Node]) -> Iterator[str]:
    """Yields the columns that some nodes read, other than through a window over earlier rows."""
    linear = Linear()
    for node in nodes:
        linear.number(node)
    for node in linear.nodes:
        if node.step == "read" and "column" in node.options:
            yield node.options["column"].name
        elif node.step == "returned" and not (call := node.options["call"]).reads_other_rows:
            yield from _own_row_columns(own for _, group in call.arguments for own in group)


def refuse_label_as_feature(lowering: Lowering, columns: Iterable[str] = ()) -> None:
    """Checks the features as far as they are lowered.

    Args:
        lowering: Any attempt, so that most mistakes are found before data is read.
        columns: The data's columns. A name that is not among them matches in any letter case.
    """
    exact, readers = set(columns), dict[str, str]()

    def key(name: str) -> str:
        return name if name in exact else next((c for c in exact if fold(c) == fold(name)), name)

    labels = without_weight(lowering.specs["labels"])
    for name, feature in lowering.specs["features"].items() if labels else ():
        if lowered := lowering.lowered["features"].get(name):
            read = list(_own_row_columns(lowered.nodes))
        elif getattr(feature, "columns", None) or hasattr(feature, "sort_by"):
            continue
        else:
            read = [column] if isinstance(column := feature.column or name, str) else []
        readers |= dict.fromkeys(map(key, read), name)
    for name in labels:
        blocks = lowering.packed.get(("labels", name), ())
        own = [key(column.name) for _, block in blocks for column in block.columns]
        if own and all(column in readers for column in own):
            raise OptionError(
                f"Feature {readers[own[0]]!r} reads {own[0]!r}, which is the label, so a model "
                "would be given the answer. Remove the feature. To use earlier values of the "
                "label, declare a TimeSeriesFeature."
            )
