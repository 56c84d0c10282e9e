import calendar
import math
import re
import zoneinfo
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pdp
from pdp import DateFeature
from pdp.analyzers.date_formats import CANDIDATES, COUNTS
from pdp.analyzers.dates import guess_dates
from pdp.errors import DataError, OptionError
from pdp.features import zones
from tests.helpers import fitted

CLOCK = ["year", "month", "day", "hour", "minute", "second"]
EPOCH = datetime(1970, 1, 1)


def raw(parts=CLOCK, **options):
    return DateFeature(parts=parts, output="plain", scale=None, **options)


def read(values, fit=None, **options):
    rows = fitted(raw(**options), values if fit is None else fit)({"x": values}).dense
    return [datetime(*row) for row in rows.long().tolist()]


def month_end(t):
    return t.day == calendar.monthrange(t.year, t.month)[1]


REFERENCE = {
    **{name: lambda t, name=name: getattr(t, name) for name in CLOCK},
    "weekday": datetime.weekday,
    "day_of_year": lambda t: t.timetuple().tm_yday,
    "week_of_year": lambda t: t.isocalendar().week,
    "quarter": lambda t: (t.month + 2) // 3,
    "season": lambda t: [0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 0][t.month - 1],
    "is_weekend": lambda t: t.weekday() > 4,
    "is_month_start": lambda t: t.day == 1,
    "is_month_end": month_end,
    "is_quarter_start": lambda t: t.day == 1 and t.month in (1, 4, 7, 10),
    "is_quarter_end": lambda t: month_end(t) and t.month in (3, 6, 9, 12),
    "is_year_start": lambda t: (t.month, t.day) == (1, 1),
    "is_year_end": lambda t: (t.month, t.day) == (12, 31),
}


def test_every_part_agrees_with_datetime():
    rng = np.random.default_rng(0)
    times = [datetime(1896, 1, 1) + timedelta(i, 977 * i % 86400) for i in range(366 * 12)]
    times += [datetime.min + timedelta(0, int(s)) for s in rng.integers(0, 315537897599, 5000)]
    times += [datetime.min, datetime.max, datetime(2000, 2, 29)]
    texts = [str(time) for time in times]
    found = fitted(raw(list(REFERENCE)), texts)({"x": texts}).dense
    assert found.tolist() == [[part(time) for part in REFERENCE.values()] for time in times]


def test_the_default_is_a_scaled_year_and_four_cycles():
    pre = fitted("datetime", ["2010-01-01", "2020-01-01"])
    assert pre.schema.dense_columns[:3] == ("x.year", "x.month.sin", "x.month.cos")
    angles = [3 / 12, 25 / 31, 3 / 7, 8 / 24]
    cycles = [f(math.tau * angle) for angle in angles for f in (math.sin, math.cos)]
    assert pre({"x": "2021-03-25 08:15"}).dense[0].tolist() == pytest.approx(
        [1.2, *cycles], abs=1e-6
    )
    assert pre({"x": None}).dense.tolist() == [[0] * 9]


def test_a_fit_within_one_year_keeps_the_next_year_near():
    pre = fitted(DateFeature(parts="year"), ["2020-06-01"] * 999 + ["2019-12-31"])
    assert pre({"x": "2021-01-01"}).dense.item() == pytest.approx(1.001)


def test_outputs_and_scales():
    values = ["2020-01-31 23:00", "2022-07-01 00:00", None]
    plain = DateFeature(
        parts=["year", "month", "hour"], output="plain", scale="minmax", indicator=True
    )
    expected = [[0, 0, 1, 0], [1, 6 / 11, 0, 0], [0.5, 0.5, 0.5, 1]]
    np.testing.assert_allclose(fitted(plain, values)({"x": values}).dense, expected, atol=1e-6)
    hot = fitted(DateFeature(parts=["season:one_hot", "is_month_end"]), values)
    assert hot.schema.dense_columns[0] == "x.season=winter"
    assert hot({"x": values}).dense.tolist() == [[1, 0, 0, 0, 1], [0, 0, 1, 0, 0], [0] * 5]
    assert hot.inverse_transform(hot({"x": values})) == {}
    ids = fitted(DateFeature(parts="month", output="id"), values)
    assert ids({"x": values})["x"].tolist() == [3, 9, 1]
    assert (ids.schema["x"].cardinality, ids.vocabulary("x")[12]) == (15, 14)
    assert ids.inverse_transform(ids({"x": values})) == {"x": [1, 7, None]}


@pytest.mark.parametrize("pattern", [p for p in CANDIDATES if p not in COUNTS and "%q" not in p])
def test_each_tried_pattern_is_found_and_agrees_with_strptime(pattern):
    times = [
        datetime(1999, 12, 31, 23, 59, 58, tzinfo=UTC),
        datetime(2000, 1, 25, 1, 2, 3, tzinfo=UTC),
    ]
    times.append(datetime(2013, 2, 3, tzinfo=UTC))
    texts = [time.strftime(pattern) for time in times]
    # These could as well be numbers since 1970.
    given = pattern if pattern in ("%Y%m%d%H", "%Y%m%d%H%M") else None
    assert pattern in guess_dates(texts).formats
    assert read(texts, format=given) == [
        datetime.strptime(t, pattern).replace(tzinfo=None) for t in texts
    ]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("%m/%d/%Y", "1/2/2021 12:05 AM", "2021-01-02 00:05:00"),
        ("%m/%d/%Y", "1/2/2021, 12:05:09\u202fpm", "2021-01-02 12:05:09"),
        ("%d %B %Y at %I.%M %p", "3 Sept 2021 at 7.05 PM", "2021-09-03 19:05:00"),
        ("%d.%m.%Y %T", "03.09.2021", "2021-09-03 00:00:00"),
        ("%Y-%j", "2020-366", "2020-12-31 00:00:00"),
        ("%H:%M:%S.%f", "08:15:01.25", "1900-01-01 08:15:01"),
        ("%Y年%m月%d日", "2021年3月5日", "2021-03-05 00:00:00"),
        ("%Y%m%d", "20210325.0", "2021-03-25 00:00:00"),
        ("iso", " 2021-3-5T7:05:09,5 GMT+1 ", "2021-03-05 06:05:09"),
        ("iso", "2021-07-01T12:00+0530", "2021-07-01 06:30:00"),
        ("iso", "2021-07-01T12:00:00+02:00[Europe/Oslo]", "2021-07-01 10:00:00"),
        ("iso", "2016-12-31T23:59:60Z", "2016-12-31 23:59:59"),
        ("iso", "2016-12-31 24:00:00", "2017-01-01 00:00:00"),
        ("epoch_d", "18711", "2021-03-25 00:00:00"),
        ("epoch_s", "-0.5", "1969-12-31 23:59:59"),
        ("epoch_ms", "-1", "1969-12-31 23:59:59"),
    ],
)
def test_given_formats(pattern, text, expected):
    assert read([text], format=pattern) == [datetime.fromisoformat(expected)]


def test_every_type_and_unit_gives_the_same():
    times = [datetime(2021, 3, 25, 8, 15, 7), datetime(1985, 12, 31, 23, 59, 59)]
    seconds = [int((time - EPOCH).total_seconds()) for time in times]
    columns = [times, pd.Series(times), pl.Series(times), np.array(times, "M8[ms]")]
    columns += [pa.array(times, pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")]
    columns += [pd.Series(times).dt.tz_localize("Asia/Tokyo")]
    columns += [[s * 1000**power for s in seconds] for power in range(4)]
    columns += [[s + 0.25 for s in seconds], [str(s) for s in seconds]]
    for column in columns:
        assert read(column) == times
    for kind in (pa.date32(), pa.date64()):
        assert read(pa.array([date(1969, 7, 20)], kind)) == [datetime(1969, 7, 20)]
    pre = fitted(raw(), ["25/03/2021"])
    assert pre({"x": times[0]}).dense.tolist() == [[2021, 3, 25, 8, 15, 7]]


def test_the_format_is_settled_over_the_whole_fit(tmp_path):
    (tmp_path / "a.csv").write_text("x\n02/05/2021\n")
    (tmp_path / "b.csv").write_text("x\n25/03/2021\n")
    pre = pdp.Preprocessor({"x": raw(["month", "day"])}).fit(tmp_path)
    assert pre.statistics("x")["format"] == "%d/%m/%Y"
    assert pre({"x": "02/05/2021"}).dense.tolist() == [[5, 2]]
    with pytest.raises(DataError, match=r"row 0: '03/25/2021', read as '%d/%m/%Y'"):
        pre.partial_fit({"x": ["03/25/2021"]})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["02/05/2021", "03/04/2021"], r"'%d/%m/%Y' and '%m/%d/%Y' equally well.*format="),
        (["soon", "never"], r"'never', which are not dates.*format="),
        ([1, 2, 3], r"not dates.*epoch_s"),
        (["2021-02-28", "2021-02-31"], r"row 1: '2021-02-31'.*not a date that exists.*errors="),
        (["25/03/2021", "26/03/2021", "03/27/2021"], r"row 2: '03/27/2021'"),
        (["2021-02-28", "soon"], r"row 1: 'soon' is not a date written as ISO 8601"),
        ([1_600_000_000_000, 1_600_000_001_000, 1_600_000_000], r"more than one unit"),
    ],
)
def test_a_fit_refuses_what_it_cannot_read(values, message):
    with pytest.raises(DataError, match=message):
        fitted(raw(), values)


@pytest.mark.parametrize(
    "text",
    [
        "2021-02-29",
        "2021-13-01",
        "0000-01-01",
        "2021-01-01 25:00:00",
        "2021-01-01 10:61",
        "2021-01-0x",
    ],
)
def test_a_bad_date_is_an_error_or_missing_on_request(text):
    with pytest.raises(DataError, match=f"Column 'x', row 1: '{text}'"):
        fitted(raw(), ["2020-02-29"])({"x": ["2020-02-29", text]})
    lenient = DateFeature(parts="hour", errors="missing", indicator=True)
    with pytest.warns(UserWarning, match="1 of 2 values are not dates"):
        pre = fitted(lenient, ["2020-02-29", text])
    assert pre({"x": [text, "NaT", " ", None]}).dense.tolist() == [[0, 0, 1]] * 4


def test_dates_with_and_without_times_and_offsets_mix():
    assert read(["2020-02-29", "2020-03-01 08:15:00"]) == [
        datetime(2020, 2, 29),
        datetime(2020, 3, 1, 8, 15),
    ]
    assert (
        read(["2021-07-01T12:00:00+03:00", "2021-07-01T09:00:00Z"]) == [datetime(2021, 7, 1, 9)] * 2
    )
    assert read(["2021-07-01T09:00Z"], timezone="-03:30") == [datetime(2021, 7, 1, 5, 30)]


@pytest.mark.parametrize("name", ["Europe/Oslo", "Australia/Lord_Howe", "Africa/Casablanca"])
def test_zones_agree_with_zoneinfo(name):
    zone = zoneinfo.ZoneInfo(name)
    starts = [start for start, _ in zones.transitions(name)][:300]
    seconds = [s + step for s in starts for step in (-1, 0, 1799, 1800, 3600, 7199, 7200)]
    seconds += np.random.default_rng(0).integers(-6e9, 2e11, 3000).tolist()
    times = [EPOCH + timedelta(0, s) for s in seconds]
    local = [t.replace(tzinfo=UTC).astimezone(zone).replace(tzinfo=None) for t in times]
    assert read(seconds, format="epoch_s", timezone=name) == local
    assert read(times, timezone=name, source_timezone="UTC") == local
    assert read(times, timezone=name) == times
    utc = [t.replace(tzinfo=zone).astimezone(UTC).replace(tzinfo=None) for t in times]
    assert read(times, timezone="UTC", source_timezone=name) == utc


def test_serving_needs_no_zone_database(tmp_path, monkeypatch):
    fitted(raw("hour", timezone="America/New_York"), ["2021-01-01"]).save(tmp_path / "a.pdp")
    zones.transitions.cache_clear()
    monkeypatch.setattr(zoneinfo, "ZoneInfo", None)
    pre = pdp.load(tmp_path / "a.pdp").partial_fit({"x": ["2022-01-01"]})
    assert pre({"x": ["2030-01-01T12:00Z", "2030-07-01T12:00Z"]}).dense.tolist() == [[7], [8]]


def test_time_since_another_column_is_elapsed_time():
    data = {
        "x": ["2021-03-28 12:00", "2021-04-01", "2021-05-01"],
        "born": ["27/03/2021 12:00", "30/03/2021", None],
    }
    since = raw([], since="born", timezone="Europe/Oslo", indicator=True)
    pre = pdp.Preprocessor({"x": since, "z": DateFeature(column="x", parts="timestamp")}).fit(data)
    expected = [[23 / 24, 0, 0], [2, 0, 0], [(2 + 23 / 24) / 2, 0, 1]]
    np.testing.assert_allclose(pre(data)["x"], expected, rtol=1e-6)
    days = np.array(data["x"], "M8[m]").astype(float)
    np.testing.assert_allclose(pre(data)["z"][:, 0], (days - days.mean()) / days.std(), rtol=1e-6)
    with pytest.raises(DataError, match="Feature 'x', column 'born', row 0"):
        pre({"x": "2021-01-01", "born": "never"})


def test_an_empty_column_warns():
    with pytest.warns(UserWarning, match="no dates"):
        pre = fitted(DateFeature(parts=["year", "timestamp"]), [None, ""])
    assert pre({"x": "1971-01-01"}).dense.tolist() == [[1, 365]]


def test_guessing():
    assert guess_dates(["2021-01-01", "x", None]) == (("iso",), 0.5)
    assert guess_dates(["01/02/2021"]) == (("%d/%m/%Y", "%m/%d/%Y"), 1)
    assert guess_dates(["a", "17"]) == guess_dates([]) == ((), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parts": ["mnth"]}, "Did you mean 'month'"),
        ({"parts": []}, "parts must be a list"),
        ({"parts": ["year:cyclical"]}, "cannot be given as"),
        ({"parts": ["day", "day:cyclical"]}, "different"),
        ({"parts": ["day", "is_weekend"], "scale": None}, "scale has no effect"),
        ({"output": "id"}, "feature per id"),
        ({"output": "id", "parts": "year"}, "one part that repeats"),
        ({"output": "id", "parts": "day", "indicator": True}, "no effect"),
        ({"format": "dd/mm/yyyy"}, "An example"),
        ({"format": "%Y %U"}, "An example"),
        ({"format": "%F %I:%M"}, "both %I and %p"),
        ({"format": "%Y-%d-%m"}, "ISO 8601"),
        ({"timezone": "Europe/Olso"}, "Did you mean 'Europe/Oslo'"),
        ({"timezone": "../etc"}, "no time zone"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OptionError, match=message):
        fitted(DateFeature(**options), ["2021-01-01"])


@pytest.fixture(scope="module")
def lenient():
    return fitted(raw(errors="missing", indicator=True), ["2021-01-01"])


@settings(max_examples=150)
@given(
    st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1)),
    st.integers(-1439, 1439),
    st.sampled_from(" T"),
)
def test_iso_text_round_trips(lenient, time, minutes, separator):
    zoned = time.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    found = lenient({"x": [time.isoformat(separator), zoned.isoformat(separator)]}).dense
    assert found.tolist() == [[*t.timetuple()[:6], 0] for t in (time, zoned.astimezone(UTC))]


def test_a_changed_byte_never_gives_another_date(lenient):
    good = "2021-03-25 08:15:07"
    texts = [
        good[:at] + chr(c) + good[at + 1 :]
        for at in (0, 3, 6, 7, 9, 12, 15, 18)
        for c in range(1, 128)
    ]
    for text, row in zip(texts, lenient({"x": texts}).dense.tolist(), strict=True):
        if not row[-1]:
            assert row[:6] == [int(number) for number in re.findall(r"\d+", text)]


def test_it_exports_with_a_dynamic_batch():
    pre = fitted(DateFeature(timezone="+01:00"), ["2021-01-01", "2023-05-06"])
    auto = torch.export.Dim.DYNAMIC

    class Module(torch.nn.Module):
        def forward(self, data, lengths):
            return pre(data, lengths).dense

    example = pre.pack({"x": ["2021-01-01"] * 3})
    program = torch.export.export(Module(), example, dynamic_shapes=({0: auto}, {1: auto}))
    row = {"x": "2024-02-29T23:30Z"}
    assert torch.equal(program.module()(*pre.pack(row)), pre(row).dense)
