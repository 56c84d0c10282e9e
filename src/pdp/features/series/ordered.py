"""What lowering a time series and lowering a history have in common."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from pdp.analyzers.vocabulary import Vocabulary
from pdp.expressions.formula import raw_names
from pdp.features.options import as_tuple
from pdp.features.places import Place
from pdp.features.scope import Analysis, Scope
from pdp.features.series.durations import length
from pdp.features.series.kernel import Ties, WindowPlan
from pdp.features.series.order import ExamineTimes, Order
from pdp.features.series.tails import FindTails, Tails
from pdp.features.series.window import Window
from pdp.program.layout import Form
from pdp.program.nodes import Call, Node

T = TypeVar("T")


class OrderedRows:
    """Reads the time and the entity of the features that share an order, and makes their window.

    Args:
        scope: That of the first feature.
        timed: Whether some length is a duration.

    Attributes:
        order: The order, which gets the format of its times in ``planned``.
        texts: Any time, and then the entity's key.
    """

    def __init__(self, scope: Scope, order: Order, timed: bool) -> None:
        self._scope, self.order, self._timed, self._place = scope, order, timed, Place(slot=order)
        self._names = [*as_tuple(order.sort_by), *order.group_by]
        scope.pack(Form.TEXT, [], self._place)
        self.texts = [
            scope.read(Form.TEXT, scope.column(name, verbatim=name == order.sort_by), self._place)
            for name in self._names
        ]
        self._condition: list[Node] = []
        self._tails: Analysis[Tails] | None = None

    def read(self, scope: Scope, form: Form, name: str | None = None) -> Node:
        """Reads a feature's values. Rows that are to be scored may lack those of a label."""
        column = scope.column(name)
        read = (own._columns_read(label)[0].name for label, own in scope.labels.items())
        labels = {raw for own in read for raw in raw_names(own)}
        names = set(raw_names(column.name))
        place = self._place._replace(rank=1 if form == Form.NUMBER else 2)
        return scope.read(form, replace(column, optional=bool(names) and names <= labels), place)

    def read_condition(self) -> None:
        """Reads ``where``. Call it after the values, which it follows in the packed layout."""
        if self.order.where is not None:
            self._condition = [self.read(self._scope, Form.NUMBER, self.order.where)]

    def settle(self) -> None:
        """Gives the order the format of its times, which may take a pass."""
        scope, order, timed = self._scope, self.order, self._timed
        if order.sort_by is None or order.format is not None:
            return
        decided = scope.decided("times")
        who = f"Feature {scope.name!r} is sorted by {order.sort_by!r}, which"
        found = None
        if not decided:
            found = scope.analyze("times", ExamineTimes(self.texts[0], timed), saved=False)
        decided = scope.decide(
            "times", lambda: {"format": found and found.result.settle(who, timed)}
        )
        decided.require(decided.value("format", str), "format")
        self.order = order._replace(format=decided.value("format", str))

    def _is_format_1(self) -> bool:
        """Such a fit keeps no tails, and by default takes equal times in input order."""
        return self._scope.decide("origin", lambda: {"format_1": False}).value("format_1", bool)

    def planned(self, plan: WindowPlan) -> WindowPlan:
        """Returns the plan with the order's clock and rules."""
        self.settle()
        ties = self.order.ties if self.order.sort_by else "input_order"
        if ties == "independent" and self._is_format_1():
            ties = "input_order"
        horizon, timed = length(self.order.horizon)
        rules = plan.rules._replace(
            ties=Ties[ties.upper()],
            horizon=horizon,
            timed_horizon=timed,
            filtered=bool(self._condition),
        )
        subject = self.texts[0].subject if self.texts else f"Feature {self._scope.name!r}"
        spelled = torch.from_numpy(np.frombuffer(bytearray(subject, "utf-8"), np.uint8))
        return plan._replace(clock=self.order.clock(), subject=spelled, rules=rules)

    def find_tails(
        self, plan: WindowPlan, keys: Mapping[str, Node], numbers: Mapping[str, Node]
    ) -> None:
        """Asks for each entity's last events, given what each feature reads.

        Rows without times cannot be told to be later, so those have no tails.
        """
        self._keys, self._numbers = list(keys), list(numbers)
        if self.order.sort_by is not None and not self._is_format_1():
            values = [*numbers.values(), *self._condition]
            analyzer = FindTails(plan, self.texts, list(keys.values()), values)
            self._tails = self._scope.analyze("tails", analyzer)

    def groups(self, features: Mapping[str, T]) -> Iterator[dict[str, T]]:
        """Yields the features of each window. Those that ``select`` left out need their own."""
        for wanted in (True, False):
            if own := {n: f for n, f in features.items() if self._scope.is_selected(n) == wanted}:
                yield own

    def call(
        self,
        plan: WindowPlan,
        values: Sequence[Node],
        features: Mapping[str, Any],
        needs: Mapping[str, tuple[int, int, bool]],
        vocabularies: Sequence[Vocabulary] = (),
    ) -> Call:
        """Returns the call of the window. ``needs`` leaves out the horizon."""
        # A history of hashed ids can be used without a fit, and then has no tails.
        found, kept = self._tails, None
        if found and (tails := found.result if self._scope.is_fitting else found.known):
            texts, numbers = (
                [at for at, name in enumerate(own) if name in features]
                for own in (self._keys, self._numbers)
            )
            kept = tails.of_columns(texts, numbers)
        columns = [*self._names, *(own.column or name for name, own in features.items())]
        horizon, timed = length(self.order.horizon)
        needs = {
            name: (rows, duration + horizon, exact)
            if timed
            else (rows + horizon - 1, duration, exact)
            for name, (rows, duration, exact) in needs.items()
        }
        columns += as_tuple(self.order.where)
        window = Window(plan, self.order.format, columns, needs, kept, vocabularies)
        arguments = [(Form.TEXT, self.texts), (Form.NUMBER, [*values, *self._condition])]
        return Call(window, arguments, self._scope.name, 2, reads_other_rows=True)
