import copy
import io
import json
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributed.utils import _recursive_to
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader

from pdp import Batch, KeyedTensor, PdpError
from pdp.schema import Schema
from tests.tensors.helpers import SCHEMA, assert_same, batch_of, indices_into

NUMBERS = st.lists(st.integers(0, 99), max_size=6)
LABELS = st.sampled_from(["one", "none", "two"])
END = st.none() | st.integers(-7, 7)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def plain_batch(rows=3):
    return Batch(Schema([]), torch.rand(rows, 0), torch.zeros(rows, 0, dtype=torch.int64))


def test_features_by_name():
    batch = batch_of([1, 2])
    assert len(batch) == 2
    assert "price" in batch
    assert batch["when"].tolist() == [[1.5, 1.75], [2.5, 2.75]]
    assert batch["city"].tolist() == [1, 2]
    assert batch["history"].tolist() == [[1], [2, 3]]
    assert batch["spend"].tolist() == [[0.5], [1, 1]]
    with pytest.raises(PdpError, match="Did you mean 'price'"):
        batch["prize"]
    assert repr(batch).startswith(
        "Batch(dense=float32[2, 3], ids=int64[2, 2], jagged=int64[5] in ['history', 'tags'], "
        "extras={'spend': jagged float32[3], 'order': int64[2]"
    )


@given(NUMBERS, LABELS, END, END, st.data())
def test_slicing_and_gathering(device, rows, labels, start, stop, data):
    batch, index = batch_of(rows, labels).to(device), data.draw(indices_into(len(rows)))
    assert_same(batch.slice_rows(start, stop).to("cpu"), batch_of(rows[start:stop], labels))
    assert_same(batch.take_rows(index).to("cpu"), batch_of([rows[at] for at in index], labels))


@given(st.lists(NUMBERS, min_size=1, max_size=3), LABELS)
def test_joining(device, parts, labels):
    joined = Batch.cat_rows([batch_of(rows, labels).to(device) for rows in parts])
    assert_same(joined.to("cpu"), batch_of([row for rows in parts for row in rows], labels))


def test_many_rows_take_the_threaded_path():
    order = torch.randperm(20_000, generator=torch.Generator().manual_seed(0))
    whole = batch_of(range(20_000))
    parts = [whole.take_rows(index) for index in order.split(15_000)]
    assert_same(Batch.cat_rows(parts), batch_of(order.tolist()))


def test_without_lists_jagged_is_empty_but_counts_the_rows():
    batch = plain_batch()
    assert (batch.jagged.keys(), batch.jagged.stride()) == ([], 3)
    assert Batch.cat_rows([batch, batch.take_rows([0, 0])]).jagged.stride() == 5
    assert pytree.tree_structure(batch) == pytree.tree_structure(plain_batch(5))


def test_gathering_keeps_gradients_to_the_tensors_that_had_them():
    batch = batch_of(range(3))
    batch.dense.requires_grad_()
    taken = batch.take_rows([2, 2])
    assert not taken.labels.requires_grad
    taken.dense.sum().backward()
    assert batch.dense.grad[:, 0].tolist() == [0, 0, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.take_rows([0, 3]), r"index\[1\] is 3"),
        (lambda b: b.slice_rows(0.5), "start must be an integer"),
        (lambda b: b.extras.update(names=["a", "b", "c"]) or b.take_rows([1]), "is a list"),
        (lambda b: b.cat_rows(b), "list of one or more Batch"),
        (lambda b: b.cat_rows([b, plain_batch()]), "another schema"),
        (lambda b: b.cat_rows([b, batch_of([1], "none")]), "'labels'"),
        (lambda b: b.cat_rows([b, batch_of([1], "two")]), "Cannot join labels"),
        (lambda b: b.cat_rows([b, b.to(torch.half)]), "Cannot join dense"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(PdpError, match=message):
        call(batch_of(range(3)))


@pytest.mark.parametrize(
    "cast",
    [
        lambda b: b.to(torch.half),
        lambda b: b.to("cpu", torch.half),
        lambda b: b.to(device="cpu", dtype=torch.half, non_blocking=True),
    ],
)
def test_casting_spares_ids_and_passthrough_columns(cast):
    batch = batch_of(range(4))
    half = cast(batch)
    for tensor in (half.dense, half.labels, half.jagged.weights(), half["spend"].values()):
        assert tensor.dtype == torch.half
    kept = [(b.ids, b.jagged.values(), b["order"], b["stamp"]) for b in (half, batch)]
    assert_same(*kept)
    assert_same(batch, batch_of(range(4)))


def test_moving_reaches_every_tensor():
    moved = batch_of(range(4), "two").to("meta")
    assert moved.device.type == "meta"
    assert all(leaf.is_meta for leaf in pytree.tree_leaves(moved))


def test_pinning_and_streams_reach_every_tensor(monkeypatch):
    batch, seen = batch_of(range(4), "two"), []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: seen.append(t) or t.clone())
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda t, stream: seen.append(t))
    leaves = {id(leaf) for leaf in pytree.tree_leaves(batch)}
    assert_same(torch.utils.data._utils.pin_memory.pin_memory(batch), batch)
    assert set(map(id, seen)) == leaves
    seen.clear()
    offsets = batch.jagged.offsets()
    batch.record_stream(None)
    assert set(map(id, seen)) == {*leaves, id(offsets)}


@needs_gpu
def test_a_pinned_batch_moves_to_the_gpu_on_a_side_stream():
    batch = batch_of(range(64))
    pinned, side = batch.pin_memory(), torch.cuda.Stream()
    assert all(leaf.is_pinned() for leaf in pytree.tree_leaves(pinned))
    with torch.cuda.stream(side):
        moved = pinned.to("cuda", non_blocking=True)
    torch.cuda.current_stream().wait_stream(side)
    moved.record_stream(torch.cuda.current_stream())
    assert_same(moved.to("cpu"), batch)


def containers():
    batch = batch_of(range(5), "two")
    return [batch, batch.jagged, batch["tags"], KeyedTensor(["a", "b"], [1, 2], batch.dense)]


@pytest.mark.parametrize("item", containers(), ids=lambda item: type(item).__name__)
def test_copies_and_pytrees(item):
    file = io.BytesIO()
    torch.save(item, file)
    file.seek(0)
    leaves, structure = pytree.tree_flatten(item)
    assert all(isinstance(leaf, torch.Tensor) for leaf in leaves)
    for twin in (
        torch.load(file, weights_only=True),
        pickle.loads(pickle.dumps(item)),
        copy.deepcopy(item),
        pytree.tree_unflatten(leaves, pytree.treespec_loads(pytree.treespec_dumps(structure))),
    ):
        assert_same(twin, item)
    assert repr(pytree.tree_map(lambda _: None, item)).startswith(type(item).__name__)
    assert all(pytree.key_get(item, at) is leaf for at, leaf in pytree.tree_leaves_with_path(item))


def test_a_slice_pickles_without_the_rest_of_its_batch():
    sliced = batch_of(range(5000)).slice_rows(0, 4)
    assert len(pickle.dumps(sliced)) < 1.1 * len(pickle.dumps(batch_of(range(4))))


def test_the_schema_survives_json():
    assert Schema.from_dict(json.loads(json.dumps(SCHEMA.to_dict()))) == SCHEMA


@pytest.mark.filterwarnings("ignore:.*(pin_memory|fork)")
def test_a_data_loader_with_workers_passes_batches_on():
    batches = [batch_of(range(start, start + 3)) for start in (0, 3)]
    loader = DataLoader(batches, batch_size=None, num_workers=1, pin_memory=True)
    assert_same(list(loader), batches)


def test_ddp_does_not_take_a_batch_apart():
    batch = batch_of(range(3))
    assert _recursive_to((batch,), torch.device("cpu"), False)[0][0] is batch


def test_lightning_moves_a_batch_as_a_whole():
    moving = pytest.importorskip("lightning.fabric.utilities.apply_func")
    moved = moving.move_data_to_device(batch_of(range(3)), torch.device("meta"))
    assert isinstance(moved, Batch)
    assert moved.jagged.values().is_meta
