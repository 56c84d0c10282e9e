"""The reading options, which every command shares."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any

import typer


def _flag(kind: Any, text: str, *names: str, metavar: str | None = None) -> Any:
    panel = "Reading (detected unless given)"
    option = typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)
    return Annotated[kind | None, option]


# There is one flag for each option of Source, under the same name.
READING = {
    "format": _flag(str, "csv, parquet, arrow, jsonl, xlsx or tfrecord.", metavar="NAME"),
    "column_names": _flag(list[str], "Names for a file without a header.", metavar="A,B"),
    "header": _flag(bool, "Whether a row of names comes first.", "--header/--no-header"),
    "delimiter": _flag(str, "What parts the cells; also 'tab' or 'whitespace'.", metavar="TEXT"),
    "quote": _flag(str, "The character around cells; '' for none.", metavar="CHAR"),
    "escape": _flag(bool, "Whether a backslash escapes.", "--escape/--no-escape"),
    "encoding": _flag(str, "The text encoding, such as cp1252.", metavar="NAME"),
    "decimal": _flag(str, "The decimal mark: '.' or ','.", metavar="CHAR"),
    "thousands": _flag(str, "The mark between groups of digits; '' for none.", metavar="CHAR"),
    "null_values": _flag(list[str], "Cells that mean missing in every column.", metavar="A,B"),
    "skip_rows": _flag(int, "How many lines precede the header.", metavar="N"),
    "skip_rows_after_header": _flag(int, "How many rows of labels follow it.", metavar="N"),
    "skip_footer": _flag(int, "How many lines follow the data.", metavar="N"),
    "skip_bad_rows": _flag(bool, "Skip and count malformed rows.", "--skip-bad-rows"),
    "sheet": _flag(str, "A sheet's name, or its index from 0.", metavar="NAME"),
    "list_columns": _flag(list[str], "TFRecord features that are always lists.", metavar="A,B"),
    "storage_options": _flag(str, "Arguments for the file system of a URL.", metavar="JSON"),
}


def with_reading_flags(declaration: Callable[..., None]) -> Callable[..., None]:
    """Adds the reading flags to a command, and hands its arguments to the app's ``obj``.

    That is a function which takes the command's name, the reading flags that were given as
    ``reading``, and the other arguments by keyword.
    """

    @functools.wraps(declaration)
    def command(context: typer.Context, **arguments: Any) -> None:
        reading = {name: value for name in READING if (value := arguments.pop(name)) is not None}
        context.obj(declaration.__name__, reading=reading, **arguments)

    parameters = [
        *inspect.signature(declaration).parameters.values(),
        Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context),
        *(
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in READING.items()
        ),
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
