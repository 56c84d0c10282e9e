"""Finds the files that a path, folder, glob or URL stands for."""

import os
import posixpath
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache

from pdp.errors import FileError, OptionError, suggest
from pdp.sources.options import SourceOptions
from pdp.sources.storage.choosing import data_files, natural, partition_of, suffix
from pdp.sources.storage.delta import delta_files, is_delta_table
from pdp.sources.storage.file import File
from pdp.sources.storage.iceberg import iceberg_files, is_iceberg_metadata, is_iceberg_table
from pdp.sources.storage.local import LocalStore, local_path
from pdp.sources.storage.remote import RemoteStore, is_url, is_web, public
from pdp.sources.storage.retrying import RETRIES, MissingFileError
from pdp.sources.storage.store import Entry, Store
from pdp.sources.storage.walking import existing, fixed_part, glob, walk


@dataclass(frozen=True, eq=False)
class _Found:
    """One way in which a search reached a file."""

    file: File
    entry: Entry
    is_link: bool


def find_files(source: SourceOptions, retries: int = RETRIES) -> list[File]:
    """Returns the files of a source, in an order that is the same on every machine.

    A file that is reached in several ways is taken once. Only a path that the source spells out
    several times is repeated.
    """
    if source.storage_options and not any(map(is_url, source._paths)):
        raise OptionError("Source: storage_options applies only to URLs. Leave it out.")
    found = {path: _search(path, source, retries).found for path in dict.fromkeys(source._paths)}
    kept = _without_repeats([one for each in found.values() for one in each])
    files = {path: [one.file for one in each if one in kept] for path, each in found.items()}
    if not any(files.values()):
        raise FileError(f"The table {public(source._paths[0])} holds no rows. Check what wrote it.")
    return [file for path in source._paths for file in files[path]]


def _without_repeats(found: list[_Found]) -> set[_Found]:
    """Keeps one of the ways to each file, and prefers one that tells the most and has no link."""
    kept: dict[object, list[_Found]] = {}
    for one in sorted(found, key=lambda one: (one.is_link, -len(one.file.partition))):
        identity = one.entry.inode or (one.entry.real_path if one.file.is_local else one.file.name)
        others = kept.setdefault(identity, [])
        if all(_stand_for_different_rows(one, other) for other in others):
            others.append(one)
    return {one for each in kept.values() for one in each}


def _stand_for_different_rows(one: _Found, other: _Found) -> bool:
    """Tools that store equal files once link them into each partition that has them."""
    if one.entry.real_path == other.entry.real_path and not (one.is_link and other.is_link):
        return False
    ours, theirs = (dict(partition_of(f.entry.path)) for f in (one, other))
    return any(theirs.get(key, value) != value for key, value in ours.items())


def would_read(source: SourceOptions, path: str | os.PathLike[str]) -> bool:
    """Whether writing ``path`` would change what the source reads, by any spelling.

    That is so if it would overwrite one of the source's files, add a file to them, or leave the
    source unreadable.
    """
    folder, name = os.path.split(os.fspath(path))
    # A writer may replace a link, or write through it.
    targets = {os.path.realpath(path), os.path.join(os.path.realpath(folder), name)}
    for given in (given for given in source._paths if not is_url(given)):
        try:
            search = _search(given, source, RETRIES, targets)
        except FileError:
            _search(given, source, RETRIES)  # This raises if the fault is the source's own.
            return True
        if any(target.startswith(f"{table}/") for target in targets for table in search.tables):
            return True
        for entry in (one.entry for one in search.found):
            linked = entry.inode and os.path.exists(path) and os.path.samefile(entry.path, path)
            if linked or entry.real_path in targets:
                return True
    return False


def _search(
    given: str, source: SourceOptions, retries: int, planned: Collection[str] = ()
) -> "_Search":
    if not is_url(given):
        return _Search(LocalStore(retries, planned), local_path(given), source.format)
    store = RemoteStore(given, source.storage_options, retries)
    # On the web, "?" starts a query and there are no folders.
    if is_web(given) and store.entry(store.path) is None:
        raise MissingFileError(f"No file is at {store.shown(store.path)}. Check the URL.")
    return _Search(store, store.path, source.format)


class _Search:
    """The search for one path.

    Attributes:
        found: The data files in order, where one file may occur under several paths.
        tables: The real paths of the Delta Lake and Iceberg tables that were met.
    """

    def __init__(self, store: Store, path: str, given_format: str | None) -> None:
        self._store, self._format = store, given_format
        self._is_table, self._table_above = cache(self._check_table), cache(self._find_table_above)
        self._snapshot = cache(self._read_snapshot)
        self.tables: set[str] = set()
        entry = store.entry(path)
        self._root = path if entry else fixed_part(path)
        if entry is None:
            self.found = self._of_glob(path)
        elif entry.version is None:
            self.found = self._of_folder(entry)
        elif is_iceberg_metadata(entry.real_path):
            self.found = list(self._snapshot(entry.real_path).values())
        else:
            self.found = [self._of_file(entry)]

    def _of_file(self, entry: Entry) -> _Found:
        assert entry.version
        below = entry.path.removeprefix(self._root).lstrip("/")
        file = File(self._store.shown(entry.path), entry.version, partition_of(below))
        direct = posixpath.join(self._store.real_folder(self._root), below) if below else None
        is_link = entry.real_path != direct if direct else self._store.is_link(entry.path)
        return _Found(file, entry, is_link)

    def _of_glob(self, pattern: str) -> list[_Found]:
        matches = sorted(glob(self._store, pattern), key=lambda entry: natural(entry.path))
        if not matches:
            folder, name = posixpath.split(pattern)
            parent = self._store.entry(folder) if isinstance(self._store, LocalStore) else None
            near = sorted(self._store.names(folder)) if parent and not parent.version else []
            hint = suggest(name, near) if near else "Check the path."
            raise MissingFileError(f"No file matches {self._store.shown(pattern)!r}. {hint}")
        # Such a pattern has matched the files within each folder too.
        if pattern.endswith("**/*"):
            matches = [entry for entry in matches if entry.version]
        matched = {match: [match] if match.version else self._walk(match) for match in matches}
        return self._chosen(matched, pattern)

    def _of_folder(self, folder: Entry) -> list[_Found]:
        return self._chosen({folder: self._walk(folder)}, folder.path)

    def _walk(self, folder: Entry) -> list[Entry]:
        """Returns the files below a folder, with each table among them as one entry."""
        self._store.names(folder.path, deep=True)
        if self._is_table(folder.path):
            return [folder]
        return list(walk(self._store, folder.path, is_leaf=self._is_table))

    def _chosen(self, matched: dict[Entry, list[Entry]], given: str) -> list[_Found]:
        """Picks the data files among those that each match stands for."""
        entries = [entry for inside in matched.values() for entry in inside]
        # A part of a table was asked for if any Parquet file lies within one.
        parquet = (entry for entry in entries if entry.version and suffix(entry.path) == "parquet")
        partial = {self._table_of(entry) for entry in parquet} - {None}
        found: list[_Found] = []
        for match, inside in matched.items():
            current: list[_Found] = []
            plain = {}
            for entry in sorted(inside, key=lambda entry: natural(entry.path)):
                if entry.version is None:
                    current += self._of_table(entry)
                elif (table := self._table_of(entry) if partial else None) and table in partial:
                    if one := self._snapshot(table).get(entry.real_path):
                        current.append(self._placed(one, entry.path, table))
                else:
                    one = self._of_file(entry)
                    plain[one.file] = one
            found += current + [plain[file] for file in self._data(list(plain), match)]
        if not found and not self.tables:
            raise FileError(f"{self._store.shown(given)} holds no data files. Check the path.")
        return found

    def _data(self, files: list[File], match: Entry) -> list[File]:
        if match.version or not files:
            return files
        return data_files(files, self._store.shown(match.path), self._format, bool(self.tables))

    def _of_table(self, folder: Entry) -> Iterator[_Found]:
        partition = partition_of(folder.path.removeprefix(self._root) + "/")
        for one in self._snapshot(folder.real_path).values():
            yield replace(one, file=replace(one.file, partition=partition))

    def _placed(self, one: _Found, path: str, table: str) -> _Found:
        """Gives a table's file the partition columns of the folders above the table."""
        partition = partition_of(path.removeprefix(self._root))
        inner = dict(partition_of(one.entry.real_path.removeprefix(table)))
        outer = tuple(p for p in partition if p[0] not in inner)
        return replace(one, file=replace(one.file, partition=outer))

    def _table_of(self, file: Entry) -> str | None:
        return self._table_above(self._store.real_folder(posixpath.dirname(file.path)))

    def _check_table(self, folder: str) -> bool:
        return is_delta_table(self._store, folder) or is_iceberg_table(self._store, folder)

    def _find_table_above(self, folder: str) -> str | None:
        try:
            if self._is_table(folder):
                return folder
        except FileError as error:
            # Access often ends at a prefix, and then so does the search.
            if not isinstance(error.__cause__, PermissionError):
                raise
            return None
        parent = posixpath.dirname(folder)
        return self._table_above(parent) if parent.strip("/") else None

    def _read_snapshot(self, table: str) -> dict[str, _Found]:
        """Returns the current files of a table by their real paths."""
        store, is_file = self._store, is_iceberg_metadata(table)
        self.tables.add(posixpath.dirname(posixpath.dirname(table)) if is_file else table)
        read = delta_files if not is_file and is_delta_table(store, table) else iceberg_files
        found = {}
        for path, view in read(store, table):
            file, entry = existing(store, path), store.entry(path)
            assert entry
            # The table says which files it has, so links between them repeat nothing.
            found[entry.real_path] = _Found(
                replace(file, view=view), entry._replace(inode=None), is_link=False
            )
        return found
