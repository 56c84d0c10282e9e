"""Converts what keras-data-processor (KDP) saved. Every quirk of KDP and Keras lives here."""

from pdp.integrations.kdp.converting import from_kdp

__all__ = ["from_kdp"]
