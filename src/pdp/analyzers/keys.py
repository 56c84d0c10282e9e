"""The types of keys, and the values that their bytes spell."""

import re
import unicodedata

import pyarrow as pa

from pdp.sources.dataset import is_untyped

# The type of keys from a file without types, or from a column that held no value.
OPEN = "open"
NUMERIC = ("bool", "int", "uint", "float")


def key_type(field: pa.Field) -> str:
    """The name of the type that a column's values, or its lists' items, decode to."""
    kind = field.type
    while hasattr(kind, "value_type") or hasattr(kind, "storage_type"):
        if getattr(kind, "extension_name", None) == "arrow.uuid":
            return "uuid"
        kind = kind.value_type if hasattr(kind, "value_type") else kind.storage_type
    name = str(kind)
    if is_untyped(field) or name == "null":
        return OPEN
    if "string" in name:
        return "string"
    if "binary" in name:
        return "binary"
    if name.startswith("timestamp"):
        return "timestamp" if kind.tz is None else "timestamp_utc"
    if name.startswith("decimal") and kind.scale <= 0:
        return "int"
    for family in ("bool", "date", "int", "uint"):
        if name.startswith(family):
            return family
    return "float"


_TYPES = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "uint": pa.uint64(),
    "float": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamp_utc": pa.timestamp("us", "UTC"),
}


def decoded(keys: pa.Array, kind: str, spells_values: bool) -> pa.Array:
    """The keys as values of their type, or as text or bytes where that cannot hold them all."""
    try:
        text = keys if kind == "binary" else keys.cast(pa.large_string())
    except pa.ArrowInvalid:
        return keys
    tried = [kind] if kind in _TYPES else []
    if spells_values:
        import pyarrow.compute as pc  # Slow to import, and not needed to transform.

        truths = pc.all(pc.is_in(text, pa.array(["true", "false"], text.type))).as_py()
        whole = not pc.any(pc.match_substring(text, ".")).as_py()
        # Integers too large for either type stay text: a float would merge them.
        tried += ["bool"] if truths else ["int", "uint"] if whole else ["float"]
    for name in tried:
        try:
            values = text.cast(_TYPES[name])
        except pa.ArrowInvalid:
            continue
        if name != "float" or len(values.unique()) == len(values):
            return values
    return text


def folded(value: str) -> str:
    """Removes the differences that are typed by accident: case, spaces, NULs and a full stop."""
    if value.isascii():
        return " ".join(value.lower().replace("\0", " ").split()).removesuffix(".")
    # Normalising sorts each run of combining marks in quadratic time, so it gets short pieces.
    pieces = (
        unicodedata.normalize("NFKC", piece) for piece in re.findall(r"\S{1,256}|\s{1,256}", value)
    )
    return " ".join("".join(pieces).casefold().replace("\0", " ").split()).removesuffix(".")
