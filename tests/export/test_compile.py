"""torch.compile around a preprocessor."""

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import pdp
from tests.export.helpers import Classifier, orders, orders_preprocessor, samples


@pytest.fixture
def model():
    yield Classifier(orders_preprocessor(), numbers=None).eval()
    torch.compiler.reset()


def counting(graphs):
    return lambda graph, _: graphs.append(graph) or graph


def test_packed_tensors_compile_to_one_graph(model):
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (orders(), orders(13), orders(1)):
        assert_close(compiled(model.preprocessor.pack(rows)), model(rows))


@pytest.mark.filterwarnings("error::UserWarning")
def test_raw_data_is_packed_outside_the_graph(model):
    graphs = []
    compiled = torch.compile(model, dynamic=True, backend=counting(graphs))
    for rows in (pd.DataFrame(orders()), *samples(orders())[:2]):
        assert_close(compiled(rows), model(rows))
    counts = set()
    for price in range(1, 12):
        row = {"price": price, "city": str(price), "tags": ["b"]}
        assert_close(compiled(row), model(row))
        counts.add(len(graphs))
    assert counts == {len(graphs)} != {0}
    with pytest.raises(pdp.PdpError, match="Column 'price', row 0"):
        compiled({"price": "cheap", "city": "Oslo", "tags": []})


def test_a_compiled_model_exports(model, tmp_path):
    pdp.export(torch.compile(model.preprocessor, backend="eager"), tmp_path / "model.pt2")
    assert_close(pdp.load(tmp_path / "model.pt2")(orders()).ids, model.preprocessor(orders()).ids)


def test_a_compiled_function_may_pack(model):
    compiled = torch.compile(lambda rows: model(model.preprocessor.pack(rows)), backend="eager")
    for rows in samples(orders())[:2]:
        assert_close(compiled(rows), model(rows))
