"""The encoder under the compiler, export, tracing, autocast, other devices, DDP and FSDP."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pdp
from pdp.nn import ContrastivePretrainer, Encoder
from pdp.schema import Schema
from tests.nn.cases import CASES
from tests.nn.helpers import EVERY_KIND, full_encoder, random_batch, shake
from tests.nn.rank import CHECKS, make_job


@pytest.fixture(autouse=True)
def _fresh_compiler():
    yield
    torch.compiler.reset()


def gradients(encoder, forward, batch):
    loss = forward(batch).square().mean() + encoder.balance_loss()
    return loss, torch.autograd.grad(loss, encoder.parameters())


def test_training_compiles_to_one_graph():
    encoder, batch = full_encoder(id_dropout=0), random_batch(EVERY_KIND, 9)
    compiled = torch.compile(encoder, fullgraph=True, backend="aot_eager")
    expected = gradients(encoder, encoder, batch)
    assert_close(gradients(encoder, compiled, batch), expected, atol=1e-4, rtol=1e-4)


def test_new_sizes_and_lengths_neither_break_nor_recompile_the_graph():
    encoder, graphs = shake(Encoder(EVERY_KIND, output="keyed")).eval(), []
    compiled = torch.compile(encoder, dynamic=True, backend=lambda g, _: graphs.append(g) or g)
    for rows in (31, 47, 150):
        batch = random_batch(EVERY_KIND, rows, seed=rows)
        assert_close(compiled(batch).values(), encoder(batch).values())
    assert len(graphs) == 1


def test_sparse_gradients_compile():
    schema = Schema([EVERY_KIND["item"], EVERY_KIND["history"]])
    encoder, batch = Encoder(schema, sparse=True, id_dropout=0), random_batch(schema, 9)
    compiled = torch.compile(encoder, fullgraph=True, backend="aot_eager")
    (ours,), (eager,) = (gradients(encoder, forward, batch)[1] for forward in (compiled, encoder))
    assert ours.is_sparse
    assert_close(ours.to_dense(), eager.to_dense())


def test_pretraining_compiles_to_one_graph():
    task, batch = ContrastivePretrainer(Encoder(EVERY_KIND)), random_batch(EVERY_KIND, 9)
    losses = []
    for forward in (task, torch.compile(task, fullgraph=True, backend="eager")):
        torch.manual_seed(0)
        losses.append(forward(batch))
    assert_close(*losses)


class FromTensors(nn.Module):
    """An encoder behind plain tensors, as a serving graph has it."""

    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, dense, ids, values, lengths, weights, words, window, amounts, counts):
        keys = EVERY_KIND.jagged_keys
        lists = pdp.KeyedJaggedTensor._trusted(
            keys, values, lengths.flatten(), weights, ids.shape[0]
        )
        sequence = pdp.JaggedTensor._trusted(amounts, counts, None)
        extras = {"words": words, "window": window, "amounts": sequence}
        return self.encoder(pdp.Batch(EVERY_KIND, dense, ids, lists, extras))


def tensors_of(batch):
    lists, sequence = batch.jagged, batch["amounts"]
    jagged = (lists.values(), lists.lengths().view(2, -1), lists.weights())
    extras = (batch["words"], batch["window"], sequence.values(), sequence.lengths())
    return (batch.dense, batch.ids, *jagged, *extras)


def exported(module, example):
    rows, values, amounts = torch.export.dims("rows", "values", "amounts")
    shapes = [{0: rows}] * 2 + [{0: values}, {1: rows}, {0: values}] + [{0: rows}] * 2
    shapes += [{0: amounts}, {0: rows}]
    return torch.export.export(module, example, dynamic_shapes=shapes).module()


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("record", [exported, torch.jit.trace])
def test_a_recorded_graph_serves_any_batch_size(record):
    encoder = full_encoder().eval()
    graph = record(FromTensors(encoder), tensors_of(random_batch(EVERY_KIND, 7)))
    for rows in (1, 2, 200):
        batch = random_batch(EVERY_KIND, rows, seed=rows)
        assert_close(graph(*tensors_of(batch)), encoder(batch), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("make", [lambda: shake(Encoder(EVERY_KIND)), full_encoder])
@pytest.mark.parametrize("how", ["autocast", "bfloat16", "float16"])
def test_low_precision_stays_close_and_trains(make, how):
    encoder, batch = make().eval(), random_batch(EVERY_KIND, 20)
    expected = encoder(batch)
    if how != "autocast":
        encoder.to(getattr(torch, how))
    with torch.autocast("cpu", torch.bfloat16, enabled=how == "autocast"):
        assert (encoder(batch) - expected).abs().mean() < 0.03 * expected.abs().mean()
        loss = encoder.train()(batch).float().square().mean() + encoder.balance_loss()
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in encoder.parameters())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_recorded_graphs_hold_the_constants_of_a_grown_model(tmp_path):
    case = CASES["grown Encoder"]
    encoder, batch = case.trained(), case.example()
    compiled = torch.compile(encoder, fullgraph=True, backend="eager")
    assert_close(case.outputs(compiled), case.outputs(encoder))
    pdp.export(encoder, tmp_path / "encoder.pt")
    assert_close(pdp.load(tmp_path / "encoder.pt")(batch), encoder(batch))


def test_everything_follows_the_module_to_another_device():
    task = ContrastivePretrainer(full_encoder().to("meta"))
    assert {tensor.device.type for tensor in (*task.parameters(), *task.buffers())} == {"meta"}
    assert task(random_batch(EVERY_KIND, 5).to("meta")).is_meta


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    """The folder in which two processes left their results."""
    folder = tmp_path_factory.mktemp("ranks")
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-m", "tests.nn.rank", str(folder)]
    root = Path(__file__).parents[2]
    ranks = [subprocess.Popen([*command, rank], cwd=root, env=environment) for rank in "01"]
    try:
        assert [rank.wait(timeout=200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.mark.parametrize("check", CHECKS)
def test_fsdp_and_its_checkpoints_give_the_plain_results(two_ranks, check):
    for rank in "01":
        outcome = (two_ranks / f"{check}.{rank}").read_text()
        assert outcome == "passed", outcome


def test_two_ranks_get_the_gradient_of_all_rows(two_ranks):
    for sparse in (False, True):
        encoder, batch = make_job(sparse)
        encoder(batch).square().mean().backward()
        expected = [parameter.grad.to_dense() for parameter in encoder.parameters()]
        for rank in "01":
            assert_close(torch.load(two_ranks / f"{sparse}{rank}"), expected, atol=1e-4, rtol=1e-4)
