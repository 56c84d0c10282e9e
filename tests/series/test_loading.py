import pickle
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch

import pdp
from pdp.errors import DataError
from pdp.loading import series
from tests.helpers import assert_same
from tests.series.helpers import everything, sales

FRAME = sales(600, shops=7).assign(row=np.arange(600), y=np.arange(600.0))


def write(folder, frame):
    for part, start in enumerate(range(0, len(frame), 70)):
        (folder / f"day={part}").mkdir()
        own = frame[start : start + 70].sample(frac=1, random_state=0)
        own.to_parquet(folder / f"day={part}" / "rows.parquet", index=False)
    return folder


@pytest.fixture(scope="module")
def pre():
    features = {"row": "passthrough", "shop": "categorical", **everything()}
    return pdp.Preprocessor(features, label="y").fit(FRAME)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write(tmp_path_factory.mktemp("series"), FRAME)


def checked_rows(pre, *loaders):
    """The rows that the loaders give, each of which has the values of one offline call."""
    found = pdp.Batch.cat_rows([batch for loader in loaders for batch in loader])
    assert_same(found, pre(FRAME).take_rows(found["row"]))
    return sorted(found["row"].tolist())


def test_shuffled_shards(pre, files):
    loaders = [
        pdp.Loader(files, pre, 50, shuffle=True, rank=rank, world_size=3) for rank in range(3)
    ]
    assert checked_rows(pre, *loaders) == list(range(600))


def test_newest_first_and_files_sorted_by_entity(pre, files, tmp_path):
    by_entity = write(tmp_path, FRAME.sort_values(["shop", "at"]))
    for loader in (pdp.Loader(files, pre, 64, newest_first=True), pdp.Loader(by_entity, pre, 64)):
        assert checked_rows(pre, loader) == list(range(600))


def test_dropped_rows_are_still_history(pre, tmp_path):
    files = write(tmp_path, FRAME.assign(y=FRAME["y"].where(FRAME["row"] % 3 == 0)))
    loader = pdp.Loader(files, pre, 64, shuffle=True, filter=pc.field("y") > 100)
    assert checked_rows(pre, loader) == list(range(102, 600, 3))


def test_a_resumed_loader_and_worker_processes(pre, files):
    loader = pdp.Loader(files, pre, 50, shuffle=True)
    first = next(iter(loader))
    resumed = pdp.Loader(files, pre, 50, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    assert checked_rows(pre, [first], resumed) == list(range(600))
    workers = torch.utils.data.DataLoader(
        pdp.Loader(files, pre, 50), batch_size=None, num_workers=2
    )
    assert checked_rows(pre, workers) == list(range(600))


def test_a_long_history_is_not_kept_for_every_split(tmp_path):
    days, shops = 400, 300
    rows = np.arange(days * shops)
    data = pa.table({"row": rows, "day": rows // shops, "shop": rows % shops, "x": np.sin(rows)})
    for part in range(40):
        pq.write_table(data.slice(3000 * part, 3000), tmp_path / f"{part}.parquet")
    lags = pdp.TimeSeriesFeature(sort_by="day", group_by="shop", lags=[1, 350])
    pre = pdp.Preprocessor({"row": "passthrough", "x": lags}).fit(data)
    tracemalloc.start()
    try:
        loader = pdp.Loader(tmp_path, pre, 4096, shuffle=True, filter=pc.field("shop") > 9)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 5e6  # The histories of all splits would take 40 MB.
    found = pdp.Batch.cat_rows(list(loader))
    assert len(found) == days * (shops - 10)
    assert_same(found, pre(data).take_rows(found["row"]))


def test_histories_that_went_to_disk_reach_copies_and_workers(pre, files, monkeypatch):
    monkeypatch.setattr(series, "_MOST_BYTES_IN_MEMORY", 5000)
    loader = pdp.Loader(files, pre, 50, shuffle=True)
    spawned = torch.utils.data.DataLoader(loader, num_workers=1, multiprocessing_context="spawn")
    for batches in (loader, pickle.loads(pickle.dumps(loader)), spawned):
        assert checked_rows(pre, batches) == list(range(600))
    monkeypatch.setattr(series.tempfile, "tempdir", str(files / "absent"))
    with pytest.raises(pdp.FileError, match=r"cannot write its time series to .*absent.*TMPDIR"):
        pdp.Loader(files, pre, 50)


def test_unsorted_files_are_refused(pre, tmp_path):
    files = write(tmp_path, FRAME[::-1])
    with pytest.raises(DataError, match=r"data row \d+ of .*day=1.*out of order.*Sort by time"):
        pdp.Loader(files, pre, 64)
    assert checked_rows(pre, [pre(files)]) == list(range(600))
