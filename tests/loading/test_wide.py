"""Wide outputs, for which the loader buffers raw rows and preprocesses batch by batch."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import pdp
from pdp import Loader, PdpError
from pdp.sources.memory import frames
from tests.contract.case import ROWS, all_cases
from tests.loading.helpers import assert_same, table, write

pytestmark = pytest.mark.usefixtures("small_windows")


def sizes_preprocessed(data, features, **options):
    """The number of rows in each call of the preprocessor, up to the first batch."""
    sizes = []

    def note(batch):
        sizes.append(len(batch))
        return batch

    pre = pdp.Preprocessor(features, label="y").fit(data)
    assert len(next(iter(Loader(data, pre, 64, postprocessors=[note], **options)))) == 64
    return sizes


@pytest.mark.parametrize(
    "feature",
    [
        pdp.CategoricalFeature(output="one_hot"),
        pdp.ListFeature(separator=" ", output="multi_hot"),
        pdp.TextFeature(output="padded", max_length=3000),
    ],
)
def test_wide_outputs_are_never_made_for_a_whole_split(feature):
    data = pa.table({"x": [f"w{n}" for n in range(6000)], "y": np.zeros(6000)})
    assert max(sizes_preprocessed(data, {"x": feature}, shuffle=True)) < 1000


def test_outputs_that_are_no_larger_than_their_input_are_made_for_a_whole_split():
    vectors = pa.FixedSizeListArray.from_arrays(np.zeros(9000 * 2000, np.float32), 2000)
    data = pa.table({"x": vectors, "y": np.zeros(9000)})
    assert sizes_preprocessed(data, {"x": pdp.VectorFeature()}) == [9000]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True, "shuffle_buffer": 10_000, "cache": True},
        {"shuffle": True, "filter": pc.field("x") > 0, "rank": 1, "world_size": 3},
        {"shuffle": True, "weights": [1, 2], "drop_last": True},
    ],
)
def test_the_batches_and_states_are_the_same(tmp_path, pre, request, options):
    source = write(tmp_path, 200, *[9] * 30)
    # The second source has other Arrow types, so its raw rows cannot be joined to the first's.
    other = table(90, 5000)
    other = other.set_column(2, "city", other["city"].dictionary_encode())
    source = [source, other] if "weights" in options else source
    whole = Loader(source, pre, 32, **options)
    expected = [next(batches := iter(whole))]
    state = whole.state_dict()
    expected += batches
    request.getfixturevalue("raw_buffer")
    assert_same(loader := Loader(source, pre, 32, **options), expected)
    loader.load_state_dict(state)
    assert_same(loader, expected[1:])


def test_every_kind_of_feature(monkeypatch, request):
    def epochs():
        options = {"shuffle": True, "filter": pc.field("number") >= 13}
        return [list(Loader(columns, pre, 16, **options)) for pre, columns in cases]

    monkeypatch.setattr(frames, "_SPLIT_ROWS", 11)
    cases = [(case.fitted(), case.columns | {"number": list(range(ROWS))}) for case in all_cases()]
    expected = epochs()
    request.getfixturevalue("raw_buffer")
    for got, wanted in zip(epochs(), expected, strict=True):
        assert_same(got, wanted)


@pytest.mark.filterwarnings("ignore:.*end with an empty one")
def test_a_rank_without_rows_gets_an_empty_batch(pre, raw_buffer):
    assert_same(Loader(table(1), pre, 1, rank=1, world_size=2), [pre(table(0))])


def test_a_bad_cell_is_named_by_file_and_row(tmp_path, raw_buffer):
    for part in range(30):
        cells = ["oops" if (part, row) == (17, 6) else "1.5" for row in range(9)]
        pq.write_table(pa.table({"x": cells, "n": range(9)}), tmp_path / f"{part}.parquet")
    pre = pdp.Preprocessor({"x": pdp.NumericalFeature()}).fit({"x": [1.0, 2.0]})
    with pytest.raises(PdpError, match=r"row 7 of .*17\.parquet"):
        list(Loader(tmp_path, pre, 10, shuffle=True, shuffle_buffer=999, filter=pc.field("n") > 2))
