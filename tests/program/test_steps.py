"""Each step of a program against NumPy, SciPy or plain Python."""

import calendar
import datetime as dt
import math
import operator
import runpy
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import pdp
from pdp.analyzers.vocabulary import Rule, Vocabulary
from pdp.backends.cpu import Program, evaluate
from pdp.program import nodes, steps
from pdp.program.layout import Column, Form
from pdp.sources.dataset import Chunk

RNG = np.random.default_rng(0)
# There are more than fill a tile, and their count is no multiple of a vector's width.
NUMBERS = np.r_[RNG.normal(0, 3, 700), RNG.lognormal(0, 9, 300), 0, -0.0, 1, 5e-324, np.nan]
KEYS = ("a", "a key longer than a slot", "7")
TABLE = Vocabulary.unfitted(Rule(given=KEYS)).table
X, EXACT, TEXT, TEXTS, LIST = (
    steps.read(form, Column("x", "x")) for form in Form if form != Form.POSITION
)
IDS = steps.lookup(TEXTS, TABLE)
key_lists = st.lists(st.lists(st.sampled_from([*KEYS, "new", None]), max_size=9), max_size=9)


def run(results, positions=None, **columns):
    return Program(results)(Chunk(pa.table(columns)), positions)


def values(node, dtype=torch.int64, **columns):
    shape = () if node.width is None else None
    return run([nodes.rows([node], dtype, shape)], **columns)[0].tolist()


def lists(node, part, **columns):
    items, counts = run(nodes.lists([node], part, "counts"), **columns)
    return [own.tolist() for own in items.split(counts.tolist())][: len(counts)]


def cells(data, lengths):
    sizes = lengths.flatten().tolist()
    parts = data.split([max(size, 0) for size in sizes])
    return [None if size < 0 else bytes(parts[at].tolist()) for at, size in enumerate(sizes)]


def texts(node, **columns):
    return cells(*run(nodes.packed(Form.TEXT, [node]), **columns))


def text_lists(node, **columns):
    counts, *text = run(nodes.packed(Form.TEXT_LIST, [node]), **columns)
    items = iter(cells(*text))
    return [[next(items).decode() for _ in range(count)] for count in counts[0].tolist()]


def id_of(key):
    return 1 if key is None else 3 + KEYS.index(key) if key in KEYS else 2


def typed(rows):
    return pa.array(rows, pa.list_(pa.string()))


UNARY = {
    **{name: getattr(np, name) for name in ("abs", "arcsinh", "cbrt", "cos", "exp", "expm1")},
    **{name: getattr(np, name) for name in ("log", "sin", "sqrt", "float32")},
    "signed_log1p": lambda x: np.sign(x) * np.log1p(np.abs(x)),
    "normal_quantile": lambda x: special.ndtri(x.clip(1e-7, 1 - 1e-7)),
}


@pytest.mark.parametrize("name", UNARY)
@np.errstate(all="ignore")
def test_functions_of_one_number(name):
    found, expected = evaluate(lambda x: steps.unary(name, x), NUMBERS), UNARY[name](NUMBERS)
    present = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(found), present)
    np.testing.assert_allclose(found[present], expected[present], rtol=1e-8, atol=1e-300)


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.truediv])
@np.errstate(all="ignore")
def test_arithmetic_rounds_as_numpy_does(function):
    for expression in (
        lambda x: function(x, 0.1),
        lambda x: function(0.1, x),
        lambda x: function(x, -x * 0.3 + 1),
    ):
        np.testing.assert_array_equal(evaluate(expression, NUMBERS), expression(NUMBERS))


def test_a_remainder_has_the_sign_of_the_dividend():
    np.testing.assert_array_equal(evaluate(lambda x: x % 2.5, NUMBERS), np.fmod(NUMBERS, 2.5))


def test_missing_numbers_and_bounds():
    x = [1.5, None, math.inf, -math.inf, -9.0]
    assert values(steps.fill_missing(X, 7), torch.float64, x=x) == [1.5, 7, 7, 7, -9]
    assert values(steps.is_missing(X), torch.bool, x=x) == [False, True, True, True, False]
    assert values(steps.is_missing(TEXT), torch.bool, x=["a", None]) == [False, True]
    found = evaluate(lambda x: steps.clip(x, -1, 2), NUMBERS)
    np.testing.assert_array_equal(found, NUMBERS.clip(-1, 2))


def test_a_failed_check_names_the_row_and_the_number():
    assert values(steps.check(X, "", 0, 1), torch.float64, x=[0.0, 1.0]) == [0, 1]
    with pytest.raises(pdp.DataError, match=r"Column 'x', row 600: 1\.5 is 100% wrong"):
        values(steps.check(X, "{} is 100% wrong", 0, 1), torch.float64, x=[None] * 600 + [1.5])
    with pytest.raises(pdp.DataError, match="row 2: the value is missing"):
        lists(steps.check(LIST, "{} is missing", required=True), "weights", x=[[1, 2], [], [None]])


def test_integers_stay_exact():
    x = [2**63 - 1, 2**53 + 1, -(2**63)]
    assert values(steps.to_integer(EXACT, -7), x=[*x, None]) == [*x, -7]
    with pytest.raises(pdp.DataError, match=r"row 1: 0\.5 is not exactly"):
        values(steps.to_integer(EXACT, 0), x=[1.0, 0.5])


@pytest.mark.parametrize("count", [0, 1, 2, 7, 100])
def test_bins(count):
    edges = np.sort(NUMBERS[:count])
    expected = np.where(np.isnan(NUMBERS), 1, 3 + np.searchsorted(edges, NUMBERS, "right"))
    assert values(steps.bucketize(X, edges), x=NUMBERS) == expected.tolist()


def test_shares_between_quantiles():
    knots = np.sort(NUMBERS[:33])
    found = evaluate(lambda x: steps.interpolate(x, knots), NUMBERS[:-1])
    np.testing.assert_allclose(found, np.interp(NUMBERS[:-1], knots, np.linspace(0, 1, 33)))
    tied = np.array([0.0, 1, 1, 1, 2])
    assert evaluate(lambda x: steps.interpolate(x, tied), np.ones(1)) == 0.5


@given(st.lists(st.text(min_size=1), min_size=1, unique=True), st.lists(st.text(min_size=1)))
def test_a_lookup_is_a_dict(keys, others):
    table = Vocabulary.unfitted(Rule(given=tuple(keys))).table
    ids = {key: id_ for id_, key in enumerate(keys, 3)} | {None: 1}
    x = [*others, None, *keys]
    assert values(steps.lookup(TEXT, table), x=x) == [ids.get(key, 2) for key in x]


def test_a_full_table_ends_its_probing():
    full = TABLE._replace(slots=np.full_like(TABLE.slots, -1))
    assert values(steps.lookup(TEXT, full), x=[*KEYS, None, "new"]) == [2, 2, 2, 1, 2]


def test_a_matching_hash_is_not_enough():
    key_data = TABLE.key_data.copy()
    key_data[5] += 1
    assert values(steps.lookup(TEXT, TABLE._replace(key_data=key_data)), x=KEYS) == [3, 2, 5]


def test_spelling():
    x = ["2.50", "True", "3.0", "other", None]
    assert texts(steps.respell(TEXT), x=x) == [b"2.5", b"true", b"3", b"other", None]
    bins = steps.spell_bin(steps.bucketize(X, np.arange(20.0)))
    assert texts(bins, x=[-1, 11.5, None]) == [b"0", b"12", None]


@given(st.lists(st.tuples(*[st.none() | st.text("a\x1d\x1e\x1f", min_size=1)] * 2), min_size=1))
def test_a_joint_key_can_be_taken_apart(pairs):
    x, y = (pa.array(column, pa.string()) for column in zip(*pairs, strict=True))
    keys = texts(steps.join_keys([TEXT, steps.read(Form.TEXT, Column("y", "y"))]), x=x, y=y)
    assert list(map(steps.split_key, keys)) == [[p and p.encode() for p in pair] for pair in pairs]


@pytest.mark.parametrize("width", [1, 2, 3, 40])
def test_gathering_is_indexing(width):
    ids, x = steps.lookup(TEXT, TABLE), [*KEYS, None, "new"] * 120
    rows = np.array(list(map(id_of, x)))
    table, integers = RNG.random((6, 6, width), np.float32), RNG.integers(0, 2**62, 6)
    assert values(steps.gather(integers, ids), x=x) == integers[rows].tolist()
    assert values(steps.gather(table[0], ids), torch.float32, x=x) == table[0, rows].tolist()
    assert values(steps.gather(table, ids, ids), torch.float32, x=x) == table[rows, rows].tolist()
    with pytest.raises(ValueError, match="an id is out of range"):
        values(steps.gather(integers[:5], ids), x=x)


def test_folds():
    position, positions = steps.read(Form.POSITION), torch.arange(-1, 900)
    other, *folds = values(steps.fold(position, 3, 0), positions=positions, x=[0] * 901)
    runs = np.reshape(folds, (-1, 3))
    assert other == 3 and (np.sort(runs) == [0, 1, 2]).all()
    assert all(70 < count < 130 for count in np.bincount(runs[:, 0]))
    by_column = steps.fold(position, 3, 0, X)
    assert values(by_column, positions=positions[:3], x=[9, 2, 0]) == [3, 2, 0]
    with pytest.raises(pdp.DataError, match=r"row 1: .* from 0 to 2, but is 3"):
        values(by_column, positions=positions[:2], x=[0, 3])


@pytest.mark.parametrize("analyzer", ["word", "char", "char_wb"])
@given(st.lists(st.text("abÉ ", max_size=20), min_size=1), st.integers(-5, 5))
def test_ngrams_and_their_limit(analyzer, x, limit):
    def ngrams(text):
        words = text.lower().split()
        units = {"word": [words], "char": [" ".join(words)], "char_wb": [f" {w} " for w in words]}
        join = (" " if analyzer == "word" else "").join
        found = [
            join(own[at : at + size])
            for own in units[analyzer]
            for size in (2, 3)
            for at in range(len(own) - size + 1)
        ]
        return found[:limit] if limit > 0 else found[limit:]

    options = {"lowercase": True, "punctuation": "split", "min_word_length": 1}
    tokens = steps.tokenize(
        TEXT, analyzer=analyzer, shortest_ngram=2, longest_ngram=3, limit=limit, **options
    )
    assert text_lists(tokens, x=x) == list(map(ngrams, x))


@pytest.mark.skipif(unicodedata.unidata_version != "14.0.0", reason="another version of Unicode")
def test_the_unicode_tables_are_what_their_script_writes():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/unicode_tables.py"))
    assert script["source"]() == script["TARGET"].read_text()


@given(st.lists(st.lists(st.sampled_from(KEYS)), min_size=1))
def test_distinct_texts(x):
    found = text_lists(steps.distinct(TEXTS), x=typed(x))
    assert list(map(sorted, found)) == [sorted(set(items)) for items in x]


# The index of each part's value, from 0.
TIME_PARTS = {
    "month": lambda t: t.month - 1,
    "day": lambda t: t.day - 1,
    "weekday": lambda t: t.weekday(),
    "hour": lambda t: t.hour,
    "minute": lambda t: t.minute,
    "second": lambda t: t.second,
    "day_of_year": lambda t: t.timetuple().tm_yday - 1,
    "week_of_year": lambda t: t.isocalendar().week - 1,
    "quarter": lambda t: (t.month - 1) // 3,
    "is_weekend": lambda t: t.weekday() >= 5,
    "is_month_end": lambda t: t.day == calendar.monthrange(t.year, t.month)[1],
}


def test_parts_of_a_time():
    start = dt.datetime(1970, 1, 1)
    times = [start + dt.timedelta(seconds=int(s)) for s in RNG.integers(-(10**10), 10**11, 600)]
    x = [f"{time:%d/%m/%Y %H:%M:%S}" for time in times]
    parsed = steps.parse_time(TEXT, steps.TimeRules("%d/%m/%Y %H:%M:%S\0", lenient=True))
    for part, index in TIME_PARTS.items():
        expected = [*(1 + index(time) for time in times), 0, 0]
        assert values(steps.time_part(part, parsed), x=[*x, None, "soon"]) == expected, part
    days = values(steps.time_part("timestamp", parsed), torch.float64, x=x)
    np.testing.assert_allclose(days, [(time - start) / dt.timedelta(1) for time in times])


@given(key_lists, st.integers(-4, 4))
def test_lists_are_trimmed_padded_and_marked(rows, limit):
    ids, x = [list(map(id_of, row)) for row in rows], typed(rows)
    kept = [own[:limit] if limit > 0 else own[limit:] for own in ids]
    assert lists(steps.trim(IDS, limit), "integers", x=x) == kept
    assert values(steps.pad(IDS, 4), x=x) == [[*own, 0, 0, 0, 0][:4] for own in ids]
    marked = [[float(id_ in own) for id_ in range(1, 6)] for own in ids]
    assert values(steps.multi_hot(IDS, 6), torch.float32, x=x) == marked


@pytest.mark.parametrize("norm", [None, "l1", "l2"])
@given(key_lists, st.sampled_from(["one", "count", "log_count"]))
def test_bags_of_ids(norm, rows, frequency):
    factors = np.array([9, 0.5, 0, 2, 1, 3])
    weigh = {"one": lambda n: 1, "count": lambda n: n, "log_count": lambda n: 1 + math.log(n)}
    bag, x = steps.count_distinct(IDS, frequency, factors, norm), typed(rows)
    found = zip(rows, lists(bag, "integers", x=x), lists(bag, "weights", x=x), strict=True)
    for row, ids, weights in found:
        counts = Counter(id_ for id_ in map(id_of, row) if factors[id_])
        expected = np.array([weigh[frequency](counts[id_]) * factors[id_] for id_ in ids])
        assert ids == sorted(counts)
        divisor = np.linalg.norm(expected, int(norm[1])) if norm and ids else 1
        np.testing.assert_allclose(weights, expected / divisor, rtol=1e-6)


def test_weights_add_up_and_must_match_their_items():
    weighed = steps.weigh(IDS, steps.read(Form.NUMBER_LIST, Column("w", "w")))
    x = [["a", "7", "a"], []]
    found = values(steps.multi_hot(weighed, 6, 3), torch.float32, x=x, w=[[1, 2, 0.5], []])
    assert found == [[1.5, 0, 2], [0, 0, 0]]
    with pytest.raises(pdp.DataError, match="row 1: the list has 0 items but 1 weights"):
        lists(weighed, "weights", x=x, w=[[1, 2, 3], [1]])


def test_vectors_have_one_size():
    assert values(steps.to_vector(LIST, 2), torch.float32, x=[[1, 2], []]) == [[1, 2], [0, 0]]
    with pytest.raises(pdp.DataError, match="row 1: the vector has 1 values, not 2"):
        values(steps.to_vector(LIST, 2), torch.float32, x=[[1, 2], [3]])


def test_many_columns_land_side_by_side():
    columns = [X + at for at in range(19)]
    columns.insert(10, steps.multi_hot(steps.bucketize(X, np.zeros(0)), 4))
    x = np.arange(1100.0)
    expected = np.insert(x[:, None] + np.arange(19), [10] * 3, [0, 0, 1], 1)
    np.testing.assert_array_equal(run([nodes.rows(columns, torch.float32)], x=x)[0], expected)
