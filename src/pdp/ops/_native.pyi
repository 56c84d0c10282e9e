from collections.abc import Callable
from typing import Any

from torch import Tensor

def compile(description: bytes, constants: tuple[Any, ...], /) -> object:
    """Compiles a program, which keeps its constants alive. They support the buffer protocol."""

def run_row(
    program: object, row: dict[str, Any], given: tuple[Tensor, ...], /
) -> list[Tensor] | None:
    """Returns None if the row lacks a column or has a value that only Arrow can convert."""

def run_table(
    program: object, stream: object, given: tuple[Tensor, ...], positions: Tensor | None, /
) -> list[Tensor]:
    """Runs a program on the capsule of a validated Arrow stream."""

def run_tasks(count: int, task: Callable[[int], None], /) -> None:
    """Calls a function that never raises with each index, on the library's threads."""

def take_cell_error() -> tuple[str, int, str, int] | None:
    """Returns and forgets the subject, row, problem and cause of this thread's last bad cell."""

def capsule_contents(capsule: object, /) -> tuple[str | None, int]:
    """Returns the name of a capsule and the address that it holds."""

def set_serial(serial: bool, /) -> bool: ...
def thread_count() -> int: ...
