"""Finds files, on disk or behind a URL, and opens them through their compression."""

import bz2
import glob
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, cast
from urllib.parse import unquote

import pyarrow as pa

from pdp.errors import DataError, OptionError, import_extra, suggest
from pdp.sources.source import Source

SUFFIXES = {
    "csv": "csv", "tsv": "csv", "psv": "csv", "tab": "csv",
    "parquet": "parquet", "pq": "parquet",
    "arrow": "arrow", "arrows": "arrow", "feather": "arrow", "ipc": "arrow",
    "jsonl": "jsonl", "ndjson": "jsonl",
    "xlsx": "xlsx", "xlsm": "xlsx",
    "tfrecord": "tfrecord", "tfrecords": "tfrecord", "tfrec": "tfrecord",
}  # fmt: skip
# Data in a folder with nothing better; otherwise notes that lie beside the data.
_WEAK_SUFFIXES = ("", "txt", "dat", "data", "json")
_MAGIC = {
    rb"\x1f\x8b\x08": "gzip",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ\x00": "xz",
    rb"\x04\x22\x4d\x18": "lz4",
    rb"PK\x03\x04|PK\x05\x06": "zip",
}


def suffix(path: str) -> str:
    """The extension that tells the format: ``csv`` for ``part.csv.gz``."""
    name = re.sub(r"\.(gz|gzip|zst|zstd|bz2|xz|lz4|zip)$", "", os.path.basename(path).lower())
    return os.path.splitext(re.sub(r"-\d+(-of-\d+)?$", "", name))[1][1:]


@dataclass(frozen=True)
class File:
    """Where some bytes are. It holds no handle, so it can go to another process.

    Attributes:
        name: The path as the user would know it.
        location: The absolute path or the URL.
        size: The stored size in bytes.
        changed: The time of the last change, where known.
        partition: The ``key=value`` folders between the given path and the file.
        compression: Set by ``unpacked``.
        member: The file within a zip archive.
    """

    name: str
    location: str
    size: int
    changed: int = 0
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    partition: tuple[tuple[str, str], ...] = ()
    compression: str | None = None
    member: str | None = None

    @property
    def is_local(self) -> bool:
        return not _is_url(self.location)

    def open_stored(self) -> BinaryIO:
        """The bytes as they are stored."""
        if not self.is_local:
            system, path = _file_system(self.location, self.storage_options)
            return system.open(path, "rb")
        self.check_unchanged()
        return open(self.location, "rb")

    def check_unchanged(self) -> None:
        if self.is_local and os.stat(self.location).st_size != self.size:
            raise DataError(f"{self.name} changed while it was in use. Open it again.")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The bytes after decompression. Only an uncompressed file can seek."""
        with ExitStack() as stack:
            stream: Any = stack.enter_context(self.open_stored())
            if self.compression is None:
                yield stream
                return
            with self.blame_content():
                if self.compression == "zip":
                    stream = stack.enter_context(zipfile.ZipFile(stream)).open(self.member or "")
                elif self.compression in ("bz2", "xz"):
                    stream = (bz2.open if self.compression == "bz2" else lzma.open)(stream)
                else:
                    stream = pa.CompressedInputStream(stream, self.compression)
            stack.enter_context(stream)
            yield cast(BinaryIO, io.BufferedReader(_Decompressed(stream, self)))

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    @contextmanager
    def blame_content(self) -> Iterator[None]:
        """Turns a decoder's complaints into ``DataError``, and lets faults of the device pass."""
        try:
            yield
        except (DataError, MemoryError):
            raise
        except (OSError, *_DECODER_ERRORS) as error:
            # Arrow and bz2 report damaged content as OSError too, but with no errno.
            if isinstance(error, OSError) and (
                error.errno or type(error) is not OSError or not _DAMAGE.search(str(error))
            ):
                raise
            raise DataError(
                f"{self.name} is damaged, cut short or not what it seems: {str(error).strip()} "
                "Copy or write the file again."
            ) from error

    def unpacked(self) -> list["File"]:
        """This file with its compression known, or the data files of a zip archive."""
        start = self.head(16)
        found = next((name for magic, name in _MAGIC.items() if re.match(magic, start)), None)
        if found != "zip":
            return [replace(self, compression=found)]
        with self.blame_content(), self.open_stored() as stream, zipfile.ZipFile(stream) as archive:
            members = [name for name in archive.namelist() if not name.endswith("/")]
            if any(entry.flag_bits & 1 for entry in archive.infolist()):
                raise DataError(f"{self.name} is protected by a password. Unpack it first.")
        if "[Content_Types].xml" in members:
            return [self]
        return [
            replace(self, name=f"{self.name}/{member}", compression="zip", member=member)
            for member in _data_files(members, "", self.name, None)
        ]


_DECODER_ERRORS = (
    pa.ArrowException,
    EOFError,
    NotImplementedError,
    UnicodeError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)
_DAMAGE = re.compile(
    r"corrupt|thrift|zlib|zstd|lz4|snappy|brotli|compress|invalid|truncated|end of stream|parquet|"
    r"flatbuffer|page|expected to|verif|decod|malformed|metadata|dictionary|level|bounds|column",
    re.IGNORECASE,
)


class _Decompressed(io.RawIOBase):
    def __init__(self, stream: Any, file: File) -> None:
        self._stream, self._file = stream, file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._file.blame_content():
            return self._stream.readinto(buffer)


def find_files(source: Source) -> list[File]:
    """The files of a source, in an order that is the same on every machine."""
    paths = [source.path] if isinstance(source.path, str) else list(map(str, source.path))  # type: ignore[arg-type]
    if source.storage_options and not any(map(_is_url, paths)):
        raise OptionError("Source: storage_options applies only to URLs. Leave it out.")
    find = {True: _find_remote, False: _find_local}
    return [file for path in paths for file in find[_is_url(path)](path, source)]


def _find_local(path: str, source: Source) -> list[File]:
    path = root = os.path.expanduser(path.removeprefix("file://"))
    if os.path.isfile(path):
        names = [path]
    elif os.path.isdir(path):
        names = _data_files(_walk(path), root, path, source.format)
    elif os.path.exists(path):
        raise DataError(
            f"{path} is a pipe or a device, and data is read more than once. Save it to a file."
        )
    else:
        root, names = _fixed_part(path), []
        for match in sorted(glob.glob(path, recursive=True), key=_natural):
            if os.path.isfile(match):
                names.append(match)
            elif "**" not in path and (inside := _visible(_walk(match), match)):
                names += _data_files(inside, match, match, source.format)
        names = _visible(names, root) or names
        if not names:
            folder, name = os.path.split(path)
            near = sorted(os.listdir(folder or ".")) if os.path.isdir(folder or ".") else []
            hint = suggest(name, near) if near else "Check the path."
            raise DataError(f"No file matches {path!r}. {hint}")
    found = []
    for name in names:
        if not os.access(name, os.R_OK):
            raise DataError(f"{name} cannot be read. Check that it exists, and its permissions.")
        status, partition = os.stat(name), _partition(name, root)
        location = os.path.abspath(name)
        found.append(File(name, location, status.st_size, status.st_mtime_ns, None, partition))
    return found


def _find_remote(url: str, source: Source) -> list[File]:
    system, path = _file_system(url, source.storage_options)
    web = url.startswith(("http://", "https://"))  # There "?" starts a query.
    try:
        if not web and re.search(r"[*?\[]", path):
            root, entries = _fixed_part(path), system.glob(path, detail=True)
            files = [name for name, entry in entries.items() if entry["type"] == "file"]
            names = sorted(_visible(files, root) or files, key=_natural)
        elif (entry := system.info(path))["type"] == "directory":
            root, entries = path, system.find(path, detail=True)
            names = _data_files(list(entries), root, url, source.format)
        else:
            root, entries, names = path, {path: entry}, [path]
    except (FileNotFoundError, PermissionError) as error:
        raise DataError(
            f"{_public(url)} cannot be found or opened ({type(error).__name__}). Check the URL "
            "and storage_options."
        ) from error
    if not names:
        raise DataError(f"No file matches {_public(url)!r}. Check the URL.")
    found = []
    for name in names:
        # The URL may hold a host and a user, which the file system's own paths leave out.
        if name == path:
            location = url
        elif (at := url.rfind(root.rstrip("/"))) > 0 and root.strip("/"):
            location = url[:at] + name
        else:
            location = system.unstrip_protocol(name)
        if (size := entries[name].get("size")) is None:
            raise DataError(f"The server does not tell the size of {_public(url)}. Download it.")
        changed = zlib.crc32(repr([entries[name].get(key) for key in _VERSION_KEYS]).encode())
        options, partition = source.storage_options, _partition(name, root)
        found.append(File(_public(location), location, size, changed, options, partition))
    return found


_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "created", "LastModified")


def _public(url: str) -> str:
    """A URL without the password or signature that it may carry."""
    url = re.sub(r"(?<=://)[^/@]*:[^/@]*@", "", url)
    return url.partition("?")[0] if url.startswith("http") else url


def _is_url(path: str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.:-]+://", path)) and not path.startswith("file://")


def _file_system(url: str, options: Mapping[str, Any] | None) -> tuple[Any, str]:
    fsspec = import_extra("fsspec", extra="remote", purpose="Reading a URL")
    try:
        return fsspec.core.url_to_fs(url, **(options or {}))
    except (ImportError, ValueError) as error:
        raise DataError(f"Cannot open {_public(url)}: {error}") from error


def _walk(folder: str) -> list[str]:
    walk = os.walk(folder, followlinks=True)
    return [os.path.join(parent, name) for parent, _, names in walk for name in names]


def _fixed_part(pattern: str) -> str:
    return os.path.dirname(re.split(r"[*?\[]", pattern)[0])


def _natural(name: str) -> tuple[list[Any], str]:
    """Sorts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def _visible(names: list[str], root: str) -> list[str]:
    """Without hidden files, lock files, and markers such as _SUCCESS."""
    hidden = re.compile(r"(^|/)(\.|~\$|_[^/=]*(/|$))")
    return [name for name in names if not hidden.search(name.removeprefix(root))]


def _data_files(names: list[str], root: str, where: str, given: str | None) -> list[str]:
    """The files of a folder or archive that hold data."""
    names = sorted(_visible(names, root), key=_natural)
    formats = sorted({SUFFIXES[suffix(name)] for name in names if suffix(name) in SUFFIXES})
    if given is None and len(formats) > 1:
        raise DataError(
            f"{where} holds files of several formats ({', '.join(formats)}). Choose with a glob, "
            f"or with Source(..., format={formats[0]!r})."
        )
    if given in formats or (formats and given is None):
        return [name for name in names if SUFFIXES.get(suffix(name)) == (given or formats[0])]
    notes = re.compile(r"(^|/)(readme|licen[cs]e)[^/]*$", re.IGNORECASE)
    names = [name for name in names if not notes.search(name)]
    if found := [name for name in names if suffix(name) in _WEAK_SUFFIXES or len(names) == 1]:
        return found
    raise DataError(f"{where} holds no data files that pdp knows. Name them with a glob.")


def _partition(name: str, root: str) -> tuple[tuple[str, str], ...]:
    pairs = (part.partition("=") for part in name.removeprefix(root).split("/")[:-1])
    return tuple(
        (unquote(key), "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, sign, value in pairs
        if key and sign
    )
