"""Feature kinds that compute exactly what KDP's layers do. They need no fit."""

import math
import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from pdp.analyzers.counts import key_array, offsets_of
from pdp.errors import PdpError, import_extra
from pdp.features import options
from pdp.features.base import Feature
from pdp.features.categorical import CategoricalFeature
from pdp.features.outputs import dense_output, id_output, vector_output
from pdp.features.places import Place
from pdp.features.scope import Lowered, Scope
from pdp.features.text import TextFeature
from pdp.ops.faults import CellError
from pdp.program import steps
from pdp.program.layout import Form
from pdp.program.nodes import Call, Node
from pdp.program.readings import EXACT
from pdp.schema import UNKNOWN_ID

Hashes = np.ndarray[Any, np.dtype[np.uint64]]

_CROSS_SEED, _CROSS_FACTOR = 0xDECAFCAFFE, np.uint64(0xC6A4A7935BD1E995)
_DATE = r"^(?P<year>\d{1,4})[-/](?P<month>\d{1,2})[-/](?P<day>\d{1,2})(?:[ T].*)?$"


def _refuse_export(name: str) -> None:
    if torch.compiler.is_exporting():
        raise PdpError(
            f"Feature {name!r} cannot be exported, because KDP's hashes, dates and "
            "stop words are reproduced in Python. Serve the file that save() writes, or move to "
            "the features that from_kdp(..., print_spec=True) prints."
        )


def _texts(data: Tensor, lengths: Tensor) -> pa.Array:
    """A column of packed text as bytes, where missing is empty, as KDP reads a file."""
    return key_array(data.numpy(), offsets_of(lengths.numpy()))


@dataclass(frozen=True, kw_only=True)
class KdpNumber(Feature, kind="kdp_number"):
    """A float32 number, or its bin from id 2 on. A missing one is 0.

    Attributes:
        steps: Each is ``(a, b, c, d)`` for ``(x - a) / b * c + d``, rounded as Keras rounds it.
        edges: The first value of each bin but the first.
    """

    steps: tuple[tuple[float, float, float, float], ...] = ()
    edges: tuple[float, ...] | None = None

    def lower(self, scope: Scope) -> Lowered:
        name, rounded = scope.name, partial(steps.unary, "float32")
        raw = scope.read(Form.NUMBER, place=Place(None if self.edges is None else "kdp_bins"))
        x = rounded(steps.fill_missing(raw, 0))
        for centre, spread, factor, offset in np.array(self.steps, np.float32).tolist():
            x = rounded(rounded(rounded(rounded(x - centre) / spread) * factor) + offset)
        if self.edges is None:
            return Lowered(output=dense_output(name, [name]), nodes=[x])
        edges = np.array(self.edges, np.float32).astype(np.float64)
        x = steps.fill_missing(steps.clip(x, -3.4028234663852886e38, 3.4028234663852886e38), 0)
        return Lowered(
            output=id_output(name, UNKNOWN_ID + len(edges) + 1),
            nodes=[steps.bucketize(x, edges, UNKNOWN_ID)],
        )


@dataclass(frozen=True, kw_only=True)
class KdpCategory(CategoricalFeature, kind="kdp_category"):
    """A category whose text is taken as a file has it, even if it looks like a number."""

    reading = EXACT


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

    def lower(self, scope: Scope) -> Lowered:
        arguments = []
        for column, whole in self.columns:
            if whole:
                integers = steps.to_integer(scope.read(Form.EXACT, scope.column(column)), 0)
                # Whole numbers are packed as positions are.
                arguments.append((Form.POSITION, [integers]))
            else:
                arguments.append(
                    (Form.TEXT, [scope.read(Form.TEXT, scope.column(column, reading=EXACT))])
                )
        call = Call(partial(self._buckets, scope.name), arguments, scope.name)
        return Lowered(
            output=id_output(scope.name, UNKNOWN_ID + self.buckets),
            nodes=[steps.returned(call, "integers")],
        )

    def _buckets(self, name: str, *tensors: Tensor) -> tuple[Tensor]:
        _refuse_export(name)
        given = iter(tensors)
        columns = [
            pa.array(next(given).numpy()) if whole else _texts(next(given), next(given))
            for _, whole in self.columns
        ]
        if self.crossed:
            words = np.full(len(columns[0]), _CROSS_SEED, np.uint64)
            for own in columns:
                whole = own.type == pa.int64()
                words = _folded(
                    words, own.to_numpy().view(np.uint64) if whole else _hashed(own, None)
                )
        else:
            words = _hashed(columns[0], self.salt)
        return (torch.from_numpy((words % np.uint64(self.buckets)).astype(np.int64) + UNKNOWN_ID),)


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

    def lower(self, scope: Scope) -> Lowered:
        text, width = scope.read(Form.TEXT, scope.column(reading=EXACT)), 4 + 4 * len(self.steps)
        call = Call(partial(self._parts, scope.name), [(Form.TEXT, [text])], scope.name)
        return Lowered(
            output=vector_output(scope.name, width),
            nodes=[steps.returned(call, "matrix", width=width)],
        )

    def _parts(self, name: str, data: Tensor, lengths: Tensor) -> tuple[Tensor]:
        _refuse_export(name)
        parts = _date_parts(_texts(data, lengths))
        for step in self.steps:
            parts = _DATE_STEPS[step](parts)
        return (parts,)


def _date_parts(cells: pa.Array) -> Tensor:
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
        raise CellError(row, problem)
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


@dataclass(frozen=True, kw_only=True)
class KdpText(TextFeature, kind="kdp_text"):
    """Text that is first put in lower case, split at punctuation and rid of some words.

    Attributes:
        removed: Matched as they are written, between the boundaries of ASCII words.
    """

    removed: tuple[str, ...] = ()

    def cleaned(self, scope: Scope, text: Node) -> Node:
        call = Call(partial(self._clean, scope.name), [(Form.TEXT, [text])], scope.name, 2)
        return steps.returned(call, "text")

    def _clean(self, name: str, data: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        _refuse_export(name)
        removed = "|".join(map(_literal, self.removed))
        # Arrow and TensorFlow both match with RE2.
        text = pc.ascii_lower(_texts(data, lengths).view(pa.large_string()))
        for pattern in (f"[{_literal(string.punctuation)}]", rf"\b({removed})\b\s?"):
            text = pc.replace_substring_regex(text, pattern, " ")
        _, offsets, joined = text.buffers()
        ends = np.frombuffer(offsets, np.int64, len(text) + 1)
        cleaned = np.frombuffer(joined, np.uint8, ends[-1]).copy()
        return torch.from_numpy(cleaned), torch.from_numpy(np.diff(ends).astype(np.int32)[None])


def _literal(text: str) -> str:
    return re.sub(r"[^\w\x80-\U0010ffff]", lambda found: f"\\x{ord(found[0]):02x}", text)
