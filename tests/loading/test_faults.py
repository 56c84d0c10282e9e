"""Errors, interruptions and bounds."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import pdp
from pdp import Loader, PdpError
from pdp.sources.formats.parquet import ParquetReader
from pdp.sources.storage import retrying
from tests.loading.helpers import child_environment, flat, loader_threads, table, write

pytestmark = pytest.mark.usefixtures("small_windows")


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert loader_threads() == []


@pytest.mark.parametrize("options", [{}, {"filter": pc.field("keep"), "shuffle": True}])
def test_a_bad_cell_is_named_by_file_and_row(tmp_path, options):
    cells = ["1.5"] * 100
    pq.write_table(pa.table({"x": cells, "keep": np.arange(100) >= 50}), tmp_path / "a.parquet")
    cells[76] = "oops"
    pq.write_table(pa.table({"x": cells, "keep": np.arange(100) >= 50}), tmp_path / "b.parquet")
    pre = pdp.Preprocessor({"x": pdp.NumericalFeature()}).fit({"x": [1.0, 2.0]})
    with pytest.raises(PdpError, match=r"row 77 of .*b\.parquet") as caught:
        list(Loader(tmp_path, pre, 10, **options))
    assert "oops" in str(caught.value)


RANDOM = np.random.default_rng(0)


def shorten(batch):
    batch.extras["short"] = batch.dense[:1]
    return batch


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": lambda t: t["nope"]}, r"row 1 of .*part-0.*KeyError.*filter_columns"),
        ({"filter": pc.field("nope") > 0}, r"filter failed.*nope"),
        ({"filter": lambda t: True}, "one boolean for each.*a bool"),
        ({"filter": lambda t: t["x"]}, "one boolean for each.*double"),
        ({"filter": lambda t: RANDOM.random(len(t)) < 0.5}, "same answer"),
        ({"postprocessors": [lambda b: 1 / 0]}, r"row 1 of .*part-0.*ZeroDivisionError"),
        ({"postprocessors": [lambda b: None]}, "must return a Batch.*NoneType"),
        ({"postprocessors": [lambda b: b.slice_rows(1)]}, "returned 99 rows"),
        ({"postprocessors": [shorten]}, r"extras\['short'\] is float32\[1, 1\]"),
    ],
)
def test_faults_in_the_users_functions(files, pre, options, message):
    with pytest.raises(PdpError, match=message):
        list(Loader(files, pre, 10, **options))


def test_sources_with_and_without_labels_do_not_mix(pre):
    with pytest.raises(PdpError, match=r"batch\.labels is float32 .* but absent"):
        list(Loader([table(9), table(9).drop_columns("y")], pre, 4, weights=[1, 1]))


def test_read_errors_are_retried(files, pre, monkeypatch):
    tries, read = Counter(), ParquetReader.read

    def flaky(reader, *arguments):
        tries[reader.file] += 1
        if tries[reader.file] % 3:
            raise ConnectionResetError("reset by peer")
        return read(reader, *arguments)

    monkeypatch.setattr(ParquetReader, "read", flaky)
    monkeypatch.setattr(retrying, "FIRST_PAUSE_SECONDS", 0.001)
    assert flat(Loader(files, pre, 100)) == list(range(1000))
    with pytest.raises(PdpError, match=r"part-0\.parquet failed 2 times, last with: reset by peer"):
        list(Loader(files, pre, 100, retries=1))


def test_a_file_that_vanishes_is_named(tmp_path, pre):
    loader = Loader(write(tmp_path, 10, 10), pre, 5)
    (tmp_path / "part-1.parquet").unlink()
    with pytest.raises(PdpError, match=r"part-1\.parquet cannot be opened"):
        list(loader)


def test_a_stalled_consumer_stops_the_reading(tmp_path, pre, reads):
    for _ in Loader(write(tmp_path, *[50] * 40), pre, 10, shuffle=True, num_threads=2, prefetch=2):
        time.sleep(0.5)
        assert loader_threads()
        break
    assert 4 <= len(reads) <= 8


def test_ctrl_c_while_waiting_ends_the_pass(files, pre):
    def interrupt(batch):
        if batch["row"][0] == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        return batch

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(Loader(files, pre, 10, postprocessors=[interrupt], repeat=True))
    finally:
        signal.signal(signal.SIGINT, handler)


def test_a_new_process_can_use_a_plain_dataloader_and_end_in_the_middle_of_a_pass(files):
    script = (
        "import sys, pdp, torch; from tests.loading.helpers import unfitted\n"
        "pre = unfitted().fit(sys.argv[1])\n"
        "loader = pdp.Loader(sys.argv[1], pre, 1, repeat=True, prefetch=10**6)\n"
        "print(len(next(batches := iter(torch.utils.data.DataLoader(loader)))))"
    )
    command = [sys.executable, "-c", script, os.fspath(files)]
    done = subprocess.run(
        command, env=child_environment(), capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")
