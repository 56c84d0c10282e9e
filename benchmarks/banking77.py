"""TF-IDF and a linear model on BANKING77, by pdp and by scikit-learn with the same settings.

python -m benchmarks.banking77 FOLDER

FOLDER holds banking77_train.csv and banking77_test.csv, with the columns text and category.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

import pdp

MOST_POINTS_BEHIND = 1.0
# The options of pdp, and those of scikit-learn that mean the same.
SETTINGS = {
    "words": ({"min_word_length": 2}, {}),
    "words and pairs, sublinear": (
        {"min_word_length": 2, "ngrams": 2, "sublinear_tf": True},
        {"ngram_range": (1, 2), "sublinear_tf": True},
    ),
    "characters 2 to 5, sublinear": (
        {"punctuation": "keep", "analyzer": "char_wb", "ngrams": (2, 5), "sublinear_tf": True},
        {"analyzer": "char_wb", "ngram_range": (2, 5), "sublinear_tf": True},
    ),
}


def matrix(batch: pdp.Batch) -> csr_matrix:
    bags, shape = batch["text"], (len(batch), batch.schema["text"].cardinality)
    return csr_matrix((bags.weights().double().numpy(), bags.values(), bags.offsets()), shape)


def accuracy(features: list[csr_matrix], frames: list[pd.DataFrame]) -> float:
    model = LinearSVC(random_state=0).fit(features[0], frames[0]["category"])
    return 100 * model.score(features[1], frames[1]["category"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    paths = [folder / f"banking77_{part}.csv" for part in ("train", "test")]
    frames = [pd.read_csv(path) for path in paths]
    missed = False
    print(f"{'':<30}{'pdp':>18}{'scikit-learn':>18}   (tokens, accuracy)")
    for name, (options, peer_options) in SETTINGS.items():
        feature = pdp.TextFeature(output="tfidf", sparse=True, **options)
        pre = pdp.Preprocessor({"text": feature}).fit(paths[0])
        peer = TfidfVectorizer(**peer_options).fit(frames[0]["text"])
        ours = accuracy([matrix(pre(path)) for path in paths], frames)
        theirs = accuracy([peer.transform(frame["text"]) for frame in frames], frames)
        sizes = pre.statistics("text")["size"], len(peer.vocabulary_)
        print(f"{name:<30}{sizes[0]:>10,}{ours:>7.2f}%{sizes[1]:>10,}{theirs:>7.2f}%")
        missed |= ours < theirs - MOST_POINTS_BEHIND
    if missed:
        sys.exit(f"pdp is more than {MOST_POINTS_BEHIND:g} point behind.")


if __name__ == "__main__":
    main()
