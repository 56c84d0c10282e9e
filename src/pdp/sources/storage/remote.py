"""Files behind fsspec URLs."""

import io
import re
from collections.abc import Mapping
from typing import Any

from pdp.errors import DataError, import_extra

_STEP = 1 << 20


def public(url: str) -> str:
    """A URL without the password or signature that it may carry."""
    url = re.sub(r"(?<=://)[^/@]*:[^/@]*@", "", url)
    return url.partition("?")[0] if url.startswith("http") else url


def is_url(path: str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.:-]+://", path)) and not path.startswith("file://")


def file_system(url: str, options: Mapping[str, Any] | None) -> tuple[Any, str]:
    fsspec = import_extra("fsspec", extra="remote", purpose="Reading a URL")
    try:
        return fsspec.core.url_to_fs(url, **(options or {}))
    except (ImportError, ValueError) as error:
        raise DataError(f"Cannot open {public(url)}: {error}") from error


class RemoteStream(io.RawIOBase):
    """A remote file whose every failure is a ``ConnectionError``, whichever client raised it."""

    def __init__(self, url: str, size: int, options: Mapping[str, Any] | None) -> None:
        self._stream: Any = None
        self._system, self._path = file_system(url, options)
        self._url, self._size = url, size
        self._position = 0
        # Set for a web server that can only send a file from its start.
        self._streamed: int | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._size - self._position)
        if size <= 0:
            return 0
        try:
            data = self._read(size)
            if not data:
                raise EOFError("the transfer ended early")
        except Exception as error:
            # The client's own message may repeat a signed URL.
            reason = re.sub(r"\?\S+", "", f"{error!s} {error.__cause__ or ''}").strip()
            raise ConnectionError(
                f"Reading {public(self._url)} failed ({type(error).__name__}): {reason}"
            ) from error
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read(self, size: int) -> bytes:
        if self._streamed is None:
            self._stream = self._stream or self._system.open(self._path, "rb")
            try:
                self._stream.seek(self._position)
                return self._stream.read(size)
            except ValueError as error:
                if "range requests" not in str(error):
                    raise
        if self._streamed is None or self._streamed > self._position:
            self._stream.close()
            self._stream, self._streamed = self._system.open(self._path, "rb", block_size=0), 0
        while (gap := self._position - self._streamed) > 0:
            if not (passed := len(self._stream.read(min(gap, _STEP)))):
                return b""
            self._streamed += passed
        data = self._stream.read(size)
        self._streamed += len(data)
        return data

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        super().close()
