"""The rules that hold for every feature kind."""

import copy
import csv
import json
import pickle

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import pdp
from pdp.features.kinds import built_in_kinds
from pdp.preprocessor import pipeline_of
from tests.contract.case import ROWS, all_cases
from tests.helpers import assert_same, tensors_of

CASES = all_cases()
FITTED_ROWS = 2 * ROWS // 3


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def pre(case):
    return case.fitted()


@pytest.fixture(scope="module")
def whole(case, pre):
    return pre(case.columns)


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        # The row numbers keep a row of missing values from reading as a blank line.
        writer = csv.writer(file)
        writer.writerow(["row number", *rows[0]])
        for number, row in enumerate(rows):
            cells = (json.dumps(v) if isinstance(v, list) else v for v in row.values())
            writer.writerow([number, *cells])
    return path


def test_every_kind_has_a_case():
    covered = {spec.kind for case in CASES for spec in case.unfitted().features.values()}
    assert set(built_in_kinds()) <= covered


def test_the_batch_matches_the_schema(case, pre, whole):
    assert [output.name for output in pre.schema] == list(case.features)
    assert (whole.dense.dtype, whole.ids.dtype) == (torch.float32, torch.int64)
    assert whole.dense.shape == (ROWS, len(pre.schema.dense_columns))
    assert whole.ids.shape == (ROWS, len(pre.schema.id_columns))
    assert tuple(whole.jagged.keys()) == pre.schema.jagged_keys
    assert len(set(pre.schema.dense_columns)) == len(pre.schema.dense_columns)
    for output in pre.schema:
        value = whole[output.name]
        if output.kind == "dense":
            assert value.shape == (ROWS, output.width) == (ROWS, len(output.columns))
        if output.cardinality is not None:
            ids = value.values() if output.kind == "jagged" else value
            assert ids.min() >= 0
            assert ids.max() < output.cardinality


def test_no_output_is_nan_or_infinite(whole):
    assert all(tensor.isfinite().all() for tensor in tensors_of(whole))


def test_a_row_is_the_same_alone_and_in_any_batch(case, pre, whole):
    # A time series reads earlier rows, which a stream remembers.
    for size in (1, 7):
        call = pre.stream() if pipeline_of(pre).reads_other_rows else pre
        if size == 1:
            parts = [call(row) for row in case.rows()]
        else:
            parts = [call(case.part(start, start + size)) for start in range(0, ROWS, size)]
        assert_same(pdp.Batch.cat_rows(parts), whole)


def test_a_large_table_gives_the_same_rows(case, pre, whole):
    if pipeline_of(pre).reads_other_rows:
        pytest.skip("repeating rows changes their history")
    copies = 200
    table = pa.concat_tables([pa.table(case.columns)] * copies).combine_chunks()
    assert_same(pre(table), pdp.Batch.cat_rows([whole] * copies))


def test_no_rows_give_an_empty_batch(case, pre, whole):
    assert_same(pre(pa.table(case.part(0, 0))), whole.slice_rows(0, 0))


def test_every_container_gives_the_same(case, pre, whole, tmp_path):
    table = pa.table(case.columns)
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=17)
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, case.rows())))
    containers = [
        table,
        pa.concat_tables([table.slice(0, 9), table.slice(9, 0), table.slice(9)]),
        table.to_pandas(types_mapper=pd.ArrowDtype),
        pd.DataFrame(case.columns, dtype=object),
        pl.from_arrow(table),
        case.rows(),
        tmp_path / "a.parquet",
        tmp_path / "a.jsonl",
    ]
    if case.csv:
        containers.append(write_csv(tmp_path / "a.csv", case.rows()))
    for container in containers:
        assert_same(pre(container), whole)


def test_packed_tensors_give_the_same(case, pre, whole):
    packed = pre.pack(case.columns)
    assert {type(tensor) for tensor in packed} == {torch.Tensor}
    unlabelled = pdp.Batch(whole.schema, whole.dense, whole.ids, whole.jagged, whole.extras)
    assert_same(pre(*packed), unlabelled)
    for row in case.rows()[:8]:
        torch.testing.assert_close(pre.pack(row), pre.pack([row]), rtol=0, atol=0, equal_nan=True)


def test_the_fit_does_not_depend_on_chunks_or_formats(case, whole, tmp_path):
    table, rows = pa.table(case.part(0, FITTED_ROWS)), case.rows()[:FITTED_ROWS]
    for start in range(0, FITTED_ROWS, 9):
        pq.write_table(table.slice(start, 9), tmp_path / f"{start:02}.parquet")
    sources = [str(tmp_path / "*.parquet"), *[write_csv(tmp_path / "a.csv", rows)] * case.csv]
    for source in sources:
        assert_same(case.unfitted().fit(source)(case.columns), whole, tolerance=1e-6)


def test_saving_keeps_outputs_and_later_fits(case, pre, whole, tmp_path):
    pre.save(tmp_path / "model.pdp")
    loaded = pdp.load(tmp_path / "model.pdp")
    assert (loaded.schema, loaded.features) == (pre.schema, pre.features)
    assert_same(loaded(case.columns), whole)
    rest = case.part(FITTED_ROWS, ROWS)
    continued = copy.deepcopy(pre).partial_fit(rest)
    assert_same(loaded.partial_fit(rest)(case.columns), continued(case.columns))


def test_the_state_dict_loads_into_an_unfitted_twin(case, pre, whole, tmp_path):
    torch.save(torch.nn.Sequential(pre).state_dict(), tmp_path / "state.pt")
    twin = torch.nn.Sequential(case.unfitted())
    twin.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True), strict=True)
    assert_same(twin.half()(case.columns), whole)


def test_damaged_state_is_refused(case, pre):
    state = pre.state_dict()
    for name, tensor in state.items():
        for damaged in (None, tensor.to(torch.int16), tensor[None]):
            changed = {**state, name: damaged}
            with pytest.raises((pdp.PdpError, RuntimeError), match=r"state_dict"):
                copy.deepcopy(pre).load_state_dict(
                    {k: v for k, v in changed.items() if v is not None}
                )


def test_a_pickled_copy_gives_the_same(case, pre, whole):
    assert_same(pickle.loads(pickle.dumps(pre))(case.columns), whole)


def test_partial_fit_keeps_ids_and_spares_earlier_copies(case, pre, whole):
    grown = copy.copy(pre).partial_fit(case.part(FITTED_ROWS, ROWS))
    assert_same(pre(case.columns), whole)
    later = grown(case.columns)
    for output in pre.schema.of_kind("id"):
        known = whole[output.name] >= 2 + output.oov_buckets
        assert torch.equal(later[output.name][known], whole[output.name][known])


def test_inputs_are_untouched_and_outputs_are_the_callers(case, pre, whole):
    table = pa.table(case.columns)
    packed = pre.pack(table)
    kept = copy.deepcopy(packed)
    for tensor in tensors_of(pre(table)) + tensors_of(pre(*packed)):
        if tensor.dtype != torch.int32:
            tensor.zero_()
    assert table.equals(pa.table(case.columns))
    torch.testing.assert_close(packed, kept, rtol=0, atol=0, equal_nan=True)
    assert_same(pre(table), whole)


def test_an_absent_column_is_named(case, pre):
    name = pipeline_of(pre).packer.required[0]
    rest = {"other": [0] * ROWS} | {k: v for k, v in case.columns.items() if k != name}
    for call in (pre, case.unfitted().fit):
        with pytest.raises(pdp.PdpError, match=f"'{name}' is missing"):
            call(rest)


def test_statistics_are_plain_values(case, pre):
    for name in case.features:
        assert json.loads(json.dumps(pre.statistics(name))).keys() == pre.statistics(name).keys()
