"""The base of a user's own feature kinds."""

import inspect
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, dataclass_transform

from torch import Tensor

from pdp.errors import OptionError
from pdp.features import options
from pdp.features.base import Feature
from pdp.features.custom_calls import FORMS, Summarize, UserMethods
from pdp.features.kinds import FeatureType, is_built_in
from pdp.features.places import Place
from pdp.features.scope import Lowered, Scope
from pdp.program import steps
from pdp.program.nodes import Call

_MOST_DESCRIBED_VALUES = 100


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | bool) or options.is_number(value)


@dataclass_transform(kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class CustomFeature(Feature):
    """A feature kind of your own: ``class Mine(pdp.CustomFeature, kind="mine")``.

    The class's annotated attributes are its options, which are saved, so they must be numbers,
    text, truth values, None or lists of these. Only ``transform`` is required. Add ``summarize``
    if there is something to fit.

    The methods get CPU tensors for each column that ``reads`` names, in order:

    - ``"number"``: ``values`` float64 ``[B]``, NaN where missing.
    - ``"text"``: ``data`` uint8, the UTF-8 of all rows end to end, and ``lengths`` int32 ``[B]``,
      -1 where missing.
    - ``"number_list"``: ``counts`` int32 ``[B]``, and ``values`` of all the items.
    - ``"text_list"``: ``counts``, and ``data`` and ``lengths`` of all the items.
    """

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None and not (isinstance(kind, str) and kind):
            raise OptionError(f"{cls.__name__}: kind must be text that is not empty, got {kind!r}.")
        if kind is not None and (kind.lower() in list(FeatureType) or is_built_in(kind.lower())):
            raise OptionError(f"The kind {kind!r} is built in. Pick another name.")
        for name in inspect.get_annotations(cls):
            if name == "kind" or (name != "lower" and callable(getattr(CustomFeature, name, None))):
                raise OptionError(
                    f"{cls.__name__}: every feature has a member {name!r}, so no option can have "
                    "that name. Pick another."
                )
        super().__init_subclass__(kind)

    def __new__(cls, *positional: object, **options: object) -> Self:
        if "kind" not in vars(cls):
            raise OptionError(
                f"{cls.__name__} needs a name to be saved under. Declare it as class "
                f"{cls.__name__}(..., kind='its_name')."
            )
        # Not before now, so that the class may also have a decorator of its own.
        for base in reversed(cls.__mro__):
            if issubclass(base, CustomFeature) and "__dataclass_fields__" not in vars(base):
                dataclass(frozen=True, kw_only=True)(base)
        return super().__new__(cls, *positional, **options)

    def reads(self, column: str) -> Mapping[str, str]:
        """The form of each column to read, by its name. By default, one column of numbers.

        Args:
            column: The option ``column``, or else the feature's name.
        """
        return {column: "number"}

    def summarize(self, *tensors: Any) -> Mapping[str, Tensor]:
        """The statistic of one chunk of rows, which may be made on another machine."""
        return {}

    def merge(self, a: Mapping[str, Tensor], b: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """The statistic of the rows of both. By default, the sum of each entry.

        A fit tries the default on its rows, and refuses to add up an entry that is not a sum.
        """
        return {name: a[name] + b[name] for name in a}

    def finish(self, statistic: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Turns the statistic of all rows into the state. By default they are the same."""
        return statistic

    @abstractmethod
    def transform(self, state: Mapping[str, Tensor], *tensors: Any) -> Tensor:
        """Numbers ``[B]`` or ``[B, width]``, or ids ``[B]`` if there is a ``cardinality``.

        A row's result must depend on that row and the state alone. NaN and infinity become 0.
        """

    def cardinality(self, state: Mapping[str, Tensor]) -> int | None:
        """For a kind that gives ids, one more than the largest. 0 is padding and 1 is missing."""
        return None

    def column_names(self, state: Mapping[str, Tensor]) -> Sequence[str] | None:
        """What follows the feature's name in each dense column's. By default, their numbers."""
        return None

    def inverse(self, state: Mapping[str, Tensor], output: Tensor) -> Any:
        """The raw values behind an output, as a tensor or a list, or None if there are none."""
        return None

    def lower(self, scope: Scope) -> Lowered:
        # The class's own __post_init__ may not have called this one.
        Feature.__post_init__(self)
        for option, value in self.saved_options().items():
            if not _is_plain(value):
                wanted = "a finite number, text, a truth value, None or a list of these"
                options.refuse(self, option, wanted, "Nothing else can be saved.")
        adds = type(self).merge is CustomFeature.merge
        methods, arguments = UserMethods(scope.name, self, adds=adds), []
        for name, form in methods.forms.items():
            column = scope.column(name, verbatim=form == "text")
            place = Place("custom", slot=(scope.name, name))
            arguments.append((FORMS[form], [scope.read(FORMS[form], column, place)]))
        statistic = {}
        if self._fits():
            statistic = scope.analyze("statistic", Summarize(methods, arguments)).result.entries
        state, output = methods.settle(statistic)
        call = Call(methods.transform, arguments, scope.name)
        is_id = output.kind == "id"
        node = (
            steps.returned(call, "integers")
            if is_id
            else steps.returned(call, "matrix", width=output.width)
        )

        def invert(given: Tensor) -> list[Any] | None:
            found = self.inverse(state, given.clone())
            if isinstance(found, Tensor):
                return (found.squeeze(1) if found.dim() == 2 else found).tolist()
            return None if found is None else list(found)

        def facts() -> dict[str, Any]:
            return {n: t.tolist() for n, t in state.items() if t.numel() <= _MOST_DESCRIBED_VALUES}

        return Lowered(output=output, nodes=[node], facts=facts, invert=invert)

    # "lower" is a natural name for an option, which then hides the method.
    _lower = lower

    def _fits(self) -> bool:
        return type(self).summarize is not CustomFeature.summarize
