"""Writes the files of the current format version. Those of older versions are never rewritten.

Run it as ``python -m tests.saved.write``. There is no AOTInductor package among the files, because
one runs only with the torch release and the kind of CPU that compiled it.
"""

import gzip
import json
import re
import tempfile
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import pdp
from pdp.training.network import Ensemble, Network
from tests.helpers import tensors_of
from tests.saved import cases, readers

FOLDER = Path(__file__).parent
KDP_FOLDER = FOLDER.parent / "kdp" / "models"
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
        "history": pdp.HistoryFeature(column="word", sort_by="when", group_by="shop", max_length=2),
        "ordinal": pdp.OrdinalFeature(column="shop", order=[2, 0, 1]),
        "id": pdp.PassthroughFeature(impute=0),
        "recent": pdp.CategoricalFeature(column="word", max_size=2, evict_after=1),
        "town": pdp.CategoricalFeature(),
        "derived": pdp.NumericalFeature(column=pdp.col("x").mean().over("town") / pdp.col("area")),
    }
    shops = pdp.Join({"shop": [0, 1], "town": ["Oslo", "Bern"], "area": [80.0, 2.5]}, on="shop")
    return pdp.Preprocessor(features, label=["y", "class", "tags"], joins=[shops])


def outputs(pre, model, rows):
    found = {f"batch.{i}": tensor.clone() for i, tensor in enumerate(tensors_of(pre(rows)))}
    with torch.no_grad():
        return found | {"model": model(rows)}


def current_version():
    """The format version that this release writes."""
    with tempfile.TemporaryDirectory() as scratch:
        pdp.Preprocessor({"x": "numerical"}).fit({"x": [1, 2]}).save(f"{scratch}/probe.pdp")
        with safe_open(f"{scratch}/probe.pdp", "pt") as file:
            return json.loads(file.metadata()["pdp"])["format_version"]


def write_every_kind(folder):
    """One preprocessor with a feature of each kind, and a model on it."""
    rows = data()
    pre = preprocessor().fit(rows)
    blocks = [pdp.nn.VariableSelection(), pdp.nn.TransformerBlock()]
    model = pdp.PreprocessingModel(pre, embedding_dim=2, token_dim=4, blocks=blocks).eval()
    pre.save(folder / "preprocessor.pdp")
    model.save(folder / "model.pdp")
    (folder / "rows.json").write_text(json.dumps(rows) + "\n")
    found = {name: tensor.contiguous() for name, tensor in outputs(pre, model, rows).items()}
    save_file(found, folder / "outputs.safetensors")


def write_predictors(folder):
    """Narrow networks that are not trained. Their shapes follow from constants in the code."""
    rows, found = data(), {}
    for label in ("y", "class"):
        features = {"x": "numerical", "word": "categorical", "review": "text"}
        pre = pdp.Preprocessor(features, label=label).fit(rows)
        model = Ensemble([Network(pre.schema, width=8, bins=4)])
        predictor = pdp.Predictor(pre, model, {name: name for name in features}).eval()
        predictor.save(folder / f"predictor_{label}.pdp")
        found[label] = predictor(rows).detach()
    save_file(found, folder / "predictions.safetensors")


def write_data(folder):
    tables = {"first": cases.table(0, 40), "second": cases.table(40, 56)}
    tables |= {"third": cases.table(56, 72), "new": cases.table(60, 70, labels=False)}
    small = {"compression": "gzip", "write_statistics": False, "use_dictionary": False}
    for name, table in tables.items():
        pq.write_table(table, folder / f"{name}.parquet", **small)

    # A loader's state depends on how files are cut into splits, so this file has several.
    columns = ["x", "word", "items", "weights", "codes", "vector", "shop", "y"]
    many = tables["first"].select(columns).take([row // 750 for row in range(30_000)])
    many = many.append_column("row", pa.array(range(len(many))))
    delta = {"row": "DELTA_BINARY_PACKED"}
    pq.write_table(many, folder / "many.parquet", 10_000, column_encoding=delta, **small)
    with pa.ipc.new_file(folder / "first.arrow", many.schema) as writer:
        writer.write_table(many[::750], 20)


def write_preprocessors(folder):
    first = folder / "first.parquet"
    for name, (features, label) in cases.PREPROCESSORS.items():
        pre = pdp.Preprocessor(features(), label=label).fit(first)
        pre.save(folder / f"{name}.pdp")
        assert readers.read_preprocessor(name, folder) == readers.describe_preprocessor(pre, folder)

    columns = ["row", "x", "flag", "word", "shop", "codes", "review", "day_first", "y"]
    data = readers.rows(folder, "first").select(columns)
    inferred = pdp.Preprocessor({"flag": "categorical"}, label="y", infer_rest=True).fit(data)
    inferred.save(folder / "inferred.pdp")
    reasons = [column.reason for column in pdp.inspect(data, label="y").columns.values()]
    notes = [reason for reason in reasons if reason and reason in readers.displayed(inferred)]
    assert len(notes) > 3
    (folder / "notes.json").write_text(json.dumps(notes) + "\n")

    features = cases.mixed() | {
        "rare": pdp.CategoricalFeature(column="id", min_count=3),
        "shop": pdp.CategoricalFeature(output="one_hot"),
        "power": pdp.NumericalFeature(column="signed", transform="yeo_johnson", scale="robust"),
        "review": pdp.TextFeature(output="tfidf"),
        "day_first": pdp.DateFeature(),
    }
    grown = pdp.Preprocessor(features, label="grade").fit(first)
    grown.partial_fit(folder / "second.parquet").save(folder / "grown.pdp")


def randomized(module):
    """Gives every weight its own value, so that a weight which fails to load changes the output."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter) / 4)
    return module.eval()


def write_models(folder):
    first, nn = folder / "first.parquet", pdp.nn
    embeddings = [nn.LinearEmbedding(dim=2), nn.DualBranchEmbedding(dim=2, bins=3, hidden_dim=2)]
    flat = pdp.PreprocessingModel(
        cases.mixed(),
        label="y",
        numbers={
            "x": nn.CombinedEmbedding(embeddings),
            "target": nn.PeriodicEmbedding(dim=2, frequencies=2),
        },
        embedding_dim=2,
        pooling={"items": "attention", "codes": "sum"},
        output="keyed",
    )
    randomized(flat.fit(first)).save(folder / "flat_model.pdp")

    blocks = [
        nn.Group("dense", [nn.GatedResidualNetwork()]),
        nn.MixtureOfExperts(experts=2, hidden_dim=2),
        nn.TabularAttention(heads=2),
        nn.MultiResolutionAttention(heads=1, hidden_dim=2),
    ]
    grown = pdp.PreprocessingModel(
        cases.mixed(), label="y", embedding_dim=2, token_dim=4, blocks=blocks
    )
    grown = randomized(grown.fit(first)).partial_fit(folder / "second.parquet")
    grown.save(folder / "grown_model.pdp")

    rows = json.loads((KDP_FOLDER / "rows.json").read_text())
    (folder / "kdp_rows.json").write_text(json.dumps({k: v[8:16] for k, v in rows.items()}) + "\n")
    for name in readers.KDP_MODELS:
        pdp.from_kdp(KDP_FOLDER / name).save(folder / f"kdp_{name}.pdp")


def write_states(folder):
    first, pre = folder / "first.parquet", pdp.load(folder / "mixed.pdp")
    torch.save(pre.state_dict(), folder / "preprocessor.state")
    torch.save(pre(readers.rows(folder, "second")), folder / "batch.state")

    network = readers.network()
    network[0].fit(first)
    torch.save(randomized(network).state_dict(), folder / "network.state")

    encoder = randomized(pdp.nn.Encoder(pre.schema, embedding_dim=2))
    encoder.grow(pre.partial_fit(folder / "second.parquet").schema)
    torch.save(encoder.state_dict(), folder / "encoder.state")

    stream = pdp.load(folder / "series.pdp").stream().prime(first)
    stream.save(folder / "stream.pdp")
    torch.save(stream.state_dict(), folder / "stream.state")

    states = {}
    for name in readers.LOADERS:
        loader = readers.loader(name, folder)
        loader.set_epoch(2)
        batches = iter(loader)
        next(batches), next(batches)
        states[name] = loader.state_dict()
    (folder / "loaders.json").write_text(json.dumps(states, indent=1) + "\n")


def write_exports(folder):
    groups = ("numbers", "categories", "text", "dates", "series", "custom")
    features = cases.crosses() | cases.targets()
    for group in groups:
        for name, feature in cases.PREPROCESSORS[group][0]().items():
            if name in features:
                name, feature = f"{group}_{name}", replace(feature, column=feature.column or name)
            features[name] = feature
    all_kinds = pdp.Preprocessor(features, label=cases.TASKS).fit(folder / "first.parquet")
    mixed = pdp.load(folder / "mixed.pdp")
    model = randomized(pdp.PreprocessingModel(mixed, embedding_dim=2))
    pdp.export(all_kinds, folder / "all_kinds.pt2")
    pdp.export(all_kinds, folder / "all_kinds.pt")
    pdp.export(cases.ListOperations(mixed), folder / "lists.pt2")
    pdp.export(model, folder / "model.pt")
    pdp.export(model, folder / "learned.pt2", inputs="batch")
    pdp.export(model, folder / "learned.onnx", inputs="batch")
    for name in readers.EXPORTS:
        remove_source_paths(folder / name)
    graph = onnx.load(folder / "learned.onnx")
    for node in graph.graph.node:
        node.ClearField("metadata_props")
    onnx.save(graph, folder / "learned.onnx")


def remove_source_paths(path):
    """Drops the stack traces that torch records in a program, and compresses the archive."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            if name.endswith("model.json"):
                content = re.sub(rb'"stack_trace": "(\\.|[^"\\])*"', b'"stack_trace": ""', content)
            if not name.endswith(".debug_pkl"):
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def write_cases(folder):
    """The files that ``readers`` opens, and what it finds in them today."""
    folder.mkdir()
    for write in (write_data, write_preprocessors, write_models, write_states, write_exports):
        torch.manual_seed(0)
        write(folder)
    found = {name: read(folder) for name, read in readers.READERS.items()}
    (folder / "expected.json.gz").write_bytes(gzip.compress(json.dumps(found).encode(), mtime=0))


def main():
    warnings.filterwarnings(
        "ignore", ".*are not dates|Dropped"
    )  # The data is meant to cause these.
    folder = FOLDER / f"v{current_version()}"
    if not folder.exists():
        folder.mkdir()
        torch.manual_seed(0)
        write_every_kind(folder)
        write_predictors(folder)
    write_cases(folder / "cases")


if __name__ == "__main__":
    main()
