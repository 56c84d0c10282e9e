"""The tensors that an exported program takes, and their description in its file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pdp.errors import SavedFileError
from pdp.features.series.window import StateLayout
from pdp.program.layout import TENSORS, Column, Form, PackedBlock
from pdp.schema import Schema, as_tuples
from pdp.tensors.batch import Batch
from pdp.tensors.jagged import JaggedTensor
from pdp.tensors.keyed_jagged import KeyedJaggedTensor

MANIFEST_NAME = "pdp.json"
MANIFEST_VERSION = 2
# The first format that has a suffix is its default.
SUFFIXES = {
    "torch_export": (".pt2",),
    "aotinductor": (".pt2",),
    "torchscript": (".pt", ".ts"),
    "onnx": (".onnx",),
}

ROWS = "rows"


@dataclass(frozen=True)
class Slot:
    """One tensor of a program. A size that is a name is open, and equal names mean equal sizes."""

    name: str
    dtype: torch.dtype
    shape: tuple[int | str, ...]

    def to_dict(self) -> dict[str, Any]:
        dtype = str(self.dtype).removeprefix("torch.")
        return {"name": self.name, "dtype": dtype, "shape": list(self.shape)}


def packed_slots(blocks: Sequence[PackedBlock]) -> list[Slot]:
    """The tensors that a packer of these blocks returns."""
    slots = []
    for index, block in enumerate(blocks):
        shapes: dict[str, tuple[int | str, ...]] = {
            "cells": (len(block.columns), ROWS),
            "rows": (ROWS,),
        }
        for part, dtype, follows in TENSORS[block.form]:
            shape = shapes.get(follows, (f"{follows}{index}",))
            slots.append(Slot(f"block{index}.{part}", dtype, shape))
    return slots


def batch_tensors(batch: Batch) -> dict[str, Tensor]:
    """A batch's tensors by name, without its labels and without those that have no columns."""
    tensors = {"batch.dense": batch.dense, "batch.ids": batch.ids}
    tensors = {name: tensor for name, tensor in tensors.items() if tensor.shape[1]}
    if batch.schema.jagged_keys:
        lists = batch.jagged
        tensors |= {"batch.jagged.values": lists.values(), "batch.jagged.lengths": lists.lengths()}
        if (weights := lists.weights_or_none()) is not None:
            tensors["batch.jagged.weights"] = weights
    for name, extra in batch.extras.items():
        if isinstance(extra, JaggedTensor):
            tensors[f"batch.extras.{name}.values"] = extra.values()
            tensors[f"batch.extras.{name}.lengths"] = extra.lengths()
        else:
            tensors[f"batch.extras.{name}"] = extra
    return tensors


def batch_slots(example: Batch) -> list[Slot]:
    """The tensors of batches like this one."""
    sizes = dict.fromkeys(("batch.jagged.values", "batch.jagged.weights"), "items")
    sizes["batch.jagged.lengths"] = "lists" if example.schema.jagged_keys[1:] else ROWS
    for index, output in enumerate(example.schema.of_kind("sequence")):
        sizes[f"batch.extras.{output.name}.values"] = f"items{index}"
    return [
        Slot(name, tensor.dtype, (sizes.get(name, ROWS), *tensor.shape[1:]))
        for name, tensor in batch_tensors(example).items()
    ]


def batch_of(schema: Schema, tensors: Mapping[str, Tensor], rows: int) -> Batch:
    """The inverse of ``batch_tensors``."""
    device = next(iter(tensors.values())).device
    dense, ids, jagged = tensors.get("batch.dense"), tensors.get("batch.ids"), None
    if dense is None:
        dense = torch.zeros((rows, 0), dtype=torch.float32, device=device)
    if ids is None:
        ids = torch.zeros((rows, 0), dtype=torch.int64, device=device)
    if schema.jagged_keys:
        values, lengths = tensors["batch.jagged.values"], tensors["batch.jagged.lengths"]
        weights = tensors.get("batch.jagged.weights")
        jagged = KeyedJaggedTensor._trusted(schema.jagged_keys, values, lengths, weights, rows)
    extras: dict[str, Any] = {}
    for output in schema:
        name = f"batch.extras.{output.name}"
        if output.kind == "sequence":
            values, lengths = tensors[f"{name}.values"], tensors[f"{name}.lengths"]
            extras[output.name] = JaggedTensor._trusted(values, lengths)
        elif output.kind == "tensor" and name in tensors:
            extras[output.name] = tensors[name]
    return Batch(schema, dense, ids, jagged, extras)


@dataclass(frozen=True)
class Manifest:
    """What an exported file says about itself.

    Attributes:
        format: One of ``SUFFIXES``.
        slots: The program's arguments.
        blocks: For a program of raw rows, their packed layout.
        schema: For a program of batches, their schema.
        outputs: How the flat results nest, as a serialised pytree spec.
        joins: For each side table, what is needed to read a new one.
        classes: For a predictor of classes, the class of each column of its result.
        windows: How its time series and histories remember an entity. None in format 1.
    """

    format: str
    slots: Sequence[Slot]
    blocks: Sequence[PackedBlock]
    schema: Schema | None
    outputs: str
    classes: tuple[Any, ...] | None = None
    joins: Sequence[Mapping[str, Any]] = field(default=(), kw_only=True)
    windows: Sequence[StateLayout] | None = ()

    def dumps(self) -> str:
        blocks = [
            {"form": block.form.name, "columns": list(map(Column.to_dict, block.columns))}
            for block in self.blocks
        ]
        return json.dumps(
            {
                "version": MANIFEST_VERSION,
                "format": self.format,
                "tensors": [slot.to_dict() for slot in self.slots],
                "blocks": blocks,
                "joins": self.joins,
                "schema": None if self.schema is None else self.schema.to_dict(),
                "outputs": self.outputs,
                "classes": self.classes,
                "windows": self.windows,
            }
        )

    @classmethod
    def loads(cls, text: str | bytes) -> "Manifest":
        plain = json.loads(text)
        if plain["version"] > MANIFEST_VERSION:
            raise SavedFileError(
                f"it has export version {plain['version']}, and this pdp reads up to "
                f"{MANIFEST_VERSION}. Upgrade pdp"
            )
        blocks = [
            PackedBlock(Form[block["form"]], tuple(map(Column.from_dict, block["columns"])))
            for block in plain["blocks"]
        ]
        return cls(
            plain["format"],
            [
                Slot(t["name"], getattr(torch, t["dtype"]), tuple(t["shape"]))
                for t in plain["tensors"]
            ],
            blocks,
            None if plain["schema"] is None else Schema.from_dict(plain["schema"]),
            plain["outputs"],
            as_tuples(plain.get("classes")),
            [StateLayout(*own) for own in plain["windows"]] if "windows" in plain else None,
            joins=plain.get("joins", ()),
        )
