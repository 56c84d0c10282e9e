"""Writes output files."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from pdp.errors import PdpError

FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yields a new file's path, and moves it to ``path`` only once it is whole and on disk."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    scratch = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        try:
            scratch.touch(exist_ok=False)
            mode = stat.S_IMODE((target if target.is_file() else scratch).stat().st_mode)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.chmod(mode)
            os.replace(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)
    except (OSError, SafetensorError) as error:
        raise PdpError(
            f"Cannot write {os.fspath(path)}: {getattr(error, 'strerror', None) or error}. Any "
            "file that was there is unchanged. Check the folder, its rights and its free space."
        ) from error
