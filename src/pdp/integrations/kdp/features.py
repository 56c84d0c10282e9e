"""Feature kinds that compute exactly what KDP's layers do. All that they know is in their specs."""

import math
import re
import string
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from pdp.errors import PdpError, import_extra
from pdp.features import options
from pdp.features.base import Context, Feature, Parts, Stage
from pdp.features.categorical import CategoricalFeature
from pdp.features.keys import key_array, offsets_of
from pdp.features.text import TextFeature
from pdp.features.text_stage import TextStage
from pdp.nn.layer import is_exporting
from pdp.ops.faults import CellFault, after_columns
from pdp.ops.numbers import check_exact
from pdp.packing.inputs import Column, Form, Input
from pdp.schema import UNKNOWN_ID, Output

F = TypeVar("F", bound=Feature)
Hashes = np.ndarray[Any, np.dtype[np.uint64]]

_CROSS_SEED, _CROSS_FACTOR = 0xDECAFCAFFE, np.uint64(0xC6A4A7935BD1E995)
_DATE = r"^(?P<year>\d{1,4})[-/](?P<month>\d{1,2})[-/](?P<day>\d{1,2})(?:[ T].*)?$"


def _id_output(name: str, ids: int) -> Output:
    return Output(name=name, kind="id", cardinality=UNKNOWN_ID + ids, table=name, oov_buckets=0)


def _dense_output(name: str, width: int) -> Output:
    columns = tuple(f"{name}.{index}" for index in range(width)) if width > 1 else (name,)
    return Output(name=name, kind="dense", width=width, columns=columns)


def _refuse_export(names: Iterable[str]) -> None:
    if is_exporting():
        raise PdpError(
            f"Feature {next(iter(names))!r} cannot be exported, because KDP's hashes, dates and "
            "stop words are reproduced in Python. Serve the file that save() writes, or move to "
            "the features that from_kdp(..., print_spec=True) prints."
        )


def _texts(data: Tensor, lengths: Tensor) -> list[pa.Array]:
    """Each column of packed text as bytes, where missing is empty, as KDP reads a file."""
    cells = key_array(data.contiguous(), offsets_of(lengths.clamp(min=0).flatten()))
    columns, rows = lengths.shape
    return [cells.slice(index * rows, rows) for index in range(columns)]


class _SpecStage(Stage[F]):
    """A stage that has nothing to fit."""

    def __init__(self, features: Mapping[str, F], context: Context) -> None:
        super().__init__(features, context)
        self.fitted = True

    @property
    def fit_inputs(self) -> list[Input]:
        return []


@dataclass(frozen=True, kw_only=True)
class KdpNumber(Feature, kind="kdp_number"):
    """A float32 number, or its bin from id 2 on. A missing one is 0.

    Attributes:
        steps: Each is ``(a, b, c, d)`` for ``(x - a) / b * c + d``, rounded as Keras rounds it.
        edges: The first value of each bin but the first.
    """

    steps: tuple[tuple[float, float, float, float], ...] = ()
    edges: tuple[float, ...] | None = None

    def stage(self) -> type[Stage[Any]]:
        return _Numbers if self.edges is None else _Bins


class _Numbers(_SpecStage[KdpNumber]):
    def __init__(self, features: Mapping[str, KdpNumber], context: Context) -> None:
        super().__init__(features, context)
        self.inputs = [self.read(Form.NUMBER)]
        depth = max(len(feature.steps) for feature in features.values())
        padded = [(*f.steps, *[(0, 1, 1, 0)] * depth)[:depth] for f in features.values()]
        steps = torch.tensor(padded, dtype=torch.float32, device="cpu")
        self._steps = steps.reshape(len(features), depth, 4).permute(1, 2, 0).contiguous()

    def outputs(self) -> list[Output]:
        return [_dense_output(name, 1) for name in self.features]

    def scaled(self, values: Tensor) -> Tensor:
        x = values.nan_to_num(0, 0, 0).T.float()
        for centre, spread, factor, offset in self._steps:
            x = (x - centre) / spread * factor + offset
        return x.nan_to_num().contiguous()

    def transform(self, *tensors: Tensor) -> Parts:
        return Parts(self.scaled(*tensors))


class _Bins(_Numbers):
    def __init__(self, features: Mapping[str, KdpNumber], context: Context) -> None:
        super().__init__(features, context)
        own = (feature.edges for feature in features.values())
        self._edges = [torch.tensor(edges, dtype=torch.float32, device="cpu") for edges in own]

    def outputs(self) -> list[Output]:
        pairs = zip(self.features, self._edges, strict=True)
        return [_id_output(name, len(edges) + 1) for name, edges in pairs]

    def transform(self, *tensors: Tensor) -> Parts:
        pairs = zip(self.scaled(*tensors).unbind(1), self._edges, strict=True)
        bins = [torch.bucketize(x.contiguous(), edges, right=True) for x, edges in pairs]
        return Parts(ids=torch.stack(bins, 1) + UNKNOWN_ID)


@dataclass(frozen=True, kw_only=True)
class KdpCategory(CategoricalFeature, kind="kdp_category"):
    """A category whose text is taken as a file has it, even if it looks like a number."""

    def source(self, name: str) -> Column:
        return Column(self.column or name, name, verbatim=True)


@dataclass(frozen=True, kw_only=True)
class KdpHash(Feature, kind="kdp_hash"):
    """TensorFlow's bucket of one column or of a cross, from id 2 on. Missing is "" or 0.

    Attributes:
        columns: Each one's name, and whether it holds integers.
        buckets: The number of buckets.
        crossed: Whether to fold the columns as a cross does.
        salt: The two words of the key of SipHash, in place of FarmHash.
    """

    columns: tuple[tuple[str, bool], ...] = ()
    buckets: int = 1
    crossed: bool = False
    salt: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_integer(self, "buckets", 1, 2**62)

    def stage(self) -> type[Stage[Any]]:
        return _Hashes


def _hasher(salt: tuple[int, int] | None) -> Callable[[bytes], int]:
    package = partial(import_extra, extra="kdp", purpose="A hashed feature of KDP")
    if salt is None:
        return package("farmhash").fingerprint64
    key = b"".join((word % 2**64).to_bytes(8, "little") for word in salt)
    return partial(package("siphashc").siphash, key)


def _hashed(cells: pa.Array, salt: tuple[int, int] | None) -> Hashes:
    coded = cells.cast(pa.large_string()) if cells.type == pa.int64() else cells
    coded = coded.cast(pa.large_binary()).dictionary_encode()
    distinct = np.fromiter(map(_hasher(salt), coded.dictionary.to_pylist()), np.uint64)
    return distinct[coded.indices.to_numpy()]


def _folded(first: Hashes, second: Hashes) -> Hashes:
    """TensorFlow's FingerprintCat64."""

    def mixed(words: Hashes) -> Hashes:
        return words ^ (words >> np.uint64(47))

    words = (first ^ _CROSS_FACTOR ^ mixed(second * _CROSS_FACTOR) * _CROSS_FACTOR) * _CROSS_FACTOR
    return mixed(mixed(words) * _CROSS_FACTOR)


class _Hashes(_SpecStage[KdpHash]):
    def __init__(self, features: Mapping[str, KdpHash], context: Context) -> None:
        super().__init__(features, context)
        readers = {column: name for name, f in features.items() for column in f.columns}
        self._columns = sorted(readers, key=lambda column: column[1])
        self.inputs = []
        for form, whole in ((Form.TEXT, False), (Form.EXACT, True)):
            own = (c for c in self._columns if c[1] == whole)
            if columns := tuple(Column(c[0], readers[c], verbatim=not whole) for c in own):
                self.inputs = [*self.inputs, Input(form, columns)]

    def outputs(self) -> list[Output]:
        return [_id_output(name, feature.buckets) for name, feature in self.features.items()]

    def _cells(self, tensors: tuple[Tensor, ...]) -> list[pa.Array]:
        cells = _texts(*tensors[:2]) if self.inputs[0].form == Form.TEXT else []
        if self.inputs[-1].form == Form.EXACT:
            values, integers = tensors[-2:]
            with after_columns(len(cells)):
                present = check_exact(values, integers, integers.new_ones((len(values), 2)))
            cells += [pa.array(column) for column in (integers * present).numpy()]
        return cells

    def transform(self, *tensors: Tensor) -> Parts:
        _refuse_export(self.features)
        cells, buckets = dict(zip(self._columns, self._cells(tensors), strict=True)), []
        for feature in self.features.values():
            columns = [cells[column] for column in feature.columns]
            if feature.crossed:
                words = np.full(len(columns[0]), _CROSS_SEED, np.uint64)
                for own in columns:
                    whole = own.type == pa.int64()
                    own = own.to_numpy().view(np.uint64) if whole else _hashed(own, None)
                    words = _folded(words, own)
            else:
                words = _hashed(columns[0], feature.salt)
            buckets.append((words % np.uint64(feature.buckets)).astype(np.int64))
        return Parts(ids=torch.from_numpy(np.stack(buckets, 1)) + UNKNOWN_ID)


@dataclass(frozen=True, kw_only=True)
class KdpDate(Feature, kind="kdp_date"):
    """The year, month, day and weekday from Sunday, as written. Any month may have 31 days.

    Attributes:
        steps: In order, ``"season"`` to append a one-hot, and ``"cycles"`` to put a sine and a
            cosine in place of each of the first four columns.
    """

    steps: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(self.steps) <= set(_DATE_STEPS):
            options.refuse(self, "steps", f"a list of {list(_DATE_STEPS)}")

    def source(self, name: str) -> Column:
        return Column(self.column or name, name, verbatim=True)

    def stage(self) -> type[Stage[Any]]:
        return _Dates


def _date_parts(cells: pa.Array, column: int) -> Tensor:
    found = pc.extract_regex(cells, _DATE).flatten()
    year, month, day = (
        part.cast(pa.large_string()).cast(pa.int64()).fill_null(0).to_numpy() for part in found
    )
    bad = (year < 1000) | (year > 2200) | (month < 1) | (month > 12) | (day < 1) | (day > 31)
    if bad.any():
        row = int(bad.argmax())
        problem = (
            f"{cells[row].as_py().decode(errors='replace')!r:.60} is not a date that KDP reads. "
            "Write year-month-day or year/month/day, in the years 1000 to 2200, and fill any gaps."
        )
        raise CellFault(column, row, problem).error()
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]").astype("datetime64[D]")
    # 1 January 1970 was a Thursday.
    weekday = (first.astype(np.int64) + day + 3) % 7
    return torch.from_numpy(np.stack([year, month, day, weekday], 1)).float()


def _with_season(parts: Tensor) -> Tensor:
    month = parts[:, 1].long()
    season = torch.where((month >= 3) & (month <= 11), month // 3, 0)
    return torch.cat([parts, torch.eye(4, dtype=parts.dtype, device="cpu")[season]], 1)


def _as_cycles(parts: Tensor) -> Tensor:
    # KDP takes the fraction of the year, which is always 0.
    turns = torch.cat([parts[:, :1] % 1, parts[:, 1:4] / parts.new_tensor([12, 31, 7])], 1)
    pairs = torch.stack([(math.tau * turns).sin(), (math.tau * turns).cos()], 2)
    return torch.cat([pairs.flatten(1), parts[:, 4:]], 1)


_DATE_STEPS = {"season": _with_season, "cycles": _as_cycles}


class _Dates(_SpecStage[KdpDate]):
    def __init__(self, features: Mapping[str, KdpDate], context: Context) -> None:
        super().__init__(features, context)
        self.inputs = [self.read(Form.TEXT)]

    def outputs(self) -> list[Output]:
        return [_dense_output(name, 4 + 4 * len(f.steps)) for name, f in self.features.items()]

    def transform(self, *tensors: Tensor) -> Parts:
        _refuse_export(self.features)
        dense, columns = [], _texts(*tensors)
        for index, feature in enumerate(self.features.values()):
            parts = _date_parts(columns[index], index)
            for step in feature.steps:
                parts = _DATE_STEPS[step](parts)
            dense.append(parts)
        return Parts(torch.cat(dense, 1))


@dataclass(frozen=True, kw_only=True)
class KdpText(TextFeature, kind="kdp_text"):
    """Text that is first put in lower case, split at punctuation and rid of some words.

    Attributes:
        removed: Matched as they are written, between the boundaries of ASCII words.
    """

    removed: tuple[str, ...] = ()

    def stage(self) -> type[Stage[Any]]:
        return _CleanedText


def _literal(text: str) -> str:
    return re.sub(r"[^\w\x80-\U0010ffff]", lambda found: f"\\x{ord(found[0]):02x}", text)


class _CleanedText(TextStage):
    def steps(self) -> None:
        """The native step would skip the cleaning."""

    def transform(self, *tensors: Tensor) -> Parts:
        _refuse_export(self.features)
        cleaned: list[Tensor] = []
        # Padded and dense outputs have an input each.
        for block, data, lengths in zip(self.inputs, tensors[::2], tensors[1::2], strict=True):
            name = block.columns[0].feature
            removed = "|".join(map(_literal, self.features[name].removed))  # type: ignore[attr-defined]
            # Arrow and TensorFlow both match with RE2.
            text = pc.ascii_lower(_texts(data, lengths)[0].view(pa.large_string()))
            for pattern in (f"[{_literal(string.punctuation)}]", rf"\b({removed})\b\s?"):
                text = pc.replace_substring_regex(text, pattern, " ")
            _, offsets, joined = text.buffers()
            ends = np.frombuffer(offsets, np.int64, len(text) + 1)
            own = np.frombuffer(joined, np.uint8, ends[-1]).copy(), np.diff(ends)[None]
            cleaned += [torch.from_numpy(own[0]), torch.from_numpy(own[1]).int()]
        return super().transform(*cleaned)
