from datetime import datetime, timedelta

from pdp import DateFeature
from pdp.features.date import PARTS
from tests.contract.case import ROWS, Case, with_gaps

TIMES = [datetime(2019, 12, 30, 22) + timedelta(days=17 * i, seconds=7001 * i) for i in range(ROWS)]
EVERY_PART = [part for part in PARTS if part not in ("since", "missing")]

CASES = [
    Case("date", {"at": DateFeature()}, {"at": with_gaps([str(time) for time in TIMES])}),
    Case(
        "date parts",
        {
            "hour": DateFeature(column="at", parts="hour", output="id", timezone="Europe/Oslo"),
            "at": DateFeature(parts=EVERY_PART, output="plain", since="born", indicator=True),
            "born": DateFeature(parts=["season:one_hot", "month"]),
        },
        {
            "at": with_gaps([int((time - datetime(1970, 1, 1)).total_seconds()) for time in TIMES]),
            "born": with_gaps([f"{time:%d/%m/%Y}" for time in reversed(TIMES)], 5),
        },
    ),
]
