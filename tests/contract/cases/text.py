from pdp import TextFeature
from tests.contract.case import ROWS, Case, numbers, with_gaps, words

TEXTS = with_gaps(
    [" ".join(words()[i : i + 1 + i % 5]).title() + "!" * (i % 3) for i in range(ROWS)]
)
COLUMNS = {"text": TEXTS, "title": with_gaps(words(2), 5)}

CASES = [
    Case(
        "text_ids",
        {
            "text": TextFeature(max_size=8, oov_buckets=2),
            "hashed": TextFeature(
                column="text", hash_buckets=13, analyzer="char_wb", ngrams=(2, 3)
            ),
            "title": TextFeature(shared="text", max_length=2, keep="last", stop_words="english"),
            "padded": TextFeature(column="text", output="padded", max_length=4, strip_accents=True),
            "weighted": TextFeature(column="text", output="tfidf", sparse=True, min_count=9),
        },
        COLUMNS,
    ),
    Case(
        "text_bags",
        {
            "text": TextFeature(output="tfidf", ngrams=2, sublinear_tf=True, stop_words=["a"]),
            "title": TextFeature(output="multi_hot", punctuation="remove"),
            "counts": TextFeature(column="text", output="counts", punctuation="tokens"),
            "hashed": TextFeature(column="text", output="tfidf", hash_buckets=7),
        },
        COLUMNS,
    ),
    Case(
        "text_of_numbers",
        {"price": TextFeature(punctuation="keep")},
        {"price": [str(x).replace(".", ",") for x in numbers()]},
    ),
]
