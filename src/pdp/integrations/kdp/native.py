"""Writes the model of pdp's own features and blocks that comes closest to a KDP model."""

from collections.abc import Iterator
from typing import Any

from pdp.integrations.kdp import vocabularies
from pdp.integrations.kdp.reading import KerasGraph, KerasLayer, links

_JOINS = ("Concatenate", "StackFeaturesLayer", "PadFeatureLayer", "HashedCrossing")
_BLOCKS = {
    "VariableSelection": "VariableSelection",
    "FeatureMoE": "MixtureOfExperts",
    "TabularAttention": "TabularAttention",
    "MultiResolutionTabularAttention": "MultiResolutionAttention",
    "TransformerBlock": "TransformerBlock",
}
# Per layer, each of pdp's options and the one of KDP's that it comes from.
_SERIES = {
    "TimeSeriesFeature": {},
    "LagFeatureLayer": {"lags": "lag_indices"},
    "RollingStatsLayer": {"rolling_stats": "statistics", "window": "window_size"},
    "DifferencingLayer": {"difference_order": "order"},
    "MovingAverageLayer": {"moving_averages": "periods"},
}
_EMBEDDINGS = ("Embedding", "NumericalEmbedding", "GlobalNumericalEmbedding")
_PLUMBING = {"InputLayer", "CastToFloat32Layer", "PreserveDtypeLayer", "Flatten", "Reshape", "Add"}
_PLUMBING |= {"SplitLayer", "UnstackLayer", "Multiply", "PerFeatureDense", *_JOINS}
_COVERED = {"Normalization", "Rescaling", "Discretization", "DistributionAwareEncoder", "Hashing"}
_COVERED |= {"StringLookup", "IntegerLookup", "CategoryEncoding", "TextPreprocessingLayer"}
_COVERED |= {"TextVectorization", "DateParsingLayer", "SeasonLayer", "DateEncodingLayer"}
_COVERED |= {*_PLUMBING, *_BLOCKS, *_SERIES, *_EMBEDDINGS}

Chain = dict[str, dict[str, Any]]


def _call(name: str, **options: Any) -> str:
    """Writes a call as Python. It omits options that are None, and writes "None" as None."""
    given = {option: value for option, value in options.items() if value is not None}
    pairs = (f"{o}={value if value == 'None' else repr(value)}" for o, value in given.items())
    return f"pdp.{name}({', '.join(pairs)})"


def _inputs(graph: KerasGraph, ends: Any, seen: set[str]) -> Iterator[KerasLayer]:
    """The input layers, in the order of the output's columns."""
    for link in links(ends):
        if link.layer not in seen:
            seen.add(link.layer)
            layer = graph.layers[link.layer]
            yield from [layer] if layer.kind == "InputLayer" else _inputs(graph, layer.calls, seen)


def _chains(graph: KerasGraph) -> Iterator[tuple[str, Chain]]:
    """Each column's name, and the options of its layers up to where it joins others."""
    after: dict[str, KerasLayer] = {}
    for layer in graph.layers.values():
        if layer.kind not in _JOINS:
            after |= {link.layer: layer for link in links(layer.calls)}
    for first in _inputs(graph, graph.outputs, set()):
        chain, last = {first.kind: first.config}, first
        while (last := after.pop(last.name, first)) is not first:
            chain[last.kind] = last.config
        yield first.name, chain


def _text(chain: Chain) -> str:
    config = chain["TextVectorization"]
    own, limit = vocabularies.text_options(config), config.get("max_tokens")
    cleaning = chain.get("TextPreprocessingLayer")
    return _call(
        "TextFeature",
        output=None if own["output"] == "padded" else own["output"],
        max_length=own["max_length"],
        max_size=limit and limit - 1 - (own["output"] == "padded"),
        lowercase=None if own["lowercase"] or cleaning else False,
        punctuation="split" if cleaning else own["punctuation"],
        stop_words=cleaning and cleaning["stop_words"],
        ngrams=None if own["ngrams"] == 1 else own["ngrams"],
    )


def _series(chain: Chain) -> str:
    own = {o: chain[kind][k] for kind in _SERIES if kind in chain for o, k in _SERIES[kind].items()}
    differences = [1] if "difference_order" in own else None
    return _call("TimeSeriesFeature", **own, differences=differences)


def _feature(chain: Chain) -> str | None:
    one_hot = "one_hot" if "CategoryEncoding" in chain else None
    if "TextVectorization" in chain:
        return _text(chain)
    if "DateParsingLayer" in chain:
        season = ["season:one_hot"] * ("SeasonLayer" in chain)
        return _call("DateFeature", parts=["year", "month", "day", "weekday", *season])
    if chain.keys() & {"StringLookup", "IntegerLookup", "Hashing"}:
        buckets = chain.get("Hashing", {}).get("num_bins")
        return _call("CategoricalFeature", hash_buckets=buckets, output=one_hot)
    if chain.keys() & _SERIES.keys():
        return _series(chain)
    if "Discretization" in chain:
        edges = chain["Discretization"]["bin_boundaries"]
        return _call("NumericalFeature", bins=edges, output=one_hot)
    if chain["InputLayer"]["dtype"] == "string":
        return None
    if chain.get("PreserveDtypeLayer", {}).get("name", "").startswith("passthrough_"):
        return _call("PassthroughFeature")
    if "DistributionAwareEncoder" in chain:
        return _call("NumericalFeature", transform="auto")
    scaled = chain.keys() & {"Normalization", "Rescaling"}
    return _call("NumericalFeature", scale=None if scaled else "None")


def _model_options(graph: KerasGraph, chains: dict[str, Chain]) -> dict[str, str]:
    kinds = [layer.kind for layer in graph.layers.values()]
    embedded = [name for name, chain in chains.items() if "NumericalEmbedding" in chain]
    options = {"numbers": "None"}
    if "GlobalNumericalEmbedding" in kinds:
        options["numbers"] = "pdp.nn.GlobalEmbedding()"
    elif embedded:
        options["numbers"] = f"dict.fromkeys({embedded}, pdp.nn.DualBranchEmbedding())"
    if widths := {n: c["Embedding"]["output_dim"] for n, c in chains.items() if "Embedding" in c}:
        options["embedding_dim"] = repr(widths)
    blocks = []
    for kind, block in _BLOCKS.items():
        own = [layer.config for layer in graph.layers.values() if layer.kind == kind]
        # KDP makes a selection layer for each feature.
        for config in own[:1] if kind == "VariableSelection" else own:
            sizes = {"experts": config.get("num_experts"), "dropout": config["dropout_rate"]}
            blocks.append(_call(f"nn.{block}", **sizes))
    if blocks:
        options["blocks"] = f"[{', '.join(blocks)}]"
    if isinstance(graph.outputs, dict) and "processed" not in graph.outputs:
        options["output"] = "'keyed'"
    return options


def native_spec(graph: KerasGraph) -> str:
    """Python source that makes ``features`` and an unfitted ``model``."""
    chains, lines = dict(_chains(graph)), []
    for name, chain in chains.items():
        if (feature := _feature(chain)) is None:
            lines.append(f"# {name!r} is text that is passed on. Keep it beside the batches.")
            continue
        if "TimeSeriesFeature" in feature:
            lines.append("# Add sort_by= and group_by=, which KDP's model does not hold.")
        lines.append(f"{name!r}: {feature},")
    for layer in graph.layers.values():
        if layer.kind == "HashedCrossing":
            columns = [link.layer for link in links(layer.calls)]
            cross = _call("CrossFeature", columns=columns, hash_buckets=layer.config["num_bins"])
            lines.append(f"{'_x_'.join(columns)!r}: {cross},")
        elif layer.kind not in _COVERED and layer.name != "feature_selection_scores":
            lines.append(f"# Left out: the layer {layer.name!r} ({layer.kind!r}).")
    options = [f"{name}={value}," for name, value in _model_options(graph, chains).items()]

    def indented(own: list[str]) -> str:
        return "".join(f"    {line}\n" for line in own)

    return (
        f"import pdp\n\nfeatures = {{\n{indented(lines)}}}\n"
        f"model = pdp.PreprocessingModel(\n{indented(['features,', *options])})"
    )
