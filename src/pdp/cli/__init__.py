"""The ``pdp`` command. Its modules import torch only once a command runs."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from pdp.cli.commands import app
from pdp.cli.flags import in_flags
from pdp.errors import PdpError

__all__ = ["main"]


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {in_flags(str(message))}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits: with 0, with 1 for bad data or files, or with 2 for bad usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Cells may hold what the terminal cannot show.
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(args=arguments, prog_name="pdp")
        except (PdpError, OSError, MemoryError) as error:
            if os.environ.get("PDP_TRACEBACK"):
                raise
            print(f"Error: {in_flags(str(error)) or 'Out of memory.'}", file=sys.stderr)
            sys.exit(1)
