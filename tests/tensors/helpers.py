"""Jagged data as plain lists, and the tensors that should equal them."""

import torch
from hypothesis import strategies as st

from pdp import Batch, JaggedTensor, KeyedJaggedTensor
from pdp.schema import Output, Schema

ROW = st.lists(st.integers(-(2**40), 2**40), max_size=5)
ROWS = st.lists(ROW, max_size=7)


@st.composite
def keyed_rows(draw, least_keys=1, keys=None, varying=False):
    count = draw(st.integers(least_keys, 4)) if keys is None else keys
    rows = draw(st.integers(0, 5))
    lists = st.lists(ROW, max_size=4) if varying else st.lists(ROW, min_size=rows, max_size=rows)
    return {f"k{at}": draw(lists) for at in range(count)}


def indices_into(count, negative=True):
    if count == 0:
        return st.just([])
    return st.lists(st.integers(-count if negative else 0, count - 1), max_size=8)


def weight_of(value):
    """Each value has its own weight, so a weight that strays from its value shows."""
    return (value % 13 + 1) / 4


def tensors_of(rows, weighted=False, device="cpu"):
    flat = [value for row in rows for value in row]
    weights = torch.tensor([weight_of(v) for v in flat], device=device) if weighted else None
    return {
        "values": torch.tensor(flat, dtype=torch.int64, device=device),
        "lengths": torch.tensor([len(row) for row in rows], dtype=torch.int32, device=device),
        "weights": weights,
    }


def jagged(rows, weighted=False, device="cpu"):
    return JaggedTensor(**tensors_of(rows, weighted, device))


def keyed_jagged(data, weighted=False, device="cpu", cls=KeyedJaggedTensor, **options):
    rows = [row for lists in data.values() for row in lists]
    return cls(list(data), **tensors_of(rows, weighted, device), **options)


def assert_holds(tensor, rows, weighted=False):
    """Either jagged class holds exactly these rows, with their own weights."""
    flat = [value for row in rows for value in row]
    assert tensor.values().dtype == torch.int64
    assert tensor.lengths().dtype == torch.int32
    assert tensor.values().tolist() == flat
    assert tensor.lengths().tolist() == [len(row) for row in rows]
    assert tensor.offsets().tolist() == [sum(map(len, rows[:n])) for n in range(len(rows) + 1)]
    if weighted:
        assert tensor.weights().tolist() == [weight_of(value) for value in flat]
    else:
        assert tensor.weights_or_none() is None


def padded(rows, length, fill):
    return [(row + [fill] * length)[:length] for row in rows]


SCHEMA = Schema(
    [
        Output(name="price", kind="dense", columns=("price",), knots=((0.0, 1.5),)),
        Output(name="item", kind="id", cardinality=50, table="items"),
        Output(name="history", kind="jagged", width=0, cardinality=50, table="items"),
        Output(name="when", kind="dense", width=2, columns=("sin", "cos")),
        Output(name="tags", kind="jagged", width=0, cardinality=60, table="tags", weighted=True),
        Output(name="city", kind="id", cardinality=7, table="city"),
        Output(name="spend", kind="sequence", width=0),
        Output(name="order", kind="tensor", passthrough=True),
        Output(name="stamp", kind="tensor", passthrough=True),
    ],
    [Output(name="bought", kind="tensor")],
)


def batch_of(rows, labels="one"):
    """A batch in which everything about a row follows from its number."""
    rows = list(rows)
    number = torch.tensor(rows, dtype=torch.int64)
    lists = {
        "history": [[(r + i) % 50 for i in range(r % 4)] for r in rows],
        "tags": [[(7 * r + i) % 60 for i in range((r + 1) % 3)] for r in rows],
    }
    spend = jagged([[r] * (r % 3) for r in rows])
    return Batch(
        SCHEMA,
        number[:, None] + torch.tensor([0.25, 0.5, 0.75]),
        torch.stack([number % 50, number % 7], 1),
        keyed_jagged(lists, weighted=True),
        {
            "spend": spend.with_values(spend.values() / 2),
            "order": number + 2**60,
            "stamp": number.double() + 1.7e9,
        },
        {"one": (number % 2).float(), "none": None, "two": {"a": number, "b": number / 2}}[labels],
    )


def assert_same(actual, expected):
    """Two pytrees agree in structure, dtypes and values."""
    leaves, structure = torch.utils._pytree.tree_flatten(actual)
    expected_leaves, expected_structure = torch.utils._pytree.tree_flatten(expected)
    assert structure == expected_structure
    torch.testing.assert_close(leaves, expected_leaves, rtol=0, atol=0)


class Producer:
    """Offers the protocol and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()
