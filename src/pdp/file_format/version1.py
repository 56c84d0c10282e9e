"""Reads the fitted state of format 1, and gives it the names that format 2 uses.

Format 1 kept the features of each sort together, as ``stage0``, ``stage1`` and so on, in the order
in which the sorts first appear. This module knows that layout, and must not follow later changes.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

Spec = dict[str, Any]
Specs = dict[str, Spec]

_TRANSFORMS = (
    None,
    "log",
    "log1p",
    "sqrt",
    "cbrt",
    "arcsinh",
    "logit",
    "box_cox",
    "yeo_johnson",
    "quantile_normal",
)
_OWN_STAGE = (
    "vector",
    "date",
    "cross",
    "target_encoded",
    "time_series",
    "passthrough",
    "kdp_date",
    "kdp_hash",
    "kdp_text",
)
# In place of a feature's name, this holds how a fit recognises its training rows.
ROWS = "(training rows)"


def migrated(spec: Spec, tensors: Mapping[str, Tensor], fitting: Sequence[str]) -> dict[str, Spec]:
    """Returns each analysis's entries. ``fitting`` names the custom features with a statistic."""
    saved, entries = {**spec["facts"], **tensors}, dict[str, Spec]()
    labels = {name: {"task": task} for name, task in spec["labels"].items()}
    stages = [("features", *item) for item in _grouped(spec["features"], _sort).items()]
    stages += [("labels", *item) for item in _grouped(labels, lambda own: own["task"]).items()]
    for index, (section, sort, specs) in enumerate(stages):
        stage = _Stage(saved, f"stage{index}.", section, entries, spec["features"])
        if section == "labels":
            stage.vocabularies(list(specs) * (sort != "number"))
        elif sort == "custom":
            stage.custom([name for name in specs if name in fitting])
        elif read := getattr(stage, "text" if sort == "kdp_text" else sort, None):
            read(specs)
    return entries


def _sort(spec: Spec) -> str:
    kind = spec["kind"]
    if kind == "numerical":
        return kind if spec["bins"] is None else "bins"
    if kind == "kdp_number":
        return kind if spec["edges"] is None else "kdp_bins"
    if kind in ("categorical", "kdp_category", "list"):
        return "sequence" if spec.get("numeric") else "lookup"
    if kind == "text":
        return "text" if spec["encoder"] is None else "sentence"
    return kind if kind in _OWN_STAGE else "custom"


def _grouped(specs: Specs, key: Any) -> dict[Any, Specs]:
    groups: dict[Any, Specs] = {}
    for name, spec in specs.items():
        groups.setdefault(key(spec), {})[name] = spec
    return groups


def _one_hot_last(specs: Specs) -> Specs:
    return dict(sorted(specs.items(), key=lambda item: item[1]["output"] == "one_hot"))


def _spans(sizes: Sequence[int]) -> list[slice]:
    return [slice(*pair) for pair in pairwise(np.cumsum([0, *sizes]).tolist())]


class _Stage:
    """One stage's entries. It has a method for each sort that saved any."""

    def __init__(
        self, saved: Spec, prefix: str, section: str, entries: dict[str, Spec], features: Specs
    ) -> None:
        self._saved, self._prefix, self._section = saved, prefix, section
        self._entries, self._features = entries, features

    def __getitem__(self, name: str) -> Any:
        value = self._saved[self._prefix + name]
        return value.contiguous().numpy() if isinstance(value, Tensor) else value

    def _put(self, feature: str, analysis: str, /, **entries: Any) -> None:
        self._entries[f"{self._section}/{feature}/{analysis}"] = entries

    def _moments(self, name: str, analysis: str, row: Any) -> None:
        self._put(name, analysis, values=np.delete(row, 1))

    def _histograms(self, names: Sequence[str]) -> None:
        sizes, shifts = self["bucket_shapes"].T.tolist()
        for name, span, shift in zip(names, _spans(sizes), shifts, strict=True):
            self._put(
                name, "histogram", buckets=self["buckets"][span], shift=shift, rows=self["rows"]
            )

    def vocabularies(self, tables: Sequence[str]) -> None:
        if not tables:
            return
        sizes = self["sizes"]
        slots = _spans([max(2 * size, min(4 * size, 16384)) + 2 for size in sizes])
        waiting = _spans(self["waiting_sizes"])
        waiting_bytes = _spans([self["waiting_lengths"][span].sum() for span in waiting])
        for at, (table, keys) in enumerate(zip(tables, _spans(sizes), strict=False)):
            offsets = self["key_offsets"][keys.start : keys.stop + 1]
            self._put(
                table,
                "vocabulary",
                slots=self["slots"][slots[at]],
                key_data=self["key_data"][offsets[0] : offsets[-1]],
                key_offsets=offsets - offsets[0],
                counts=self["key_counts"][keys],
                waiting_data=self["waiting_data"][waiting_bytes[at]],
                waiting_lengths=self["waiting_lengths"][waiting[at]],
                waiting_counts=self["waiting_counts"][waiting[at]],
                key_type=self["types"][at],
                **{name: self[name][at] for name in ("respell", "cells", "present")},
            )

    def numerical(self, specs: Specs) -> None:
        self._histograms(list(specs))
        for name, plan, row, reason in zip(
            specs, self["plan"].tolist(), self["moments"], self["reasons"], strict=True
        ):
            impute, code, power, first, count, center, spread, *_ = plan
            transform, knots = (
                _TRANSFORMS[int(code)],
                self["knots"][int(first) : int(first + count)],
            )
            self._put(name, "transform", name=transform, power=power, knots=knots, reason=reason)
            self._put(name, "scaling", impute=impute, center=center, spread=spread)
            self._moments(name, "transformed_moments" if transform else "moments", row)
            if transform:
                # Of the raw values, only the count and the mean were kept, and only those are used.
                self._put(name, "moments", values=np.array([*row[:2], 0, 0, 0]))

    def bins(self, specs: Specs) -> None:
        names = list(_one_hot_last(specs))
        for name, (start, stop) in zip(names, pairwise(self["offsets"].tolist()), strict=True):
            self._put(name, "bins", edges=self["edges"][start:stop])
        if self._prefix + "buckets" in self._saved:
            self._histograms(names)

    def lookup(self, specs: Specs) -> None:
        self.vocabularies(
            list(dict.fromkeys(spec["shared"] or name for name, spec in specs.items()))
        )

    def text(self, specs: Specs) -> None:
        self.lookup(specs)
        fixed = {s["shared"] or n for n, s in specs.items() if s["hash_buckets"] or s["vocabulary"]}
        blocks: dict[Any, str] = {}
        for name, spec in specs.items():
            fused = spec["output"] == "ids" and spec["tokenizer"] is None
            blocks.setdefault((spec["shared"] or name) in fixed if fused else name, name)
        for index, name in enumerate(blocks.values()):
            block = f"block{index}."
            if specs[name]["tokenizer"] is not None:
                self._put(name, "tokenizer", probe=self[block + "probe"])
            if specs[name]["output"] == "tfidf":
                waiting = {
                    f"waiting_{part}": self[block + part] for part in ("data", "lengths", "counts")
                }
                self._put(
                    name,
                    "documents",
                    texts=self[block + "texts"],
                    by_id=self[block + "by_id"],
                    **waiting,
                )

    def sentence(self, specs: Specs) -> None:
        for index, name in enumerate(specs):
            self._put(name, "encoder", probe=self[f"probe{index}"])

    def vector(self, specs: Specs) -> None:
        for name, size in zip(specs, self["sizes"], strict=True):
            self._put(name, "size", size=size)

    def passthrough(self, specs: Specs) -> None:
        for name, dtype in zip(specs, self["dtypes"], strict=True):
            self._put(name, "dtype", dtype=dtype)

    def date(self, specs: Specs) -> None:
        sources: dict[tuple[Any, ...], list[tuple[str, str]]] = {}
        spans = []
        for name, spec in specs.items():
            zone = spec["timezone"] or spec["source_timezone"] or "UTC"
            how = (zone, spec["source_timezone"] or zone, spec["format"], spec["errors"])
            sources.setdefault((spec["column"] or name, *how), []).append((name, "dates"))
            if spec["since"]:
                sources.setdefault((spec["since"], *how), []).append((name, "since_dates"))
            parts = [text.partition(":")[0] for text in spec["parts"]] + ["since"] * bool(
                spec["since"]
            )
            spans += [(name, part) for part in parts if part in ("timestamp", "since")]
        names = dict.fromkeys(zone for source in sources for zone in source[1:3])
        ends = pairwise(self["zone_ends"].tolist())
        zones = {zone: self["transitions"][a:b] for zone, (a, b) in zip(names, ends, strict=True)}
        for (source, readers), format, years in zip(
            sources.items(), self["formats"], self["years"], strict=True
        ):
            tables = {"zone": zones[source[1]], "source_zone": zones[source[2]]}
            for name, role in readers:
                self._put(name, role, format=format, years=years)
                self._put(name, f"{role}_zones", **tables)
        for (name, part), row in zip(spans, self["moments"], strict=True):
            self._moments(name, f"{part}_moments", row)

    def _joint_keys(self, keys: Mapping[str, Sequence[str]]) -> None:
        def is_bin(owner: str, name: str) -> bool:
            return (
                name != owner and name in self._features and _sort(self._features[name]) == "bins"
            )

        self.vocabularies(list(keys))
        texts = [sum(not is_bin(owner, name) for name in names) for owner, names in keys.items()]
        for name, span in zip(keys, _spans(texts), strict=True):
            self._put(
                name, "parts", types=self["part_types"][span], respell=self["part_respell"][span]
            )

    def cross(self, specs: Specs) -> None:
        self._joint_keys({name: spec["columns"] for name, spec in _one_hot_last(specs).items()})

    def target_encoded(self, specs: Specs) -> None:
        keys = {}
        for name, spec in specs.items():
            named = self._features.get(spec["column"] or name, spec)
            keys[name] = spec["columns"] or (
                named["columns"] if named["kind"] == "cross" else [spec["column"] or name]
            )
        self._joint_keys(keys)
        for index, (name, spec) in enumerate(specs.items()):
            if spec["output"] == "mean":
                self._put(ROWS, "columns", by_position=True)
                numeric = f"{self._prefix}means{index}.moments" in self._saved
                rows = self[f"means{index}.moments"] if numeric else np.empty((0, 6))
                self._put(
                    name, "sums", sums=self[f"means{index}.sums"], moments=np.delete(rows, 1, 1)
                )

    def sequence(self, specs: Specs) -> None:
        for name in specs:
            self._put(name, "dtype", dtype="float32")

    def time_series(self, specs: Specs) -> None:
        def order(spec: Spec) -> tuple[Any, ...]:
            entity = (
                [spec["group_by"]] if isinstance(spec["group_by"], str) else spec["group_by"] or ()
            )
            return *(spec[key] for key in ("sort_by", "sort_ascending", "format", "ties")), *entity

        orders = _grouped(specs, order).values()
        for group, format in zip(orders, self["formats"], strict=True):
            self._put(next(iter(group)), "times", format=format)
            self._put(next(iter(group)), "origin", format_1=True)
        names = [name for group in orders for name in group]
        self._histograms(names)
        for name, lags, row in zip(names, self["lags"], self["moments"], strict=True):
            self._put(name, "lags", lags=lags)
            self._moments(name, "moments", row)

    def custom(self, names: Sequence[str]) -> None:
        for index, name in enumerate(names):
            layout, entries = self[f"kind{index}"], {}
            for at, (entry, (dtype, _)) in enumerate(layout.items()):
                tensor = self._saved[f"{self._prefix}kind{index}.{entry}"]
                if str(tensor.dtype) != dtype:
                    raise ValueError(f"{entry!r} is {tensor.dtype}, not {dtype}")
                entries[f"entry{at}"] = tensor.contiguous().reshape(-1).view(torch.uint8).numpy()
            self._put(name, "statistic", layout=layout, **entries)
