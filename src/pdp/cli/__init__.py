"""Runs the ``pdp`` command, whose flags ``_pdp_command`` declares, and prints its errors."""

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from _pdp_command.commands import app
from _pdp_command.reading_flags import READING
from pdp.cli import commands
from pdp.cli.arguments import source_of
from pdp.errors import PdpError
from pdp.printing import printable

__all__ = ["app", "main", "run"]


def _complain(title: str, message: str) -> None:
    """Prints one line, which ends with the flags for the ``Source`` options that it names."""
    # "format", "header" and the like are also plain words, and options of features.
    flags = [
        "--" + name.replace("_", "-")
        for name in READING
        if re.search(rf"\b{name}\b" if "_" in name else rf"\b{name}=", message)
        and (name != "format" or "Source" in message)
    ]
    hint = f" (On the command line: {', '.join(flags)}.)" if flags else ""
    print(f"{title}: {printable(message)}{hint}", file=sys.stderr)


def run(command: str, data: list[str], reading: dict[str, Any], **arguments: Any) -> None:
    """Runs a command whose arguments are parsed. Exits with 1 for bad data, options or files."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Cells may hold what the terminal cannot show.
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _complain("Warning", str(message))
        try:
            getattr(commands, command)(source_of(data, reading), **arguments)
        except (PdpError, OSError, MemoryError) as error:
            # Typer exits quietly when a reader such as `head` closes the pipe.
            if isinstance(error, BrokenPipeError) or os.environ.get("PDP_TRACEBACK"):
                raise
            _complain("Error", str(error) or "Out of memory.")
            sys.exit(1)


def main(arguments: Sequence[str] | None = None) -> None:
    """Parses a command line, runs it and exits. The status is 2 for bad usage."""
    app(args=arguments, prog_name="pdp", obj=run)
