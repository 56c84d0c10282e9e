"""The current snapshot of an Iceberg table."""

import gzip
import io
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pdp.errors import FileError, PdpError, import_extra
from pdp.sources.storage.choosing import natural
from pdp.sources.storage.snapshot import SnapshotView, child_fields, table_field, with_child_fields
from pdp.sources.storage.store import Store
from pdp.sources.storage.walking import read_bytes

# Catalogs write 00003-<uuid>.metadata.json, and Hadoop writes v3.metadata.json.
_METADATA = re.compile(r"v?(\d*).*\.metadata\.json(\.gz)?")


def is_iceberg_metadata(path: str) -> bool:
    folder, name = posixpath.split(path)
    return posixpath.basename(folder) == "metadata" and bool(_METADATA.fullmatch(name))


def is_iceberg_table(store: Store, folder: str) -> bool:
    return bool(_metadata_files(store, folder))


def _metadata_files(store: Store, folder: str) -> dict[int, list[str]]:
    """Returns the paths of a table's metadata files by their version."""
    versions: dict[int, list[str]] = {}
    entry = store.entry(posixpath.join(folder, "metadata"))
    for name in sorted(store.names(entry.path)) if entry and not entry.version else ():
        if (found := _METADATA.fullmatch(name)) and found[1]:
            versions.setdefault(int(found[1]), []).append(posixpath.join(folder, "metadata", name))
    return versions


def iceberg_files(store: Store, path: str) -> list[tuple[str, SnapshotView]]:
    """Returns the path of each data file and the table's view of it, oldest first.

    Args:
        store: Where the table lies.
        path: The table's folder, or one of its metadata files.
    """
    where = store.shown(path)
    import_extra("pyiceberg", extra="iceberg", purpose=f"Reading the Iceberg table {where}")
    try:
        current = path if is_iceberg_metadata(path) else _current_metadata(store, path)
        return list(_Table(store, current).files())
    except PdpError:
        raise
    except Exception as error:  # pyiceberg has no common class for its errors.
        raise FileError(
            f"The Iceberg table {where} cannot be read ({type(error).__name__}: "
            f"{error!s:.300}). Check its folder metadata."
        ) from error


def _read_metadata(store: Store, path: str) -> Any:
    from pyiceberg.table.metadata import TableMetadataUtil

    data = read_bytes(store, path)
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
    return TableMetadataUtil.parse_raw(text)


def _current_metadata(store: Store, folder: str) -> str:
    """Returns the file of the highest version, unless only the catalog knows the current one."""
    versions = _metadata_files(store, folder)
    newest = versions[max(versions)]
    # A version is there twice after a commit that lost a race, or if the table was made anew.
    twice = next((paths for _, paths in sorted(versions.items()) if len(paths) > 1), [])
    if len(newest) > 1 or len({_read_metadata(store, path).table_uuid for path in twice}) > 1:
        raise FileError(
            f"The Iceberg table {store.shown(folder)} has several histories, and only its catalog "
            "knows the current one. Pass the table's metadata file, which pyiceberg calls "
            "table.metadata_location."
        )
    return newest[0]


class _Table:
    """One version of a table. It is also the ``FileIO`` through which pyiceberg reads the store."""

    def __init__(self, store: Store, metadata_path: str) -> None:
        self._store, self._metadata = store, _read_metadata(store, metadata_path)
        self._folder = posixpath.dirname(posixpath.dirname(metadata_path))

    def _path(self, location: str) -> str:
        """Finds a file of the table, which may have been moved or copied since it was written."""
        path = self._store.path_of(location)
        written_at = self._store.path_of(self._metadata.location).rstrip("/") + "/"
        if path.startswith(written_at):
            return posixpath.join(self._folder, path.removeprefix(written_at))
        return path

    def new_input(self, location: str) -> Any:
        data = read_bytes(self._store, self._path(location))
        return SimpleNamespace(location=location, open=lambda: io.BytesIO(data))

    def files(self) -> Iterator[tuple[str, SnapshotView]]:
        from pyiceberg.io.pyarrow import schema_to_pyarrow
        from pyiceberg.manifest import DataFileContent, read_manifest_list

        if (snapshot := self._metadata.current_snapshot()) is None:
            return
        entries = [
            entry
            for manifest in read_manifest_list(self.new_input(snapshot.manifest_list))
            for entry in manifest.fetch_manifest_entry(self)  # type: ignore[arg-type]
        ]
        entries.sort(key=lambda e: (e.sequence_number or 0, natural(e.data_file.file_path)))
        files = [entry.data_file for entry in entries]
        deleted = self._deleted_rows([f for f in files if f.content != DataFileContent.DATA])
        mapping = self._metadata.name_mapping() or ()
        names = {field.field_id: field.names for field in _flattened(mapping)}
        schema = pa.schema(_marked(f, names) for f in schema_to_pyarrow(self._metadata.schema()))
        for file in files:
            if file.content == DataFileContent.DATA:
                if file.file_format != "PARQUET":
                    raise self._refusal(f"{file.file_format.value} data files")
                path = self._path(file.file_path)
                rows = np.unique(np.concatenate([np.empty(0, np.int64), *deleted[path]]))
                yield path, SnapshotView(schema, self._constants(file), rows)

    def _constants(self, file: Any) -> dict[str, Any]:
        from pyiceberg.transforms import IdentityTransform

        partition = {
            field.source_id: file.partition[at]
            for at, field in enumerate(self._metadata.specs()[file.spec_id].fields)
            if isinstance(field.transform, IdentityTransform)
        }
        return {
            column.name: partition.get(column.field_id, column.initial_default)
            for column in self._metadata.schema().fields
            if column.field_id in partition or column.initial_default is not None
        }

    def _deleted_rows(self, delete_files: list[Any]) -> dict[str, list[np.ndarray]]:
        from pyiceberg.manifest import DataFileContent
        from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
        from pyiceberg.table.puffin import PuffinFile

        deleted = defaultdict(list)
        # One Puffin file is listed once for each deletion vector in it.
        for file in {file.file_path: file for file in delete_files}.values():
            if file.content == DataFileContent.EQUALITY_DELETES:
                raise self._refusal("equality deletes")
            data = read_bytes(self._store, self._path(file.file_path))
            if file.file_format == "PUFFIN":
                vectors = deletion_vectors_from_puffin_file(PuffinFile(data))
                found = [(v.referenced_data_file, v.to_vector().to_numpy()) for v in vectors]
            elif file.file_format == "PARQUET":
                rows = pq.ParquetFile(pa.BufferReader(data)).read(["file_path", "pos"])
                groups = rows.group_by("file_path", use_threads=False).aggregate([("pos", "list")])
                pairs = zip(groups["file_path"], groups["pos_list"], strict=True)
                found = [(path.as_py(), positions.values.to_numpy()) for path, positions in pairs]
            else:
                raise self._refusal(f"{file.file_format.value} delete files")
            for location, positions in found:
                deleted[self._path(location)].append(positions)
        return deleted

    def _refusal(self, what: str) -> FileError:
        return FileError(
            f"The Iceberg table {self._store.shown(self._folder)} has {what}, which pdp does not "
            "read. Rewrite its data files as Parquet, as Spark's rewrite_data_files does."
        )


def _flattened(mapping: Any) -> Iterator[Any]:
    for field in mapping:
        yield field
        yield from _flattened(field.fields)


def _marked(field: pa.Field, names: dict[int, list[str]]) -> pa.Field:
    """Marks a field and those within it with how data files know them."""
    field_id = int(field.metadata[b"PARQUET:field_id"])
    kind = with_child_fields(field.type, [_marked(f, names) for f in child_fields(field.type)])
    return table_field(field.with_type(kind), field_id, names.get(field_id, [field.name]))
