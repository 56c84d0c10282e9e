"""Files as other programs save them give the cells of the clean file, or name the cause."""

import datetime as dt
import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pdp
from pdp.errors import DataError
from pdp.sources.opening import open_data
from tests.sources.helpers import read, small_blocks, write

CLEAN = {"city": ["Oslo", "Rome", "Bern"], "age": ["31", "4", "50"], "n": ["1", "2", "4"]}
HEADER, BODY = "city,age,n\n", "Oslo,31,1\nRome,4,2\nBern,50,4\n"
TEXT = HEADER + BODY
FRAME = pd.read_csv(io.StringIO(TEXT))


def between(line):
    return TEXT.replace("Rome", line + "\nRome")


FORMS = {
    "colons": TEXT.replace(",", "::"),
    "hive": TEXT.replace(",", "\x01"),
    "spaces": TEXT.replace(",", " "),
    "printed": FRAME.to_string(),
    "printed without index": FRAME.to_string(index=False),
    "r table": '"city" "age" "n"\n"1" "Oslo" 31 1\n"2" "Rome" 4 2\n"3" "Bern" 50 4\n',
    "r tabs": "city\tage\tn\na\tOslo\t31\t1\nb\tRome\t4\t2\nc\tBern\t50\t4\n",
    "r csv": '"","city","age","n"\n"1","Oslo",31,1\n"2","Rome",4,2\n"3","Bern",50,4\n',
    "psql": " city | age | n\n------+-----+---\n" + BODY.replace(",", " | ") + "(3 rows)\n\n",
    "mysql": "+---+\n| city | age | n |\n+---+\n"
    + "".join(f"| {row.replace(',', ' | ')} |\n" for row in BODY.split())
    + "+---+\n3 rows in set (0.00 sec)\n",
    "sqlcmd": HEADER + "----,---,-\n" + BODY + "\n(3 rows affected)\n",
    "copy": TEXT.replace(",", "\t") + "\\.\n",
    "fence": "```csv\n" + TEXT + "```\n",
    "comment above": "# by me, today, v2\n" + TEXT,
    "tight comments above": "#by me,today,v2\n#a,b,c\n" + TEXT,
    "comment between": between("# by me, today, v2"),
    "short comment": between("# checked") + "#end\n",
    "padded comment": between("# checked,,"),
    "joined": between(HEADER.strip()),
    "joined with marks": "\ufeff" + between("\ufeff" + HEADER.strip()),
    "qualtrics": HEADER
    + 'Where?,How old?,Rooms\n"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}",x\n'
    + BODY,
    "surveymonkey": HEADER + "Response,Open-Ended Response,Response\n" + BODY,
    "units": HEADER + ",years,-\n" + BODY,
    "units in brackets": HEADER + "(name),(years),(rooms)\n" + BODY,
    "total": TEXT + "Total,85,7\n",
    "total apart": TEXT + ",,\nGrand Total,,9\n,,\n",
    "source": TEXT + "Source: the census, 2020\n",
    "notes": TEXT + "\nTotal,85,7\n,,\nAll ages are in years,,\nOne more note here,,\n",
    "formulas": TEXT.replace("Oslo", '="Oslo"').replace("Rome", '"=""Rome"""'),
}


@pytest.mark.parametrize("size", [9, 1 << 20])
@pytest.mark.parametrize("name", FORMS)
def test_forms(tmp_path, name, size):
    with small_blocks(size, tail=80):
        assert read(write(tmp_path, FORMS[name]), list(CLEAN)) == CLEAN


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        (TEXT + "Total,9,9\n", "line 5: .*total.*skip_footer=1", {"skip_footer": 1}),
        (TEXT + "x,y\n\nz\n\n", "line 5: .*skip_footer", {"skip_footer": 2}),
        (
            HEADER + "Town,Age,Rooms\n" + BODY,
            "line 2: .*after_header=1",
            {"skip_rows_after_header": 1},
        ),
        (TEXT.replace(",", "<>"), "'city' is missing.*city<>age", {"delimiter": "<>"}),
    ],
)
def test_an_unclear_form_names_the_option_that_settles_it(tmp_path, text, message, options):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path, text), list(CLEAN))
    assert read(write(tmp_path, text), **options) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# a, b\nx,y\nu,v\n", "line 1: .*comment"),
        ("x,y\nu,v\n# a, b\nw,z\n", "line 3: .*comment"),
        ('a\tb\nx\t1\n"open\t2\ny\t3\nshut"\t4\n', "line 3: the quote .*quote=''"),
        ("a,b\nWho?,Why not?\nx,y\nu,v\n", "line 2: .*second header"),
        (TEXT + "Par", "line 5: the row has 1 cell"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("a,n\n#fff,1\n#N/A,2\n# 1 fan,3\n", ["#fff", "#N/A", "# 1 fan"]),
        ("a,n\nTotal,1\nMen,2\nTotal,3\n", ["Total", "Men", "Total"]),
        ("a,b,n\nBP,UK,1\nTotal,France,1\n", ["BP", "Total"]),
        ("a,n\nx,1\n,\n\ny,2\n,\n", ["x", None, "y"]),
        ("a,n\nx,1\nNote: call me,\n", ["x", "Note: call me"]),
        ("a,n\nx,unknown\ny,1\nz,2\nw,3\n", ["x", "y", "z", "w"]),
        ("a\n12 Main\n14 Elm\n", ["12 Main", "14 Elm"]),
        ("a\nx\na\n# y\n---\n", ["x", "a", "# y", "---"]),
        ('a,n\n"x\nTotal,1\n",1\n', ["x\nTotal,1\n"]),
        ("a,n\nNA,1\nEU,2\n", ["NA", "EU"]),
        ('"a","n"\nNA,1\nEU,2\n', ["NA", "EU"]),
        ('"a","n"\nNA,1\n"NA",2\nTRUE,3\n', [None, "NA", "TRUE"]),
        ('a,n\nC:\\new\\,1\n"D:\\a,b\\",2\n', ["C:\\new\\", "D:\\a,b\\"]),
        ('a,n\n"{""k"": ""\\""""}",1\n', ['{"k": "\\""}']),
        (
            'a,n\n"say \\"hi\\"",1\n"5\\"",2\nC:\\x,3\n"\\\\,",4\n',
            ['say "hi"', '5"', "C:\\x", "\\,"],
        ),
        ('a\tn\n"open\t1\n"x" or "y"\t2\n"q\tq"\t3\n', ['"open', '"x" or "y"', "q\tq"]),
        ("a,n\nsalt\\, fine,2\n", ["salt, fine"]),
        ("a\tn\nx\\ty\\\\\t\\N\ntwo\\\nlines\t1\n", ["x\ty\\", "two\nlines"]),
        ("a         n\nNew York  1\nOslo      2\n", ["New York", "Oslo"]),
        ("a::n\nUp: a|b::1\n::2\n", ["Up: a|b", None]),
    ],
)
@pytest.mark.parametrize("size", [5, 1 << 20])
def test_cells_and_their_lookalikes(tmp_path, text, cells, size):
    with small_blocks(size, tail=80):
        assert read(write(tmp_path, text), ["a"])["a"] == cells


def test_names_that_look_like_something_else(tmp_path):
    assert list(read(write(tmp_path, "# of rooms,age\n1,2\n3,4\n"))) == ["# of rooms", "age"]
    assert list(read(write(tmp_path, "#,city\n1,x\n2,y\n"))) == ["#", "city"]
    assert list(read(write(tmp_path, "full name\nAnn Lee\nBo Wu\n"))) == ["full name"]
    assert read(write(tmp_path, "0,1\n5,6\n0,1\n"))["0"] == ["5", "0"]


def test_escaped_quotes_after_the_sample(tmp_path):
    text = "a,n\n" + "x,1\n" * 50
    with small_blocks(64, sample=64):
        assert read(write(tmp_path, text + '"\\"a\\", b",2\n'))["a"][-1] == '"a", b'
        path = write(tmp_path, text + "a\\, b,2\n")
        with pytest.raises(DataError, match=r"line 52: .*backslash.*escape=True"):
            read(path)
        assert read(path, escape=True)["a"][-1] == "a, b"


@settings(max_examples=40)
@given(st.lists(st.text('ab,"\\\n\t', min_size=1).map("<{}>".format), min_size=1, max_size=5))
def test_backslashes_as_the_csv_module_writes_them(tmp_path_factory, cells):
    path = tmp_path_factory.mktemp("escaped") / "a.csv"
    pd.DataFrame({"a": cells, "n": 1}).to_csv(path, index=False, quoting=3, escapechar="\\")
    with small_blocks(7):
        assert read(path, escape=True)["a"] == cells


def test_long_runs_of_empty_rows(tmp_path):
    with small_blocks(30_000, sample=30_000, tail=100):
        gap = ",,\n" * 40_000
        assert read(write(tmp_path, between(gap) + gap))["n"] == ["1", *[None] * 40_000, "2", "4"]
        assert len(read(write(tmp_path, HEADER + BODY * 9000 + "Total,9999999,\n"))["n"]) == 27_000


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_columns_of_several_levels(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    table = FRAME.groupby("city", sort=False).agg(["min", "max"])
    table.to_csv(path) if suffix == "csv" else table.to_excel(path)
    found = read(path, ["city", "age.max", "n.min"])
    assert list(found.values()) == list(CLEAN.values())


def sheet_of(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book, book.active


def test_cells_of_a_workbook(tmp_path):
    book, sheet = sheet_of(
        [
            ["region", "zip", "time", "n"],
            ["North", 2134, dt.time(1, 2, 3), "#DIV/0!"],
            [None, 21340001, dt.timedelta(hours=25), 2],
            [None, 7, None, 3],
            [None, None, None, "#N/A"],
            ["South", None, dt.time(0, 0), 4],
        ]
    )
    sheet.merge_cells("A2:A4")
    sheet["B2"].number_format, sheet["B3"].number_format = "00000", "00000\\-0000"
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == {
        "region": ["North", "North", "North", None, "South"],
        "zip": ["02134", "02134-0001", "7", None, None],
        "time": ["3723", "90000", None, None, "0"],
        "n": [None, "2", "3", None, "4"],
    }


@pytest.mark.parametrize(
    "name",
    ["comment above", "comment between", "joined", "surveymonkey", "units", "total", "notes"],
)
def test_forms_of_a_workbook(tmp_path, name):
    sheet_of(line.split(",") for line in FORMS[name].splitlines())[0].save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == CLEAN


@pytest.mark.parametrize("options", [{}, {"indent": 2}, {"lines": True}])
def test_json_as_pandas_writes_it(tmp_path, options):
    frame = FRAME.assign(note=['"}],\\', "{[", "\n"])
    frame.to_json(path := tmp_path / "a.json", orient="records", **options)
    with small_blocks(20):
        assert read(path) == frame.to_dict("list")
    frame.to_json(path)
    with pytest.raises(DataError, match="column by column"):
        read(path)


def test_indented_json(tmp_path):
    text = '{\n "a": 1\n}\n{\n "a": 2\n}\n'
    assert read(write(tmp_path, text, "a.json")) == {"a": [1, 2]}
    with pytest.raises(DataError, match="line 7: this is not valid JSON"):
        read(write(tmp_path, text + '{\n "a":', "a.json"))


def test_timestamps_as_spark_writes_them(tmp_path):
    times = [dt.datetime(1, 1, 1), dt.datetime(2024, 3, 25, 1, 2, 3, 4), dt.datetime(9999, 12, 31)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"t": times}), tmp_path / "part-00000.snappy.parquet", **options)
    write(tmp_path, "", "_SUCCESS")
    assert read(tmp_path) == {"t": times}


def test_the_index_of_pandas_is_not_a_column(tmp_path):
    table = pa.Table.from_pandas(pd.concat([FRAME, FRAME]))
    pyarrow.feather.write_feather(table, tmp_path / "a.feather")
    assert list(read(tmp_path / "a.feather")) == list(open_data(table).column_names) == list(CLEAN)


def test_columns_that_only_some_files_have(tmp_path):
    write(tmp_path, "a\n1\n", "1.csv")
    write(tmp_path, "A,b\n2,x\n", "2.csv")
    assert read(tmp_path) == {"a": ["1", "2"], "b": [None, "x"]}
    assert read(tmp_path, ["b"]) == {"b": [None, "x"]}
    with pytest.raises(DataError, match=r"'c' is missing from .*1.csv and the other files"):
        read(tmp_path, ["c"])
    write(tmp_path, "a,id\n1,7\n", "1.csv")
    write(tmp_path, "b,id\ny,8\n", "3.csv")
    with pytest.warns(UserWarning, match=r"3.csv has no column 'a'"):
        assert read(tmp_path)["a"] == ["1", "2", None]
    write(tmp_path, "other,table\nx,1\n", "3.csv")
    with pytest.raises(DataError, match=r"'a' is missing from .*3.csv"):
        read(tmp_path, ["a"])


@pytest.mark.parametrize("series", [False, True])
def test_types_that_differ_between_files(tmp_path, series):
    days = [dt.datetime(2024, 1, day) for day in range(1, 7)]
    whole = {
        "n": [1, 2, 2.5, 4, 5, 6],
        "key": ["1", "2", "2", "4", "1", "x"],
        "day": days,
        "tags": [[1], [2, 3], None, None, [3], [1, 2]],
    }
    first = {"n": [1, 2], "key": [1, 2], "day": [d.date() for d in days[:2]], "tags": [[1], [2, 3]]}
    second = {
        "n": np.float32([2.5, 4]),
        "key": pa.array(["2", "4"]).dictionary_encode(),
        "day": pa.array(days[2:4], pa.timestamp("ns", "UTC")),
        "tags": [None, None],
    }
    pq.write_table(pa.table(first), tmp_path / "1.parquet")
    pq.write_table(pa.table(second), tmp_path / "2.parquet")
    write(tmp_path, 'n,key,day,tags\n5,1,2024-01-05,[3]\n6,x,2024-01-06,"[1, 2]"\n', "3.csv")
    files = sorted(tmp_path.iterdir())
    features = {"n": "numerical", "key": "categorical", "day": "date", "tags": "list"}
    if series:
        features["lag"] = pdp.TimeSeriesFeature(column="n", sort_by="day", lags=[1])
    pre = pdp.Preprocessor(features).fit(files)
    expected = pdp.Preprocessor(features).fit_transform(whole)
    for batch in (pre(files), next(iter(pdp.Loader(files, pre, batch_size=6, shuffle=False)))):
        torch.testing.assert_close(batch.dense, expected.dense)
        assert torch.equal(batch.ids, expected.ids)
        assert torch.equal(batch["tags"].values(), expected["tags"].values())
