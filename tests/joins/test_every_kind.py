"""Every feature kind gives the same through a side table, in a context and selected."""

import re

import pytest
import torch

import pdp
from tests.contract.case import ROWS, all_cases
from tests.export.helpers import assert_same_in_onnx, opened
from tests.helpers import assert_same, outputs

pytestmark = [
    pytest.mark.parametrize("case", all_cases(), ids=str),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


def as_new_rows(pre, rows):
    """The folds of training rows follow from their raw columns, which a join changes.

    So do the statistics of such a feature, which fill in for the unknown keys of the last rows.
    """
    if pre._pipeline.uses_positions:
        batch = next(iter(pdp.Loader(rows, pre, ROWS - 4, out_of_fold=False)))
    else:
        batch = pre(rows)
    batch.labels = None
    return batch


def test_through_a_side_table(case, tmp_path):
    fitted, keys = 2 * ROWS // 3, [f"k{row}" for row in range(ROWS)]
    direct = case.fitted()
    labels = {name: case.columns[name] for name in case.columns if name in direct._labels}
    table = {n: values[::-1] for n, values in case.columns.items() if n not in labels}
    join = pdp.Join(table | {"row key": keys[::-1]}, on="row key")
    data = {"row key": keys, **labels}
    pre = pdp.Preprocessor(case.features, label=case.label, joins=[join])
    pre.fit({name: values[:fitted] for name, values in data.items()})
    pre.save(tmp_path / "joined.pdp")
    rows, columns = {"row key": keys}, {name: case.columns[name] for name in table}
    assert_same(as_new_rows(pre, rows), as_new_rows(direct, columns))
    assert_same(pdp.load(tmp_path / "joined.pdp")(rows), pre(rows))
    # A call of Python is slow to convert, and a window has no ONNX form.
    if not pre._pipeline.unlabelled.program._calls:
        assert_same_in_onnx(opened(pre, tmp_path), pre, {"row key": [*keys, "other", None]})


def test_in_a_context(case):
    pre = case.fitted()
    if pre._pipeline.reads_other_rows:
        pytest.skip("The rows of a series differ in their times.")
    names, rows = [name for name in case.columns if name not in pre._labels], case.rows()
    for shared, row in ((names[::2], rows[0]), (names[1::2], rows[3]), (names, rows[-1])):
        context = {name: row[name] for name in shared}
        candidates = [{"n": 0} | {n: own[n] for n in names if n not in shared} for own in rows]
        try:
            expected = pre([context | own for own in candidates])
        except pdp.DataError as error:  # A list no longer has as many items as weights.
            with pytest.raises(pdp.DataError, match=re.escape(str(error))):
                pre(candidates, context=context)
        else:
            assert_same(pre(candidates, context=context), expected)


def test_selected(case, tmp_path):
    pre, rows = case.fitted(), case.part(0, 2 * ROWS // 3)
    whole, name = outputs(pre(rows)), list(pre.features)[-1]
    pre.select([name]).save(tmp_path / "part.pdp")
    found = outputs(pdp.load(tmp_path / "part.pdp")(rows))
    if isinstance(found[name], list):
        whole[name] = whole[name][: len(found[name])]  # Another list may have brought weights.
    torch.testing.assert_close(found, {name: whole[name]}, rtol=0, atol=0)
