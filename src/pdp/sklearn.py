"""A preprocessor as a scikit-learn transformer. This needs the ``sklearn`` extra."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pdp.errors import OptionError, import_extra
from pdp.features.base import Feature
from pdp.features.categorical import CategoricalFeature
from pdp.features.kinds import to_feature
from pdp.features.label import Label, to_labels
from pdp.features.list import ListFeature
from pdp.features.target_encoded import TargetEncodedFeature
from pdp.features.text import TextFeature
from pdp.inference.advice import infer_features
from pdp.preprocessor import FeatureSpecs, Preprocessor
from pdp.sources.cells import is_from
from pdp.sources.opening import open_data

__all__ = ["Transformer"]

import_extra("sklearn", extra="sklearn", purpose="pdp.sklearn")

from sklearn.base import BaseEstimator, TransformerMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data  # noqa: E402

# How many of its commonest values an inferred feature gives a column each.
_MOST_CATEGORIES, _MOST_TOKENS = 100, 500


def _as_columns(feature: Feature) -> Feature:
    """An inferred feature with columns of numbers in place of the ids that it has for a network."""
    if isinstance(feature, TextFeature):
        options = {"output": "tfidf", "max_size": _MOST_TOKENS, "max_length": None, "keep": "first"}
    elif isinstance(feature, CategoricalFeature):
        options = {"output": "one_hot", "max_size": _MOST_CATEGORIES}
    elif isinstance(feature, ListFeature) and not feature.numeric:
        options = {"output": "multi_hot", "max_size": _MOST_CATEGORIES}
    else:
        return feature
    return dataclasses.replace(feature, **options, hash_buckets=None, oov_buckets=1)  # type: ignore[arg-type]


class Transformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a data frame or an array into a matrix of features, in a scikit-learn ``Pipeline``.

    The columns are those of ``Batch.to_numpy(names=True)``. An array's columns are named ``x0``,
    ``x1`` and so on.

    Args:
        features: As for ``Preprocessor``. None takes every column of an array of numbers for a
            number, and otherwise infers them, with categories one-hot and text as TF-IDF.
        label: The name by which features know ``y``, or a ``NumberLabel`` or ``ClassLabel`` of that
            name. By default, only target encodings are given ``y``.
        infer_rest: Whether to also infer features for the columns that ``features`` leaves out.
        exclude: Columns that inference leaves out.

    Attributes:
        preprocessor_: The fitted ``Preprocessor``.
    """

    def __init__(
        self,
        features: FeatureSpecs | None = None,
        *,
        label: str | Label | None = None,
        infer_rest: bool = False,
        exclude: str | Sequence[str] = (),
    ) -> None:
        self.features = features
        self.label = label
        self.infer_rest = infer_rest
        self.exclude = exclude

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _columns(self, data: Any, *, reset: bool) -> dict[str, Any]:
        if is_from(data, "pandas", "DataFrame") or is_from(data, "polars", "DataFrame"):
            validate_data(self, data, reset=reset, skip_check_array=True)
            columns = [data[name] for name in data.columns]
        elif isinstance(data, pa.Table):
            validate_data(self, data, reset=reset, skip_check_array=True)
            columns = data.columns
        else:
            # NumPy would turn the numbers of rows that also hold text into text.
            mixed = isinstance(data, list) and np.asarray(data).dtype.kind == "U"
            dtype = object if mixed else None
            columns = validate_data(self, data, reset=reset, dtype=dtype, ensure_all_finite=False).T
        return dict(zip(self._input_names(), columns, strict=True))

    def _input_names(self) -> list[str]:
        numbered = [f"x{at}" for at in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", numbered))

    def _features(self, columns: Mapping[str, Any]) -> dict[str, Feature]:
        # This checks the options as a preprocessor does.
        options = {"infer_rest": self.infer_rest, "exclude": self.exclude}
        given = Preprocessor(self.features, label=self.label or "(y)", **options)  # type: ignore[arg-type]
        declared = given.features
        if self.features is not None and not self.infer_rest:
            return declared
        excluded = [self.exclude] if isinstance(self.exclude, str) else list(self.exclude)
        numbers = (isinstance(c, np.ndarray) and c.dtype.kind in "biuf" for c in columns.values())
        if not declared and not excluded and all(numbers):
            return {name: to_feature(name, "numerical") for name in columns}
        found, _ = infer_features(open_data(columns), declared, [], excluded)
        return {name: declared.get(name) or _as_columns(own) for name, own in found.items()}

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fits on the rows. Training rows are target-encoded out of fold, also by ``transform``."""
        columns = self._columns(X, reset=True)
        features, label = self._features(columns), self.label
        encodings = (own for own in features.values() if isinstance(own, TargetEncodedFeature))
        if label is None and any(own.output == "mean" for own in encodings):
            label = "(y)"
        if label is not None:
            name, *others = to_labels(label)
            if others or name in columns:
                raise OptionError(f"label must be one name that X does not have; got {label!r}.")
            if y is None:
                raise OptionError("The features read the label. Pass y to fit.")
            columns[name] = column_or_1d(y)
        fitted = Preprocessor(features, label=label).fit(columns)
        self._names = fitted({n: c[:1] for n, c in columns.items()}).to_numpy(names=True)[1]
        self.preprocessor_ = fitted
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """The matrix of the rows' features."""
        check_is_fitted(self, "preprocessor_")
        return self.preprocessor_(self._columns(X, reset=False)).to_numpy(names=True)[0]

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> NDArray[Any]:
        """The name of each column that ``transform`` gives."""
        check_is_fitted(self, "preprocessor_")
        if input_features is not None:
            # These are scikit-learn's own words.
            if hasattr(self, "feature_names_in_") and list(input_features) != self._input_names():
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(input_features)}"
                )
        return np.array(self._names, object)
