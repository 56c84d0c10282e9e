"""``pdp inspect``."""

import os
from pathlib import Path
from typing import Any

from rich.console import Console

from pdp.inspection import report
from pdp.inspection.views import write_page
from pdp.sources.source import Source

_WIDTH_IN_A_PIPE = 130


def inspect(
    source: Source, arguments: dict[str, Any], html: Path | None, spec: Path | None
) -> None:
    found = report.inspect(source, **arguments)
    # Files first: a reader such as `head` may close the pipe.
    if html:
        write_page(found, html)
    if spec:
        found._spec().write(spec)
    console = Console()
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = _WIDTH_IN_A_PIPE
    console.print(found)
    for path in filter(None, (html, spec)):
        print(f"Wrote {path}")
