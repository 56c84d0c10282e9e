"""Anyone can call ``torch.ops.pdp``, so wrong arguments must raise an error and never crash."""

import contextlib
import random
import re

import pytest
import torch
from torch.utils import _pytree

from tests.program.calls import FIT_CALLS, FORMAT_1, IDS, integers, program_calls

NAMES = [
    "run",
    "window",
    "place_rows",
    "series_keys",
    "last_events",
    "entity_states",
    *FIT_CALLS,
    *FORMAT_1,
]
EXTREMES = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 5, 7, 13, 100, 2**31 - 1, 2**61, 2**63 - 1]
ERRORS = (ValueError, RuntimeError, IndexError, MemoryError)


@pytest.fixture(scope="module")
def calls():
    return program_calls() | FIT_CALLS | {name: call for name, (call, _) in FORMAT_1.items()}


def operator(name):
    return getattr(torch.ops.pdp, name).default


def replaced(values, index, new):
    return [*values[:index], new, *values[index + 1 :]]


@pytest.mark.parametrize("name", FORMAT_1)
def test_the_operators_of_format_1_keep_their_meaning(name):
    arguments, expected = FORMAT_1[name]
    assert [t.tolist() for t in _pytree.tree_leaves(operator(name)(*arguments))] == expected


@pytest.mark.parametrize("name", NAMES)
def test_opcheck(calls, name):
    # opcheck takes an input that holds NaN for one that was written to. The program takes logs.
    fill = 1.0 if name == "run" else 0.0
    arguments = _pytree.tree_map_only(torch.Tensor, lambda t: t.nan_to_num(fill), calls[name])
    # Only these two are ever traced.
    traced = {} if name in ("run", "window") else {"test_utils": "test_schema"}
    assert set(torch.library.opcheck(operator(name), arguments, **traced).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", NAMES)
def test_wrong_types_and_shapes_are_refused(calls, name):
    leaves, structure = _pytree.tree_flatten(calls[name])
    for index, leaf in enumerate(leaves):
        # Only the number of these items matters.
        if not isinstance(leaf, torch.Tensor) or (name, index) == ("trim_lists", 1):
            continue
        for wrong in (leaf.to(torch.int16), leaf[None, None, None]):
            with pytest.raises(ValueError, match="pdp: "):
                operator(name)(*structure.unflatten(replaced(leaves, index, wrong)))


@pytest.mark.parametrize("name", NAMES)
def test_tensors_need_not_be_contiguous(calls, name):
    strided = _pytree.tree_map_only(
        torch.Tensor, lambda t: torch.stack([t, t], -1)[..., 0], calls[name]
    )
    found, expected = operator(name)(*strided), operator(name)(*calls[name])
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def mutated(value, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, list):
        index = rng.randrange(len(value))
        copies = [mutated(value[index], rng)] * rng.choice([0, 1, 1, 1, 2])
        return [*value[:index], *copies, *value[index + 1 :]]
    if not isinstance(value, torch.Tensor):
        # A width of two billion is valid, and would fill the memory.
        return rng.choice([x for x in EXTREMES if x != 2**31 - 1])
    if not value.numel():
        return value.new_ones(1)
    if rng.random() < 0.3:
        dim = rng.randrange(value.dim())
        return value.narrow(dim, 0, rng.randrange(value.shape[dim]))
    changed = value.clone(memory_format=torch.contiguous_format)
    new = torch.tensor(rng.choice(EXTREMES)).to(value.dtype)
    if value.is_floating_point() and rng.random() < 0.3:
        new = rng.choice([float("nan"), float("inf"), 1e30, 0.5, -0.5])
    changed.view(-1)[rng.randrange(value.numel())] = new
    return changed


@pytest.mark.parametrize("name", NAMES)
def test_any_contents_give_a_result_or_an_error(calls, name):
    rng, arguments = random.Random(0), calls[name]
    expected, accepted = operator(name)(*arguments), 0
    for _ in range(500):
        index = rng.randrange(len(arguments))
        with contextlib.suppress(*ERRORS):
            operator(name)(*replaced(arguments, index, mutated(arguments[index], rng)))
            accepted += 1
    assert accepted
    torch.testing.assert_close(operator(name)(*arguments), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        *(("join_keys", 3, integers([part] * 3)) for part in ([0, 1], [0, -1])),
        ("join_keys", 2, None),
        ("join_keys", 2, integers([[4]])),
        ("join_keys", 4, [2, 2]),
        ("assign_folds", 1, None),
        *(
            ("text_ids", 2, integers([replaced([1, 0, 0, 0, 0, 1, 1, 1, 0, -1], *change)]))
            for change in [(8, 1), (8, -1), (9, 1), (3, 4), (5, 0), (6, 2**40)]
        ),
        ("text_ids", 2, integers([[1, 0, 0, 0, 0, 1, 1, 1, 0, -1]] * 2)),
        ("text_ids", 2, integers([[0, -1, 0]])),
        *(("bag_of_ids", 1, ids) for ids in (IDS + 1, -IDS, IDS[1:])),
        ("bag_of_ids", 2, integers([[1, 2**63 - 1, 0]])),
    ],
)
def test_a_plan_that_does_not_fit_its_tensors_is_refused(calls, name, index, value):
    with pytest.raises((ValueError, IndexError)):
        operator(name)(*replaced(calls[name], index, value))


def run(description, inputs, *constants):
    text = torch.frombuffer(bytearray(description.encode() + b"\n"), dtype=torch.uint8)
    return operator("run")([text, *constants], inputs, [len(text)])


def test_a_changed_word_of_a_description_gives_a_result_or_an_error(calls):
    (text, *constants), inputs, outputs = calls["run"]
    words = re.split(r"([ \n=,:])", bytes(text[: outputs[0]].tolist()).decode())
    rng, accepted = random.Random(0), 0
    numbers = [str(x) for x in EXTREMES if x != 2**31 - 1]
    for _ in range(500):
        at = 2 * rng.randrange(1, len(words) // 2)
        alike = [words[i] for i in range(2, len(words), 2) if words[i - 1] == words[at - 1]]
        new = rng.choice(numbers if words[at].isdigit() else alike)
        with contextlib.suppress(*ERRORS):
            run("".join(replaced(words, at, new)), inputs, *constants)
            accepted += 1
    assert 0 < accepted < 500


FLOATS = "output dtype=float32 layout=rows shape=1\n"
NUMBER = "read form=number tensor=0 index=0\n"
WRITE = "write in=0 output=0 offset=0\n"


def test_a_description_can_be_written_by_hand():
    assert run(FLOATS + NUMBER + WRITE, [torch.ones(1, 2).double()])[0].tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("", "not laid out"),
        (NUMBER + "teleport in=0", "no step 'teleport'.*upgrade pdp"),
        (NUMBER + "unary in=0 function=gamma", "unknown function"),
        (NUMBER + "unary in=0", "no valid 'function'"),
        (NUMBER + "unary function=abs", "lacks an input"),
        (NUMBER + "unary in=1 function=abs", "does not come before"),
        (NUMBER + "respell in=0", "wrong type"),
        (NUMBER + "check in=0 low=0 high=1 problem=%zz", "bad escape"),
        (NUMBER + WRITE, "no valid 'output'"),
        (FLOATS + NUMBER + "write in=0 output=0 offset=1", "no valid 'offset'"),
        (FLOATS + NUMBER + WRITE + "unary in=1 function=abs", "wrong type"),
        (FLOATS + NUMBER + "moments in=0 output=0", "wrong layout"),
        (FLOATS.replace("=1", "=1,1,1,1") + NUMBER, "shape is out of range"),
        *(
            (NUMBER + f"bucketize in=0 first_id=3 edges={place}", "no valid 'edges'")
            for place in ("2:0:8", "1:0:24", "1:4:8", "1:24:0", "1:-8:8", "1:0")
        ),
        ("read form=number tensor=0 index=1", "not laid out"),
        ("read form=number tensor=9 index=0", "not laid out"),
        ("read form=text tensor=0 index=0", "not laid out"),
        # The length -1 marks a missing text, but is no count of a list.
        ("read form=text tensor=1 index=0\nread form=number_list tensor=2 index=0", "negative"),
    ],
)
def test_a_wrong_description_is_refused(description, message):
    empty, lengths = torch.zeros(0).double(), torch.tensor([[-1, 0]], dtype=torch.int32)
    inputs = [torch.ones(1, 2).double(), empty.byte(), lengths, empty]
    with pytest.raises(ValueError, match=f"pdp: .*{message}"):
        run(description, inputs, torch.zeros(2).double())


@pytest.mark.parametrize(
    ("counts", "size", "lengths", "message"),
    [
        ([1, 1], 3, [2, 2], "more than their bytes"),
        ([1, 1], 3, [2**31 - 1, 2**31 - 1], "more than their bytes"),
        ([1, 1], 3, [5, -2], "negative"),
        ([3, -1], 3, [1, 1], "negative"),
        ([1, 2], 3, [1, 1], "do not add up"),
        ([1, 0], 3, [1, 1], "do not add up"),
        ([2], 3, [1, 1], "differ in their rows"),
    ],
)
def test_packed_tensors_that_contradict_each_other_are_refused(counts, size, lengths, message):
    lists = [integers([counts]).int(), torch.zeros(size).byte(), integers(lengths).int()]
    with pytest.raises(ValueError, match=f"pdp: .*{message}"):
        run(NUMBER + "read form=text_list tensor=1 index=0", [torch.ones(1, 2).double(), *lists])
