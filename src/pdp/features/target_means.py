"""The smoothed means of a label by key, over all rows and over all but each fold."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdp.errors import DataError
from pdp.features.base import Context, Stage
from pdp.features.joint_keys import Several
from pdp.features.label import Label
from pdp.features.state import State, prefixed
from pdp.ops.numbers import NumberPlan, moments, plan_tensor
from pdp.stats.moments import Moments
from pdp.stats.sums import GroupSums


def _without_each_fold(sums: Tensor) -> Tensor:
    """``[ids, folds, W]`` to ``[ids, folds + 1, W]``, the last of which leaves out no fold.

    It adds the other folds and never subtracts, so that not even rounding depends on a fold's own.
    """
    others = sums.new_zeros((len(sums), sums.shape[1] + 1, sums.shape[2]))
    others[:, 1:] = sums.cumsum(1)
    others[:, :-2] += sums[:, 1:].flip(1).cumsum(1).flip(1)
    return others


class TargetMeans:
    """What one feature has seen of its label.

    Attributes:
        label: A twin of the label's stage, which finds the same classes in the same rows.
    """

    def __init__(self, name: str, label_name: str, label: Label, folds: int) -> None:
        self._name, self._label_name, self._task, self._folds = name, label_name, label.task, folds
        self.label: Stage[Any] = label.stage()({label_name: label}, Context({}, {}))
        # Per id and fold: the number of rows, then the sum of the label or of each class.
        self._sums = torch.empty((0, folds, 1), dtype=torch.float64, device="cpu")
        # Of a numeric label, without each fold and then over all rows.
        self._moments: Moments | None = None

    def _width(self) -> int:
        return 1 if self._task == "number" else self.label.outputs()[0].cardinality or 0

    def _classes(self) -> slice:
        """Of two classes, the first says nothing that the second does not."""
        return slice(int(self._task == "class" and self._width() == 2), None)

    def columns(self) -> tuple[str, ...]:
        if self._task == "number":
            return (self._name,)
        classes = list(self.label.vocabulary(self._label_name) or ())
        return tuple(f"{self._name}={value}" for value in classes[self._classes()])

    def summarize(self, ids: Tensor, folds: Tensor, *label: Tensor) -> Several:
        spread = None
        if self._task == "number":
            values = label[0].T
            left_out = torch.arange(self._folds + 1, device="cpu")[:, None] == folds
            plan = plan_tensor([NumberPlan()] * len(left_out))
            rows = moments(torch.where(left_out, math.nan, label[0]), plan, plan.new_empty(0))
            spread = Moments.from_rows(rows.numpy())
        else:
            values = (self.label.transform(*label).extras or {})[self._label_name]
            if self._task == "class":
                values = torch.nn.functional.one_hot(values, self._width())
        counted = torch.nn.functional.pad(values.double(), (1, 0), value=1)
        return Several((GroupSums.of(ids * self._folds + folds, counted), spread))

    def absorb(self, statistic: Several, cardinality: int) -> None:
        sums, spread = statistic.statistics
        grown = self._sums.new_zeros((cardinality, self._folds, 1 + self._width()))
        grown[: len(self._sums), :, : self._sums.shape[2]] = self._sums
        sums.add_to(grown.flatten(0, 1))
        if not grown.sum().isfinite():
            raise DataError(
                f"Feature {self._name!r}: the label {self._label_name!r} is too large to add up in "
                "float64. Scale it down."
            )
        self._sums = grown
        self._moments = spread if self._moments is None else self._moments.merge(spread)

    def table(self, smoothing: float, standard: bool) -> Tensor:
        """float64 ``[ids, folds + 1, columns]``."""
        others = _without_each_fold(self._sums)
        rows, sums = others[..., :1], others[..., 1:][..., self._classes()]
        prior = sums.sum(0) / rows.sum(0).clamp(min=1)
        means = torch.where(rows > 0, (sums + smoothing * prior) / (rows + smoothing), prior)
        if not standard:
            return means
        variance = prior * (1 - prior)
        if self._moments is not None:
            columns = map(self._moments.column, range(self._folds + 1))
            found = [m2 / count if low < high else 0.0 for count, _, _, m2, low, high in columns]
            variance = torch.from_numpy(np.array(found))[:, None]
        return (means - prior) / torch.where(variance > 0, variance.sqrt(), 1.0)

    def prior(self) -> list[float]:
        totals = self._sums.sum((0, 1))
        return (totals[1:] / totals[0])[self._classes()].tolist()

    def state(self) -> dict[str, Any]:
        state = {"sums": self._sums, **prefixed("label", self.label.state())}
        if self._moments is not None:
            state["moments"] = torch.from_numpy(self._moments.to_rows())
        return state

    def restore(self, state: State, cardinality: int) -> None:
        self.label.restore(state.within("label"))
        shape = (cardinality, self._folds, 1 + self._width())
        self._sums = state.tensor("sums", torch.float64, *shape)
        state.require((self._sums[..., 0] >= 0).all(), "sums")
        if self._task == "number":
            rows = state.tensor("moments", torch.float64, self._folds + 1, 6, finite=False)
            self._moments = Moments.from_rows(rows.numpy())
