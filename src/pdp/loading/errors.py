"""The errors of loading."""

from pdp.errors import DataError, PdpError


class MissingFileError(DataError):
    """A file that was found at first cannot be opened."""


class ServiceError(PdpError, RuntimeError):
    """The cluster cannot be reached, or cannot do the work."""
