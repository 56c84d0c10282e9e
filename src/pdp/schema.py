"""What a fitted preprocessor puts out: all that an encoder needs to size itself."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from pdp.errors import OptionError, suggest

PADDING_ID, MISSING_ID, UNKNOWN_ID = 0, 1, 2

OutputKind = Literal["dense", "id", "jagged", "sequence", "tensor"]


@dataclass(frozen=True, kw_only=True)
class Output:
    """One feature's output.

    Attributes:
        name: The feature's name.
        kind: Where it lies in a batch. ``"dense"``: ``width`` columns of ``batch.dense``.
            ``"id"``: one column of ``batch.ids``. ``"jagged"``: one key of ``batch.jagged``.
            ``"sequence"``: a jagged tensor of floats in ``batch.extras``.
            ``"tensor"``: a plain tensor in ``batch.extras``.
        width: The number of values per row; 0 if it varies.
        cardinality: For ids, the rows that an embedding table needs. For class labels, the
            number of classes.
        table: For ids, the name of their embedding table, which features may share.
        weighted: Whether each id of a jagged output has a weight.
        columns: For dense outputs, a name for each column.
        knots: For dense outputs, per column, rising values that cut the fitted data into about
            equal parts, ends included; empty where a column is not a measured number.
        passthrough: Whether it is carried along for the caller and not meant for the model.
    """

    name: str
    kind: OutputKind
    width: int = 1
    cardinality: int | None = None
    table: str | None = None
    weighted: bool = False
    columns: tuple[str, ...] = ()
    knots: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    passthrough: bool = False


class Schema:
    """The outputs of a preprocessor, in the order in which its features were declared.

    Iterate over it, or index it by a feature's name.

    Attributes:
        labels: One output per label.
        dense_columns: The name of each column of ``batch.dense``.
        id_columns: The name of each column of ``batch.ids``.
        jagged_keys: The keys of ``batch.jagged``.
    """

    def __init__(self, outputs: Iterable[Output], labels: Iterable[Output] = ()) -> None:
        self._outputs = {output.name: output for output in outputs}
        self.labels = tuple(labels)
        self.dense_columns = tuple(c for o in self.of_kind("dense") for c in o.columns)
        self.id_columns = tuple(o.name for o in self.of_kind("id"))
        self.jagged_keys = tuple(o.name for o in self.of_kind("jagged"))
        self._starts: dict[str, int] = {}
        ends = {"dense": 0, "id": 0}
        for output in self:
            if output.kind in ends:
                self._starts[output.name] = ends[output.kind]
                ends[output.kind] += output.width

    def of_kind(self, kind: OutputKind) -> tuple[Output, ...]:
        """The outputs of one kind, in order."""
        return tuple(output for output in self if output.kind == kind)

    def start(self, name: str) -> int:
        """The first column of a dense or id output in ``batch.dense`` or ``batch.ids``."""
        return self._starts[name]

    def __getitem__(self, name: str) -> Output:
        if name not in self._outputs:
            raise OptionError(f"There is no feature {name!r}. {suggest(name, self._outputs)}")
        return self._outputs[name]

    def __contains__(self, name: object) -> bool:
        return name in self._outputs

    def __iter__(self) -> Iterator[Output]:
        return iter(self._outputs.values())

    def __len__(self) -> int:
        return len(self._outputs)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Schema) and (*self, self.labels) == (*other, other.labels)
        )

    def __hash__(self) -> int:
        return hash(tuple(self._outputs))

    def __repr__(self) -> str:
        pad = max((len(output.name) for output in (*self, *self.labels)), default=0)

        def line(output: Output, kind: str) -> str:
            size = output.cardinality
            shape = f"width {output.width or 'varies'}" if size is None else f"cardinality {size}"
            return f"  {output.name:<{pad}}  {kind:<8}  {shape}\n"

        features = "".join(line(output, output.kind) for output in self)
        return f"Schema(\n{features}{''.join(line(label, 'label') for label in self.labels)})"
