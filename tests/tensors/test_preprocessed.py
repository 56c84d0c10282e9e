"""From raw columns, through a preprocessor, to other libraries."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import nn

import pdp
from tests.tensors.helpers import OldProducer, Producer, assert_same


def shopping(rows=400):
    """People buy if the offered item is in the first aisle, or they have seen item 3."""
    random = np.random.default_rng(0)
    item = random.integers(0, 12, rows).tolist()
    history = [random.integers(0, 12, random.integers(0, 5)).tolist() for _ in range(rows)]
    return {
        "item": item,
        "history": [seen or None for seen in history],
        "dwell": [[1.0 + at / 8 for at in range(len(seen))] or None for seen in history],
        "tags": random.choice(["a|b", "b", ""], rows).tolist(),
        "bought": [float(i < 4 or 3 in seen) for i, seen in zip(item, history, strict=True)],
    }


@pytest.mark.parametrize("weights", [None, "dwell"])
def test_an_embedding_bag_collection_trains_on_batches(torchrec, weights):
    torch.manual_seed(0)
    features = {
        "item": pdp.CategoricalFeature(shared="products"),
        "history": pdp.ListFeature(shared="products", weights=weights),
        "tags": pdp.ListFeature(separator="|"),
    }
    data = shopping()
    pre = pdp.Preprocessor(features, label="bought").fit(data)
    batch, tables = pre(data), pre.schema.torchrec_tables(8, ids=True)
    assert [table.feature_names for table in tables] == [["item", "history"], ["tags"]]
    assert batch.to_torchrec().values().data_ptr() == batch.jagged.values().data_ptr()
    bags = torchrec.EmbeddingBagCollection(tables, is_weighted=weights is not None)
    head = nn.Sequential(nn.Linear(24, 16), nn.ReLU(), nn.Linear(16, 1))
    optimizer = torch.optim.Adam(bags.parameters(), lr=0.05)
    optimizer.add_param_group({"params": head.parameters(), "lr": 0.01})

    def logits(rows):
        return head(bags(rows.to_torchrec(ids=True)).values())[:, 0]

    for _ in range(100):
        rows = batch.take_rows(torch.randint(0, 300, (64,)))
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits(rows), rows.labels).backward()
        optimizer.step()
    unseen = batch.slice_rows(300)
    assert ((logits(unseen) > 0) == unseen.labels).float().mean() > 0.95
    assert logits(pre({"item": 99, "history": None, "dwell": None, "tags": "z"})).isfinite().all()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def as_jax(array):
    return pytest.importorskip("jax.numpy").asarray(array)


@pytest.mark.parametrize(
    "form",
    [
        torch.from_numpy,
        Producer,
        OldProducer,
        lambda array: Producer(array[::-1].copy()[::-1]),
        lambda array: Producer(np.repeat(array, 2, 0)[::2]),
        lambda array: Producer(read_only(array)),
        as_jax,
    ],
    ids=["torch", "producer", "old", "reversed", "strided", "read-only", "jax"],
)
def test_dlpack_columns_give_the_same_batch_as_lists(form):
    arrays = {
        "price": np.array([1.5, np.nan, -2.0, 8.0], np.float32),
        "shop": np.array([7, -9, 7, 2**31 - 1]),
        "open": np.array([True, False, True, True]),
        "place": np.arange(8, dtype=np.float32).reshape(4, 2),
        "seen": np.array([[7, 7], [1, 2], [2, 7], [5, 5]]),
        "bought": np.array([1, 0, 1, 0], np.float32),
    }
    features = {
        "price": "numerical",
        "shop": "categorical",
        "hashed": pdp.CategoricalFeature(column="shop", hash_buckets=1000),
        "open": "categorical",
        "place": pdp.VectorFeature(),
        "seen": "list",
    }
    lists = {name: array.tolist() for name, array in arrays.items()}

    def columns():
        return {name: form(array) for name, array in arrays.items()}

    reference = pdp.Preprocessor(features, label="bought").fit(lists)
    pre = pdp.Preprocessor(features, label="bought").fit(columns())
    assert_same(pre(columns()), reference(lists))
    assert_same(reference(columns()), reference(lists))
    np.testing.assert_equal({name: array.tolist() for name, array in arrays.items()}, lists)


def test_every_output_reaches_arrow():
    data = {**shopping(20), "order": list(range(2**60, 2**60 + 20))}
    features = {
        "history": pdp.ListFeature(weights="dwell"),
        "item": "categorical",
        "order": "passthrough",
    }
    batch = pdp.Preprocessor(features, label="bought").fit(data)(data)
    table = batch.to_arrow()
    assert table.column_names == ["history", "history_weights", "item", "order", "bought"]
    assert table["order"] == pa.chunked_array([data["order"]])
    assert table["history_weights"].to_pylist() == [dwell or [] for dwell in data["dwell"]]
