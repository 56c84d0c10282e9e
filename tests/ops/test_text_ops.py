"""The text operators' registrations, and what they refuse."""

import runpy
import unicodedata
from pathlib import Path

import pytest
import torch

from pdp.features.vocabulary import Rule, Vocabularies
from pdp.ops.text import BagPlan, TextPlan, bag_of_ids, settings_tensor, text_ids
from pdp.packing.inputs import Form
from pdp.packing.packer import pack_values

TEXT = pack_values(["a b A", None, "é c"], Form.TEXT, "x")
TABLES = Vocabularies([Rule(given=("a", "b"))]).tables([0])
COUNTS, IDS = torch.tensor([[3, 0, 1]], dtype=torch.int32), torch.tensor([3, 1, 3, 2])
FACTORS = torch.tensor([0, 1, 0, 2], dtype=torch.float64)


@pytest.mark.parametrize("name", ["text_ids", "count_tokens"])
def test_opcheck_of_tokenising(name):
    arguments = (*TEXT, settings_tensor([TextPlan(longest_ngram=2)]), *TABLES)
    torch.library.opcheck(getattr(torch.ops.pdp, name).default, arguments)


def test_bags():
    arguments = (COUNTS, IDS, settings_tensor([BagPlan(1, 0, 0)]), FACTORS)
    assert [t.tolist() for t in bag_of_ids(*arguments)] == [[1, 3], [[2, 0, 0]], [1, 4]]
    torch.library.opcheck(torch.ops.pdp.bag_of_ids.default, arguments)


@pytest.mark.parametrize(
    "plans",
    [
        [TextPlan(table=1)],
        [TextPlan(table=-1)],
        [TextPlan(stop_table=1)],
        [TextPlan(punctuation=4)],
        [TextPlan(shortest_ngram=0)],
        [TextPlan(longest_ngram=2**40)],
        [TextPlan()] * 2,
        [BagPlan()],
    ],
)
def test_bad_settings_are_refused(plans):
    with pytest.raises(ValueError, match="pdp: "):
        text_ids(*TEXT, settings_tensor(plans), TABLES)


@pytest.mark.parametrize(
    ("ids", "first"), [(IDS + 1, 0), (-IDS, 0), (IDS, 2**63 - 1), (IDS[1:], 0)]
)
def test_bad_bags_are_refused(ids, first):
    with pytest.raises(ValueError, match="pdp: "):
        bag_of_ids(COUNTS, ids, settings_tensor([BagPlan(1, first, 0)]), FACTORS)


@pytest.mark.skipif(unicodedata.unidata_version != "14.0.0", reason="another version of Unicode")
def test_the_unicode_tables_are_what_their_script_writes():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/unicode_tables.py"))
    assert script["source"]() == script["TARGET"].read_text()
