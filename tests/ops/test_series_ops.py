"""The schema, fake kernel and argument checks of the operators for dates and time series."""

import contextlib
import random

import pytest
import torch

import pdp
from pdp.ops.series import continue_series, place_rows
from pdp.preprocessor import pipeline_of
from tests.series.helpers import everything, sales

FRAME = sales(30)


def date_calls():
    feature = pdp.DateFeature(parts=["year", "month", "day:one_hot"], timezone="+01:00")
    features = {"at": feature, "id": pdp.DateFeature(column="at", parts="hour", output="id")}
    pre = pdp.Preprocessor(features).fit(FRAME)
    stage = pipeline_of(pre).stages[0]
    dates = (*pre.pack(FRAME), *stage._rules)
    return {
        "survey_dates": (*dates, 2),
        "date_numbers": (*dates, stage._plan[:1]),
        "date_parts": (*dates, stage._plan, stage._tables, *stage._widths),
    }


def series_calls():
    pre = pdp.Preprocessor(everything()).fit(FRAME)
    program = pipeline_of(pre).stages[0].orders[0].program
    data, lengths, values = pre.pack(FRAME)
    entities, times = place_rows(data, lengths, program.clock)
    nothing = torch.zeros(0, dtype=torch.int64), torch.zeros(3, dtype=torch.int64)
    history = continue_series((entities, times - 10**15, values), program, *nothing, outputs=False)
    return {
        "place_rows": (data, lengths, program.clock),
        "series_keys": (data, lengths, program.clock, entities),
        "series_features": (entities, times, values, *program),
        "continue_series": (entities, times, values, *program, *history[2:], True),
    }


CALLS = date_calls() | series_calls()


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name):
    torch.library.opcheck(getattr(torch.ops.pdp, name).default, CALLS[name])


@pytest.mark.parametrize("name", CALLS)
def test_wrong_types_and_shapes_are_refused(name):
    for at, tensor in enumerate(CALLS[name]):
        for wrong in (
            (tensor.to(torch.int16), tensor[None]) if isinstance(tensor, torch.Tensor) else ()
        ):
            with pytest.raises(ValueError, match="pdp: "):
                getattr(torch.ops.pdp, name)(*CALLS[name][:at], wrong, *CALLS[name][at + 1 :])


def damaged(value, rng):
    number = rng.choice([-(2**63), -2, -1, 0, 1, 2, 3, 5, 7, 100, 2**31 - 1, 2**61, 2**63 - 1])
    if not isinstance(value, torch.Tensor):
        return not value if isinstance(value, bool) else number
    if rng.random() < 0.1:
        return value[:-1]
    if value.is_floating_point():
        number = rng.choice([float(number), float("nan"), float("inf"), 0.5, -0.5])
    value = value.clone()
    value.view(-1)[rng.randrange(value.numel())] = torch.tensor(number).to(value.dtype)
    return value


@pytest.mark.parametrize("name", CALLS)
def test_damaged_arguments_are_refused_or_harmless(name):
    rng, operator, ran = random.Random(0), getattr(torch.ops.pdp, name), 0
    for _ in range(1000):
        arguments = list(CALLS[name])
        at = rng.randrange(len(arguments))
        arguments[at] = damaged(arguments[at], rng)
        with contextlib.suppress(ValueError, RuntimeError):
            operator(*arguments)
            ran += 1
    assert 0 < ran < 1000
