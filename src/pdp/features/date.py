"""Dates and times, as calendar parts."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pdp.errors import OptionError, suggest
from pdp.features import options
from pdp.features.base import Context, Feature, Parts, Stage
from pdp.features.date_formats import Survey, Years, check_format, rules_for
from pdp.features.state import State
from pdp.features.zones import transitions
from pdp.ops.dates import PARTS, DateRules, PartPlan, date_numbers, date_parts
from pdp.ops.numbers import NumberPlan, moments, plan_tensor
from pdp.ops.program import Kernel, Step
from pdp.packing.inputs import Column, Form, Input
from pdp.schema import UNKNOWN_ID, Output
from pdp.stats.moments import Floats, Moments

_CODES = {name: code for code, name in enumerate(PARTS)}
_NAMED = [name for name in PARTS if name not in ("since", "missing")]
_FORMS = ("cyclical", "plain", "one_hot")
_SEASONS = ("winter", "spring", "summer", "autumn")


@dataclass(frozen=True, kw_only=True)
class DateFeature(Feature, kind="date"):
    """A date or a time: a timestamp of any unit, a number since 1970, or text.

    Attributes:
        parts: Any of ``"year"``, ``"month"``, ``"day"``, ``"weekday"`` (Monday is 0), ``"hour"``,
            ``"minute"``, ``"second"``, ``"day_of_year"``, ``"week_of_year"`` (ISO), ``"quarter"``,
            ``"season"`` (December to February is 0), ``"timestamp"`` (days since 1970),
            ``"is_weekend"``, ``"is_month_start"``, ``"is_month_end"`` and the same for quarter and
            year. A part may name its own output, as in ``"season:one_hot"``.
        output: For parts that repeat: ``"cyclical"`` (sine and cosine), ``"plain"`` (one number),
            ``"one_hot"``, or ``"id"``, which takes a single part.
        scale: For plain numbers: ``"standard"``, ``"minmax"`` or None.
        since: Another column of dates. Adds the days from that date to this one.
        indicator: Whether to add a column that is 1 where the date is missing.
        format: A pattern such as ``"%d/%m/%Y"``, ``"iso"``, or ``"epoch_"`` with one of ``d``,
            ``s``, ``ms``, ``us``, ``ns``. By default the fit settles it. ISO 8601 is always read.
        timezone: The zone whose clock gives the parts, such as ``"Europe/Oslo"`` or ``"+03:00"``.
            Defaults to ``source_timezone``, or else UTC.
        source_timezone: The zone of values that have no offset. Defaults to ``timezone``, which
            leaves them as written.
        errors: What a value that is no date gives: ``"raise"`` or ``"missing"``.
    """

    parts: tuple[str, ...] = ("year", "month", "day", "weekday", "hour")
    output: str = "cyclical"
    scale: str | None = "standard"
    since: str | None = None
    indicator: bool = False
    format: str | None = None
    timezone: str | None = None
    source_timezone: str | None = None
    errors: str = "raise"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_choice(self, "output", (*_FORMS, "id"))
        options.check_choice(self, "scale", ("standard", "minmax", None))
        options.check_choice(self, "errors", ("raise", "missing"))
        options.check_flag(self, "indicator")
        for option in ("since", "timezone", "source_timezone"):
            options.check_text(self, option, optional=True)
        check_format(self, "format")
        if isinstance(self.parts, str):
            object.__setattr__(self, "parts", (self.parts,))
        texts = isinstance(self.parts, tuple) and all(isinstance(p, str) for p in self.parts)
        if not texts or not (self.parts or self.since):
            options.refuse(self, "parts", "a list of names such as ['month', 'hour']")
        self._check_parts()

    def _check_parts(self) -> None:
        for part, _, form in (text.partition(":") for text in self.parts):
            if part not in _NAMED:
                raise OptionError(
                    f"DateFeature: there is no part {part!r}. {suggest(part, _NAMED)}"
                )
            if form not in ("", *(_FORMS if _repeats(part) else ["plain"])):
                hint = f"A part that repeats may end in one of {_FORMS}; others are plain."
                raise OptionError(f"DateFeature: {part!r} cannot be given as {form!r}. {hint}")
        if len(set(self._forms())) < len(self._forms()):
            options.refuse(self, "parts", "different from each other")
        if not any(form == "plain" and PARTS[part][1] != 2 for part, form in self._forms()):
            options.check_unset(self, ["scale"], "without a part that is a plain number")
        if self.output == "id":
            options.check_unset(self, ["since", "indicator"], "with output='id'")
            if len(self.parts) != 1 or not PARTS.get(self.parts[0], (0, 0))[1]:
                hint = "Declare a feature per id, each with the same column=."
                options.refuse(self, "parts", "one part that repeats, with output='id'", hint)

    def _forms(self) -> list[tuple[str, str]]:
        """Each part that it puts out, and how."""
        forms = []
        for part, _, form in (text.partition(":") for text in self.parts):
            chosen = _repeats(part) or self.output == "id"
            forms.append((part, form or (self.output if chosen else "plain")))
        return forms + [("since", "plain")] * bool(self.since)

    def stage(self) -> type[Stage[Any]]:
        return DateStage


def _repeats(part: str) -> bool:
    return PARTS[part][1] > 2


def _table(part: str, form: str, scale: str | None) -> tuple[list[str], Floats]:
    """The endings of a bounded part's column names, and a row for missing and for each value."""
    least, size = PARTS[part]
    values = np.arange(least, least + size, dtype=np.float64)
    if form == "one_hot":
        labels = _SEASONS if part == "season" else range(least, least + size)
        return [f"={label}" for label in labels], np.eye(size + 1)[:, 1:]
    if form == "cyclical":
        angles = values * math.tau / size
        pairs = np.stack([np.sin(angles), np.cos(angles)], 1).round(15) + 0.0
        return [".sin", ".cos"], np.vstack([np.zeros(2), pairs])
    if not _repeats(part):
        return [""], np.array([[0.0], [0.0], [1.0]] if size == 2 else [[1.0], [0.0]])
    scalings = {
        "standard": (values.mean(), values.std()),
        "minmax": (least, size - 1),
        None: (0, 1),
    }
    center, divisor = scalings[scale]
    return [""], (np.append(values.mean(), values)[:, None] - center) / divisor


class _Source(NamedTuple):
    """A column and how it is read. Features that agree on these share one parse."""

    column: str
    format: str | None
    timezone: str
    source_timezone: str
    lenient: bool


class DateStage(Stage[DateFeature]):
    """One pass settles formats and years. Another follows for spans of time or to find a fault."""

    def __init__(self, features: Mapping[str, DateFeature], context: Context) -> None:
        super().__init__(features, context)
        readers: dict[_Source, str] = {}
        self._columns: dict[str, tuple[int, int]] = {}
        for name, feature in features.items():
            zone = feature.timezone or feature.source_timezone or "UTC"
            how = (
                feature.format,
                zone,
                feature.source_timezone or zone,
                feature.errors == "missing",
            )
            own = _Source(feature.column or name, *how)
            other = own._replace(column=feature.since or own.column)
            readers.setdefault(own, name), readers.setdefault(other, name)
            self._columns[name] = (list(readers).index(own), list(readers).index(other))
        self._sources = list(readers)
        columns = (Column(s.column, name, verbatim=True) for s, name in readers.items())
        self.inputs = [Input(Form.TEXT, tuple(columns))]
        self._formats = [source.format for source in self._sources]
        self._years = [Years() for _ in self._sources]
        self._zones = list(dict.fromkeys(zone for source in self._sources for zone in source[2:4]))
        self._spans = [
            (name, part)
            for name, feature in features.items()
            for part, _ in feature._forms()
            if part in ("timestamp", "since")
        ]
        self._moments = Moments.from_rows(np.zeros((len(self._spans), 6)))
        self._surveyed = False

    def prepare(self, sample: pa.Table) -> None:
        if not self.fitted:
            tables = [transitions(zone) for zone in self._zones]
            self._zone_ends = np.cumsum([0, *map(len, tables)]).tolist()
            rows = [row for table in tables for row in table]
            self._transitions = torch.tensor(rows, dtype=torch.int64, device="cpu").reshape(-1, 2)
            self._set_rules()
        self._surveyed = False

    def _set_rules(self) -> None:
        formats, rules, _ = rules_for(self._formats)
        for rule, source in zip(rules.numpy(), self._sources, strict=True):
            for at, zone in ((2, source.timezone), (4, source.source_timezone)):
                first, end = self._zone_ends[self._zones.index(zone) :][:2]
                rule[at : at + 2] = first, end - first
            rule[6] = source.lenient
        self._rules = DateRules(formats, rules, self._transitions)

    def summarize(self, *tensors: Tensor) -> Survey | Moments:
        data, lengths = tensors
        if not self._surveyed:
            return Survey.of(data, lengths, self._rules)
        plans = [PartPlan(_CODES[part], *self._reads(name, part)) for name, part in self._spans]
        values = date_numbers(data, lengths, self._rules, _plan_tensor(plans))
        plain = plan_tensor([NumberPlan()] * len(plans)).reshape(-1, len(NumberPlan()))
        return Moments.from_rows(moments(values, plain, values.new_empty(0)).numpy())

    def absorb(self, statistic: Survey | Moments) -> bool:
        again = False
        if isinstance(statistic, Moments):
            self._moments = self._moments.merge(statistic)
        else:
            guessed = [index for index, text in enumerate(self._formats) if text is None]
            years = [self._settle(index, statistic) for index in range(len(self._sources))]
            self._set_rules()
            if any(years[index].dates < statistic.cells(index) for index in guessed):
                # Reading in the settled format names the row of a bad cell.
                return True
            for index, found in enumerate(years):
                self._count(index, found, statistic.cells(index))
            again = bool(self._spans)
        self._surveyed = again
        self._set_plan()
        return again

    def _settle(self, index: int, survey: Survey) -> Years:
        if self._formats[index] is not None:
            return survey.years(index, 0)
        who = f"Column {self._sources[index].column!r}"
        self._formats[index], years = survey.settle(index, who, "format")
        return years

    def _count(self, index: int, years: Years, cells: int) -> None:
        who = f"Column {self._sources[index].column!r}"
        self._years[index] = self._years[index].merge(years)
        if years.dates < cells:
            warnings.warn(
                f"{who}: {cells - years.dates:,} of {cells:,} values are not dates in the format "
                f"{self._formats[index]!r}, and count as missing.",
                stacklevel=2,
            )
        elif not self._years[index].dates:
            warnings.warn(f"{who} has no dates to fit on.", stacklevel=2)

    def _reads(self, name: str, part: str) -> tuple[int, int]:
        own, other = self._columns[name]
        return own, other if part == "since" else own

    def _scaling(self, name: str, part: str) -> tuple[float, float, float]:
        """The centre, the divisor and the stand-in of a part that has no bounds."""
        if part == "year":
            dates, total, squares, *ends = self._years[self._columns[name][0]]
            low, high = map(float, ends if dates else (1970, 1970))
            mean = total / dates if dates else low
            # Under a year's spread, the next year would lie far outside all that was fitted.
            spread = max(math.sqrt(squares * dates - total**2) / max(dates, 1), 1.0)
        else:
            index = self._spans.index((name, part))
            _, _, mean, _, low, high = self._moments.column(index)
            spread = float(self._moments.std[index]) if low < high else 1.0
        scalings = {
            "standard": (mean, spread),
            "minmax": (low, high - low or 1.0),
            None: (0.0, 1.0),
        }
        return (*scalings[self.features[name].scale], mean)

    def _pieces(self, name: str) -> Iterator[tuple[PartPlan, list[str], Floats]]:
        """Per part of a feature: its plan, the names of its columns, and its table."""
        feature = self.features[name]
        for part, form in feature._forms():
            plan = PartPlan(_CODES[part], *self._reads(name, part))
            if form == "id":
                yield plan._replace(width=0), [], np.empty(0)
            elif PARTS[part][1]:
                endings, table = _table(part, form, feature.scale)
                yield plan._replace(width=len(endings)), [part + end for end in endings], table
            else:
                yield PartPlan(*plan[:5], *self._scaling(name, part)), [part], np.empty(0)
        flags = {"missing": "missing"} | ({"since": "since.missing"} if feature.since else {})
        for part, label in flags.items() if feature.indicator else ():
            plan = PartPlan(_CODES["missing"], *self._reads(name, part))
            yield plan, [label], _table("missing", "plain", None)[1]

    def _set_plan(self) -> None:
        plans, tables, first = [], [], 0
        for name in self.features:
            for plan, _, table in self._pieces(name):
                plans.append(plan._replace(table=first))
                tables.append(table.ravel())
                first += table.size
        self._plan = _plan_tensor(plans)
        self._tables = torch.from_numpy(np.concatenate(tables).astype(np.float32))
        self._widths = sum(plan.width for plan in plans), sum(not plan.width for plan in plans)

    def outputs(self) -> list[Output]:
        outputs = []
        for name, feature in self.features.items():
            if feature.output == "id":
                size = UNKNOWN_ID + 1 + PARTS[feature.parts[0]][1]
                outputs.append(
                    Output(name=name, kind="id", cardinality=size, table=name, oov_buckets=0)
                )
                continue
            pairs = [(plan, label) for plan, labels, _ in self._pieces(name) for label in labels]
            outputs.append(
                Output(
                    name=name,
                    kind="dense",
                    width=len(pairs),
                    columns=tuple(f"{name}.{label}" for _, label in pairs),
                    knots=((),) * len(pairs),
                    scaling=tuple((plan.center, plan.divisor) for plan, _ in pairs),
                )
            )
        return outputs

    def transform(self, *tensors: Tensor) -> Parts:
        data, lengths = tensors
        return Parts(
            *date_parts(data, lengths, self._rules, self._plan, self._tables, *self._widths)
        )

    def steps(self) -> dict[str, Step]:
        steps = {}
        sizes = [sum(1 for _ in self._pieces(name)) for name in self.features]
        for name, plan in zip(self.features, self._plan.clone().split(sizes), strict=True):
            # A step numbers just its own columns.
            read = list(dict.fromkeys(self._columns[name]))
            plan[:, 1:3] = plan[:, 1:3] != read[0]
            rules = self._rules._replace(rules=self._rules.rules[read])
            columns = [self.inputs[0].columns[index] for index in read]
            steps[name] = Step(Kernel.DATE, columns, (*rules, plan, self._tables))
        return steps

    def state(self) -> dict[str, Any]:
        return {
            "formats": self._formats,
            "years": torch.tensor(self._years, device="cpu"),
            "moments": torch.from_numpy(self._moments.to_rows()),
            "transitions": self._transitions,
            "zone_ends": torch.tensor(self._zone_ends, device="cpu"),
        }

    def restore(self, state: State) -> None:
        count = len(self._sources)
        self._formats = state.values("formats", str, count)
        state.require(all(text and "\0" not in text for text in self._formats), "formats")
        self._years = list(map(Years._make, state.tensor("years", torch.int64, count, 5).tolist()))
        rows = state.tensor("moments", torch.float64, len(self._spans), 6)
        self._moments = Moments.from_rows(rows.numpy())
        self._transitions = state.tensor("transitions", torch.int64, None, 2)
        self._zone_ends = state.offsets(
            "zone_ends", len(self._zones), len(self._transitions)
        ).tolist()
        self._set_rules()
        self._set_plan()
        state.require(self._plan.isfinite().all() and (self._plan[:, 6] > 0).all(), "moments")

    def vocabulary(self, name: str) -> dict[Any, int] | None:
        feature = self.features[name]
        if feature.output != "id":
            return None
        least, size = PARTS[feature.parts[0]]
        return {least + index: UNKNOWN_ID + 1 + index for index in range(size)}

    def invert(self, name: str, output: Tensor) -> list[Any] | None:
        if (ids := self.vocabulary(name)) is None:
            return None
        return list(map({id_: value for value, id_ in ids.items()}.get, output.tolist()))

    def describe(self, name: str) -> dict[str, Any]:
        own, other = self._columns[name]
        years = self._years[own]
        facts = {
            "format": self._formats[own],
            "timezone": self._sources[own].timezone,
            "dates": years.dates,
        }
        facts |= {"first_year": years.least, "last_year": years.most} if years.dates else {}
        return facts | ({"since_format": self._formats[other]} if other != own else {})


def _plan_tensor(plans: list[PartPlan]) -> Tensor:
    return torch.tensor(plans, dtype=torch.float64, device="cpu").reshape(-1, len(PartPlan._fields))
