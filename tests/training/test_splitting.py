import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

import pdp
from pdp.training import splitting

ROWS = 600


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    days = pd.Timestamp("2023-12-01") + pd.to_timedelta(random.integers(0, 90, ROWS), "D")
    shops = random.choice(list("abcdefghijklmnopqrst"), ROWS)
    return pd.DataFrame({"row": np.arange(ROWS), "shop": shops, "day": days})


def rows_of(part):
    reader = pdp.Preprocessor({"row": pdp.PassthroughFeature(dtype="int64")})
    return reader.fit(part)(part)["row"].tolist()


@pytest.mark.parametrize("how", [{}, {"by": "shop"}, {"by": ["shop", "day"]}, {"time": "day"}])
def test_every_container_gives_the_same_parts(frame, how, tmp_path):
    train, test = pdp.split(frame, 0.25, **how)
    assert sorted([*train.row, *test.row]) == list(range(ROWS))
    assert abs(len(test) - 150) <= (20 if how else 0)
    frame[:250].to_parquet(tmp_path / "0.parquet", row_group_size=70)
    frame[250:].to_parquet(tmp_path / "1.parquet")
    arrays = {name: column.to_numpy() for name, column in frame.items()}
    in_memory = [pa.table(frame), pl.from_pandas(frame), arrays, frame.to_dict("records")]
    for data in [*in_memory, pl.from_pandas(frame).lazy(), tmp_path]:
        parts = pdp.split(data, 0.25, **how)
        assert list(map(rows_of, parts)) == [train.row.tolist(), test.row.tolist()]
        assert (type(parts[0]) is type(data)) == any(data is own for own in in_memory)


def test_the_seed_decides(frame):
    first, again, other = (pdp.split(frame, 0.5, seed=seed)[1].row for seed in (1, 1, 2))
    assert first.equals(again)
    assert 110 < len(set(first) & set(other)) < 190


def test_dates_in_a_csv_are_ordered_as_dates(frame, tmp_path):
    frame.to_csv(tmp_path / "t.csv", index=False, date_format="%d/%m/%Y")
    train, test = map(rows_of, pdp.split(tmp_path / "t.csv", 0.2, time="day"))
    assert frame.day[train].max() < frame.day[test].min()


def test_folds_by_time_are_those_of_scikit_learn():
    data = {"t": np.arange(60.0)}
    for ours, theirs in zip(
        pdp.folds(data, 5, time="t"), TimeSeriesSplit(5).split(data["t"]), strict=True
    ):
        assert [part["t"].tolist() for part in ours] == [part.tolist() for part in theirs]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 200), min_size=2, max_size=8), st.data())
def test_each_group_is_tested_once_and_no_fold_is_empty(sizes, draw):
    k = draw.draw(st.integers(2, len(sizes)))
    groups = np.repeat(np.arange(len(sizes)), sizes)
    tested = []
    for train, test in pdp.folds({"g": groups}, k, by="g"):
        assert len(test["g"]) > 0
        assert len(train["g"]) + len(test["g"]) == len(groups)
        assert not set(train["g"]) & set(test["g"])
        tested += test["g"].tolist()
    assert sorted(tested) == groups.tolist()


def test_a_sample_places_the_cuts_of_a_large_table(monkeypatch):
    monkeypatch.setattr(splitting, "_MOST_KEYS", 20_000)
    assert abs(len(pdp.split({"x": np.arange(400_000)}, 0.1)[1]["x"]) - 40_000) < 3000


def test_a_part_of_files_goes_wherever_a_path_does(frame, tmp_path):
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=100)
    train, test = pdp.split(tmp_path / "t.parquet", 0.2)
    expected = pdp.split(frame, 0.2)[0].row
    pre = pdp.Preprocessor({"x": pdp.NumericalFeature(column="row"), "row": "passthrough"})
    assert pre.fit(train).statistics("x")["mean"] == pytest.approx(expected.mean())
    loaded = torch.cat([batch["row"] for batch in pdp.Loader(train, pre, 64, shuffle=True)])
    assert sorted(loaded.tolist()) == expected.tolist() == train.to_arrow()["row"].to_pylist()
    assert rows_of(pickle.loads(pickle.dumps(test))) == rows_of(test)
    assert (len(train), len(test), *map(len, pdp.split(train, 0.25))) == (480, 120, 360, 120)
    with pytest.raises(pdp.FileError, match="part of the data"):
        pre.save(tmp_path / "t.parquet")


def test_an_error_names_the_row_of_the_file(tmp_path):
    (tmp_path / "t.csv").write_text("t,x\n" + "".join(f"{t},{t}\n" for t in range(9)) + "9,no\n")
    _, test = pdp.split(tmp_path / "t.csv", 0.3, time="t")
    with pytest.raises(pdp.DataError, match="data row 10 of"):
        pdp.Preprocessor({"x": "numerical"}).fit(test)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fraction": 20}, "between 0 and 1"),
        ({"by": "g", "time": "t"}, "either by"),
        ({"by": "gg"}, "'gg'"),
        ({"by": "same"}, "2 parts from 1 groups"),
        ({"time": "t"}, "row 1.*the time is missing"),
        ({"time": "g"}, "'g'"),
        ({"sed": 1}, "Did you mean 'seed'"),
    ],
)
def test_refusals(options, message):
    data = {"g": ["a", "b", "c"], "t": [1, None, 3], "same": [1, 1, 1]}
    with pytest.raises(pdp.PdpError, match=message):
        pdp.split(data, **{"fraction": 0.5} | options)
