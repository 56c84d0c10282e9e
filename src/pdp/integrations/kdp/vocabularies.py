"""Keras' options for tables and text, in pdp's terms."""

from collections.abc import Mapping
from typing import Any

_OUTPUTS = {"int": "padded", "multi_hot": "multi_hot", "count": "counts", "tf_idf": "tfidf"}


def entries(config: Mapping[str, Any]) -> list[Any]:
    """A vocabulary without the tokens for padding and for unknown values that may lead it."""
    values, unknown = list(config["vocabulary"]), config.get("oov_token", "[UNK]")
    for special in ([unknown], ["", unknown]):
        if values[: len(special)] == special:
            return values[len(special) :]
    return values


def text_options(config: Mapping[str, Any]) -> dict[str, Any]:
    """The matching options of `TextFeature`. ``ngrams`` is None if no value of it matches."""
    cleaning = str(config.get("standardize", "lower_and_strip_punctuation"))
    sizes = config.get("ngrams") or 1
    sizes = list(range(1, sizes + 1)) if isinstance(sizes, int) else list(sizes)
    rising = sizes == list(range(sizes[0], sizes[-1] + 1))
    return {
        "output": _OUTPUTS[config.get("output_mode", "int")],
        "max_length": config["output_sequence_length"],
        "lowercase": "lower" in cleaning,
        "punctuation": "remove" if "strip_punctuation" in cleaning else "keep",
        "ascii_only": True,
        "ngrams": (1 if sizes == [1] else (sizes[0], sizes[-1])) if rising else None,
    }
