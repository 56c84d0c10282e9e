import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pdp import KeyedTensor, PdpError
from tests.tensors.helpers import assert_same, indices_into


@st.composite
def cases(draw, least=0):
    """The columns of some keys, how the keys are spread over tensors, and groups of them."""
    rows = draw(st.integers(least, 4))
    counts = draw(st.lists(st.integers(1, 3), min_size=1, max_size=3))
    owners = [[f"k{at}{n}" for n in range(count)] for at, count in enumerate(counts)]
    keys = [key for own in owners for key in own]
    columns = {key: torch.rand(rows, draw(st.integers(least, 3))) for key in keys}
    group = st.lists(st.sampled_from(keys), min_size=least, max_size=5)
    return columns, owners, draw(st.lists(group, min_size=least, max_size=3))


def build(columns, keys, cls=KeyedTensor):
    return cls.from_tensor_list(keys, [columns[key] for key in keys])


@given(cases())
def test_regroup_against_lists(device, case):
    columns, owners, groups = case
    tensors, rows = [build(columns, keys).to(device) for keys in owners], len(columns["k00"])
    names = [str(at) for at in range(len(groups))]
    result = KeyedTensor.regroup_as_dict(tensors, groups, names)
    assert list(result) == names
    for joined, group in zip(result.values(), groups, strict=True):
        expected = [[v for key in group for v in columns[key][row].tolist()] for row in range(rows)]
        assert joined.tolist() == expected


@given(cases(), st.data())
def test_keys_and_rows_against_lists(device, case, draws):
    columns = case[0]
    tensor = pickle.loads(pickle.dumps(build(columns, list(columns)))).to(device)
    index = draws.draw(indices_into(len(tensor.values())))
    changed = KeyedTensor.cat_rows([tensor.take_rows(index), tensor.slice_rows(1)])
    for key, part in tensor.to_dict().items():
        rows = columns[key].tolist()
        assert key in tensor
        assert part.tolist() == tensor[key].tolist() == rows
        assert changed[key].tolist() == [rows[at] for at in index] + rows[1:]


@given(cases(least=1))
def test_agrees_with_torchrec(torchrec, case):
    columns, owners, groups = case
    ours = [build(columns, keys) for keys in owners]
    theirs = [build(columns, keys, torchrec.KeyedTensor) for keys in owners]
    for method in ("keys", "length_per_key", "offset_per_key", "key_dim", "device"):
        assert getattr(ours[0], method)() == getattr(theirs[0], method)()
    assert_same(ours[0].to_dict(), theirs[0].to_dict())
    expected = list(torchrec.KeyedTensor.regroup(theirs, groups))
    assert_same(KeyedTensor.regroup(ours, groups), expected)
    assert_same(KeyedTensor.regroup(theirs, groups), expected)


@pytest.mark.parametrize("dim", [0, 1, 2, -1])
def test_any_dimension_can_hold_the_keys(device, dim):
    a, b = torch.rand(2, 2, 3, 4, device=device)
    tensor = KeyedTensor.from_tensor_list(["a", "b"], [a, b], key_dim=dim, cat_dim=dim)
    assert_same(tensor["b"], b)
    assert_same(KeyedTensor.regroup([tensor], [["b", "a"]]), [torch.cat([b, a], dim)])


def test_gradients_add_up_for_repeated_keys_and_rows(device):
    def function(first, second):
        tensors = [KeyedTensor(["a", "b"], [1, 2], first), KeyedTensor(["c"], [2], second)]
        tensors = [tensor.take_rows([1, -1, 0]) for tensor in tensors]
        return tuple(KeyedTensor.regroup(tensors, [["b", "c", "b"], ["c"]]))

    inputs = [torch.rand(2, n, dtype=torch.float64, device=device).requires_grad_() for n in (3, 2)]
    assert torch.autograd.gradcheck(function, inputs, nondet_tol=1e-12)


def test_many_rows_take_the_threaded_path():
    tensor = KeyedTensor(["a", "b", "c"], [16, 32, 16], torch.rand(5000, 64))
    expected = torch.cat([tensor["c"], tensor["a"]], 1)
    assert_same(KeyedTensor.regroup([tensor], [["c", "a"]]), [expected])
    assert (
        repr(tensor) == "KeyedTensor(float32[5000, 64], length_per_key={'a': 16, 'b': 32, 'c': 16})"
    )


ONES = torch.ones(2, 3)
AB = KeyedTensor(["a", "b"], [1, 2], ONES)
BY_ROW = KeyedTensor(["c"], [2], ONES, key_dim=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KeyedTensor(["a"], [2], ONES), "adding up to"),
        (lambda: KeyedTensor(["a"], [1, 2], ONES), "each of 1 keys"),
        (lambda: KeyedTensor(["a"], [3], ONES, key_dim=2), "key_dim is 2"),
        (lambda: KeyedTensor.from_tensor_list(["a"], [ONES], cat_dim=0), "same value"),
        (lambda: KeyedTensor.from_tensor_list(["a", "b"], [ONES, ONES.long()]), "int64"),
        (lambda: AB["c"], "no key 'c'"),
        (lambda: AB.regroup([], [["a"]]), "one or more"),
        (lambda: AB.regroup([AB], [["c"]]), "no key 'c'"),
        (lambda: AB.regroup([AB], ["ab"]), "list of strings"),
        (lambda: AB.regroup([AB, AB.slice_rows(1)], [["a"]]), "only in dimension 1"),
        (lambda: AB.regroup([AB, BY_ROW], [["a"]]), "differ in key_dim"),
        (lambda: AB.regroup_as_dict([AB], [["a"], ["b"]], ["x", "x"]), "different names"),
        (lambda: AB.take_rows([2]), "only 2 rows"),
        (lambda: AB.cat_rows([AB, KeyedTensor(["a", "b"], [2, 1], ONES)]), "same order"),
        (lambda: BY_ROW.slice_rows(1), "no rows"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(PdpError, match=message):
        call()
