"""From a raw table to PyTorch tensors, the same way in training and in serving."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Names are imported on first use, so that a program pays only for the parts that it uses.
# __init__.pyi lists the same names for type checkers.
_HOMES = {
    "Batch": "pdp.tensors.batch",
    "CategoricalFeature": "pdp.features.categorical",
    "ClassLabel": "pdp.features.label",
    "CrossFeature": "pdp.features.cross",
    "CustomFeature": "pdp.features.custom",
    "DataError": "pdp.errors",
    "DataService": "pdp.loading.service",
    "DateFeature": "pdp.features.date",
    "Expr": "pdp.expressions.expr",
    "FeatureType": "pdp.features.kinds",
    "FileError": "pdp.errors",
    "JaggedTensor": "pdp.tensors.jagged",
    "Join": "pdp.joins.spec",
    "KeyedJaggedTensor": "pdp.tensors.keyed_jagged",
    "KeyedTensor": "pdp.tensors.keyed",
    "ListFeature": "pdp.features.list",
    "Loader": "pdp.loading.loader",
    "MapDataset": "pdp.loading.map_dataset",
    "NumberLabel": "pdp.features.label",
    "NumericalFeature": "pdp.features.numerical",
    "OptionError": "pdp.errors",
    "HistoryFeature": "pdp.features.history",
    "OrdinalFeature": "pdp.features.ordinal",
    "PassthroughFeature": "pdp.features.passthrough",
    "PdpError": "pdp.errors",
    "Predictor": "pdp.training.predictor",
    "PreprocessingModel": "pdp.model",
    "Preprocessor": "pdp.preprocessor",
    "Schema": "pdp.schema",
    "Source": "pdp.sources.source",
    "TargetEncodedFeature": "pdp.features.target_encoded",
    "TextFeature": "pdp.features.text",
    "TimeSeriesFeature": "pdp.features.time_series",
    "VectorFeature": "pdp.features.vector",
    "col": "pdp.expressions.expr",
    "distance": "pdp.expressions.expr",
    "export": "pdp.integrations.exporting",
    "folds": "pdp.training.splitting",
    "feature": "pdp.expressions.expr",
    "from_dlpack": "pdp.tensors.dlpack",
    "from_kdp": "pdp.integrations.kdp",
    "inspect": "pdp.inspection.report",
    "lit": "pdp.expressions.expr",
    "load": "pdp.persistence",
    "when": "pdp.expressions.expr",
    "split": "pdp.training.splitting",
    "train": "pdp.training.trainer",
}

__all__ = sorted([*_HOMES, "nn"])


def __getattr__(name: str) -> Any:
    # sklearn needs an extra, so `from pdp import *` leaves it out.
    if name in ("nn", "sklearn"):
        return importlib.import_module(f"pdp.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'pdp' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


# This names the integrations' feature kinds, and imports none of them.
importlib.import_module("pdp.integrations")

# An exported program names the operators and Batch, so `import pdp` must register them.
importlib.import_module("pdp.tensors.batch")
