"""The tensor classes inside torch.compile and torch.export, at sizes that were not traced."""

import copy
import io

import pytest
import torch
from torch import nn

from pdp import Batch, JaggedTensor, KeyedJaggedTensor, KeyedTensor
from tests.tensors.helpers import assert_same, batch_of


class Pooling(nn.Module):
    """What a model does: embeds, pools, pads and regroups."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(60, 4)

    def forward(self, batch):
        tags, history = batch["tags"], batch.jagged.to_dict()["history"]
        tags = tags.with_values(self.table(tags.values()))
        history = history.with_values(self.table(history.values()))
        parts = [tags.sum(weighted=True), history.mean(), history.max(), batch["when"]]
        keyed = KeyedTensor.from_tensor_list(["a", "b", "c", "d"], parts)
        pooled = KeyedTensor.regroup([keyed], [["d", "a", "c", "b"]])[0]
        return pooled + history.to_padded_dense(2).sum((1, 2))[:, None]


class Rearranging(nn.Module):
    """Builds, cuts and joins containers, and returns them."""

    def forward(self, batch):
        lists, spend = batch.jagged, batch["spend"]
        backwards = torch.arange(batch.dense.shape[0]).flip(0)
        built = KeyedJaggedTensor(["x", "y"], lists.values(), offsets=lists.offsets())
        return (
            Batch.cat_rows([batch.take_rows(backwards), batch.slice_rows(0, 1)]),
            KeyedJaggedTensor.concat(lists.permute([1, 0, 1]).split([1, 2])),
            built.to_padded_dense(3),
            JaggedTensor.from_dense_lengths(spend.to_padded_dense(), spend.lengths()),
            batch.to(torch.float64).dense,
        )


class Cutting(nn.Module):
    def forward(self, batch):
        return batch.slice_rows(0, 1)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def gradient(model, forward, batch):
    return torch.autograd.grad(forward(batch).square().sum(), model.table.weight)


def test_a_compiled_model_trains_and_does_not_recompile_for_new_rows(device):
    model = Pooling().to(device)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(batch_of(range(7)).to(device))
    for rows in (range(7), range(20, 31)):
        batch = copy.deepcopy(batch_of(rows)).to(device)  # With a schema of its own.
        with torch.compiler.set_stance("fail_on_recompile"):
            torch.testing.assert_close(compiled(batch), model(batch))
            actual = gradient(model, compiled, batch)
        torch.testing.assert_close(actual, gradient(model, model, batch))


def test_compiled_code_returns_containers():
    compiled = torch.compile(Rearranging(), fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (range(7), range(20, 31)):
        assert_same(compiled(batch_of(rows)), Rearranging()(batch_of(rows)))


@pytest.mark.parametrize(
    ("kind", "strict"), [(Pooling, False), (Rearranging, False), (Cutting, True)]
)
def test_an_exported_program_is_saved_and_serves_other_sizes(kind, strict):
    model, example, file = kind(), batch_of(range(7)), io.BytesIO()
    sizes = [example.dynamic_shapes()]
    program = torch.export.export(model, (example,), dynamic_shapes=sizes, strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    loaded = torch.export.load(file).module()
    for rows in (range(20, 31), [3, 4], [5], [8]):
        assert_same(loaded(batch_of(rows)), model(batch_of(rows)))


def test_bad_offsets_are_refused_when_a_compiled_graph_runs():
    def total(values, offsets):
        return JaggedTensor(values, offsets=offsets).values().sum()

    compiled = torch.compile(total, fullgraph=True, backend="aot_eager")
    assert compiled(torch.ones(3), torch.tensor([0, 1, 2, 3])) == 3
    with pytest.raises(RuntimeError, match="offsets fall"):
        compiled(torch.ones(3), torch.tensor([0, 2, 1, 3]))
