"""Recognises Delta Lake and Iceberg tables, and remembers their snapshots during one search."""

import posixpath
from dataclasses import replace

from pdp.sources.storage.delta import delta_files, is_delta_table
from pdp.sources.storage.file import File
from pdp.sources.storage.iceberg import iceberg_files, is_iceberg_metadata, is_iceberg_table
from pdp.sources.storage.retrying import MissingFileError
from pdp.sources.storage.store import Entry, Store
from pdp.sources.storage.walking import existing


class Tables:
    """The tables that the paths of one source lead to.

    Attributes:
        folders: The real paths of the tables whose snapshots were read.
    """

    def __init__(self) -> None:
        self.folders: set[str] = set()
        # Each URL has its own store, so the keys are paths as they are shown.
        self._is_table: dict[str, bool] = {}
        self._snapshots: dict[str, dict[str, File]] = {}

    def is_table(self, store: Store, folder: str) -> bool:
        if (key := store.shown(folder)) not in self._is_table:
            self._is_table[key] = is_delta_table(store, folder) or is_iceberg_table(store, folder)
        return self._is_table[key]

    def around(self, store: Store, file: Entry) -> str | None:
        """Returns the real path of the table that a file lies in, if there is one."""
        folder = store.real_folder(posixpath.dirname(file.path))
        while folder.strip("/"):
            try:
                if self.is_table(store, folder):
                    return folder
            except MissingFileError:  # Access often ends at a prefix.
                self._is_table[store.shown(folder)] = False
            folder = posixpath.dirname(folder)
        return None

    def snapshot(self, store: Store, table: str) -> dict[str, File]:
        """Returns the current files of a table by their paths.

        Args:
            store: Where the table lies.
            table: The real path of its folder, or of an Iceberg metadata file.
        """
        if (key := store.shown(table)) not in self._snapshots:
            is_file = is_iceberg_metadata(table)
            self.folders.add(posixpath.dirname(posixpath.dirname(table)) if is_file else table)
            read = delta_files if not is_file and is_delta_table(store, table) else iceberg_files
            self._snapshots[key] = {
                path: replace(existing(store, path), view=view) for path, view in read(store, table)
            }
        return self._snapshots[key]
