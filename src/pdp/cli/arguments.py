"""Converts the values of flags to the arguments of the Python API."""

import json
import re
from pathlib import Path
from typing import Any

from pdp.errors import OptionError
from pdp.expressions.formula import KEY, Formula, to_formula
from pdp.expressions.types import LISTS, NUMBER, TEXT, TIME
from pdp.inference import read_spec
from pdp.sources.source import Source

# The kind of a derived feature is the first that suits its expression.
_KINDS = ((NUMBER, "numerical"), (TEXT, "categorical"), (TIME, "date"), (LISTS, "list"))


def _items(values: list[str]) -> list[str]:
    """Splits the values of a repeatable flag at commas, unless those are written ``\\,``."""
    items = (item for value in values for item in re.split(r"(?<!\\),", value))
    return [item.replace("\\,", ",").strip() for item in items]


def source_of(paths: list[str], flags: dict[str, Any]) -> Source:
    """Returns the ``Source`` for the DATA arguments and the reading flags that were given."""
    options: dict[str, Any] = {n: _items(v) if isinstance(v, list) else v for n, v in flags.items()}
    # A sheet may be named after a year, but no workbook has a thousand sheets.
    if re.fullmatch(r"[0-9]{1,3}", flags.get("sheet", "")):
        options["sheet"] = int(flags["sheet"])
    if "storage_options" in flags:
        try:
            options["storage_options"] = json.loads(flags["storage_options"])
        except ValueError as error:
            example = """'{"anon": true}'"""
            raise OptionError(f"--storage-options takes JSON, as in {example}: {error}.") from None
    return Source(paths[0] if len(paths) == 1 else paths, **options)


def _derived(given: str) -> tuple[str, str | None, Formula]:
    """The name, the kind and the expression of a value of ``--derive``."""
    if not (
        found := re.fullmatch(r"\s*([^=:]*[^=:<>!\s])\s*(?::\s*(\w+)\s*)?=(?!=)(.*)", given, re.S)
    ):
        raise OptionError(
            f"--derive takes NAME=EXPRESSION, as in 'price=sales / quantity'; got {given!r:.80}."
        )
    try:
        return found[1], found[2], to_formula({KEY: found[3]})
    except OptionError as error:
        raise OptionError(f"--derive {found[1]!r}: {error}") from None


def fit_arguments(
    features: Path | None,
    label: list[str] | None,
    infer_rest: bool,
    exclude: list[str] | None = None,
    derive: list[str] | None = None,
) -> dict[str, Any]:
    """Returns the arguments for ``Preprocessor`` or ``inspect``. Flags override the spec file."""
    arguments = read_spec(features) if features else {}
    if label:
        tasks = {}
        for given in label:
            name, _, task = given.rpartition(":")
            known = name and task in ("number", "class", "classes")
            tasks[name if known else given] = task if known else "auto"
        arguments["label"] = tasks
    if exclude:
        arguments["exclude"] = exclude
    labels = arguments["label"] if label else {}
    for name, kind, column in map(_derived, derive or ()):
        if name in labels:
            labels[name] = {"task": kind or labels[name], "column": column}
            continue
        own = column.term.types
        kind = kind or next((kind for types, kind in _KINDS if own & types), "numerical")
        arguments.setdefault("features", {})[name] = {"kind": kind, "column": column}
        infer_rest |= not features
    return arguments | ({"infer_rest": True} if infer_rest else {})
