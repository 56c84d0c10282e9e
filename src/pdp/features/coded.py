"""Looks up a dictionary-encoded column once per distinct value, and not once per row."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from pdp.ops.vocabulary import Tables, lookup, lookup_coded
from pdp.packing.inputs import Column, Form, Input
from pdp.packing.packer import Packer
from pdp.sources.dataset import Chunk

_DICTIONARY = Packer([Input(Form.TEXT, (Column("keys", "keys"),))])


def _worth_coding(column: Any) -> pa.DictionaryArray | None:
    if not pa.types.is_dictionary(column.type) or "string" not in str(column.type.value_type):
        return None
    chunks = getattr(column, "chunks", [column])
    return chunks[0] if len(chunks) == 1 and 2 * len(chunks[0].dictionary) <= len(column) else None


class CodedLookup:
    """Gives what ``lookup`` gives, for the slices of one table.

    Attributes:
        inputs: The plain columns as text, and the codes of the others as numbers.
        columns: The codes, to add to the table.
    """

    def __init__(self, given: Input, tables: Tables, coded: dict[int, pa.DictionaryArray]) -> None:
        plain = [index for index in range(len(given.columns)) if index not in coded]
        codes = [replace(given.columns[i], name=f"{given.columns[i].name} (codes)") for i in coded]
        self.inputs = [
            Input(Form.TEXT, tuple(given.columns[index] for index in plain)),
            Input(Form.NUMBER, tuple(codes)),
        ]
        self.columns = {c.name: a.indices for c, a in zip(codes, coded.values(), strict=True)}
        self._tables = tables._replace(plan=tables.plan[plain])
        place = {index: at for at, index in enumerate([*plain, *coded])}
        self._order = [place[index] for index in range(len(given.columns))]
        ids = []
        for index, array in coded.items():
            data, lengths = _DICTIONARY.pack(Chunk(pa.record_batch({"keys": array.dictionary})))
            ids.append(lookup(data, lengths, tables._replace(plan=tables.plan[index : index + 1])))
        self._ids, self._starts = torch.cat(ids)[:, 0], [0, *accumulate(map(len, ids))]

    @classmethod
    def of(cls, table: Any, given: Input, tables: Tables) -> "CodedLookup | None":
        """None if no column would gain."""
        if any(name.endswith(" (codes)") for name in table.column_names):
            return None
        found = (_worth_coding(table.column(column.name)) for column in given.columns)
        coded = {index: array for index, array in enumerate(found) if array is not None}
        return cls(given, tables, coded) if coded else None

    def __call__(self, *packed: Tensor) -> Tensor:
        data, lengths, codes = packed
        return lookup_coded(
            data, lengths, self._tables, codes, self._ids, self._starts, self._order
        )
