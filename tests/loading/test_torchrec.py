"""output="torchrec" feeds TorchRec's own training pipelines."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import pdp
from tests.loading.helpers import table

torchrec = pytest.importorskip("torchrec")
CPU = torch.device("cpu")
FEATURES = {"x": "numerical", "city": "categorical", "items": "list"}


class Model(nn.Module):
    def __init__(self, schema):
        super().__init__()
        self.bags = torchrec.EmbeddingBagCollection(schema.torchrec_tables(4, ids=True))
        self.head = nn.Linear(9, 1)

    def forward(self, batch):
        pooled = self.bags(batch.sparse_features).values()
        logits = self.head(torch.cat([batch.dense_features, pooled], 1))[:, 0]
        loss = F.binary_cross_entropy_with_logits(logits, batch.labels)
        return loss, loss.detach()


def losses(pipeline, loader):
    batches, found = iter(loader), []
    with pytest.raises(StopIteration):
        while True:
            found.append(pipeline.progress(batches).item())
    return found


@pytest.fixture
def pre():
    return pdp.Preprocessor(FEATURES, label="y").fit(table(100))


def test_the_base_pipeline_trains_as_a_plain_loop_does(pre):
    from torchrec.datasets.utils import Batch
    from torchrec.distributed.train_pipeline import TrainPipelineBase

    model, wanted = Model(pre.schema), []
    twin = copy.deepcopy(model)
    optimizer = torch.optim.SGD(twin.parameters(), 0.1)
    for batch in pdp.Loader(table(100), pre, 32):
        optimizer.zero_grad()
        loss, _ = twin(Batch(batch.dense, batch.to_torchrec(ids=True), batch.labels))
        loss.backward()
        optimizer.step()
        wanted.append(loss.item())
    pipeline = TrainPipelineBase(model, torch.optim.SGD(model.parameters(), 0.1), CPU)
    assert losses(pipeline, pdp.Loader(table(100), pre, 32, output="torchrec")) == wanted


@pytest.mark.filterwarnings("ignore::FutureWarning:torchrec", "ignore:fbgemm")
def test_the_sparse_pipeline_takes_over_the_sharded_tables(pre, tmp_path, monkeypatch):
    from torchrec.distributed import DistributedModelParallel
    from torchrec.distributed.train_pipeline import TrainPipelineSparseDist

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    try:
        model = DistributedModelParallel(Model(pre.schema), device=CPU)
        optimizer = torch.optim.SGD(model.module.head.parameters(), 0.1)
        pipeline = TrainPipelineSparseDist(model, optimizer, CPU)
        found = losses(pipeline, pdp.Loader(table(100), pre, 32, output="torchrec"))
    finally:
        dist.destroy_process_group()
    assert len(found) == 4 and len(pipeline._pipelined_modules) == 1


def test_another_output_is_refused(pre):
    with pytest.raises(pdp.OptionError, match="'batch' or 'torchrec'"):
        pdp.Loader(table(4), pre, 2, output="dict")
