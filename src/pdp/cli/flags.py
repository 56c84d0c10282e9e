"""The reading options, which every command shares."""

import functools
import inspect
import json
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from pdp.errors import OptionError


def _flag(kind: Any, text: str, *names: str, metavar: str | None = None) -> Any:
    panel = "Reading (detected unless given)"
    option = typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)
    return Annotated[kind | None, option]


# One for each option of Source, under its name.
READING = {
    "format": _flag(str, "csv, parquet, arrow, jsonl, xlsx or tfrecord.", metavar="NAME"),
    "column_names": _flag(list[str], "Names for a file without a header.", metavar="A,B"),
    "header": _flag(bool, "Whether a row of names comes first.", "--header/--no-header"),
    "delimiter": _flag(str, "The character between cells, or 'tab'.", metavar="CHAR"),
    "quote": _flag(str, "The character around cells; '' for none.", metavar="CHAR"),
    "encoding": _flag(str, "The text encoding, such as cp1252.", metavar="NAME"),
    "decimal": _flag(str, "The decimal mark: '.' or ','.", metavar="CHAR"),
    "thousands": _flag(str, "The mark between groups of digits; '' for none.", metavar="CHAR"),
    "null_values": _flag(list[str], "Cells that mean missing in every column.", metavar="A,B"),
    "skip_rows": _flag(int, "How many lines precede the header.", metavar="N"),
    "skip_bad_rows": _flag(bool, "Skip and count malformed rows.", "--skip-bad-rows"),
    "sheet": _flag(str, "A sheet's name, or its index from 0.", metavar="NAME"),
    "list_columns": _flag(list[str], "TFRecord features that are always lists.", metavar="A,B"),
    "storage_options": _flag(str, "Arguments for the file system of a URL.", metavar="JSON"),
}

_Paths = Annotated[
    list[str], typer.Argument(metavar="DATA...", help="Files, folders, globs or URLs.")
]


def split(values: list[str]) -> list[str]:
    """The items of a flag that may be repeated. Commas part them, unless written ``\\,``."""
    items = (item for value in values for item in re.split(r"(?<!\\),", value))
    return [item.replace("\\,", ",").strip() for item in items]


def _source(paths: list[str], flags: dict[str, Any]) -> Any:
    from pdp.sources.source import Source

    given = {name: value for name, value in flags.items() if value is not None}
    given |= {name: split(value) for name, value in given.items() if isinstance(value, list)}
    if (sheet := given.get("sheet")) is not None:
        # Sheets are named after years, but no workbook has a thousand of them.
        given["sheet"] = int(sheet) if re.fullmatch(r"[0-9]{1,3}", sheet) else sheet
    if "storage_options" in given:
        try:
            given["storage_options"] = json.loads(given["storage_options"])
        except ValueError as error:
            example = """'{"anon": true}'"""
            raise OptionError(f"--storage-options takes JSON, as in {example}: {error}.") from None
    return Source(paths[0] if len(paths) == 1 else paths, **given)


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the reading flags, and makes its ``data`` argument a ``Source``."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        flags = {name: arguments.pop(name) for name in READING}
        command(**arguments | {"data": _source(arguments["data"], flags)})

    own = inspect.signature(command).parameters.values()
    parameters = [p.replace(annotation=_Paths) if p.name == "data" else p for p in own]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in READING.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def in_flags(message: str) -> str:
    """A message, followed by the flags for the ``Source`` options that it names."""
    # "format", "header" and the like are also plain words, and options of features.
    named = [
        "--" + name.replace("_", "-")
        for name in READING
        if re.search(rf"\b{name}\b" if "_" in name else rf"\b{name}=", message)
        and (name != "format" or "Source" in message)
    ]
    return f"{message} (On the command line: {', '.join(named)}.)" if named else message
