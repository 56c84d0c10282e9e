import pytest

from pdp.loading import batching, plan, supplier
from tests.loading.helpers import table, unfitted, write


@pytest.fixture(scope="module")
def pre():
    return unfitted().fit(table(1000))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Rows 0 to 999, in twelve uneven files."""
    return write(tmp_path_factory.mktemp("files"), *[100] * 7, 170, 1, 29, 60, 40)


@pytest.fixture
def small_windows(monkeypatch):
    """Makes a thousand rows take many windows, as millions do."""
    monkeypatch.setattr(plan, "_LEAST_WINDOW_ROWS", 1)
    monkeypatch.setattr(plan, "_DEFAULT_BUFFER_ROWS", 1)


@pytest.fixture
def raw_buffer(monkeypatch):
    """Makes loaders treat any rows as wide, and preprocess them a few batches at a time."""
    monkeypatch.setattr(supplier.Supplier, "stays_raw", lambda *_: True)
    monkeypatch.setattr(batching, "_JOB_BYTES", 4000)


@pytest.fixture
def reads(monkeypatch):
    """The file and the columns of every read of a split."""
    from pdp.sources.files import FileSplit

    seen, read = [], FileSplit.read

    def watched(split, columns, **options):
        seen.append((split.origin, tuple(columns)))
        return read(split, columns, **options)

    monkeypatch.setattr(FileSplit, "read", watched)
    return seen
