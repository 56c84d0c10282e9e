"""Files, on disk or behind a URL, opened through their compression."""

import bz2
import io
import lzma
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, cast

import pyarrow as pa

from pdp.errors import DataError
from pdp.sources.storage.remote import RemoteStream, is_url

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
# Tables that pdp cannot read, and so must not pass over as if they were notes.
_FOREIGN_SUFFIXES = ("xls", "xlsb", "ods", "orc", "avro")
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
        return not is_url(self.location)

    def open_stored(self) -> BinaryIO:
        """The bytes as they are stored."""
        if not self.is_local:
            return io.BufferedReader(RemoteStream(self.location, self.size, self.storage_options))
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
        except DataError:
            raise
        except MemoryError as error:
            # Decoders allocate whatever size the file states.
            raise DataError(
                f"{self.name} asks for more memory than there is. It is damaged, or must be "
                "written again in smaller batches."
            ) from error
        except (OSError, *_DECODER_ERRORS) as error:
            # Arrow and bz2 report damaged content as OSError too, but with no errno.
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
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
            for member in data_files(members, "", self.name, None)
        ]


_DECODER_ERRORS = (
    pa.ArrowException,
    EOFError,
    NotImplementedError,
    OverflowError,
    UnicodeError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


class _Decompressed(io.RawIOBase):
    def __init__(self, stream: Any, file: File) -> None:
        self._stream, self._file = stream, file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._file.blame_content():
            return self._stream.readinto(buffer)


def natural(name: str) -> tuple[list[Any], str]:
    """Sorts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def visible(names: list[str], root: str) -> list[str]:
    """Without hidden files, lock files, and markers such as _SUCCESS."""
    hidden = re.compile(r"(^|/)(\.|~\$|_[^/=]*(/|$))")
    return [name for name in names if not hidden.search(name.removeprefix(root))]


def data_files(names: list[str], root: str, where: str, given: str | None) -> list[str]:
    """The files of a folder or archive that hold data."""
    names = sorted(visible(names, root), key=natural)
    formats = sorted({SUFFIXES[suffix(name)] for name in names if suffix(name) in SUFFIXES})
    if given is None and len(formats) > 1:
        raise DataError(
            f"{where} holds files of several formats ({', '.join(formats)}). Choose with a glob, "
            f"or with Source(..., format={formats[0]!r})."
        )
    foreign = [name for name in names if suffix(name) in _FOREIGN_SUFFIXES]
    if foreign and formats and given is None:
        warnings.warn(
            f"{len(foreign):,} file(s) such as {foreign[0]} are left out, since pdp does not read "
            f"their format. Convert them, or say Source(..., format={formats[0]!r}).",
            stacklevel=2,
        )
    if given in formats or (formats and given is None):
        return [name for name in names if SUFFIXES.get(suffix(name)) == (given or formats[0])]
    notes = re.compile(r"(^|/)(readme|licen[cs]e)[^/]*$", re.IGNORECASE)
    names = [name for name in names if not notes.search(name)]
    if found := [name for name in names if suffix(name) in _WEAK_SUFFIXES or len(names) == 1]:
        return found
    raise DataError(f"{where} holds no data files that pdp knows. Name them with a glob.")
