"""Converts the values of flags to the arguments of the Python API."""

import json
import re
from pathlib import Path
from typing import Any

from pdp.errors import OptionError
from pdp.inference import read_spec
from pdp.sources.source import Source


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


def fit_arguments(
    features: Path | None,
    label: list[str] | None,
    infer_rest: bool,
    exclude: list[str] | None = None,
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
    return arguments | ({"infer_rest": True} if infer_rest else {})
