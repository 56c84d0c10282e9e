"""Valid arguments of the operators for dates and time series."""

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
