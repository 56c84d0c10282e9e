import sys

import pytest
import torch

from pdp import Batch, PdpError
from pdp.schema import Output, Schema
from tests.tensors.helpers import SCHEMA, batch_of


def summary(tables):
    return [(t.name, t.num_embeddings, t.embedding_dim, t.feature_names) for t in tables]


def lists_named(*names):
    return Schema(Output(name=name, kind="jagged", cardinality=9) for name in names)


def test_tables_follow_the_schema(torchrec):
    assert summary(SCHEMA.torchrec_tables(4)) == [
        ("items_", 50, 4, ["history"]),
        ("tags", 60, 4, ["tags"]),
    ]
    assert summary(SCHEMA.torchrec_tables({"items": 8, "city": 2, "tags": 4}, ids=True)) == [
        ("items_", 50, 8, ["item", "history"]),
        ("city", 7, 2, ["city"]),
        ("tags", 60, 4, ["tags"]),
    ]
    assert lists_named("a").torchrec_tables(4, pooling="mean")[0].pooling.name == "MEAN"


def test_any_feature_name_gives_a_usable_table(torchrec):
    names = ["user.tags", "user_tags", "user.tags_", "type", "training"]
    bags = torchrec.EmbeddingBagCollection(lists_named(*names).torchrec_tables(4))
    assert [table.feature_names for table in bags.embedding_bag_configs()] == [[n] for n in names]


@pytest.mark.parametrize(
    ("schema", "width", "options", "message"),
    [
        (SCHEMA, 4, {"pooling": "max"}, "'sum' or 'mean'"),
        (SCHEMA, 4, {"pooling": "mean"}, "'tags' has weights"),
        (SCHEMA, 0, {}, "positive integer"),
        (SCHEMA, {"items": 4}, {}, "table 'tags'"),
        (SCHEMA, {"items": 4, "tag": 4}, {}, "Did you mean 'tags'"),
        (Schema(SCHEMA.of_kind("id")), 4, {}, "ids=True"),
    ],
)
def test_bad_table_options_are_refused(schema, width, options, message):
    with pytest.raises(PdpError, match=message):
        schema.torchrec_tables(width, **options)


def test_a_batch_converts_without_a_copy(torchrec):
    batch = batch_of(range(9))
    lists = batch.to_torchrec()
    assert type(lists) is torchrec.KeyedJaggedTensor
    for part in ("values", "lengths", "weights"):
        assert getattr(lists, part)().data_ptr() == getattr(batch.jagged, part)().data_ptr()


def test_torchrec_pools_ids_and_lists_as_plain_torch_does(torchrec):
    batch = batch_of(range(9))
    bags = torchrec.EmbeddingBagCollection(SCHEMA.torchrec_tables(4, ids=True), is_weighted=True)
    lists = batch.to_torchrec(ids=True)
    pooled, table = bags(lists), bags.embedding_bags["items_"].weight
    history = batch["history"]
    torch.testing.assert_close(pooled["item"], table[batch["item"]])
    expected = history.with_values(table[history.values()]).sum(weighted=True)
    torch.testing.assert_close(pooled["history"], expected)
    assert torch.equal(bags(batch.jagged.from_torchrec(lists)).values(), pooled.values())


def test_ids_alone_convert_on_request(torchrec):
    whole = batch_of(range(3))
    batch = Batch(Schema(SCHEMA.of_kind("id")), whole.dense[:, :0], whole.ids)
    assert (batch.to_torchrec().keys(), batch.to_torchrec().stride()) == ([], 3)
    assert batch.to_torchrec(ids=True)["city"].values().tolist() == batch["city"].tolist()


def test_without_torchrec_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchrec", None)
    with pytest.raises(PdpError, match="Install torchrec"):
        batch_of([1]).to_torchrec()
