"""In how many texts each token occurs, and the weight that TF-IDF gives it for that."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pdp.features.keys import selected
from pdp.features.state import State
from pdp.features.vocabulary import Vocabularies
from pdp.ops.text import BagPlan, bag_of_ids, settings_tensor
from pdp.ops.vocabulary import Counted
from pdp.stats.counts import KeyCounts, no_keys


def texts_per_id(ids: Tensor, counts: Tensor, cardinality: int) -> Tensor:
    """How many of the lists hold each id."""
    no_factors = ids.new_empty(0, dtype=torch.float64)
    distinct, _, _ = bag_of_ids(counts, ids, settings_tensor([BagPlan()]), no_factors)
    return distinct.bincount(minlength=cardinality)


def one_table(keys: Counted) -> KeyCounts:
    return KeyCounts(((keys,),), (0,))


@dataclass(frozen=True)
class Documents:
    """Of some texts, how many hold each token: by its key while ids are open, or else by its id."""

    texts: int
    by_key: KeyCounts
    by_id: Tensor | None = None

    def merge(self, other: "Documents") -> "Documents":
        by_id = None if self.by_id is None or other.by_id is None else self.by_id + other.by_id
        return Documents(self.texts + other.texts, self.by_key.merge(other.by_key), by_id)


class DocumentFrequencies:
    """The fitted ``Documents`` of one feature.

    Tokens that have no id wait while they may still earn one, as they do in the vocabulary.
    """

    def __init__(self) -> None:
        self.texts = 0
        self._by_id = torch.empty(0, dtype=torch.int64, device="cpu")
        self._waiting = no_keys()

    def absorb(self, found: Documents, vocabularies: Vocabularies, table: int) -> None:
        """Call it once the vocabularies have absorbed the same texts."""
        self.texts += found.texts
        added = vocabularies.cardinality(table) - len(self._by_id)
        self._by_id = torch.cat([self._by_id, self._by_id.new_zeros(added)])
        if found.by_id is not None:
            self._by_id += found.by_id
            return
        (keys,) = found.by_key.merge(one_table(self._waiting)).totals()
        index = vocabularies.indexes(table, keys.data, keys.lengths)
        known = index >= 0
        self._by_id.index_add_(0, index[known] + vocabularies.first_id(table), keys.counts[known])
        full = vocabularies.sizes[table] == vocabularies.rules[table].max_size
        self._waiting = no_keys() if full else selected(keys, ~known)

    def idf(self, smooth: bool) -> Tensor:
        """float64, by id."""
        holding = (self._by_id + smooth).clamp(min=1).double()
        return (max(self.texts + smooth, 1) / holding).log() + 1

    def state(self) -> dict[str, Any]:
        return {"texts": self.texts, "by_id": self._by_id, **self._waiting._asdict()}

    def restore(self, state: State, cardinality: int) -> None:
        self.texts = state.value("texts", int)
        self._by_id = state.tensor("by_id", torch.int64, cardinality)
        state.require(((self._by_id >= 0) & (self._by_id <= self.texts)).all(), "by_id")
        data, lengths = (
            state.tensor("data", torch.uint8, None),
            state.tensor("lengths", torch.int32, None),
        )
        state.require((lengths >= 0).all() and lengths.sum() == len(data), "lengths")
        self._waiting = Counted(data, lengths, state.tensor("counts", torch.int64, len(lengths)))
