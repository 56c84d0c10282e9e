"""A loader's saved position, and the reasons for refusing one."""

from collections.abc import Mapping
from typing import Any

from pdp.errors import SavedFileError
from pdp.loading.position import MOST_EPOCHS, Cursor

# Goes up whenever the same settings would give another order of rows.
VERSION = 1

_DIGESTS = {
    "data": "the data or its reading options have changed",
    "preprocessor": "the preprocessor is fitted differently",
}


def save(cursor: Cursor, settings: dict[str, Any], kept: list[int] | None) -> dict[str, Any]:
    state = {
        "version": VERSION,
        "epoch": cursor.epoch,
        "step": cursor.step,
        "workers": cursor.lanes,
        "settings": settings,
    }
    return state if kept is None else state | {"kept_rows": kept}


def load(state: Any, settings: dict[str, Any], rows: list[int]) -> tuple[Cursor, list[int] | None]:
    """The position and the filter's counts in a state, given the rows of each split."""
    if not isinstance(state, Mapping) or not isinstance(state.get("settings"), Mapping):
        raise SavedFileError("This is not the state of a Loader. Pass what state_dict() gave.")
    if state.get("version") != VERSION:
        raise SavedFileError(
            f"The loader's state has version {state.get('version')!r}, and this pdp orders rows "
            f"as in version {VERSION}. Start a new epoch with set_epoch instead."
        )
    reasons = [
        _DIGESTS.get(name, f"{name} was {saved!r} and is now {value!r}")
        for name, value in settings.items()
        if (saved := state["settings"].get(name)) != value
    ]
    if reasons:
        raise SavedFileError(
            f"The loader cannot resume from this state: {'; '.join(reasons)}. Undo the change, or "
            "start a new epoch with set_epoch instead."
        )
    cursor, kept = Cursor(*map(state.get, ("epoch", "step", "workers"))), state.get("kept_rows")  # type: ignore[arg-type]
    sound = all(_within(value, 1 << 62) for value in (cursor.step, cursor.lanes))
    if kept is not None:
        sound &= isinstance(kept, list) and len(kept) == len(rows) and all(map(_within, kept, rows))
    if not (sound and cursor.lanes and _within(cursor.epoch, MOST_EPOCHS - 1)):
        raise SavedFileError("The loader's state is damaged. Start a new epoch with set_epoch.")
    return cursor, kept


def _within(value: Any, most: int) -> bool:
    return isinstance(value, int) and 0 <= value <= most
