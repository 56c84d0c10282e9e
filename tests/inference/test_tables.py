import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv

import pdp
from pdp.inference.distinct import MOST_KEPT, Distinct, mixed
from tests.helpers import assert_same
from tests.inference.helpers import forms, infer, orders, write_csv

quiet = pytest.mark.filterwarnings("ignore::UserWarning")


def test_every_container_and_file_gives_the_same_choices_and_reasons(tmp_path):
    columns = orders()
    features, notes = infer(columns, labels=["bought"])
    assert list(notes) == list(columns)
    assert list(features) == [n for n in columns if n not in ("id", "currency", "note", "bought")]
    for form, data in forms(columns, tmp_path).items():
        assert infer(data, labels=["bought"]) == (features, notes), form


@quiet
def test_a_file_and_a_frame_give_the_same_tensors(tmp_path):
    columns = orders()
    path = write_csv(tmp_path / "t.csv", columns)
    fits = [pdp.Preprocessor(label="bought").fit_transform(data) for data in (columns, path)]
    assert_same(*fits)


def test_the_order_of_the_rows_does_not_matter():
    table = pa.table(orders(5000))
    assert infer(table.sort_by("bought")) == infer(table.sort_by([("price", "descending")]))


def test_columns_that_change_in_their_last_row(tmp_path):
    rows = 300_000

    def ending(values, last):
        return pa.concat_arrays([pa.array(values).cast(pa.string()), pa.array([last])])

    codes = np.arange(rows) % 5
    table = {
        "fraction": ending(codes, "2.5"),
        "word": ending(np.arange(rows) % 700, "oops"),
        "padded": ending(np.arange(rows) % 700, "007"),
        "empty": ending(pa.nulls(rows), "4.5"),
        "constant": ending(codes * 0 + 7, "8"),
        "date": ending(pa.array(["03/04/2021", "04/03/2021"]).take(codes % 2), "25/03/2021"),
        "vector": ending(pa.array(["[0.5, 1]", "[2, 1]"]).take(codes % 2), "[1]"),
        "list": ending(pa.array(["[a]", "[b, c]"]).take(codes % 2), "gone"),
    }
    csv.write_csv(pa.table(table), tmp_path / "late.csv")
    with pytest.warns(UserWarning, match="mostly") as caught:
        found = pdp.Preprocessor().fit(tmp_path / "late.csv").features
    assert [own.kind for own in found.values()] == [
        *("numerical", "categorical", "categorical", "numerical", "numerical"),
        *("date", "list", "categorical"),
    ]
    assert found["date"].format == "%d/%m/%Y"
    first, second = (str(warning.message) for warning in caught)
    assert "'word'" in first and "'oops'" in first and "null_values" in first
    assert "'list'" in second and "'gone'" in second


def test_dropping_is_said_and_saved(tmp_path):
    with pytest.warns(UserWarning, match="Dropped 'id' .*row id.*'currency' .*same value.*'note'"):
        pre = pdp.Preprocessor(label="bought").fit(orders())
    pre.save(tmp_path / "m.pdp")
    assert "dropped: like a row id" in pdp.load(tmp_path / "m.pdp")._repr_html_()


@quiet
def test_declared_features_stay_and_the_rest_is_inferred():
    declared = {
        "id": pdp.PassthroughFeature(),
        "band": pdp.NumericalFeature(column="PRICE", bins=4),
        "items": pdp.ListFeature(column="history", weights="weight"),
    }
    data = orders()
    data["weight"] = data["history"]
    found = pdp.Preprocessor(declared, label="Bought", infer_rest=True).fit(data).features
    assert list(found)[:3] == ["id", "band", "age"]
    assert all(found[name] is feature for name, feature in declared.items())
    assert not {"price", "history", "weight", "bought"} & found.keys()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [1.5, 2], "yy": [0, 1]}, "'y' is missing.*Did you mean 'yy'"),
        ({"y": [0, 1]}, "only the label"),
        ({"x": [None, None], "y": [0, 1]}, "No column is left.*'x' .it holds no value"),
        ({"x": [], "y": []}, "no rows"),
        ([], "no rows"),
        (pa.table([[1], [2], [3]], names=["x", "x", "y"]), "'x' is ambiguous"),
        ({"x": ["01/02/2021", "03/04/2021"], "y": [0, 1]}, "'x'.*%d/%m/%Y.*%m/%d/%Y.*format="),
    ],
)
def test_errors_say_what_to_do(data, message):
    with pytest.raises(pdp.PdpError, match=message):
        pdp.Preprocessor(label="y").fit(data)


def test_one_row_is_enough():
    pre = pdp.Preprocessor().fit({"price": 3.5, "city": "Oslo", "tags": ["a", "b"]})
    assert [own.kind for own in pre.features.values()] == ["numerical", "categorical", "list"]


@pytest.mark.parametrize("distinct", [10, MOST_KEPT, MOST_KEPT + 1, 100_000])
def test_distinct_values_are_counted_alike_in_any_chunks(distinct):
    rng = np.random.default_rng(0)
    values = rng.permutation(np.append(np.arange(distinct), rng.integers(0, distinct, 5000)))
    whole, parts = Distinct(), Distinct()
    whole.add_each(mixed(values.astype(np.uint64)))
    for part in np.array_split(np.sort(values), 17):
        parts.add_each(mixed(part.astype(np.uint64)))
    assert whole.is_exact == parts.is_exact == (distinct <= MOST_KEPT)
    assert whole.counts.tolist() == parts.counts.tolist()
    assert len(whole.counts) <= MOST_KEPT
    assert whole.estimate == pytest.approx(distinct, rel=0 if whole.is_exact else 0.05)


CELLS = st.sampled_from(
    [
        st.floats(-1e150, 1e150) | st.sampled_from([float("nan"), float("inf")]),
        st.integers(-(2**63), 2**64 - 1),
        st.text(),
        st.text("[]0123 ,.|;-e'a", max_size=9),
        st.binary(max_size=4),
        st.datetimes(),
        st.lists(st.floats(width=32) | st.none(), max_size=3),
        st.lists(st.text("ab1", max_size=2) | st.none(), max_size=3),
        st.booleans() | st.integers() | st.text(max_size=2),
    ]
)


@quiet
@given(CELLS.flatmap(lambda cell: st.lists(cell | st.none(), min_size=1, max_size=40)))
def test_whatever_is_inferred_fits_and_is_reported(cells):
    data = {"x": cells, "z": np.arange(len(cells)) + 0.5, "y": np.arange(len(cells)) % 2}
    report = pdp.inspect(data, label="y")
    assert "no feature reads its type" not in report.columns["x"].reason
    assert report.columns["x"].kind in str(report) and report.to_html()
    if not any("equally well" in finding.message for finding in report.warnings):
        pre = pdp.Preprocessor(label="y").fit(data)
        assert pre.features == report.features
        assert pre(data).dense.isfinite().all()
        drift = pdp.inspect(data, against=pre)
        assert not drift.warnings and drift.to_html() and str(drift)


def test_excluded_columns_get_no_feature_and_no_warning(tmp_path, recwarn):
    data = {name: orders()[name] for name in ("id", "price", "city", "bought")}
    pdp.Preprocessor(label="bought", exclude=["id", "City"]).fit(data).save(tmp_path / "a.pdp")
    assert list(pdp.load(tmp_path / "a.pdp").fit(data).features) == ["price"] and not recwarn
    report = pdp.inspect(data, exclude="price")
    assert report.columns["price"].reason == "excluded" and "price" not in report.features
    with pytest.raises(pdp.DataError, match="Did you mean 'price'"):
        pdp.Preprocessor(exclude="prise").fit(data)
    with pytest.raises(pdp.OptionError, match="no effect"):
        pdp.Preprocessor({"price": "numerical"}, exclude="id")
    with pytest.raises(pdp.OptionError, match="list of them"):
        pdp.Preprocessor(exclude=3)


def test_no_feature_is_inferred_from_a_column_behind_a_label():
    data = {name: orders()[name] for name in ("age", "price", "city", "bought")}
    labels = {"spent": pdp.col("price") * pdp.col("bought"), "where": pdp.ClassLabel("city")}
    assert list(pdp.Preprocessor(label=labels).fit(data).features) == ["age"]
    assert list(pdp.inspect(data, label=labels).features) == ["age"]
