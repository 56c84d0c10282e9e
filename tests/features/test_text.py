"""Text features against scikit-learn, unicodedata and xxhash."""

import pickle
import re
import string
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
import torch
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

import pdp
from pdp import TextFeature
from tests.helpers import assert_same, fitted

WORDS = ["a", "the", "Card", "card", "isn't", "top-up", "Été", "Дом", "12", "x_y", "x" * 70, "ΟΔΟΣ"]
WORDS += ["internationally", "£5", "Why?", "(now)", "...", "ab"]


def corpus(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(0, 14))) for _ in range(rows)]


def tokens(texts, **options):
    pre = fitted(TextFeature(**options), texts)
    return pre.inverse_transform(pre({"x": texts}))["x"]


def by_token(pre, texts, names):
    """The dense output in the order of another vocabulary."""
    ids = pre.vocabulary("x")
    assert set(ids) == set(names)
    return pre({"x": texts}).dense[:, [ids[name] - 1 for name in names]].numpy()


def test_ids_go_by_falling_count():
    pre = fitted(TextFeature(max_size=3), ["b a, B!", None, "", "d c b a"])
    assert pre.vocabulary("x") == {"b": 3, "a": 4, "c": 5}
    assert pre({"x": ["A d b", None, " ", "c"]})["x"].tolist() == [[4, 2, 3], [], [], [5]]
    assert pre.statistics("x") == {"size": 3, "tokens": 7, "unknown": 1}


def test_lower_casing_is_not_only_ascii():
    assert tokens(["ÉTÉ Дом", "été дом"]) == [["été", "дом"]] * 2
    assert tokens(["ΟΔΟΣ ΣΑΣ", "İ"]) == [["οδος", "σας"], ["i̇"]]
    assert tokens(["ÉTÉ Ab"], lowercase=False) == [["ÉTÉ", "Ab"]]


@pytest.mark.parametrize(
    ("punctuation", "expected"),
    [
        ("split", ["don", "t", "a_b", "5", "ok"]),
        ("remove", ["dont", "ab", "5", "ok"]),
        ("keep", ["don't", "a_b", "$5", "-", "ok?!"]),
        ("tokens", ["don", "'", "t", "a_b", "$", "5", "-", "ok", "?", "!"]),
    ],
)
def test_punctuation_is_the_same_on_both_paths(punctuation, expected):
    text = " Don't\ta_b $5 -\r\nOK?!"
    assert tokens([text, text + "\u00a0é"], punctuation=punctuation) == [expected, [*expected, "é"]]


def test_marks_stay_with_what_they_are_on():
    assert tokens(["हिन्दी ❤️ ok"], punctuation="split") == [["हिन्दी", "ok"]]
    assert tokens(["a❤️❤️b"], punctuation="tokens") == [["a", "❤️", "❤️", "b"]]


def test_accents_are_stripped_but_not_marks_that_make_a_letter():
    found = tokens(["Crème Brûle\u0301e Việt が 한국 ø"], strip_accents=True)
    assert found == [["creme", "brulee", "viet", "が", "한국", "ø"]]


def test_ascii_only_leaves_the_rest_alone():
    assert tokens(["ÉTÉ, a—b_c"], ascii_only=True, punctuation="remove") == [["ÉtÉ", "a—bc"]]


def reference_words(text):
    text = unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).lower())
    return [word for word in re.split(r"[^\S\x1c-\x1f]+", text) if word]


def test_every_character_is_normalised_as_python_does():
    # Those of Unicode 3.2 and some later ones: another Python may know more than the tables do.
    known = unicodedata if unicodedata.unidata_version == "14.0.0" else unicodedata.ucd_3_2_0
    characters = [c for c in map(chr, range(0x30000)) if known.category(c) not in ("Cn", "Cs")]
    texts = [" a".join(characters[i : i + 500]) for i in range(0, len(characters), 500)]
    texts += [unicodedata.normalize("NFD", text) for text in texts]
    assert tokens(texts, punctuation="keep") == [reference_words(text) for text in texts]


TRICKY = "aAeEΣσ'. \u0301\u0323\u0327\u0345\u1100\u1161\u11a8가ÅÅᾈ\u0958\u093c\u2003\U0001d15e"


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.text(TRICKY, max_size=12), min_size=20, max_size=20))
def test_runs_of_marks_are_ordered_and_composed(texts):
    assert tokens(texts, punctuation="keep") == [reference_words(text) for text in texts]


def test_ascii_words_at_every_place_in_a_block():
    rng = np.random.default_rng(0)
    alphabet = [*string.printable, "\0", "\x7f"]
    texts = ["".join(rng.choice(alphabet, size)) for size in range(1, 200)]
    texts = [text.rstrip("\0") for text in texts]
    texts += [" " * start + "w" * size for start in (0, 1, 63, 64) for size in (1, 63, 64, 128)]
    texts += ["a " * 200, "a" * 100_000]
    assert tokens(texts, punctuation="split") == [re.findall(r"\w+", t.lower()) for t in texts]


def test_bytes_that_are_not_utf8_end_a_word():
    cells = pa.array([b"ab\xffcd", b"\xc3", b"\xed\xa0\x80x\xf4\x90\x80\x80", b"\xc0\xafy\xe2\x82"])
    assert tokens(cells) == [["ab", "cd"], [], ["x"], ["y"]]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"ngrams": 3}, {"ngram_range": (1, 3)}),
        (
            {"ngrams": (2, 2), "stop_words": {"The", "été"}},
            {"ngram_range": (2, 2), "stop_words": ["the", "été"]},
        ),
        ({"analyzer": "char", "ngrams": (2, 4)}, {"analyzer": "char", "ngram_range": (2, 4)}),
        ({"analyzer": "char_wb", "ngrams": (2, 5)}, {"analyzer": "char_wb", "ngram_range": (2, 5)}),
        ({"analyzer": "char_wb", "ngrams": (4, 6)}, {"analyzer": "char_wb", "ngram_range": (4, 6)}),
        ({"strip_accents": True}, {"strip_accents": "unicode"}),
    ],
)
def test_tokens_are_those_of_scikit_learn(ours, theirs):
    rule = {"punctuation": "keep"} if "analyzer" in ours else {"min_word_length": 2}
    analyze = CountVectorizer(**theirs).build_analyzer()
    assert tokens(corpus(), **ours, **rule) == [analyze(text) for text in corpus()]


def test_english_stop_words_spare_negations():
    assert tokens(["This is NOT my card"], stop_words="english") == [["not", "card"]]
    assert tokens(["a b"], stop_words=["..."]) == [["a", "b"]]


@pytest.mark.parametrize(
    "options",
    [{}, {"sublinear_tf": True}, {"smooth_idf": False, "norm": "l1"}, {"norm": None}],
    ids=str,
)
def test_tfidf_is_that_of_scikit_learn(options):
    peer = TfidfVectorizer(ngram_range=(1, 2), stop_words=["ab"], **options)
    peer.fit([*corpus(40), ""])
    same = {"min_word_length": 2, "ngrams": 2, "stop_words": ["ab"], **options}
    pre = fitted(TextFeature(output="tfidf", **same), [*corpus(40), None])
    new = [text + " unseen" for text in corpus(seed=1)]
    found = by_token(pre, new, peer.get_feature_names_out())
    np.testing.assert_allclose(found, peer.transform(new).toarray(), rtol=1e-6)
    assert not pre({"x": new}).dense[:, :2].any()
    assert pre.statistics("x")["texts"] == 41


@pytest.mark.parametrize("output", ["counts", "multi_hot"])
def test_counts_are_those_of_scikit_learn(output):
    peer = CountVectorizer(binary=output == "multi_hot").fit(corpus())
    pre = fitted(TextFeature(output=output, min_word_length=2), corpus())
    found = by_token(pre, corpus(), peer.get_feature_names_out())
    np.testing.assert_array_equal(found, peer.transform(corpus()).toarray())
    batch = pre({"x": "new newer card"})
    assert batch.dense[0, 1] == (2 if output == "counts" else 1)
    assert pre.inverse_transform(batch) == {"x": [[None, "card"]]}


@pytest.mark.parametrize("output", ["multi_hot", "counts", "tfidf"])
def test_sparse_holds_the_same_as_dense(output):
    dense = fitted(TextFeature(output=output), corpus())({"x": corpus()}).dense
    bags = fitted(TextFeature(output=output, sparse=True), corpus())({"x": corpus()})["x"]
    assert bags.lengths().tolist() == dense.count_nonzero(1).tolist()
    assert torch.equal(bags.values() - 1, dense.nonzero()[:, 1])
    if output != "multi_hot":
        assert torch.equal(bags.weights(), dense[dense != 0])


def test_hashing_is_xxh64_of_the_token_and_needs_no_fit():
    feature = TextFeature(hash_buckets=1000, hash_seed=5, punctuation="keep", lowercase=False)
    words = ["café", "3.0", "True"]
    found = pdp.Preprocessor({"x": feature})({"x": " ".join(words)})["x"].tolist()
    assert found == [[2 + xxhash.xxh64_intdigest(word.encode(), 5) % 1000 for word in words]]


def test_hashed_tfidf_counts_texts_per_bucket():
    counts = fitted(TextFeature(output="counts", hash_buckets=5), corpus())({"x": corpus()}).dense
    pre = fitted(TextFeature(output="tfidf", hash_buckets=5, norm=None), corpus())
    idf = (201 / (1 + (counts > 0).sum(0))).log() + 1
    torch.testing.assert_close(pre({"x": corpus()}).dense, counts * idf)
    assert pre.inverse_transform(pre({"x": ["a"]})) == {}


def test_a_given_vocabulary_keeps_its_order():
    pre = fitted(TextFeature(vocabulary=["z", "b"], output="tfidf", smooth_idf=False), ["b", "c"])
    torch.testing.assert_close(pre({"x": "z q"}).dense, torch.tensor([[0.0, 0, 1, 0]]))


def test_words_that_spell_numbers_stay_text():
    assert tokens(["007 7 1.0 1"], punctuation="keep") == [["007", "7", "1.0", "1"]]


@pytest.mark.parametrize(("keep", "first"), [("first", [3, 4]), ("last", [4, 5])])
def test_padding(keep, first):
    pre = fitted(TextFeature(output="padded", max_length=2, keep=keep), ["a b c"])
    batch = pre({"x": ["a b c", "z", None]})
    assert batch["x"].tolist() == [first, [2, 0], [0, 0]]
    assert pre.inverse_transform(batch)["x"][1:] == [[None], []]


def test_partial_fit_gives_the_weights_of_one_fit():
    feature = TextFeature(output="tfidf", ngrams=2, min_count=4)
    whole, parts = fitted(feature, corpus()), pdp.Preprocessor({"x": feature})
    for start in range(0, 200, 50):
        parts.partial_fit({"x": corpus()[start : start + 50]})
    names = list(whole.vocabulary("x"))
    np.testing.assert_allclose(
        by_token(parts, corpus(), names), by_token(whole, corpus(), names), rtol=1e-6
    )


def test_threads_count_and_look_up_a_large_column():
    texts = corpus(12_000)
    peer = CountVectorizer(ngram_range=(1, 2)).fit(texts[:3000])
    feature = TextFeature(ngrams=2, min_word_length=2, output="counts")
    pre = pdp.Preprocessor({"x": feature, "y": "text", "z": "text"})
    pre.fit({"x": texts, "y": texts, "z": ["z"] * len(texts)})
    assert pre.vocabulary("z") == {"z": 3}
    found = by_token(fitted(feature, texts), texts, peer.get_feature_names_out())
    np.testing.assert_array_equal(found, peer.transform(texts).toarray())
    assert pre.statistics("x")["tokens"] == found.sum()
    assert (np.diff([found[:, peer.vocabulary_[t]].sum() for t in pre.vocabulary("x")]) <= 0).all()


def test_features_share_a_table():
    features = {"query": TextFeature(max_size=2), "title": TextFeature(shared="query")}
    pre = pdp.Preprocessor(features).fit({"query": ["a b"], "title": ["c c b"]})
    assert pre.vocabulary("title") == pre.vocabulary("query") == {"b": 3, "c": 4}
    with pytest.raises(pdp.PdpError, match="only with other text"):
        pdp.Preprocessor({"a": "categorical", "b": TextFeature(shared="a")})
    with pytest.raises(pdp.PdpError, match="other options"):
        pdp.Preprocessor({"a": TextFeature(max_size=2), "b": TextFeature(shared="a", max_size=3)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "tf_idf"}, "Did you mean 'tfidf'"),
        ({"output": "padded"}, "max_length must be set"),
        ({"sparse": True}, "sparse has no effect"),
        ({"sublinear_tf": True}, "sublinear_tf has no effect"),
        ({"output": "tfidf", "oov_buckets": 2}, "oov_buckets has no effect"),
        ({"output": "counts", "hash_buckets": 2**40}, "at most"),
        ({"keep": "last"}, "without max_length"),
        ({"ngrams": (3, 2)}, "ngrams must be"),
        ({"ngrams": "2"}, "ngrams must be"),
        ({"stop_words": "french"}, "stop_words must be"),
        ({"ascii_only": True, "strip_accents": True}, "strip_accents has no effect"),
        ({"tokenizer": 3}, "tokenizer must be"),
        ({"tokenizer": str.split, "ngrams": 2}, "ngrams has no effect"),
        ({"encoder": len, "max_size": 2}, "max_size has no effect"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(pdp.PdpError, match=message):
        TextFeature(**options)


def pairs(text):
    return [text[i : i + 2] for i in range(0, len(text), 2)]


def vowels(texts):
    return np.array([[text.count(vowel) for vowel in "aeo"] for text in texts])


def test_a_tokenizer_feeds_every_output():
    assert tokens(["abcdé", None, ""], tokenizer=pairs) == [["ab", "cd", "é"], [], []]
    assert tokens([None], tokenizer=pairs) == [[]]
    assert tokens(["ab"], tokenizer=lambda text: np.array([len(text), 7])) == [["2", "7"]]
    peer = TfidfVectorizer(analyzer=pairs).fit(corpus())
    pre = fitted(TextFeature(tokenizer=pairs, output="tfidf"), corpus())
    found = by_token(pre, corpus(), peer.get_feature_names_out())
    np.testing.assert_allclose(found, peer.transform(corpus()).toarray(), rtol=1e-6)


def test_an_encoder_gives_dense_columns():
    pre = pdp.Preprocessor({"x": TextFeature(encoder=vowels)})
    assert (
        pre({"x": ["aae", None, "o"] * 200})["x"].tolist() == [[2, 1, 0], [0] * 3, [0, 0, 1]] * 200
    )
    assert pre({"x": []}).dense.shape == (0, 3)


@pytest.mark.parametrize(
    ("option", "function", "other"),
    [("tokenizer", pairs, str.split), ("encoder", vowels, lambda texts: vowels(texts) + 1)],
)
def test_a_function_is_saved_by_name(option, function, other, tmp_path, monkeypatch):
    monkeypatch.setattr("pdp.features.text_functions._REGISTERED", {})
    feature, data = TextFeature(**{option: function}), {"x": corpus(9)}
    pre = fitted(feature, data["x"]).partial_fit(data)
    pre.save(tmp_path / "a.pdp")
    twin = pdp.Preprocessor({"x": feature})
    twin.load_state_dict(pre.state_dict())
    assert_same(twin(data), pre(data))
    with pytest.raises(pdp.PdpError, match=f"register\\('{function.__name__}', function\\)"):
        pdp.load(tmp_path / "a.pdp")
    TextFeature.register(function.__name__, function)
    loaded = pdp.load(tmp_path / "a.pdp")
    TextFeature.register(function.__name__, other)
    assert_same(pickle.loads(pickle.dumps(loaded))(data), pre(data))
    with pytest.raises(pdp.PdpError, match=f"saved with another {option}"):
        pdp.load(tmp_path / "a.pdp")
    with pytest.raises(pdp.PdpError, match=f"cannot be exported, because its {option}"):
        torch.export.export(pre, pre.pack(data))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": str.lower}, "must return a list of strings or integers"),
        ({"encoder": lambda texts: texts}, "must return numbers"),
        ({"encoder": lambda texts: [1.0] * len(texts)}, "must return numbers"),
        ({"encoder": lambda texts: [[1.0]]}, r"shape \[2, 1\]"),
        ({"encoder": lambda t: [[np.nan if x == "b" else 1] for x in t]}, "'x', row 1: .* NaN"),
    ],
)
def test_what_a_function_returns_is_checked(options, message):
    with pytest.raises(pdp.PdpError, match=message):
        fitted(TextFeature(**options), ["a", "b"])({"x": ["a", "b"]})


def test_register_checks_its_arguments():
    with pytest.raises(pdp.PdpError, match="a name and a function"):
        TextFeature.register(pairs, "pairs")
