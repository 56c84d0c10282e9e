"""Turns the text of some features into counts of tokens, or into their ids."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
from torch import Tensor

from pdp.features.keys import decoded, key_array, offsets_of, split_keys
from pdp.features.text_functions import Tokenizer
from pdp.features.vocabulary import Rule, Vocabularies
from pdp.ops import text as ops
from pdp.ops.program import Kernel, Step
from pdp.ops.vocabulary import Counted, count_keys, lookup_lists, merge_counts
from pdp.packing.inputs import Column, Form
from pdp.packing.packer import pack_values

if TYPE_CHECKING:
    from pdp.features.text import TextFeature

# Negations are not among them, since they turn a sentence's meaning around.
_ENGLISH = (
    "a about after again all also am an and any are as at be because been before being between "
    "both but by can could did do does doing during each for from had has have having he her here "
    "hers herself him himself his how i if in into is it its itself just me more most my myself "
    "of on once only or other our ours ourselves own same she should so some such than that the "
    "their theirs them themselves then there these they this those through to too until very was "
    "we were what when where which while who whom why will with would you your yours yourself "
    "i'm i've it's that's you're"
)


def text_tables(rules: Sequence[Rule]) -> Vocabularies:
    """Tables whose keys stay text even if they all spell numbers."""
    vocabularies = Vocabularies(rules)
    for table in range(len(rules)):
        vocabularies.note_type(table, pa.field("", pa.string()))
    return vocabularies


def _word_plan(feature: "TextFeature") -> ops.TextPlan:
    punctuation = ops.PUNCTUATION.index(feature.punctuation)
    return ops.TextPlan(feature.lowercase, feature.strip_accents, feature.ascii_only, punctuation)


def stop_rule(feature: "TextFeature") -> Rule | None:
    """The table of a feature's stop words, which are cut and normalised as its texts are."""
    if not feature.stop_words:
        return None
    listed = [_ENGLISH] if feature.stop_words == "english" else feature.stop_words
    data, lengths = pack_values([" ".join(listed)], Form.TEXT, "stop_words")
    settings, tables = ops.settings_tensor([_word_plan(feature)]), text_tables([Rule()]).tables([0])
    words, _ = ops.count_tokens(data, lengths, settings, tables)
    keys = decoded(key_array(words.data, offsets_of(words.lengths)), "string", False).to_pylist()
    return Rule(given=tuple(sorted(keys))) if keys else None


class TokenReader:
    """Reads the packed text of some features in one call. One with its own tokenizer is alone.

    Args:
        features: The features, in the order of their columns.
        tables: The index of each one's table, and of its stop words or -1.
    """

    def __init__(
        self, features: Mapping[str, "TextFeature"], tables: Sequence[tuple[int, int]]
    ) -> None:
        name, first = next(iter(features.items()))
        given = first.tokenizer
        self.tokenizer = None if given is None else Tokenizer(name, "tokenizer", given)
        self._used = list(dict.fromkeys(table for pair in tables for table in pair if table >= 0))
        self._settings = ops.settings_tensor(
            [
                _word_plan(feature)._replace(
                    analyzer=ops.ANALYZERS.index(feature.analyzer),
                    shortest_ngram=feature.ngram_sizes()[0],
                    longest_ngram=feature.ngram_sizes()[1],
                    min_word_length=feature.min_word_length,
                    table=self._used.index(table),
                    stop_table=self._used.index(stop) if stop >= 0 else -1,
                )
                for feature, (table, stop) in zip(features.values(), tables, strict=True)
            ]
        )

    def use(self, vocabularies: Vocabularies) -> None:
        self._tables = vocabularies.tables(self._used)
        # A token is text as it stands: "3.0" is not "3".
        self._tables.plan[:, -1] = 0

    def renumbered(self, vocabularies: Vocabularies) -> "TokenReader":
        """A reader of one feature, for tables that are just its vocabulary and its stop words."""
        other = copy.copy(self)
        other._used = list(range(len(self._used)))
        other.use(vocabularies)
        return other

    def cut(self, data: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        """What ``count`` and ``ids`` take: the text, or the tokens of a user's tokenizer."""
        return (data, lengths) if self.tokenizer is None else self.tokenizer(data, lengths)

    def count(self, cut: Sequence[Tensor]) -> list[Counted]:
        """The distinct tokens of each column."""
        if self.tokenizer is not None:
            return count_keys(cut[1], cut[2], cut[0].sum(1))
        found, sizes = ops.count_tokens(cut[0], cut[1], self._settings, self._tables)
        return merge_counts([[keys] for keys in split_keys(found, sizes.tolist())])

    def ids(self, cut: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The ids of all tokens, and their number per cell."""
        if self.tokenizer is not None:
            return lookup_lists(cut[0], cut[1], cut[2], self._tables), cut[0]
        return ops.text_ids(cut[0], cut[1], self._settings, self._tables)

    def step(self, index: int, column: Column, limit: int) -> Step:
        """``ids`` for one of the features, none of which has its own tokenizer."""
        return Step(Kernel.TEXT, [column], (*self._tables, self._settings[index]), limit)
