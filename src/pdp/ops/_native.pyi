from collections.abc import Callable
from typing import Any

from torch import Tensor

def compile(
    description: bytes,
    constants: tuple[Any, ...],
    replacements: dict[str, Any],
    context: tuple[str, ...],
    /,
) -> object:
    """Compiles a program, which keeps its arrays alive. They support the buffer protocol.

    ``replacements`` stand in for the arrays of side tables, and ``context`` names the columns
    that have one value for all rows.
    """

def step_types(program: object, /) -> list[int]:
    """Returns the flags of each step's ``Type``, as csrc/program/column.h has them."""

def hold_replacements(replacements: dict[str, Any], /) -> object: ...
def call_replacing(
    held: object, function: Callable[..., Any], arguments: tuple[Any, ...], /
) -> Any:
    """Calls a function, within which the operator ``pdp::run`` reads the held replacements."""

def run_row(
    program: object, row: dict[str, Any], given: tuple[Tensor, ...], /
) -> list[Tensor] | None:
    """Returns None if the row lacks a column or has a value that only Arrow can convert."""

def run_table(
    program: object,
    stream: object,
    given: tuple[Tensor, ...],
    positions: Tensor | None,
    context: object,
    /,
) -> list[Tensor] | None:
    """Runs a program on the capsule of a validated Arrow stream.

    The context is None, a stream of one row, or a dict, which gives None as in ``run_row``.
    """

def run_tasks(count: int, task: Callable[[int], None], /) -> None:
    """Calls a function that never raises with each index, on the library's threads."""

def take_cell_error() -> tuple[str, int, str, int] | None:
    """Returns and forgets the subject, row, problem and cause of this thread's last bad cell."""

def capsule_contents(capsule: object, /) -> tuple[str | None, int]:
    """Returns the name of a capsule and the address that it holds."""

def set_serial(serial: bool, /) -> bool: ...
def thread_count() -> int: ...
