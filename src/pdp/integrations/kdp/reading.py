"""Reads KDP's files into a graph of layers, without Keras."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdp.errors import SavedFileError, import_extra

_SECTIONS = ("numeric_stats", "date", "time_series", "categorical_stats", "text")


class Link(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int = 0
    output: int = 0


@dataclass(frozen=True)
class KerasLayer:
    """A Keras layer.

    Attributes:
        kind: Its class.
        calls: The arguments of each call, with a `Link` for each tensor.
        weights: By their path within the layer.
    """

    name: str
    kind: str
    config: dict[str, Any]
    calls: list[list[Any]] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name!r} ({self.kind})"


class KerasGraph(NamedTuple):
    """The layers by name, and the outputs: a `Link`, or dicts of them."""

    layers: dict[str, KerasLayer]
    outputs: Any


def links(value: Any) -> Iterator[Link]:
    """The tensors among some arguments or outputs."""
    if isinstance(value, Link):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from links(item)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Lists and dicts of the same shape, with the function applied to what they hold."""
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    return [mapped(function, v) for v in value] if isinstance(value, list) else function(value)


def read(path: Path) -> KerasGraph:
    """The graph of a saved model, or the one that KDP makes by default from its statistics."""
    names = ("model.keras", "features_stats.json")
    file = next((path / name for name in names if (path / name).is_file()), path)
    if not file.is_file():
        problem = (
            f"it holds neither {' nor '.join(names)}" if path.is_dir() else "it does not exist"
        )
        raise SavedFileError(f"{problem}. Pass the folder that KDP's save_model wrote")
    try:
        if file.suffix == ".json":
            return _default_graph(json.loads(file.read_bytes()))
        with zipfile.ZipFile(file) as archive:
            return _saved_graph(archive)
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise SavedFileError(f"{file.name} is damaged or not from KDP ({error})") from error


def _plain(value: Any) -> Any:
    """Keras' JSON as plain values. Functions and other objects stay dicts, and never run."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    kind = value.get("class_name")
    if kind == "__keras_tensor__":
        return Link(*value["config"]["keras_history"])
    if kind in ("__tuple__", "__numpy__", "__tensor__", "__bytes__"):
        return _plain(value["config"]["value"])
    if kind in ("DTypePolicy", "FloatDTypePolicy"):
        return value["config"]["name"]
    return {key: _plain(item) for key, item in value.items()}


def _outputs(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _outputs(item) for key, item in value.items()}
    # Older releases of Keras put a single output in a list.
    return Link(*value) if isinstance(value[0], str) else _outputs(*value)


def _saved_graph(archive: zipfile.ZipFile) -> KerasGraph:
    model = json.loads(archive.read("config.json"))["config"]
    h5py = import_extra("h5py", extra="kdp", purpose="from_kdp")
    layers = {}
    with h5py.File(io.BytesIO(archive.read("model.weights.h5")), "r") as store:
        groups = {own["vars"].attrs["name"]: own for own in store["layers"].values()}
        for entry in model["layers"]:
            name, config = entry["name"], _plain(entry["config"])
            # A user's class may have the name of one that is known.
            known = str(entry.get("module")).partition(".")[0] in ("keras", "kdp")
            kind = entry["class_name"] if known else f"{entry.get('module')}.{entry['class_name']}"
            calls = [_arguments(_plain(node)) for node in entry["inbound_nodes"]]
            if config.get("vocabulary", ()) is None:
                config["vocabulary"] = _adapted_vocabulary(archive, groups[name].name)
            layers[name] = KerasLayer(name, kind, config, calls, _weights(groups[name]))
    return KerasGraph(layers, _outputs(_plain(model["output_layers"])))


def _arguments(node: dict[str, Any]) -> list[Any]:
    return [*node["args"], *links(node["kwargs"])]


def _weights(group: Any) -> dict[str, Tensor]:
    weights = {}

    def take(path: str, item: Any) -> None:
        if hasattr(item, "dtype") and item.dtype.kind == "f":
            weights[path] = torch.from_numpy(np.array(item, np.float32))

    group.visititems(take)
    return weights


def _adapted_vocabulary(archive: zipfile.ZipFile, group: str) -> list[str] | None:
    for name in archive.namelist():
        if name.startswith(f"assets{group}/") and name.endswith("/vocabulary.txt"):
            return archive.read(name).decode().removesuffix("\n").split("\n")
    return None


def _default_graph(stats: dict[str, Any]) -> KerasGraph:
    stats = stats.get("features_stats", stats)
    layers: dict[str, KerasLayer] = {}

    def chain(column: str, dtype: str, *steps: tuple[str, dict[str, Any]]) -> Link:
        last = layers[column] = KerasLayer(column, "InputLayer", {"dtype": dtype}, [[]])
        for kind, config in steps:
            name = f"{column}/{kind}"
            last = layers[name] = KerasLayer(name, kind, config, [[Link(last.name)]])
            if kind == "Embedding":
                shape = config["input_dim"], config["output_dim"]
                last.weights["vars/0"] = torch.empty(shape, device="cpu").uniform_(-0.05, 0.05)
        return Link(last.name)

    def default(section: str, column: str, own: dict[str, Any]) -> Link:
        if section == "numeric_stats":
            moments = {"mean": float(own["mean"]), "variance": float(own["var"])}
            return chain(column, "float32", ("Normalization", moments))
        if section == "date":
            return chain(column, "string", ("DateParsingLayer", {}), ("DateEncodingLayer", {}))
        if section == "time_series":
            return chain(column, "float32", ("TimeSeriesFeature", {}))
        table = {"vocabulary": own["vocab"]}
        if section == "text":
            vectorizer = table | {"output_sequence_length": 35}
            return chain(column, "string", ("TextVectorization", vectorizer))
        rows, is_text = len(own["vocab"]) + 1, "string" in own["dtype"]
        sizes = {"input_dim": rows, "output_dim": min(500, round(1.6 * rows**0.56))}
        lookup = ("StringLookup" if is_text else "IntegerLookup", table)
        dtype = "string" if is_text else "int32"
        return chain(column, dtype, lookup, ("Embedding", sizes), ("Flatten", {}))

    ends = [default(s, *feature) for s in _SECTIONS for feature in stats.get(s, {}).items()]
    if not ends:
        raise SavedFileError(f"it has none of KDP's statistics: {', '.join(_SECTIONS)}")
    layers["/"] = KerasLayer("/", "Concatenate", {"axis": -1}, [[ends]])
    return KerasGraph(layers, Link("/"))
