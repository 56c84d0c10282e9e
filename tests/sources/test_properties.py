"""A random table, saved in a random way, reads back equal."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.sources.helpers import read, small_blocks, write

NAMES = ["name", "unit price", "count", "note"]
TEXTS = st.text("ab ,;|\t\"\n\r'é€ß", min_size=1, max_size=8).map(
    lambda text: f"x{text.replace('€', 'a€')}y"
)
CENTS = st.integers(-(10**11), 10**11).map(lambda cents: cents / 100)
ROWS = st.lists(
    st.tuples(TEXTS, CENTS, st.none() | st.integers(-(10**7), 10**7), st.none() | TEXTS),
    min_size=2,
    max_size=12,
)


def zipped(data):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/table.txt", data)
        archive.writestr("__MACOSX/._table.txt", "junk")
    return sink.getvalue()


PACKERS = {
    "": bytes,
    ".gz": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]),
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".bz2": bz2.compress,
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    ".zip": zipped,
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
MARKS = [(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", " "), (",", "\u00a0")]


def columns_of(rows):
    return dict(zip(NAMES, map(list, zip(*rows, strict=True)), strict=True))


def with_numbers(result):
    for name in ("unit price", "count"):
        result[name] = [cell and float(cell) for cell in result[name]]
    return result


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", ", "])
@settings(max_examples=60, phases=[Phase.generate])
@given(rows=ROWS, data=st.data())
def test_delimited(tmp_path_factory, delimiter, rows, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    (decimal, thousands), end = pick(*MARKS), pick("\n", "\r\n", "\r")
    quoting, order = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL), data.draw(st.permutations(range(4)))
    marks = str.maketrans({".": decimal, ",": thousands})

    def line(cells):
        written = []
        for at in order:
            sink = io.StringIO()
            csv.writer(sink, delimiter=delimiter[0], quoting=quoting).writerow([cells[at], "x"])
            written.append(sink.getvalue().rpartition(delimiter[0])[0])
        return delimiter.join(written)

    lines = []
    for name, price, count, note in rows:
        whole = None if count is None else f"{count:,}".translate(marks)
        lines += [line([name, f"{price:,.2f}".translate(marks), whole, note])]
        lines += pick([], [], [""])
    lines += pick([], [line([""] * 4)] * 3)
    options = pick({}, {}, {"column_names": [NAMES[at] for at in order]})
    if not options:
        spell = pick(str, str.upper, str.title, " {} ".format)
        titles = pick([], ["Sales"], ["Sales", ""], ["Sales" + delimiter * 3, delimiter * 3])
        lines = [*titles, line(list(map(spell, NAMES))), *lines]
    if delimiter[0] == "," and thousands == ".":
        options = {**options, "decimal": ","}  # Ambiguous otherwise.
    if delimiter == "\t":
        options = {**options, "quote": '"'}  # A cell of tabs and line breaks may look like rows.
    suffix = pick(*PACKERS)
    content = PACKERS[suffix]((end.join(lines) + pick("", end)).encode(pick(*ENCODINGS)))
    path = write(tmp_path_factory.mktemp("table"), content, "table.csv" + suffix)
    with small_blocks(pick(16, 50, 1 << 20)):
        assert with_numbers(read(path, NAMES, **options)) == columns_of(rows)


@given(rows=ROWS, data=st.data())
@settings(phases=[Phase.generate])
def test_json_lines(tmp_path_factory, rows, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    lines = []
    for row in rows:
        members = data.draw(st.permutations(list(zip(NAMES, row, strict=True))))
        lines += [json.dumps(dict(members), ensure_ascii=pick(True, False)), *pick([], [" "])]
    suffix = pick(*PACKERS)
    content = PACKERS[suffix](pick("\n", "\r\n", "\r").join(lines).encode(pick(*ENCODINGS)))
    path = write(tmp_path_factory.mktemp("table"), content, "table.jsonl" + suffix)
    with small_blocks(pick(16, 200, 1 << 20)):
        assert read(path, NAMES, format="jsonl") == columns_of(rows)


@settings(max_examples=15, phases=[Phase.generate])
@given(rows=ROWS, titled=st.booleans(), margin=st.integers(0, 2))
def test_workbook(tmp_path_factory, rows, titled, margin):
    # XML turns a carriage return into a line feed.
    rows = [[c.replace("\r", "") if isinstance(c, str) else c for c in row] for row in rows]
    book, path = openpyxl.Workbook(), tmp_path_factory.mktemp("table") / "table.xlsx"
    for row in [["Sales"], []] * titled + [NAMES, *rows]:
        book.active.append([None] * margin + list(row))
    book.save(path)
    with small_blocks(64):
        assert with_numbers(read(path)) == columns_of(rows)


@given(rows=ROWS, size=st.integers(1, 12), form=st.sampled_from(["parquet", "file", "stream"]))
@settings(phases=[Phase.generate])
def test_typed_files(tmp_path_factory, rows, size, form):
    table, path = pa.table(columns_of(rows)), tmp_path_factory.mktemp("table") / "table"
    if form == "parquet":
        pq.write_table(table, path, row_group_size=size)
    else:
        with getattr(pa.ipc, f"new_{form}")(path, table.schema) as writer:
            writer.write_table(table, size)
    assert read(path, NAMES[::-1]) == columns_of(rows)
