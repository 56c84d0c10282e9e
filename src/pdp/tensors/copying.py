"""Enforces the ``copy=False`` option of the functions that take another library's arrays."""

from pdp.errors import DataError


def refuse_copy(copy: bool | None, reason: str, remedy: str = "Leave out copy=False") -> None:
    """Raises if the caller forbade copies. ``reason`` says why this array needs one."""
    if copy is not None and not copy:
        raise DataError(f"Cannot share the array's memory: {reason}. {remedy}.")
