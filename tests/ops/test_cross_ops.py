"""The registrations of the operators for crosses and folds, and what they refuse."""

import pytest
import torch

from pdp.ops.cross import BIN, RESPELLED_TEXT, TEXT, FoldPlan, assign_folds, join_keys
from pdp.packing.inputs import Form
from pdp.packing.packer import pack_values

CELLS = pack_values(["1.0", None], Form.TEXT, "x")
BINS, POSITIONS = torch.tensor([[4], [1]]), torch.tensor([0, -1])


def test_join_keys():
    arguments = (*CELLS, BINS, torch.tensor([[RESPELLED_TEXT, 0], [BIN, 0], [TEXT, 0]]), [2, 1])
    data, lengths = join_keys(*arguments)
    assert (bytes(data), lengths.tolist()) == (b"1\x1f1\x1e\x1f\x1e1.0", [[3, 3], [3, -1]])
    torch.library.opcheck(torch.ops.pdp.join_keys.default, arguments)


def test_assign_folds():
    given = torch.tensor([[2.0, 9.0]], dtype=torch.float64)
    arguments = (POSITIONS, given, torch.tensor([FoldPlan(3, given=0), FoldPlan()]))
    assert assign_folds(*arguments).tolist() == [[2, 0], [3, 0]]
    torch.library.opcheck(torch.ops.pdp.assign_folds.default, arguments)


@pytest.mark.parametrize(
    ("bins", "part", "size"),
    [
        (BINS, [TEXT, 1], 1),
        (BINS, [BIN, -1], 1),
        (None, [BIN, 0], 1),
        (BINS[:1], [BIN, 0], 1),
        (BINS, [TEXT, 0], 2),
    ],
)
def test_bad_parts_are_refused(bins, part, size):
    with pytest.raises(ValueError, match="pdp: "):
        join_keys(*CELLS, bins, torch.tensor([part]), [size])


@pytest.mark.parametrize("plan", [FoldPlan(-1), FoldPlan(2, given=0)])
def test_bad_folds_are_refused(plan):
    with pytest.raises(ValueError, match="pdp: "):
        assign_folds(POSITIONS, None, torch.tensor([plan]))
