"""The tensors of some rows."""

from typing import Any

from torch import Tensor

from pdp.schema import Schema


class Batch:
    """The tensors of some rows, as a preprocessor puts them out.

    Attributes:
        dense: float32 ``[B, D]``, with columns named by ``schema.dense_columns``.
        ids: int64 ``[B, C]``, with columns named by ``schema.id_columns``.
        labels: ``[B]``, a dict if there are several labels, or None if the data had none.
        extras: Passthrough columns, numeric sequences and other outputs, by name.
        schema: What each output is.
    """

    __slots__ = ("_jagged", "dense", "extras", "ids", "labels", "schema")

    def __init__(
        self,
        schema: Schema,
        dense: Tensor,
        ids: Tensor,
        jagged: Any = None,
        extras: dict[str, Any] | None = None,
        labels: Tensor | dict[str, Tensor] | None = None,
    ) -> None:
        self.schema = schema
        self.dense = dense
        self.ids = ids
        self._jagged = jagged
        self.extras = extras or {}
        self.labels = labels

    @property
    def jagged(self) -> Any:
        """The lists of ids, keyed by ``schema.jagged_keys``."""
        return self._jagged

    def __len__(self) -> int:
        return self.dense.shape[0]

    def __getitem__(self, name: str) -> Any:
        """One feature: ``[B, width]`` if dense, ``[B]`` for ids and passthrough, or jagged."""
        output = self.schema[name]
        if output.kind == "dense":
            return self.dense.narrow(1, self.schema.start(name), output.width)
        if output.kind == "id":
            return self.ids.select(1, self.schema.start(name))
        return self.jagged[name] if output.kind == "jagged" else self.extras[name]
