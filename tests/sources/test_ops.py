import pytest
import torch

from pdp.sources.formats.parsers import Dialect
from tests.sources.test_records import records

OPS, COMMA, DIALECT = torch.ops.pdp, ord(","), Dialect(",").tensor()


def text(data):
    return torch.tensor(list(data), dtype=torch.uint8)


def offsets(*values):
    return torch.tensor(values, dtype=torch.int32)


CSV = text(b'1,"x"\n2,\n')
CALLS = {
    "csv_cut": (CSV, DIALECT),
    "csv_head": (CSV, DIALECT, 5),
    "csv_block": (
        CSV,
        torch.tensor([1, 0]),
        DIALECT,
        2,
        2,
        text(b"a,b\n"),
        True,
        torch.tensor([0]),
        False,
    ),
    "has_number_marks": (CSV, True),
    "number_forms": (text(b"1,52"), offsets(0, 3, 4)),
    "settle_number_marks": (text(b"1,52"), offsets(0, 3, 4), COMMA, -1, 0, 0),
    "json_block": (text(b'{"a": [1]}'), text(b"a"), offsets(0, 1), False),
    "json_lines": (text(b'{"a":\n1},{}]'),),
    "tfrecord_cut": (text(records({"a": 1})),),
    "tfrecord_block": (text(records({"a": 1})), text(b"a"), offsets(0, 1), False),
}


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name):
    assert set(torch.library.opcheck(getattr(OPS, name).default, CALLS[name]).values()) == {
        "SUCCESS"
    }


@pytest.mark.parametrize(
    ("name", "at", "value"),
    [
        ("csv_cut", 0, CSV.long()),
        ("csv_cut", 1, Dialect('"').tensor()),
        ("csv_cut", 1, DIALECT[:5]),
        ("csv_head", 2, -1),
        ("csv_block", 1, torch.tensor([2])),
        ("csv_block", 1, torch.tensor([-1])),
        ("csv_block", 3, 2**40),
        ("csv_block", 4, 3),
        ("csv_block", 7, torch.tensor([2])),
        ("number_forms", 1, offsets()),
        ("number_forms", 1, offsets(0, 9)),
        ("number_forms", 1, offsets(-1, 2)),
        ("settle_number_marks", 1, offsets(0, 3, 2)),
        ("settle_number_marks", 2, 1),
        ("json_block", 2, offsets(0, 0, 0)),
    ],
)
def test_bad_arguments_are_refused(name, at, value):
    arguments = list(CALLS[name])
    arguments[at] = value
    with pytest.raises((ValueError, RuntimeError), match="pdp: "):
        getattr(OPS, name)(*arguments)
