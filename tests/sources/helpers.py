import pickle
from contextlib import contextmanager
from unittest import mock

from pdp.sources.formats import blocks, grid
from pdp.sources.opening import open_data
from pdp.sources.source import Source


def joined(chunks, columns):
    result, rows = {name: [] for name in columns}, {}
    for chunk in chunks:
        assert chunk.table.column_names == list(columns)
        assert chunk.first_row == rows.get(chunk.origin, 0)
        rows[chunk.origin] = chunk.first_row + len(chunk.table)
        chunk.table.validate(full=True)
        for name in columns:
            result[name] += chunk.table[name].to_pylist()
    return result


def read(data, columns=None, **options):
    """The columns as lists, having checked that chunks and pickled splits agree."""
    dataset = open_data(Source(data, **options) if options else data)
    columns = columns or dataset.column_names
    result = joined(dataset.chunks(columns), columns)
    splits = pickle.loads(pickle.dumps(dataset.splits()))
    backwards = [split.read(columns, threads=False) for split in reversed(splits)]
    assert [len(chunk.table) for chunk in backwards] == [split.rows for split in reversed(splits)]
    assert repr(joined(reversed(backwards), columns)) == repr(result)
    return result


def write(folder, content, name="data.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@contextmanager
def small_blocks(size, sample=blocks.SAMPLE_BYTES, tail=1):
    sizes = {"CHUNK_BYTES": size, "SPLIT_BYTES": size + 3, "SAMPLE_BYTES": sample}
    sizes["TAIL_BYTES"] = tail
    with mock.patch.multiple(blocks, **sizes), mock.patch.dict(grid._surveys, clear=True):
        yield
