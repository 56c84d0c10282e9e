"""A side table as a preprocessor holds it: an index of its keys, and the columns that are read."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from pdp.analyzers.counts import Counted, KeyCounts, key_array, offsets_of
from pdp.analyzers.keys import NUMERIC, OPEN, key_type
from pdp.analyzers.vocabulary import Rule, Vocabulary
from pdp.backends.cpu import Program
from pdp.backends.packing import Packer
from pdp.errors import DataError, FileError
from pdp.file_format.state import State
from pdp.joins.columns import Arrays, addressable, kept_rows, missing_row, restored_column
from pdp.joins.spec import Join
from pdp.program import nodes, steps
from pdp.program.layout import TENSORS, Column, Form, PackedBlock
from pdp.program.nodes import Node
from pdp.program.readings import Reading
from pdp.sources.dataset import Chunk, Dataset
from pdp.sources.names import Names
from pdp.sources.opening import open_data

_operators = torch.ops.pdp
_INDEX_ARRAYS = ("slots", "key_data", "key_offsets")


class Part(NamedTuple):
    """A column under the table's own name for it, and the form that it is read in."""

    form: Form
    column: Column

    def to_dict(self) -> dict[str, Any]:
        return {"form": self.form.name, **self.column.to_dict()}

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> "Part":
        return cls(
            Form[plain["form"]], Column.from_dict({k: v for k, v in plain.items() if k != "form"})
        )


def _index_of(data: NDArray[np.uint8], lengths: NDArray[np.int32]) -> Arrays:
    offsets = offsets_of(lengths)
    slots = _operators.build_slots(torch.from_numpy(data), torch.from_numpy(offsets)).numpy()
    return dict(zip(_INDEX_ARRAYS, (slots, data, offsets), strict=True))


@dataclass(frozen=True, kw_only=True, eq=False)
class SideTable:
    """It never changes. ``read`` returns a new one.

    Row 0 of each column is missing, and serves the rows of the data that have no match.

    Attributes:
        join: The options, without the table.
        offered: The table's names for the columns that features may read. A refresh keeps them,
            so that a new column cannot hide one of the data's.
        many: Whether the data's key is a list.
        respell: For each column of the key, whether "3.0" is "3". The first read decides.
        index: The hash table of the keys.
        columns: The arrays of each column that is held.
        types: The types that those columns had.
    """

    join: Join
    offered: tuple[str, ...]
    many: bool = False
    respell: tuple[bool, ...] = ()
    index: Arrays = field(default_factory=lambda: _index_of(*Counted()[:2]))
    columns: Mapping[Part, Arrays] = field(default_factory=dict)
    types: pa.Schema = field(default_factory=lambda: pa.schema([]))

    @classmethod
    def unread(cls, join: Join, dataset: Dataset) -> "SideTable":
        """One that knows the table's columns, and has no rows yet."""
        names = Names(dataset.column_names, "its table")
        with naming(join):
            keys = names.resolve(join.right_on or ())
            others = [name for name in names.all if name and name not in keys]
            offered = names.resolve(join.columns) if join.columns else dict.fromkeys(others)
        return cls(join=join._with_table(None), offered=tuple(offered))

    @property
    def rows(self) -> int:
        return len(self.index["key_offsets"]) - 1

    @cached_property
    def names(self) -> dict[str, str]:
        """The table's name for each column that it offers, by the name that features use."""
        return {self.join.prefix + name: name for name in self.offered}

    def _key(self, texts: Sequence[Node]) -> Node:
        flags = self.respell or [False] * len(texts)
        return steps.join_keys(
            [steps.respell(text) if flag else text for text, flag in zip(texts, flags, strict=True)]
        )

    def match(self, texts: Sequence[Node]) -> Node:
        """Returns the id of the row that has this key, for ``steps.take``."""
        # A lookup respells only the keys that it does not find, which is quicker.
        respell = self.respell == (True,)
        table = steps.Table(**self.index, unknown_buckets=1, seed=0, respell=respell)
        found = steps.lookup(texts[0] if respell else self._key(texts), table)
        return replace(found, options={**found.options, "table": self.label()})

    def label(self, part: Part | None = None) -> str:
        """What a program calls the index or a column, so that an export's can be replaced."""
        return f"{self.join.name}/{json.dumps(list(part.to_dict().values())) if part else 'index'}"

    def labelled_arrays(self) -> Arrays:
        groups = {None: self.index, **self.columns}
        return {
            f"{self.label(part)}/{name}": np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            for part, arrays in groups.items()
            for name, array in arrays.items()
        }

    def holding(self, parts: Iterable[Part]) -> "SideTable":
        """Returns the table with only these of its columns."""
        return replace(self, columns={part: self.columns[part] for part in parts})

    def to_read(self, parts: Iterable[Part]) -> list[str]:
        """What to read of a dataset, for the key and these columns."""
        return Packer(
            [PackedBlock(f, (column,)) for f, column in (*self._key_parts, *parts)]
        ).required

    def read(self, dataset: Dataset) -> "SideTable":
        """Returns a table that holds the same columns of a dataset's rows."""
        columns = self.to_read(self.columns)
        with naming(self.join), closing(dataset.chunks(columns)) as chunks:  # type: ignore[type-var]
            return self.filled(chunks, list(self.columns))[0]

    @property
    def _key_parts(self) -> list[Part]:
        return [
            Part(Form.TEXT, Column(name, name, reading=Reading()))
            for name in self.join.right_on or ()
        ]

    def filled(
        self, chunks: Iterable[Chunk], parts: Sequence[Part]
    ) -> tuple["SideTable", NDArray[np.bool_]]:
        """Returns the table of these rows, and which of them have a key and are held."""
        packed, places, types = _packed(chunks, [*self._key_parts, *parts])
        keys = [packed[part] for part in self._key_parts]
        kept = np.logical_and.reduce([key["lengths"] >= 0 for key in keys])
        if not kept[1:].any():
            raise DataError("it has no row with a key. Check the path, and the key's columns.")
        if not kept[1:].all():
            keys = [kept_rows(key, kept | (np.arange(len(kept)) == 0)) for key in keys]
        new = self
        if not self.respell:
            kinds = [key_type(types.field(name)) for name in self.join.right_on or ()]
            new = replace(self, respell=tuple(map(_respells, keys, kinds)))
        data, lengths = new._joint_keys(keys)
        try:
            index = _index_of(data, lengths)
        except ValueError:
            raise _repeated(data, lengths, np.flatnonzero(kept) - 1, places, len(keys)) from None
        kept[0] = True
        columns = {
            part: addressable(packed[part] if kept.all() else kept_rows(packed[part], kept))
            for part in parts
        }
        return replace(new, index=index, columns=columns, types=types), kept[1:]

    def _joint_keys(self, keys: Sequence[Arrays]) -> list[NDArray[Any]]:
        """Returns the packed key of each row but the missing one."""
        blocks = [PackedBlock(form, (column,)) for form, column in self._key_parts]
        key = self._key([steps.read(*part) for part in self._key_parts])
        arrays = (array for own in keys for array in (own["bytes"], own["lengths"][None, 1:]))
        found = Program(nodes.packed(Form.TEXT, [key]), blocks)(
            tuple(map(torch.from_numpy, arrays))
        )
        return [tensor.numpy().ravel() for tensor in found]

    def plan(self) -> dict[str, Any]:
        """All that ``read`` needs, as JSON values."""
        return {
            "join": self.join._options(),
            "offered": list(self.offered),
            "many": self.many,
            "respell": list(self.respell),
            "parts": [part.to_dict() for part in self.columns],
        }

    @classmethod
    def planned(cls, state: State) -> "SideTable":
        """Takes back a plan, as a table without rows."""
        join, offered = Join(None, **state.value("join", dict)), state.value("offered", list)
        parts = map(Part.from_dict, state.value("parts", list))
        return cls(
            join=join,
            offered=tuple(state.values("offered", str, len(offered))),
            many=state.value("many", bool),
            respell=tuple(state.values("respell", bool, len(join.on))),
            columns={part: addressable(missing_row(part.form)) for part in parts},
        )

    def state(self) -> dict[str, Any]:
        arrays = {
            f"{at}.{name}": array
            for at, own in enumerate(self.columns.values())
            for name, array in own.items()
        }
        types = np.frombuffer(bytearray(self.types.serialize()), np.uint8)
        return self.plan() | self.index | arrays | {"types": types}

    @classmethod
    def restored(cls, state: State) -> "SideTable":
        plan, data = cls.planned(state), state.array("key_data", np.uint8, None)
        rows = len(state.array("key_offsets", np.int64, None)) - 1
        arrays = (
            state.array("slots", np.int64, None, 2),
            data,
            state.offsets("key_offsets", rows, len(data)),
        )
        state.slow_checks.append(partial(_operators.check_slots, *map(torch.from_numpy, arrays)))
        columns = {
            part: restored_column(state, f"{at}.", part.form, rows + 1)
            for at, part in enumerate(plan.columns)
        }
        try:
            types = pa.ipc.read_schema(pa.py_buffer(state.array("types", np.uint8, None)))
        except (pa.ArrowException, OSError):
            state.require(False, "types")
        index = dict(zip(_INDEX_ARRAYS, arrays, strict=True))
        return replace(plan, index=index, columns=columns, types=types)


@contextmanager
def naming(join: Join) -> Iterator[None]:
    """Says which join an error in the data is about."""
    try:
        yield
    except DataError as error:
        kind = FileError if isinstance(error, FileError) else DataError
        raise kind(f"Join {join.name!r}: {error}") from error.__cause__


def open_table(join: Join, table: Any) -> Dataset:
    with naming(join):
        return open_data(table)


def _packed(
    chunks: Iterable[Chunk], parts: Sequence[Part]
) -> tuple[dict[Part, Arrays], list[tuple[int, Chunk]], pa.Schema]:
    """Returns each column behind a missing row, the size and place of each chunk, and the types."""
    pieces = {part: [missing_row(part.form)] for part in parts}
    packer = Packer([PackedBlock(form, (column,)) for form, column in pieces])
    places, types = [], {}
    for chunk in chunks:
        tensors = iter(packer.pack(chunk))
        for part, own in pieces.items():
            own.append({t.part: next(tensors).numpy().ravel() for t in TENSORS[part.form]})
        places.append((len(chunk.table), replace(chunk, table=None)))
        for own in chunk.table.schema:
            if own.name not in types or pa.types.is_null(types[own.name].type):
                types[own.name] = own
    packed = {}
    for part in list(pieces):
        own = pieces.pop(part)
        packed[part] = {name: np.concatenate([piece[name] for piece in own]) for name in own[0]}
    return packed, places, pa.schema(types.values())


def _respells(key: Arrays, kind: str) -> bool:
    """Decides to read a key as a categorical feature would."""
    if kind != OPEN:
        return kind in NUMERIC
    counts = KeyCounts((Counted.of(key["bytes"], key["lengths"]),))
    return Vocabulary.unfitted(Rule(max_size=1)).extended(counts).table.respell


def _repeated(
    data: NDArray[np.uint8],
    lengths: NDArray[np.int32],
    rows: NDArray[np.int64],
    places: Sequence[tuple[int, Chunk]],
    width: int,
) -> DataError:
    def place(row: int) -> str:
        for size, chunk in places:
            if row < size:
                return chunk.place(row)
            row -= size
        raise AssertionError

    keys = key_array(data, offsets_of(lengths)).dictionary_encode()
    codes = keys.indices.to_numpy()
    repeated = np.flatnonzero(np.bincount(codes) > 1)
    key = keys.dictionary[repeated[0]].as_py()
    values = [
        (v or b"").decode(errors="replace") for v in (steps.split_key(key) if width > 1 else [key])
    ]
    first, second = (place(int(row)) for row in rows[codes == repeated[0]][:2])
    return DataError(
        f"the key {', '.join(f'{value!r:.80}' for value in values)} is in {first} and again in "
        f"{second}; {len(repeated):,} of the table's keys repeat. Keep one row for each key, or "
        "join on more columns."
    )
