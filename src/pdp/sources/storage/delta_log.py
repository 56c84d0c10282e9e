"""A script that prints the current snapshot of a Delta Lake table, pickled.

It runs in a process of its own, because deltalake starts threads once per process and then
panics in every child that is forked afterwards.
"""

import pickle
import sys
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable


def _arrow(stream: Any) -> pa.Table:
    # pa.table would import pandas, which takes longer than all the rest.
    return pa.RecordBatchReader.from_stream(stream).read_all()


def snapshot(folder: str) -> dict[str, Any]:
    table = DeltaTable(folder)
    files = _arrow(table.get_add_actions())
    wanted = {"path", "modification_time", "partition"}.intersection(files.column_names)
    features = table.protocol().reader_features or []
    return {
        "features": features,
        "settings": table.metadata().configuration,
        "schema": pa.schema(table.schema().to_arrow()),
        "partition_columns": table.metadata().partition_columns,
        "files": files.select(list(wanted)),
        "root": table.table_uri,
        "kept_rows": _arrow(table.deletion_vectors()) if "deletionVectors" in features else None,
    }


if __name__ == "__main__":
    try:
        pickle.dump(snapshot(sys.argv[1]), sys.stdout.buffer)
    except Exception as error:  # deltalake has no common class for its errors.
        sys.exit(str(error))
