"""Bridges to other libraries. Each imports its library only when used."""

from pdp.features import HOMES

HOMES.update(
    dict.fromkeys(
        ("kdp_category", "kdp_date", "kdp_hash", "kdp_number", "kdp_text"),
        f"{__name__}.kdp.features",
    )
)
