"""Object stores and web servers, all on loopback."""

import functools
import gzip
import http.server
import io
import logging
import multiprocessing
import os
import threading
import uuid
import zipfile
from urllib.parse import unquote

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pdp
from pdp.errors import FileError
from pdp.sources.opening import open_data
from pdp.sources.source import Source
from tests.sources.helpers import read, small_blocks, write

pytestmark = pytest.mark.usefixtures("short_pauses")


def parquet(columns, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


class S3:
    """A bucket on moto's server, which counts the bytes that it sends and fails on request."""

    def __init__(self, app):
        self.app, self.sent, self.fails = app, 0, lambda request: False

    def __call__(self, request, respond):
        if status := self.fails(request):
            respond(status if isinstance(status, str) else "500 Internal Server Error", [])
            return [b""]
        body = b"".join(self.app(request, respond))
        self.sent += len(body)
        return [body]

    def put(self, key, data):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=data)

    def source(self, key=""):
        once = {"retries": {"total_max_attempts": 1}}
        options = {"endpoint_url": self.client.meta.endpoint_url, "config_kwargs": once}
        return Source(f"s3://{self.bucket}/{key}", storage_options=options)


@pytest.fixture(scope="module")
def s3_server():
    import boto3
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    with pytest.MonkeyPatch.context() as patch:
        # The clients must not look for credentials, least of all at a cloud's metadata address.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(logging.getLogger("werkzeug"), "disabled", True)
        s3 = S3(create_backend_app("s3"))
        server = make_server("127.0.0.1", 0, s3, threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            s3.client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{server.server_port}")
            yield s3
        finally:
            server.shutdown()


@pytest.fixture
def s3(s3_server):
    s3_server.bucket, s3_server.fails = uuid.uuid4().hex, lambda request: False
    s3_server.client.create_bucket(Bucket=s3_server.bucket)
    return s3_server


def test_listings_are_fresh_and_globs_work_as_on_disk(s3, tmp_path):
    def put(key, data):
        s3.put(key, data)
        write(tmp_path, data, key)

    put("t/day=1/a.parquet", parquet({"n": [1]}))
    assert read(s3.source("t")) == {"n": [1], "day": ["1"]}
    s3.put("t/day=2/", b"")
    put("t/day=2/000000_0", parquet({"n": [2]}))
    put("t/day=10/x/b.parquet", parquet({"n": [3]}))
    put("t/day=10/_SUCCESS", b"")
    put("t/_temporary/c.parquet", parquet({"n": [-1]}))
    assert read(s3.source("t/day=*"))["n"] == [1, 2, 3]
    for tail in ("", "t/", "t/day=?", "t/**/*.parquet", "*/day=[12]/*", "t/**", "t/*/x"):
        assert read(s3.source(tail)) == read(f"{tmp_path}/{tail}"), tail
    assert s3.source("t/*/x").detect()[0].path == f"s3://{s3.bucket}/t/day=10/x/b.parquet"
    put("t/day=1/a.parquet", parquet({"n": [4, 5]}))
    assert read(s3.source("t/day=1/a.parquet")) == {"n": [4, 5]}
    for tail in ("none", "t/*.csv", "none/*"):
        with pytest.raises(FileError, match="No file matches"):
            read(s3.source(tail))


def test_access_may_be_limited_to_a_prefix(s3):
    def denied(request):
        if request["PATH_INFO"].strip("/") == s3.bucket:
            return "prefix=team/t/" not in unquote(request["QUERY_STRING"]) and "403 Forbidden"
        return not request["PATH_INFO"].endswith("/a.parquet") and "403 Forbidden"

    s3.put("team/t/a.parquet", parquet({"n": [1]}))
    s3.fails = denied
    assert read(s3.source("team/t")) == read(s3.source("team/t/*.parquet")) == {"n": [1]}
    with pytest.raises(FileError, match="team/u cannot be opened"):
        read(s3.source("team/u"))


def test_a_replaced_object_is_noticed(s3):
    def groups(value):
        return parquet({"n": np.full(40_000, value)}, row_group_size=20_000, compression="none")

    for key, old, new in [("a.parquet", groups(1), groups(2)), ("a.csv", b"n\n1\n", b"n\n2\n")]:
        assert len(old) == len(new)
        s3.put(key, old)
        splits = open_data(s3.source(key)).splits()
        splits[0].read(["n"])
        s3.put(key, new)
        with pytest.raises(FileError, match=f"{key} changed while it was in use"):
            splits[-1].read(["n"])
        assert int(read(s3.source(key))["n"][0]) == 2


def test_little_more_than_the_columns_in_use_is_fetched(s3):
    numbers = np.random.default_rng(0).random((10, 100_000))
    columns = {f"c{at}": column for at, column in enumerate(numbers)}
    s3.put("a.parquet", parquet(columns, row_group_size=20_000, use_dictionary=False))
    s3.put("a.csv", text := b"c3\n" + b"0.125\n" * 300_000)
    for key, needed in [("a.parquet", numbers[3].nbytes), ("a.csv", len(text))]:
        s3.sent = 0
        pre = pdp.Preprocessor({"c3": "numerical"}).fit(s3.source(key))
        assert needed <= s3.sent < 1.5 * needed
    s3.sent = 0
    assert sum(map(len, pdp.Loader(s3.source("a.parquet"), pre, 50_000))) == 100_000
    assert s3.sent < 1.5 * numbers[3].nbytes


def test_small_objects_cost_few_bytes_and_wide_ones_few_requests(s3):
    numbers = np.random.default_rng(0).random((20, 2000))
    columns = {f"c{at}": column for at, column in enumerate(numbers)}
    s3.put("a.parquet", parquet(columns, use_dictionary=False))
    s3.sent, requests = 0, []
    pdp.Preprocessor({"c3": "numerical"}).fit(s3.source("a.parquet"))
    assert s3.sent < 1.5 * numbers[3].nbytes
    s3.fails = requests.append
    pdp.Preprocessor(dict.fromkeys(columns, "numerical")).fit(s3.source("a.parquet"))
    assert len(requests) < 12


def test_every_kind_of_request_is_retried(s3):
    s3.put("t/a.parquet", parquet({"n": [1.0, 3.0]}))
    s3.put("t/b.parquet", parquet({"n": [2.0]}))
    failed = set()

    def first_of_its_kind(request):
        kind = tuple(map(request.get, ("REQUEST_METHOD", "PATH_INFO", "HTTP_RANGE")))
        return kind not in failed and not failed.add(kind)

    s3.fails = first_of_its_kind
    pre = pdp.Preprocessor({"n": "numerical"}).fit(s3.source("t"))
    assert pre({"n": 2.0}).dense.item() == 0 and len(failed) > 4
    s3.put("t/a.parquet", parquet({"n": [5.0]}))
    s3.fails = lambda request: "HTTP_RANGE" in request
    with pytest.raises(FileError, match=r"a\.parquet failed 4 times"):
        pre.fit(s3.source("t"))


def test_a_forked_child_reads_what_its_parent_read(s3, tmp_path):
    from deltalake import write_deltalake

    write_deltalake(tmp_path / "delta", pa.table({"n": [9.0]}))
    write_deltalake(tmp_path / "delta", pa.table({"n": [1.0, 3.0]}), mode="overwrite")
    for path in (path for path in tmp_path.rglob("*") if path.is_file()):
        s3.put(str(path.relative_to(tmp_path)), path.read_bytes())
    s3.put("a.csv.gz", gzip.compress(b"n\n1\n3\n"))
    local = write(tmp_path, parquet({"n": [1.0, 3.0]}), "a.parquet")
    opened = open_data(s3.source("a.csv.gz"))

    def fit_all():
        for data in (s3.source("delta"), s3.source("a.csv.gz"), opened, local):
            assert pdp.Preprocessor({"n": "numerical"}).fit(data)({"n": 2}).dense.item() == 0

    fit_all()
    child = multiprocessing.get_context("fork").Process(target=fit_all)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert read(s3.source("a.csv.gz")) == {"n": ["1", "3"]}


def test_other_file_systems(tmp_path):
    system = fsspec.filesystem("memory")
    for day in (1, 2):
        system.pipe(f"/pdp-test/day={day}/part.parquet", parquet({"a": [day]}))
    try:
        for url in ("memory://pdp-test", "memory://pdp-test/*/*.parquet"):
            assert read(url) == {"a": [1, 2], "day": ["1", "2"]}
        split = open_data("memory://pdp-test").splits()[0]
        system.pipe("/pdp-test/day=1/part.parquet", parquet({"a": [3]}))
        with pytest.raises(FileError, match="changed while it was in use"):
            split.read(["a"])
        for url in ("memory://pdp-test/none.csv", "memory://pdp-test/*.csv", "nowhere://a.csv"):
            with pytest.raises(FileError, match=r"\.csv"):
                read(url)
    finally:
        system.rm("/pdp-test", recursive=True)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "a,b\n1,2\n")
    assert read(f"zip://*.csv::{tmp_path}/a.zip") == {"a": ["1"], "b": ["2"]}


class Handler(http.server.SimpleHTTPRequestHandler):
    failing, ranges = False, True

    def do_HEAD(self):
        return self.send_error(503) if self.failing else super().do_HEAD()

    def do_GET(self):
        if self.failing:
            return self.send_error(503)
        if "Range" not in self.headers or not self.ranges:
            return super().do_GET()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with open(self.translate_path(self.path), "rb") as stream:
            data = stream.read()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Content-Range", f"bytes {first}-{last}/*")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


@pytest.fixture
def web(tmp_path):
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_text_needs_no_range_requests(web, tmp_path, monkeypatch, ranges):
    monkeypatch.setattr(Handler, "ranges", ranges)
    write(tmp_path, "a;b\n" + "1;2,5\n" * 300)
    write(tmp_path, gzip.compress(b'{"a": 1}\n'), "rows.jsonl.gz")
    write(tmp_path, parquet({"a": np.arange(20_000)}), "a.parquet")
    with small_blocks(700):
        assert read(f"{web}/data.csv?token=secret")["b"] == ["2.5"] * 300
    assert "secret" not in str(Source(f"{web}/data.csv?token=secret").detect()[0])
    assert read(f"{web}/rows.jsonl.gz") == {"a": [1]}
    if ranges:
        assert read(f"{web}/a.parquet") == {"a": list(range(20_000))}
    else:
        with pytest.raises(FileError, match=r"range requests.*Download"):
            read(f"{web}/a.parquet")


def test_failures_of_a_web_server(web, tmp_path, monkeypatch):
    path = write(tmp_path, "a,b\n1,2\n")
    (split,) = open_data(f"{web}/data.csv?token=secret").splits()
    with pytest.raises(FileError, match="No file is at"):
        read(f"{web}/none.csv")
    os.utime(path, (0, 0))
    with pytest.raises(FileError, match="changed while it was in use"):
        split.read(["a"])
    monkeypatch.setattr(Handler, "failing", True)
    with pytest.raises(FileError, match=r"failed 4 times.*503") as caught:
        split.read(["a"])
    assert "secret" not in str(caught.value)
