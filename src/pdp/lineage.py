"""Tells vocabularies apart by their content, and remembers what each one grew from."""

import base64
import hashlib
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Lineage(NamedTuple):
    """The versions that a vocabulary had before ``partial_fit`` changed it.

    Attributes:
        digests: The digest of each earlier version, oldest first.
        assigned: For each key, the version in which it got its id. It is empty unless the
            vocabulary reuses ids.
    """

    digests: NDArray[np.int64] = np.empty(0, np.int64)
    assigned: NDArray[np.int32] = np.empty(0, np.int32)

    def packed(self) -> str:
        """The text that a schema holds."""
        return f"{_packed(self.digests)}:{_packed(self.assigned)}" if len(self.digests) else ""

    @classmethod
    def unpacked(cls, text: str) -> "Lineage":
        if not text:
            return cls()
        digests, assigned = (zlib.decompress(base64.b64decode(part)) for part in text.split(":"))
        return cls(np.frombuffer(digests, np.int64), np.frombuffer(assigned, np.int32))

    def assigned_since(self, digest: str) -> NDArray[np.int64] | None:
        """The indexes that have gone to another key since a version, or None if there was none."""
        versions = np.flatnonzero(self.digests.view(np.uint64) == int(digest, 16))
        return np.flatnonzero(self.assigned > versions[-1]) if len(versions) else None


def _packed(array: NDArray[np.int64] | NDArray[np.int32]) -> str:
    return base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()


def digest_of(*settings: object) -> str:
    """A digest of plain values, such as the seed of a hash or the edges of bins."""
    return hashlib.blake2b(repr(settings).encode(), digest_size=8).hexdigest()
