"""Delta Lake and Iceberg tables."""

import datetime as dt
import json
import shutil
import struct
import sys
import uuid
import zlib
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg import manifest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.typedef import Record
from pyiceberg.types import LongType, StringType
from pyroaring import BitMap

import pdp
from pdp.errors import FileError, PdpError
from pdp.sources.opening import open_data
from pdp.sources.source import Source
from pdp.sources.storage.finding import would_read
from tests.sources.helpers import read, write

pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


def rows(data):
    """The rows in the order of their column n."""
    columns = data.to_pydict() if isinstance(data, pa.Table) else read(data)
    listed = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return sorted(listed, key=lambda row: row["n"])


def sample(*numbers):
    return pa.table(
        {
            "n": pa.array(numbers, pa.int32()),
            "city": pa.array([["New York", "a/b%20", None][n % 3] for n in numbers], pa.string()),
            "day": [dt.date(2024, 1, 1 + n % 2) for n in numbers],
            "price": [Decimal("1.50")] * len(numbers),
        }
    )


def commit(folder, *actions):
    log = folder / "_delta_log"
    name = f"{len(list(log.glob('*.json'))):020}.json"
    (log / name).write_text("\n".join(map(json.dumps, actions)))


def first_action(folder, kind):
    lines = (folder / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


def bitmap(positions):
    """A deletion vector, as both Delta Lake and Iceberg store it."""
    data = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(positions).serialize()
    return struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))


def test_delta_gives_the_current_snapshot(tmp_path):
    folder = tmp_path / "lake/region=eu/my table"
    write_deltalake(folder, sample(90, 91), partition_by=["city", "day"])
    write_deltalake(folder, sample(*range(12)), mode="overwrite")
    DeltaTable(folder).delete("n = 4")
    DeltaTable(folder).create_checkpoint()
    wider = sample(20).append_column("note", [["late"]])
    write_deltalake(folder, wider, mode="append", schema_mode="merge")
    write(tmp_path, "About the lake", "lake/notes.txt")
    expected = rows(pa.table(DeltaTable(folder).scan()))
    assert len(expected) == 12
    assert rows(folder) == expected
    in_region = [row | {"region": "eu"} for row in expected]
    assert rows(tmp_path / "lake") == rows(f"{tmp_path}/**/*.parquet") == in_region
    assert [row["n"] for row in rows(folder / "city=New%20York")] == [0, 3, 6, 9]
    with pytest.raises(FileError, match="Unpack it first"):
        read(shutil.make_archive(tmp_path / "packed", "zip", folder))


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_with_renamed_columns(tmp_path, mode):
    table = pa.table({"n": [1, 2], "a": ["x", "y"], "b": [5, 6], "s": [[{"p": 1, "q": 2}]] * 2})
    write_deltalake(tmp_path, table, configuration={"delta.columnMapping.mode": mode})
    metadata = first_action(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"])
    _, a, b, s = schema["fields"]
    p, q = s["type"]["elementType"]["fields"]
    a["name"], b["name"], p["name"], q["name"] = "b", "a", "q", "r"
    commit(tmp_path, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert read(shutil.copytree(tmp_path, tmp_path / "_copy/a%20b")) == {
        "n": [1, 2],
        "b": ["x", "y"],
        "a": [5, 6],
        "s.q": [[1]] * 2,
        "s.r": [[2]] * 2,
    }


def test_delta_with_a_deletion_vector(tmp_path):
    folder, count = tmp_path / "a b", 280_000
    table = pa.table({"n": range(count), "city": ["a/b c"] * count})
    settings = {"delta.enableDeletionVectors": "true"}
    write_deltalake(folder, table, partition_by="city", configuration=settings)
    before = open_data(folder).fingerprint()
    gone, added = [0, 5, *range(131_000, 270_000)], first_action(folder, "add")
    write(folder, b"\1" + bitmap(gone), f"deletion_vector_{uuid.UUID(int=0)}.bin")
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1}
    vector |= {"sizeInBytes": len(bitmap(gone)) - 8, "cardinality": len(gone)}
    removed = {"path": added["path"], "dataChange": True}
    commit(folder, {"remove": removed}, {"add": added | {"deletionVector": vector}})
    dataset = open_data(folder)
    assert read(dataset, ["n"])["n"] == sorted(set(range(count)) - set(gone))
    assert sum(len(chunk.table) for chunk in dataset.chunks(["city"])) == count - len(gone)
    assert dataset.fingerprint() != before


def test_delta_tables_that_cannot_be_read(tmp_path, monkeypatch):
    write_deltalake(tmp_path, sample(1))
    with monkeypatch.context() as patch, pytest.raises(PdpError, match="'delta' extra"):
        patch.setitem(sys.modules, "deltalake", None)
        read(tmp_path)
    next(tmp_path.glob("*.parquet")).unlink()
    with pytest.raises(FileError, match="is missing, though its table lists it"):
        read(tmp_path)
    features = {"readerFeatures": ["newIdea"], "writerFeatures": ["newIdea"]}
    commit(tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(FileError, match=r"Delta Lake table .*newIdea"):
        read(tmp_path)


@pytest.fixture
def catalog(tmp_path):
    made = SqlCatalog("c", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}/lake")
    made.create_namespace("db")
    return made


def folder_of(table):
    return Path(table.location().removeprefix("file://"))


def test_iceberg_gives_the_current_snapshot(catalog, tmp_path, monkeypatch):
    table = catalog.create_table("db.t", sample(1).schema)
    with table.update_spec() as spec:
        spec.add_identity("city")
    table.append(sample(90, 91))
    earlier = table.metadata_location
    table.overwrite(sample(*range(9)))
    table.delete("n = 4")
    with table.update_schema() as schema:
        schema.rename_column("day", "date").delete_column("price").update_column("n", LongType())
    with table.update_schema() as schema:
        schema.add_column("price", StringType())
    expected, folder = rows(table.scan().to_arrow()), folder_of(table)
    assert len(expected) == 8 and expected[0]["price"] is None
    for data in (folder, table.location(), tmp_path, f"{folder}/*", f"{tmp_path}/**/*.parquet"):
        assert rows(data) == expected
    assert would_read(Source(folder), folder / "metadata/report.html")
    assert rows(earlier) == rows(sample(90, 91))
    moved = shutil.move(folder, tmp_path / "moved")
    assert rows(moved) == expected
    pre = pdp.Preprocessor({"n": pdp.NumericalFeature(scale=None), "city": "categorical"})
    assert sum(batch.dense.sum() for batch in pdp.Loader(moved, pre.fit(moved), 3)) == 32
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    with pytest.raises(PdpError, match="'iceberg' extra"):
        read(moved)


def test_iceberg_with_files_that_were_added_without_ids(catalog, tmp_path):
    table = catalog.create_table("db.t", sample(1).schema)
    pq.write_table(sample(1, 2), tmp_path / "outside.parquet")
    table.add_files([f"file://{tmp_path}/outside.parquet"])
    with table.update_schema() as schema:
        schema.rename_column("city", "town")
    assert rows(folder_of(table)) == rows(table.scan().to_arrow())


def test_an_iceberg_folder_with_two_histories_is_refused(catalog):
    for appends in (2, 1):
        table = catalog.create_table("db.t", sample(1).schema)
        for _ in range(appends):
            table.append(sample(appends))
        catalog.drop_table("db.t")
    with pytest.raises(FileError, match="metadata_location"):
        read(folder_of(table))
    assert read(table.metadata_location)["n"] == [1]


def add_deletes(table, name, content, file_format):
    """Adds a delete file to the current snapshot, which pyiceberg has no call for."""
    snapshot, io, location = table.current_snapshot(), table.io, f"{table.location()}/data/{name}"
    file = manifest.DataFile.from_args(
        content=content,
        file_path=location,
        file_format=file_format,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=1,
    )
    output = io.new_output(f"{table.location()}/metadata/{name}.avro")
    arguments = table.spec(), table.schema(), output, snapshot.snapshot_id, "null"
    with manifest.write_manifest(2, *arguments) as writer:
        writer.add(manifest.ManifestEntry.from_args(status=1, data_file=file))
    deletes = writer.to_manifest_file()
    deletes[3] = manifest.ManifestContent.DELETES
    manifests, output = [*snapshot.manifests(io), deletes], io.new_output(snapshot.manifest_list)
    with manifest.write_manifest_list(2, output, snapshot.snapshot_id, None, 1, "null") as writer:
        writer.add_manifests(manifests)


def test_iceberg_with_delete_files(catalog):
    table = catalog.create_table("db.t", sample(1).schema)
    table.append(sample(*range(6)))
    (task,) = table.scan().plan_files()
    folder, target, kinds = folder_of(table), task.file.file_path, manifest.DataFileContent
    positions = pa.table({"file_path": [target, target, "other"], "pos": [1, 4, 2]})
    pq.write_table(positions, folder / "data/deletes.parquet")
    add_deletes(table, "deletes.parquet", kinds.POSITION_DELETES, "PARQUET")
    assert rows(folder) == rows(table.scan().to_arrow()) == rows(sample(0, 2, 3, 5))
    assert rows(f"{folder}/data/*.parquet") == rows([target, f"{folder}/data"]) == rows(folder)
    with pytest.raises(FileError, match="not part of its current snapshot"):
        read(list(folder.glob("data/*.parquet")))

    blob = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": 1, "sequence-number": 1}
    blob |= {"offset": 4, "length": len(bitmap([1, 4, 5]))}
    footer = json.dumps({"blobs": [blob | {"properties": {"referenced-data-file": target}}]})
    ending = b"PFA1" + footer.encode() + struct.pack("<II", len(footer), 0) + b"PFA1"
    write(folder, b"PFA1" + bitmap([1, 4, 5]) + ending, "data/vector.puffin")
    add_deletes(table, "vector.puffin", kinds.POSITION_DELETES, "PUFFIN")
    assert rows(folder) == rows(sample(0, 2, 3))

    add_deletes(table, "equal.parquet", kinds.EQUALITY_DELETES, "PARQUET")
    with pytest.raises(FileError, match="equality deletes"):
        read(folder)
