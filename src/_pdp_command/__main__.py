"""The ``pdp`` console script."""

from typing import Any

from _pdp_command.commands import app


def _run(command: str, **arguments: Any) -> None:
    from pdp.cli import run

    run(command, **arguments)


def main() -> None:
    app(prog_name="pdp", obj=_run)


if __name__ == "__main__":
    main()
