"""The schema, fake kernel and argument checks of operators, from one valid call of each."""

import contextlib
import os
import random
import signal

import pytest
import torch

import pdp
from pdp.features.vocabulary import Rule, Vocabularies
from pdp.ops.numbers import NumberPlan, plan_tensor
from pdp.packing.inputs import Form
from pdp.packing.packer import pack_values
from tests.helpers import fitted
from tests.ops.series_calls import date_calls, series_calls

KEYS = ("a", "a key longer than a slot", "7")
TABLES = Vocabularies([Rule(given=KEYS)]).tables([0])
TEXT = pack_values([*KEYS, None, "new"], Form.TEXT, "x")
LISTS = pack_values([list(KEYS), [], ["b"]], Form.TEXT_LIST, "x")
COUNTS, ITEMS = pack_values([[1, 2], [], [3, None]], Form.NUMBER_LIST, "x")
VALUES, INTEGERS = pack_values([1, None, 3], Form.EXACT, "x")
PLAN = plan_tensor([NumberPlan(transform=9, knots=2, indicator=1)])
KNOTS = torch.tensor([0.0, 4.0], dtype=torch.float64)
COUNTED = torch.ops.pdp.count_keys(TEXT[0], TEXT[1][0], torch.tensor([5]))
IDS = torch.tensor([1, 2, 2, 3])

CALLS = {
    "lookup": (*TEXT, *TABLES),
    "lookup_lists": (*LISTS, *TABLES),
    "build_tables": (*TABLES[2:], [3]),
    "check_tables": (*TABLES[1:], [3]),
    "hash_bytes": (TEXT[0], 8, 1),
    "count_keys": (TEXT[0], TEXT[1][0], torch.tensor([2, 3])),
    "merge_counts": (COUNTED + COUNTED, [2]),
    "rank_counts": (COUNTED,),
    "respell_keys": tuple(t.reshape(-1) for t in pack_values(["1.0", "2"], Form.TEXT, "x")),
    "transform_numbers": (VALUES, PLAN, KNOTS, 2),
    "moments": (VALUES, PLAN, KNOTS),
    "histograms": (VALUES,),
    "bucketize": (VALUES, KNOTS, torch.tensor([0, 2])),
    "check_exact": (VALUES, INTEGERS, torch.tensor([[1, 1]])),
    "trim_lists": (COUNTS, ITEMS, [-1]),
    "align_weights": (COUNTS, IDS, COUNTS, ITEMS, [0]),
    "stack_lists": (COUNTS, ITEMS, [2]),
    "multi_hot": (COUNTS, IDS, IDS.float(), [3], 1),
    **date_calls(),
    **series_calls(),
}


def without_nan(value):
    # opcheck takes an input that holds NaN for one that was written to.
    floats = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.nan_to_num(0.0) if floats else value


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name):
    results = torch.library.opcheck(
        getattr(torch.ops.pdp, name), tuple(map(without_nan, CALLS[name]))
    )
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", CALLS)
def test_wrong_types_and_shapes_are_refused(name):
    for index, argument in enumerate(CALLS[name]):
        # Of the items that these two take, only the number matters.
        if (name, index) in (("trim_lists", 1), ("align_weights", 1)):
            continue
        if isinstance(argument, torch.Tensor):
            for wrong in (argument.to(torch.int16), argument[None]):
                arguments = [*CALLS[name][:index], wrong, *CALLS[name][index + 1 :]]
                with pytest.raises(ValueError, match=r"pdp: .* must be a CPU tensor"):
                    getattr(torch.ops.pdp, name)(*arguments)


def mutated(value, rng):
    extremes = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 5, 7, 13, 100, 2**31 - 1, 2**61, 2**63 - 1]
    if isinstance(value, bool):
        return not value
    if isinstance(value, list):
        index = rng.randrange(len(value))
        return [
            *value[:index],
            *[mutated(value[index], rng)] * rng.randrange(3),
            *value[index + 1 :],
        ]
    if not isinstance(value, torch.Tensor):
        return rng.choice([x for x in extremes if x != 2**31 - 1])
    if rng.random() < 0.3:
        dim = rng.randrange(value.dim())
        return value.narrow(dim, 0, rng.randrange(value.shape[dim]))
    changed = value.clone()
    new = torch.tensor(rng.choice(extremes)).to(value.dtype)
    if value.is_floating_point() and rng.random() < 0.3:
        new = rng.choice([float("nan"), float("inf"), 1e30, 0.5, -0.5])
    changed.view(-1)[rng.randrange(value.numel())] = new
    return changed


@pytest.mark.parametrize("name", CALLS)
def test_any_contents_give_a_result_or_an_error(name):
    rng, op = random.Random(0), getattr(torch.ops.pdp, name)
    expected, ran = op(*CALLS[name]), 0
    for _ in range(1000):
        arguments = list(CALLS[name])
        index = rng.randrange(len(arguments))
        arguments[index] = mutated(arguments[index], rng)
        with contextlib.suppress(ValueError, RuntimeError):
            op(*arguments)
            ran += 1
    assert ran
    torch.testing.assert_close(op(*CALLS[name]), expected, equal_nan=True)


def test_a_full_table_ends_its_probing():
    slots = torch.full_like(TABLES.slots, -1)
    ids = torch.ops.pdp.lookup(*TEXT, TABLES.plan, slots, *TABLES[2:])
    assert ids[:, 0].tolist() == [2, 2, 2, 1, 2]


def test_a_matching_hash_is_not_enough():
    key_data = TABLES.key_data.clone()
    key_data[5] += 1
    ids = torch.ops.pdp.lookup(*TEXT, TABLES.plan, TABLES.slots, key_data, TABLES.key_offsets)
    assert ids[:, 0].tolist() == [3, 2, 5, 1, 2]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_the_parents_threads():
    data = {"x": torch.arange(20_000) % 100}
    pre = fitted(pdp.CategoricalFeature(), data["x"])
    expected = pre(data).ids.tolist()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(int(pre(data).ids.tolist() != expected))
    assert os.waitpid(child, 0)[1] == 0
