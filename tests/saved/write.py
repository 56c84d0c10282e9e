"""Writes the files of the current format version. Those of older versions are never rewritten."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

import pdp
from pdp.file_format import FORMAT_VERSION
from tests.helpers import tensors_of

FOLDER = Path(__file__).parent
ROWS = 24


def data():
    words = ["café", "a", "a key that is longer than a slot", None]
    return {
        "x": [None if i % 7 == 3 else 0.5 + i * i / 4 for i in range(ROWS)],
        "word": [words[i * i % 7 % 4] for i in range(ROWS)],
        "shop": [i % 3 for i in range(ROWS)],
        "items": [["a", "café", "b"][: i % 4] for i in range(ROWS)],
        "weights": [[1.0, 2.0, 0.5][: i % 4] for i in range(ROWS)],
        "vector": [[i, -1.5] for i in range(ROWS)],
        "review": [["Très bon", "not good, not bad", None][i % 3] for i in range(ROWS)],
        "when": [f"{i + 1:02}/03/2021 {i:02}:30" for i in range(ROWS)],
        "id": [2**60 + i for i in range(ROWS)],
        "y": [i % 5 / 4 for i in range(ROWS)],
        "class": [["no", "yes"][i % 2] for i in range(ROWS)],
        "tags": [["u", "v"][: i % 3] for i in range(ROWS)],
    }


def preprocessor():
    features = {
        "x": pdp.NumericalFeature(transform="yeo_johnson", indicator=True, period=12),
        "rank": pdp.NumericalFeature(column="x", scale="quantile", impute="median"),
        "bin": pdp.NumericalFeature(column="x", bins=3),
        "word": pdp.CategoricalFeature(min_count=2, oov_buckets=2),
        "hashed": pdp.CategoricalFeature(column="word", hash_buckets=7),
        "shop": pdp.CategoricalFeature(output="one_hot"),
        "items": pdp.ListFeature(shared="word", weights="weights", max_length=2),
        "sequence": pdp.ListFeature(column="weights", numeric=True),
        "vector": pdp.VectorFeature(),
        "review": pdp.TextFeature(),
        "tfidf": pdp.TextFeature(column="review", output="tfidf", ngrams=(1, 2)),
        "when": pdp.DateFeature(timezone="Europe/Oslo"),
        "cross": pdp.CrossFeature(columns=["word", "bin"]),
        "target": pdp.TargetEncodedFeature(column="shop", label="y"),
        "series": pdp.TimeSeriesFeature(
            column="x", sort_by="when", group_by="shop", lags=[1], rolling_stats=["mean"], window=2
        ),
        "id": pdp.PassthroughFeature(),
    }
    return pdp.Preprocessor(features, label=["y", "class", "tags"])


def outputs(pre, model, rows):
    found = {f"batch.{i}": tensor.clone() for i, tensor in enumerate(tensors_of(pre(rows)))}
    with torch.no_grad():
        return found | {"model": model(rows)}


def main():
    folder, rows = FOLDER / f"v{FORMAT_VERSION}", data()
    folder.mkdir()
    torch.manual_seed(0)
    pre = preprocessor().fit(rows)
    blocks = [pdp.nn.VariableSelection(), pdp.nn.TransformerBlock()]
    model = pdp.PreprocessingModel(pre, embedding_dim=2, token_dim=4, blocks=blocks).eval()
    pre.save(folder / "preprocessor.pdp")
    model.save(folder / "model.pdp")
    (folder / "rows.json").write_text(json.dumps(rows) + "\n")
    found = {name: tensor.contiguous() for name, tensor in outputs(pre, model, rows).items()}
    save_file(found, folder / "outputs.safetensors")


if __name__ == "__main__":
    main()
