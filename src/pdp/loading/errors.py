"""The errors of loading."""

from pdp.errors import PdpError


class ServiceError(PdpError, RuntimeError):
    """The cluster cannot be reached, or cannot do the work."""
