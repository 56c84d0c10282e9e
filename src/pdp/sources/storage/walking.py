"""Walks folders and matches globs, the same way in every store."""

import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from pdp.sources.storage.choosing import is_hidden, natural
from pdp.sources.storage.file import File
from pdp.sources.storage.retrying import MissingFileError
from pdp.sources.storage.store import Entry, Store

_WILDCARD = re.compile(r"[*?\[]")


def existing(store: Store, path: str) -> File:
    """Returns the file that a table's metadata names."""
    if (entry := store.entry(path)) is None or entry.version is None:
        raise MissingFileError(
            f"{store.shown(path)} is missing, though its table lists it. Restore the file, or "
            "copy the whole table again."
        )
    return File(store.shown(path), entry.version)


def read_bytes(store: Store, path: str) -> bytes:
    file = existing(store, path)
    return file.attempt(lambda: file.head(file.size))


def walk(
    store: Store,
    folder: str,
    *,
    hidden: Callable[[str], bool] = is_hidden,
    is_leaf: Callable[[str], bool] = lambda folder: False,
) -> Iterator[Entry]:
    """Yields the files below a folder, and the subfolders that ``is_leaf`` forbids to enter."""
    return _match(store, folder, ["**"], hidden, is_leaf)


def fixed_part(pattern: str) -> str:
    """Returns the folder above a glob's first wildcard."""
    return posixpath.dirname(_WILDCARD.split(pattern)[0])


def glob(store: Store, pattern: str) -> Iterator[Entry]:
    """Yields the files and folders that match. A final ``**`` matches only files."""
    if not _WILDCARD.search(pattern):
        return iter(())
    root = fixed_part(pattern)
    parts = [part for part in pattern.removeprefix(root).split("/") if part]
    found = _match(store, root, parts, is_hidden, lambda folder: False)
    return (entry for entry in found if not (entry.version and pattern.endswith("/")))


def _match(
    store: Store,
    root: str,
    parts: list[str],
    hidden: Callable[[str], bool],
    is_leaf: Callable[[str], bool],
) -> Iterator[Entry]:
    """Matches ``parts`` below ``root``, taking each real folder once for each part.

    So links that form a circle end. Links wait until last, so that what can be reached without
    them is found under its own path.
    """
    start = store.entry(root)
    pending = deque([(start, 0)] if start and not start.version else [])
    visited = set()
    while pending:
        folder, at = pending.pop()
        if (folder.real_path, at) in visited:
            continue
        visited.add((folder.real_path, at))
        if at == len(parts) or (folder is not start and is_leaf(folder.path)):
            yield folder
            continue
        part, last = parts[at], at + 1 == len(parts)
        if part == "**" and not last:
            pending.append((folder, at + 1))
        for name in _matching_names(store, folder.path, part, hidden):
            if (entry := store.entry(posixpath.join(folder.path, name))) is None:
                continue
            if entry.version is None:
                add = pending.appendleft if store.is_link(entry.path) else pending.append
                add((entry, at if part == "**" else at + 1))
            elif last:
                yield entry


def _matching_names(
    store: Store, folder: str, part: str, hidden: Callable[[str], bool]
) -> list[str]:
    if not _WILDCARD.search(part):
        return [part]
    names = sorted(store.names(folder, deep=part == "**"), key=natural)
    if part in names and "*" not in part:  # A folder may be called "set [1]".
        return [part]
    # A wildcard matches a hidden name only if the pattern starts as that name does.
    return [n for n in names if fnmatchcase(n, part) and (not hidden(n) or n[0] == part[0])]
