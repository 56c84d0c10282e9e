"""Saves small models with real KDP, and what KDP gives for some rows, under models/.

The tests read the results, and need no TensorFlow. To make them again, run this file in an
environment with the packages of benchmarks/others/kdp.txt, with NO_GCE_CHECK=true:

    python tests/kdp/make_models.py [NAME ...]
"""

import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from kdp import FeatureType, PreprocessingModel
from kdp.features import (
    CategoricalFeature,
    DateFeature,
    NumericalFeature,
    PassthroughFeature,
    TextFeature,
    TimeSeriesFeature,
)
from loguru import logger

MODELS = Path(__file__).parent / "models"
CITIES = ["Oslo", "Lima", "São Paulo", "東京", "007", "7", "", "a rather long name of a town " * 3]
WORDS = ["The", "a", "good", "BAD", "fast", "don't", "well-made", "café", "É", "3.0", "is", "tea!"]
EDGE_ROWS = {
    "age": [0.0, -1.5, 30.0, 45.0, 29.999999, 1e3],
    "income": [0.0, 1e6, 0.1, 52_000.5, -3.0, 16_777_217.0],
    "city": ["Bern", "oslo", " Oslo", "[UNK]", "7.0", "x" * 300],
    "shop": [0, -7, 99, 2**31 - 1, -(2**31), 3],
    "review": [
        "",
        "  The\tgood,bad ... tea\nis\x0bfast ",
        "theé éthe a_a CAFÉ no\u00a0break is a",
        "good " * 40,
        "!!!",
        "never seen 3 3.0 well-made well made",
    ],
    "day": [
        "2020-02-29",
        "2021/12/31",
        "1000-1-1",
        "2021-02-31",
        "2200-03-01T23:59:59-05:00",
        "1999-11-07 08:00",
    ],
    "weight": [0.0, -2.5, 1e-3, 7.0, 0.5, 3.0],
    "code": [0, 1, -5, 2**24 + 1, 2**31 - 1, 12],
}


def table(rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    days = np.datetime64("2019-01-01") + rng.integers(0, 1500, rows)
    return pd.DataFrame(
        {
            "age": rng.normal(40, 12, rows).round(1),
            "income": rng.lognormal(10, 0.5, rows).round(2),
            "city": rng.choice(CITIES, rows),
            "shop": rng.choice([0, 3, 5, 11, -2, 1000], rows),
            "review": [" ".join(rng.choice(WORDS, rng.integers(1, 8))) for _ in range(rows)],
            "day": days.astype(str),
            "weight": rng.random(rows).round(3),
            "code": rng.integers(0, 100, rows),
        }
    )


def number(name, kind="FLOAT_NORMALIZED", **options):
    return NumericalFeature(name=name, feature_type=FeatureType[kind], **options)


def category(name, encoding="EMBEDDING", **options):
    kind = FeatureType["STRING_CATEGORICAL" if name == "city" else "INTEGER_CATEGORICAL"]
    return CategoricalFeature(name=name, feature_type=kind, category_encoding=encoding, **options)


def text(**options):
    return TextFeature(name="review", feature_type=FeatureType.TEXT, **options)


def date(**options):
    return DateFeature(name="day", feature_type=FeatureType.DATE, **options)


def passthrough(name, dtype):
    return PassthroughFeature(name=name, feature_type=FeatureType.PASSTHROUGH, dtype=dtype)


def few():
    return [number("age"), number("weight"), category("city", embedding_size=4)]


def cases():
    """By name: the features, and the other options of KDP's PreprocessingModel."""
    experts = {"use_feature_moe": True, "feature_moe_num_experts": 3, "feature_moe_expert_dim": 4}
    attention = {"tabular_attention": True, "tabular_attention_heads": 2}
    attention |= {"tabular_attention_dim": 6, "tabular_attention_embedding_dim": 4}
    layers = keras.layers
    adapted = layers.Normalization()
    adapted.adapt(np.array([[0.2], [0.9], [0.4]], "float32"))
    twice = layers.Dense(1, activation="gelu", use_bias=False)
    return {
        "defaults": (
            [number("age"), number("income"), date(), category("city"), category("shop"), text()],
            {},
        ),
        "options": (
            [
                category("city", "ONE_HOT_ENCODING"),
                number("age", "FLOAT_DISCRETIZED", bin_boundaries=[0.0, 30.0, 45.0]),
                passthrough("weight", tf.float32),
                text(stop_words=["the", "a", "is", "don't", "well made"], output_sequence_length=6),
                number("income", "FLOAT_RESCALED", scale=0.001),
                date(add_season=True),
                category("shop", "ONE_HOT_ENCODING"),
            ],
            {"feature_crosses": [("city", "shop", 1000)]},
        ),
        "hashing": (
            [
                category("city", "HASHING", hash_bucket_size=37),
                category("shop", "HASHING", hash_bucket_size=29, hash_with_embedding=True),
                category("code", "HASHING", hash_bucket_size=31, salt=7),
                text(standardize=None, output_sequence_length=3),
                number("age", "FLOAT_DISCRETIZED", num_bins=5),
            ],
            {"feature_crosses": [("shop", "code", 97), ("review", "city", 2**20)]},
        ),
        "dict": (
            [
                number("age", "FLOAT"),
                category("city", "HASHING", hash_bucket_size=41, salt=-(2**62) - 5),
                text(output_mode="tf_idf", ngrams=2, max_tokens=30),
                passthrough("code", tf.int32),
                date(),
            ],
            {"output_mode": "dict"},
        ),
        "bags": (
            [
                text(output_mode="count", standardize="strip_punctuation"),
                TextFeature(
                    name="city", output_mode="multi_hot", max_tokens=20, pad_to_max_tokens=True
                ),
            ],
            {"output_mode": "dict"},
        ),
        "set_aside": (
            [
                number("age"),
                text(standardize="lower", output_sequence_length=5),
                passthrough("code", tf.int64),
            ],
            {"include_passthrough_in_output": False},
        ),
        "chains": (
            [
                number(
                    "age",
                    preprocessors=[
                        layers.Rescaling(0.1, offset=-1.0),
                        layers.Normalization(mean=3.0, variance=2.0),
                        layers.Dense(3, activation="tanh", trainable=False),
                    ],
                ),
                number("weight", preprocessors=[adapted, twice, layers.Activation("sigmoid")]),
                number("code", preprocessors=[layers.Rescaling(1e-9), twice, layers.Dropout(0.5)]),
                text(ngrams=(2, 3), max_tokens=60, output_sequence_length=9),
            ],
            {},
        ),
        "embedded_numbers": (
            [number("age", use_embedding=True, embedding_dim=3), *few()[1:]],
            {"use_global_numerical_embedding": True, "global_embedding_dim": 4},
        ),
        "selection": (
            few(),
            {"feature_selection_placement": "all_features", "feature_selection_units": 4},
        ),
        "attention": (
            few(),
            attention | {"transfo_nr_blocks": 1, "transfo_placement": "all_features"},
        ),
        "resolutions": (few(), attention | {"tabular_attention_placement": "multi_resolution"}),
        "experts": (few(), experts),
        "fixed_experts": (
            few(),
            experts
            | {
                "output_mode": "dict",
                "feature_moe_hidden_dims": [5],
                "feature_moe_freeze_experts": True,
                "feature_moe_routing": "predefined",
                "feature_moe_assignments": {"age": 0, "weight": {1: 0.25, 2: 0.75}, "city": 2},
            },
        ),
        "refused": (
            [
                number("age"),
                TimeSeriesFeature(name="income", lag_config={"lags": [1, 2]}),
                category("shop"),
                passthrough("city", tf.string),
            ],
            {"use_distribution_aware": True, "include_passthrough_in_output": False},
        ),
    }


def as_if_trained(model: keras.Model) -> None:
    """Fresh biases are 0 and fresh scales 1, which would hide a weight in the wrong place."""
    rng = np.random.default_rng(2)
    fitted = keras.layers.Normalization, keras.layers.TextVectorization
    for layer in model.layers:
        for weight in [] if isinstance(layer, fitted) else layer.weights:
            noise = rng.uniform(-0.3, 0.3, weight.shape).astype("float32")
            weight.assign(weight.numpy() + noise)


def compress(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def make(name: str, features: list, options: dict, rows: dict, scratch: Path) -> None:
    keras.utils.set_random_seed(0)
    stats, folder = scratch / f"{name}.json", MODELS / name
    kdp = PreprocessingModel(
        path_data=str(scratch / "train.csv"),
        features_specs={feature.name: feature for feature in features},
        features_stats_path=str(stats),
        **options,
    )
    model = kdp.build_preprocessor()["model"]
    as_if_trained(model)
    inputs = {n: tf.constant(rows[n], i.dtype)[:, None] for n, i in kdp.inputs.items()}
    outputs = keras.tree.map_structure(lambda t: t.numpy().tolist(), model(inputs))
    shutil.rmtree(folder, ignore_errors=True)
    kdp.save_model(str(folder))
    compress(folder / "model.keras")
    if name == "defaults":
        shutil.copy(stats, folder / "features_stats.json")
    if name != "refused":
        trainable = sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)
        expected = {"trainable": trainable, "outputs": outputs}
        (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def main() -> None:
    logger.remove()
    rows = {name: own + EDGE_ROWS[name] for name, own in table(12, 1).to_dict("list").items()}
    MODELS.mkdir(exist_ok=True)
    (MODELS / "rows.json").write_text(json.dumps(rows) + "\n")
    with tempfile.TemporaryDirectory() as scratch:
        table(200, 0).to_csv(Path(scratch) / "train.csv", index=False)
        for name, (features, options) in cases().items():
            if name in (sys.argv[1:] or [name]):
                print(name, flush=True)
                make(name, features, options, rows, Path(scratch))


if __name__ == "__main__":
    main()
