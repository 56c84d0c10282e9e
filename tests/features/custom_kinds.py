"""Kinds as a user would write them."""

from dataclasses import dataclass

import torch

import pdp


class Centered(pdp.CustomFeature, kind="test_centered"):
    factor: float = 1.0

    def summarize(self, values):
        return {"sum": values.nansum(), "count": (~values.isnan()).sum()}

    def finish(self, statistic):
        return {"mean": statistic["sum"] / statistic["count"]}

    def transform(self, state, values):
        return values.sub_(state["mean"]) * self.factor

    def inverse(self, state, output):
        return output / self.factor + state["mean"]


@dataclass(frozen=True, kw_only=True)
class Longest(pdp.CustomFeature, kind="test_longest"):
    """The length of a text as an id, up to the longest that was fitted."""

    def reads(self, column):
        return {column: "text"}

    def summarize(self, data, lengths):
        return {"most": lengths.max()}

    def merge(self, a, b):
        return {"most": torch.maximum(a["most"], b["most"])}

    def cardinality(self, state):
        return int(state["most"]) + 3

    def transform(self, state, data, lengths):
        return torch.minimum(lengths, state["most"]) + 2


class Sizes(pdp.CustomFeature, kind="test_sizes"):
    lists: tuple[str, str]

    def reads(self, column):
        return dict(zip(self.lists, ["text_list", "number_list"], strict=True))

    def transform(self, state, counts, data, lengths, number_counts, values):
        return torch.stack([counts, counts / number_counts], 1)

    def column_names(self, state):
        return ["count", "ratio"]
