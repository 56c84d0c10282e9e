"""Free text."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pdp.features import options, text_functions
from pdp.features.base import Stage
from pdp.features.lookup import LookupFeature
from pdp.features.text_functions import SentenceStage
from pdp.features.text_stage import TextStage
from pdp.ops.text import ANALYZERS, LONGEST_NGRAM, NORMS, PUNCTUATION
from pdp.packing.inputs import Column, Form

_TOKENIZER_OPTIONS = (
    "lowercase",
    "strip_accents",
    "punctuation",
    "ascii_only",
    "stop_words",
    "min_word_length",
    "analyzer",
    "ngrams",
)
_TFIDF_OPTIONS = ("sublinear_tf", "smooth_idf", "norm")
_BAGS = ("multi_hot", "counts", "tfidf")
# Dense columns and inverse document frequencies take memory for every id.
_MOST_WEIGHED_BUCKETS = 2**26


@dataclass(frozen=True, kw_only=True)
class TextFeature(LookupFeature, kind="text"):
    """Free text, as the ids of its tokens or as a bag of them. A missing text has no tokens.

    Tokens get ids as in ``CategoricalFeature``, whose options for the table it also takes.

    Attributes:
        output: ``"ids"`` (jagged), ``"padded"`` (int64 ``[B, max_length]``), or a dense column per
            id from 1 on: ``"multi_hot"``, ``"counts"`` or ``"tfidf"``.
        sparse: Gives one of the last three as jagged distinct ids with weights, and not as columns.
        max_length: Keeps at most this many tokens of each text. The fit counts all of them.
        keep: Which to keep: ``"first"`` or ``"last"``.
        shared: The name of a table to share with other text features.
        lowercase: Whether to put the text in lower case.
        strip_accents: Whether to drop accents, so that "é" is "e".
        punctuation: What becomes of punctuation and symbols. ``"split"``: they end a word.
            ``"remove"``: they vanish. ``"keep"``: they are part of the word. ``"tokens"``: each is
            a word.
        ascii_only: Whether to treat all that is not ASCII as letters, and leave it as it is.
        stop_words: Words to leave out, or ``"english"`` for a list of common function words.
        min_word_length: Leaves out words of fewer characters.
        analyzer: What n-grams are made of: ``"word"``, ``"char"``, or ``"char_wb"`` for characters
            within one word and the spaces around it.
        ngrams: The sizes of n-grams: ``(shortest, longest)``, or ``n`` for ``(1, n)``.
        sublinear_tf: For TF-IDF, whether a count ``c`` weighs ``1 + ln(c)``.
        smooth_idf: For TF-IDF, whether to count one more text that holds every token.
        norm: For TF-IDF, the norm that is 1 in each row: ``"l2"``, ``"l1"`` or None.
        tokenizer: A function from a text to its tokens, in place of the built-in rules, or the name
            under which one is registered.
        encoder: A function from a list of texts to a vector for each, which become dense columns,
            or the name under which one is registered.
    """

    form = Form.TEXT
    output: str = "ids"
    sparse: bool = False
    max_length: int | None = None
    keep: str = "first"
    lowercase: bool = True
    strip_accents: bool = False
    punctuation: str = "split"
    ascii_only: bool = False
    stop_words: str | Sequence[str] | None = None
    min_word_length: int = 1
    analyzer: str = "word"
    ngrams: int | tuple[int, int] = 1
    sublinear_tf: bool = False
    smooth_idf: bool = True
    norm: str | None = "l2"
    tokenizer: Callable[[str], Sequence[str | int]] | str | None = None
    encoder: Callable[[list[str]], Any] | str | None = None

    @staticmethod
    def register(name: str, function: Callable[..., Any]) -> None:
        """Names a tokenizer or an encoder. A saved file holds the name, and never the function.

        Args:
            name: What to pass as ``tokenizer=`` or ``encoder=``.
            function: The function. Register it again in each process that loads the file.
        """
        text_functions.register(name, function)

    def __post_init__(self) -> None:
        if isinstance(self.stop_words, set | frozenset):
            object.__setattr__(self, "stop_words", sorted(self.stop_words, key=str))
        super().__post_init__()
        for option in ("tokenizer", "encoder"):
            value = getattr(self, option)
            if not (value is None or callable(value) or (isinstance(value, str) and value)):
                options.refuse(self, option, "a function, the name of a registered one, or None")
        if self.encoder is not None:
            others = {field.name for field in dataclasses.fields(self)} - {"column", "encoder"}
            options.check_unset(self, sorted(others), "with an encoder")
        if self.tokenizer is not None:
            options.check_unset(self, _TOKENIZER_OPTIONS, "with a tokenizer of your own")
        self._check_tokens()
        self._check_output()

    def _check_tokens(self) -> None:
        for option in ("lowercase", "strip_accents", "ascii_only"):
            options.check_flag(self, option)
        options.check_choice(self, "punctuation", PUNCTUATION)
        options.check_choice(self, "analyzer", ANALYZERS)
        options.check_integer(self, "min_word_length", 1)
        if self.ascii_only:
            options.check_unset(self, ["strip_accents"], "with ascii_only=True")
        words = self.stop_words
        listed = isinstance(words, tuple) and all(isinstance(word, str) for word in words)
        if not (listed or words is None or (isinstance(words, str) and words == "english")):
            options.refuse(self, "stop_words", "a list of words, 'english', or None")
        sizes = self.ngram_sizes()
        whole = len(sizes) == 2 and all(type(size) is int for size in sizes)
        if not (whole and 1 <= sizes[0] <= sizes[1] <= LONGEST_NGRAM):
            wanted = f"a size or a pair (shortest, longest), from 1 to {LONGEST_NGRAM}"
            options.refuse(self, "ngrams", wanted)

    def _check_output(self) -> None:
        options.check_choice(self, "output", ("ids", "padded", *_BAGS))
        for option in ("sparse", "sublinear_tf", "smooth_idf"):
            options.check_flag(self, option)
        options.check_integer(self, "max_length", 1, 2**31 - 1, optional=True)
        options.check_choice(self, "keep", ("first", "last"))
        options.check_choice(self, "norm", NORMS)
        because = f"with output={self.output!r}"
        if self.max_length is None:
            options.check_unset(self, ["keep"], "without max_length")
            if self.output == "padded":
                options.refuse(self, "max_length", f"set {because}", "It is the output's width.")
        if self.output not in _BAGS:
            options.check_unset(self, ["sparse"], because)
        options.check_unset(
            self, ["oov_buckets"] if self.output == "tfidf" else _TFIDF_OPTIONS, because
        )
        if self.output == "tfidf" or self.is_dense():
            options.check_integer(self, "hash_buckets", 1, _MOST_WEIGHED_BUCKETS, optional=True)
            options.check_integer(self, "oov_buckets", 1, _MOST_WEIGHED_BUCKETS)

    def ngram_sizes(self) -> tuple[int, int]:
        return self.ngrams if isinstance(self.ngrams, tuple) else (1, self.ngrams)

    def is_dense(self) -> bool:
        return self.output in _BAGS and not self.sparse

    def limit(self) -> int:
        return (self.max_length or 0) * (1 if self.keep == "first" else -1)

    def source(self, name: str) -> Column:
        return Column(self.column or name, name, verbatim=True)

    def saved_options(self) -> dict[str, Any]:
        names = {o: text_functions.name_of(getattr(self, o)) for o in ("tokenizer", "encoder")}
        return super().saved_options() | names

    def __deepcopy__(self, memo: object) -> Self:
        # It is frozen, and an encoder may be a large model.
        return self

    def stage(self) -> type[Stage[Any]]:
        return TextStage if self.encoder is None else SentenceStage
