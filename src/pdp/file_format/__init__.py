"""Reads and writes saved files."""

from pdp.file_format.container import (
    FORMAT_VERSION,
    Saved,
    check_version,
    checksum,
    json_tensor,
    loading,
    read,
    refusing_damage,
    tensor_json,
    write,
)

__all__ = [
    "FORMAT_VERSION",
    "Saved",
    "check_version",
    "checksum",
    "json_tensor",
    "loading",
    "read",
    "refusing_damage",
    "tensor_json",
    "write",
]
