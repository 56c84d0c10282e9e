"""The current snapshot of a Delta Lake table."""

import os
import pickle
import posixpath
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from pdp.errors import FileError, import_extra
from pdp.sources.storage.choosing import natural
from pdp.sources.storage.local import LocalStore
from pdp.sources.storage.snapshot import SnapshotView, child_fields, table_field, with_child_fields
from pdp.sources.storage.store import Store
from pdp.sources.storage.walking import read_bytes, walk

_LOG = "_delta_log"
_KNOWN_FEATURES = {
    "columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview",
    "v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview",
}  # fmt: skip


def is_delta_table(store: Store, folder: str) -> bool:
    return store.entry(posixpath.join(folder, _LOG)) is not None


def delta_files(store: Store, folder: str) -> list[tuple[str, SnapshotView]]:
    """Returns the path of each data file and the table's view of it, oldest first."""
    where = store.shown(folder)
    import_extra("deltalake", extra="delta", purpose=f"Reading the Delta Lake table {where}")
    if isinstance(store, LocalStore) and "%" not in folder:
        log = _replay(folder, where)
    else:
        # With a copy of the log, deltalake needs no credentials of its own, and cannot mistake a
        # percent sign in the path for an escape.
        with tempfile.TemporaryDirectory(prefix="pdp-") as copy:
            for path in _needed_for_replay(store, folder):
                target = Path(copy, posixpath.relpath(path, folder))
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(read_bytes(store, path))
            log = _replay(copy, where)
    if unknown := sorted(set(log["features"]) - _KNOWN_FEATURES):
        raise FileError(
            f"The Delta Lake table {where} uses {', '.join(unknown)}, which pdp does not read. "
            "Export the table as Parquet."
        )
    mode, partitions = log["settings"].get("delta.columnMapping.mode"), log["partition_columns"]
    schema = pa.schema(
        table_field(field, None, []) if field.name in partitions else _marked(field, mode)
        for field in log["schema"]
    )

    def path_of(uri: str) -> str:
        uri = uri.removeprefix(log["root"].rstrip("/") + "/")
        if re.match(r"\w+:/", uri):
            return store.path_of(unquote(uri))
        return posixpath.join(folder, unquote(uri))

    deleted = {
        path_of(uri.as_py()): np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False))
        for uri, kept in zip(*(log["kept_rows"] or pa.table({})).columns, strict=True)
    }
    files = []
    added = log["files"].to_pylist()
    for file in sorted(added, key=lambda file: (file["modification_time"], natural(file["path"]))):
        path = path_of(file["path"])
        rows = deleted.pop(path, np.empty(0, np.int64))
        files.append((path, SnapshotView(schema, file.get("partition") or {}, rows)))
    if deleted:
        raise FileError(
            f"The Delta Lake table {where} deletes rows of {next(iter(deleted))}, which is not "
            "among its files. Export the table as Parquet."
        )
    return files


def _marked(field: pa.Field, mode: str | None) -> pa.Field:
    """Marks a field and those within it with how data files know them."""
    mapping = (field.metadata or {}) if mode in ("id", "name") else {}
    name = mapping.get(b"delta.columnMapping.physicalName", field.name.encode()).decode()
    field_id = mapping.get(b"delta.columnMapping.id") if mode == "id" else None
    kind = with_child_fields(field.type, [_marked(f, mode) for f in child_fields(field.type)])
    return table_field(field.with_type(kind), field_id and int(field_id), [name])


def _needed_for_replay(store: Store, folder: str) -> Iterator[str]:
    """Yields the log's files from its last checkpoint on, and the deletion vectors."""
    log = posixpath.join(folder, _LOG)
    hint, first = posixpath.join(log, "_last_checkpoint"), 0
    if store.entry(hint):
        found = re.search(rb'"version"\s*:\s*(\d+)', read_bytes(store, hint))
        first = int(found[1]) if found else 0
    for entry in walk(store, log, hidden=lambda name: name.startswith(".")):
        version = re.match(r"\d{20}\.", posixpath.basename(entry.path))
        if not version or int(version[0][:-1]) >= first:
            yield entry.path
    for entry in walk(store, folder):
        if re.fullmatch(r"deletion_vector_.*\.bin", posixpath.basename(entry.path)):
            yield entry.path


def _replay(folder: str, where: str) -> dict[str, Any]:
    script = Path(__file__).with_name("delta_log.py")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"}
    command = [sys.executable, "-P", str(script), folder]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace") or f"exit status {done.returncode}"
        raise FileError(
            f"The Delta Lake table {where} cannot be read: {' '.join(reason.split()):.500}. Check "
            f"its folder {_LOG}."
        )
    return pickle.loads(done.stdout)
