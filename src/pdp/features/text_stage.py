"""Fits and runs the text features that have tokens."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pdp.errors import OptionError
from pdp.features.base import Context, Parts, Stage, joined_lists
from pdp.features.lookup import table_output, table_rules
from pdp.features.state import State, prefixed
from pdp.features.text_idf import DocumentFrequencies, Documents, one_table, texts_per_id
from pdp.features.text_tokens import TokenReader, stop_rule, text_tables
from pdp.features.vocabulary import Rule, Vocabularies
from pdp.ops.lists import multi_hot, trim_lists
from pdp.ops.program import Step
from pdp.ops.text import FREQUENCIES, NORMS, BagPlan, bag_of_ids, settings_tensor
from pdp.ops.vocabulary import Counted
from pdp.packing.inputs import Form, Input
from pdp.schema import MISSING_ID, PADDING_ID, Output
from pdp.stats.counts import KeyCounts, no_keys
from pdp.tensors.jagged import JaggedTensor

if TYPE_CHECKING:
    from pdp.features.text import TextFeature


@dataclass(frozen=True)
class TextSummary:
    """The tokens of each table, and the documents of each TF-IDF feature."""

    tokens: KeyCounts
    documents: dict[str, Documents]

    def merge(self, other: "TextSummary") -> "TextSummary":
        documents = {name: own.merge(other.documents[name]) for name, own in self.documents.items()}
        return TextSummary(self.tokens.merge(other.tokens), documents)


def _text_rules(features: Mapping[str, "TextFeature"], context: Context) -> dict[str, Rule]:
    others = {
        getattr(feature, "shared", None) or name
        for name, feature in context.features.items()
        if name not in features
    }
    for name, feature in features.items():
        if (table := feature.shared or name) in others:
            raise OptionError(
                f"Feature {name!r} is text, and can share the table {table!r} only with other text "
                "features that have tokens. Give the table another name."
            )
    return table_rules(features)


def _bag_plan(feature: "TextFeature") -> BagPlan:
    if feature.output != "tfidf":
        return BagPlan(FREQUENCIES.index("one" if feature.output == "multi_hot" else "count"))
    frequency = FREQUENCIES.index("log_count" if feature.sublinear_tf else "count")
    return BagPlan(frequency, first_factor=0, norm=NORMS.index(feature.norm))


class _Block:
    """Features that one call tokenises: all that give plain ids, or any other one alone."""

    def __init__(
        self, features: Mapping[str, "TextFeature"], tables: list[tuple[int, int]]
    ) -> None:
        self.features, self.tables = features, tables
        self.name, self.first = next(iter(features.items()))
        self.reader = TokenReader(features, tables)
        self.frequencies = DocumentFrequencies() if self.first.output == "tfidf" else None
        self._limits = [feature.limit() for feature in features.values()]
        self._bag = settings_tensor([_bag_plan(self.first)])
        self.idf = self._bag.new_empty(0, dtype=torch.float64)

    def use(self, vocabularies: Vocabularies) -> None:
        table = self.tables[0][0]
        self.reader.use(vocabularies)
        self._width = vocabularies.cardinality(table) - MISSING_ID
        if self.frequencies is not None:
            self.idf = self.frequencies.idf(self.first.smooth_idf)
            if vocabularies.rules[table].max_size != 0:
                # Unknown tokens weigh nothing, in the norm too.
                self.idf[: vocabularies.first_id(table)] = 0

    def documents(
        self, cut: Sequence[Tensor], texts: int, keys: Counted | None, vocabularies: Vocabularies
    ) -> Documents:
        """``keys`` are the distinct tokens of these texts, if the table has yet to learn them."""
        table, stop = self.tables[0]
        if keys is None:
            by_id = texts_per_id(*self.reader.ids(cut), vocabularies.cardinality(table))
            return Documents(texts, one_table(no_keys()), by_id)
        # A table of just these tokens numbers them for the count.
        stop_rules = [vocabularies.rules[stop]] if stop >= 0 else []
        own = text_tables([Rule(), *stop_rules])
        own.absorb(KeyCounts(((keys,), *[()] * len(stop_rules)), (0,) * len(own.rules)))
        reader = self.reader.renumbered(own)
        by_id = texts_per_id(*reader.ids(cut), own.cardinality(0))
        ids = own.indexes(0, keys.data, keys.lengths) + own.first_id(0)
        return Documents(texts, one_table(keys._replace(counts=by_id[ids])))

    def __call__(self, data: Tensor, lengths: Tensor) -> Any:
        """Jagged parts as ``Parts`` holds them, or a tensor."""
        ids, counts = self.reader.ids(self.reader.cut(data, lengths))
        if any(self._limits):
            counts, kept = trim_lists(counts, ids, self._limits)
            ids = ids.index_select(0, kept)
        feature = self.first
        if feature.output == "ids":
            return ids, counts, None
        if feature.output == "padded":
            return JaggedTensor._trusted(ids, counts[0]).to_padded_dense(feature.max_length)
        ids, counts, weights = bag_of_ids(counts, ids, self._bag, self.idf)
        if feature.sparse:
            return ids, counts, None if feature.output == "multi_hot" else weights
        return multi_hot(counts, ids, weights, [self._width], MISSING_ID)


class TextStage(Stage["TextFeature"]):
    """The tables of stop words follow the vocabularies, in the same tensors."""

    def __init__(self, features: Mapping[str, "TextFeature"], context: Context) -> None:
        super().__init__(features, context)
        named = _text_rules(features, context)
        rules = list(named.values())
        self._table_of = {n: list(named).index(f.shared or n) for n, f in features.items()}
        stop_of = dict.fromkeys(features, -1)
        groups: dict[object, dict[str, TextFeature]] = {}
        for name, feature in features.items():
            if rule := stop_rule(feature):
                stop_of[name] = len(rules)
                rules.append(rule)
            fused = feature.output == "ids" and feature.tokenizer is None
            key = rules[self._table_of[name]].learns if fused else name
            groups.setdefault(key, {})[name] = feature
        self.vocabularies = text_tables(rules)
        self._blocks = [
            _Block(group, [(self._table_of[name], stop_of[name]) for name in group])
            for group in groups.values()
        ]
        self.inputs = [self.read(Form.TEXT, list(block.features)) for block in self._blocks]
        self._fitting = [b for b in self._blocks if self._learns(b) or b.frequencies is not None]
        self.fitted = not self._fitting
        self._refresh()

    def _learns(self, block: _Block) -> bool:
        return self.vocabularies.rules[block.tables[0][0]].learns

    def _refresh(self) -> None:
        for block in self._blocks:
            block.use(self.vocabularies)

    @property
    def fit_inputs(self) -> Sequence[Input]:
        return [self.read(Form.TEXT, list(block.features)) for block in self._fitting]

    def summarize(self, *tensors: Tensor) -> TextSummary:
        parts: list[tuple[Counted, ...]] = [()] * len(self.vocabularies.rules)
        cells, documents = [0] * len(parts), {}
        for block, data, lengths in zip(self._fitting, tensors[::2], tensors[1::2], strict=True):
            cut = block.reader.cut(data, lengths)
            counted = block.reader.count(cut) if self._learns(block) else []
            for (table, _), keys in zip(block.tables, counted, strict=False):
                parts[table] += (keys,)
                cells[table] += int(keys.counts.sum())
            if block.frequencies is not None:
                texts, own = int((lengths >= 0).sum()), counted[0] if counted else None
                documents[block.name] = block.documents(cut, texts, own, self.vocabularies)
        return TextSummary(KeyCounts(tuple(parts), tuple(cells)), documents)

    def absorb(self, statistic: TextSummary) -> bool:
        self.vocabularies.absorb(statistic.tokens)
        for block in self._fitting:
            if block.frequencies is not None:
                found = statistic.documents[block.name]
                block.frequencies.absorb(found, self.vocabularies, self._table_of[block.name])
        self._refresh()
        return False

    def outputs(self) -> list[Output]:
        return [self._output(name) for block in self._blocks for name in block.features]

    def _output(self, name: str) -> Output:
        feature = self.features[name]
        padded = feature.output == "padded"
        return table_output(
            name,
            feature,
            self.vocabularies,
            self._table_of[name],
            kind="tensor" if padded else "jagged",
            width=(feature.max_length or 0) * padded,
            weighted=feature.output in ("counts", "tfidf"),
        )

    def transform(self, *tensors: Tensor) -> Parts:
        dense, lists, padded = [], [], {}
        for index, block in enumerate(self._blocks):
            result = block(tensors[2 * index], tensors[2 * index + 1])
            if type(result) is tuple:
                lists.append(result)
            elif block.first.output == "padded":
                padded[block.name] = result
            else:
                dense.append(result)
        columns = torch.cat(dense, 1) if dense[1:] else dense[0] if dense else None
        return Parts(columns, None, joined_lists(lists), padded)

    def steps(self) -> dict[str, Step] | None:
        if any(f.output != "ids" or f.tokenizer is not None for f in self.features.values()):
            return None
        return {
            name: block.reader.step(index, feature.source(name), feature.limit())
            for block in self._blocks
            for index, (name, feature) in enumerate(block.features.items())
        }

    def _numbered(self) -> Iterator[tuple[str, _Block]]:
        return ((f"block{index}", block) for index, block in enumerate(self._blocks))

    def state(self) -> dict[str, Any]:
        state = self.vocabularies.state()
        for prefix, block in self._numbered():
            if block.frequencies is not None:
                state |= prefixed(prefix, block.frequencies.state())
            if block.reader.tokenizer is not None:
                state[f"{prefix}.probe"] = block.reader.tokenizer.probe()
        return state

    def restore(self, state: State) -> None:
        self.vocabularies.restore(state)
        for prefix, block in self._numbered():
            if block.frequencies is not None:
                cardinality = self.vocabularies.cardinality(self._table_of[block.name])
                block.frequencies.restore(state.within(prefix), cardinality)
            if block.reader.tokenizer is not None:
                block.reader.tokenizer.check(state, f"{prefix}.probe")
        self._refresh()

    def _hashed(self, name: str) -> bool:
        return self.vocabularies.rules[self._table_of[name]].max_size == 0

    def invert(self, name: str, output: Any) -> list[Any] | None:
        """The tokens of each row, with None for an unknown one."""
        if self._hashed(name):
            return None
        if self.features[name].is_dense():
            ids, lengths = output.nonzero()[:, 1] + MISSING_ID, output.count_nonzero(1)
        elif self.features[name].output == "padded":
            rows = output.reshape(len(output), self.features[name].max_length)
            ids, lengths = rows[rows != PADDING_ID], rows.count_nonzero(1)
        else:
            ids, lengths = output.values(), output.lengths()
        return self.vocabularies.decode_lists(self._table_of[name], ids, lengths)

    def vocabulary(self, name: str) -> dict[Any, int] | None:
        return None if self._hashed(name) else self.vocabularies.ids(self._table_of[name])

    def describe(self, name: str) -> dict[str, Any]:
        facts = self.vocabularies.describe(self._table_of[name])
        if "cells" in facts:
            facts = {"size": facts["size"], "tokens": facts["cells"], "unknown": facts["unknown"]}
        block = next(block for block in self._blocks if name in block.features)
        if block.frequencies is not None:
            facts["texts"] = block.frequencies.texts
        return facts
