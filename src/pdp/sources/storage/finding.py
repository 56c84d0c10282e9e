"""Finds the files that a path, folder, glob or URL stands for."""

import glob
import os
import re
import zlib
from urllib.parse import unquote

from pdp.errors import DataError, OptionError, suggest
from pdp.sources.options import SourceOptions
from pdp.sources.storage.file import File, data_files, natural, visible
from pdp.sources.storage.remote import file_system, is_url, public


def find_files(source: SourceOptions) -> list[File]:
    """The files of a source, in an order that is the same on every machine."""
    paths = [source.path] if isinstance(source.path, str) else list(map(str, source.path))  # type: ignore[arg-type]
    if source.storage_options and not any(map(is_url, paths)):
        raise OptionError("Source: storage_options applies only to URLs. Leave it out.")
    find = {True: _find_remote, False: _find_local}
    return [file for path in paths for file in find[is_url(path)](path, source)]


def _find_local(path: str, source: SourceOptions) -> list[File]:
    path = root = os.path.expanduser(path.removeprefix("file://"))
    if os.path.isfile(path):
        names = [path]
    elif os.path.isdir(path):
        names = data_files(_walk(path), root, path, source.format)
    elif os.path.exists(path):
        raise DataError(
            f"{path} is a pipe or a device, and data is read more than once. Save it to a file."
        )
    else:
        root, names = _fixed_part(path), []
        for match in sorted(glob.glob(path, recursive=True), key=natural):
            # A link to nothing is kept, to be refused below: it stands for data that is absent.
            if os.path.isfile(match) or not os.path.exists(match):
                names.append(match)
            elif "**" not in path and (inside := visible(_walk(match), match)):
                names += data_files(inside, match, match, source.format)
        names = visible(names, root) or names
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


def _find_remote(url: str, source: SourceOptions) -> list[File]:
    system, path = file_system(url, source.storage_options)
    web = url.startswith(("http://", "https://"))  # There "?" starts a query.
    try:
        if not web and re.search(r"[*?\[]", path):
            root, entries = _fixed_part(path), system.glob(path, detail=True)
            files = [name for name, entry in entries.items() if entry["type"] == "file"]
            names = sorted(visible(files, root) or files, key=natural)
        elif (entry := system.info(path))["type"] == "directory":
            root, entries = path, system.find(path, detail=True)
            names = data_files(list(entries), root, url, source.format)
        else:
            root, entries, names = path, {path: entry}, [path]
    except (FileNotFoundError, PermissionError) as error:
        raise DataError(
            f"{public(url)} cannot be found or opened ({type(error).__name__}). Check the URL "
            "and storage_options."
        ) from error
    if not names:
        raise DataError(f"No file matches {public(url)!r}. Check the URL.")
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
            raise DataError(f"The server does not tell the size of {public(url)}. Download it.")
        changed = zlib.crc32(repr([entries[name].get(key) for key in _VERSION_KEYS]).encode())
        options, partition = source.storage_options, _partition(name, root)
        found.append(File(public(location), location, size, changed, options, partition))
    return found


_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "created", "LastModified")


def _walk(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        # Left to itself, os.walk passes over what it cannot list, and the rows there with it.
        if visible([f"{error.filename}/"], folder):
            raise DataError(
                f"The folder {error.filename} cannot be listed: {error.strerror}. Check its "
                "permissions, or name the other files with a glob."
            ) from error

    walk = os.walk(folder, onerror=refuse, followlinks=True)
    return [os.path.join(parent, name) for parent, _, names in walk for name in names]


def _fixed_part(pattern: str) -> str:
    return os.path.dirname(re.split(r"[*?\[]", pattern)[0])


def _partition(name: str, root: str) -> tuple[tuple[str, str], ...]:
    pairs = (part.partition("=") for part in name.removeprefix(root).split("/")[:-1])
    return tuple(
        (unquote(key), "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, sign, value in pairs
        if key and sign
    )
