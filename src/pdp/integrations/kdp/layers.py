"""What each learned or joining layer of a KDP model computes, as a function of its weights."""

import functools
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_EPSILON, _MOMENTUM = 1e-3, 0.01
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": torch.relu,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softmax": lambda x: x.softmax(-1),
}


def weight_name(path: str) -> str:
    """A weight's path in Keras' file, as the name of an attribute."""
    return re.sub(r"\W", lambda found: f"_{ord(found[0]):x}_", path.replace("/", "__"))


def is_statistic(path: str) -> bool:
    """Whether a weight is a running moment of a batch normalisation."""
    return bool(re.search(r"batch_norm[^/]*(/layer)?/vars/[23]$", path))


def _numbered(name: str, index: int) -> str:
    return f"{name}_{index}" if index else name


@dataclass(frozen=True)
class LayerContext:
    """A Keras layer's options and weights. ``context / name`` is the context of a sublayer."""

    owner: nn.Module
    path: str
    config: Mapping[str, Any]
    training: bool
    dtype: torch.dtype

    def __truediv__(self, name: str) -> "LayerContext":
        return replace(self, path=f"{self.path}/{name}")

    def has(self, index: int = 0) -> bool:
        return hasattr(self.owner, weight_name(f"{self.path}/vars/{index}"))

    def weight(self, index: int) -> Tensor:
        return getattr(self.owner, weight_name(f"{self.path}/vars/{index}"))

    def as_float(self, x: Tensor) -> Tensor:
        return x.to(self.dtype)

    def dense(self, x: Tensor) -> Tensor:
        product = self.as_float(x) @ self.weight(0)
        return product + self.weight(1) if self.has(1) else product

    def drop(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.config["dropout_rate"], self.training)

    def layer_norm(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], self.weight(0), self.weight(1), _EPSILON)

    def batch_norm(self, x: Tensor) -> Tensor:
        scale, shift, mean, variance = map(self.weight, range(4))
        rows = x.flatten(0, -2)
        # One row has no variance to learn from.
        learns = self.training and rows.shape[0] > 1
        settings = learns, _MOMENTUM, _EPSILON
        return functional.batch_norm(rows, mean, variance, scale, shift, *settings).view_as(x)

    def attend(self, tokens: Tensor, context: Tensor, dropout: float = 0) -> Tensor:
        def heads(name: str, x: Tensor) -> Tensor:
            own = self / f"{name}_dense"
            return torch.einsum("btd,dhk->bthk", x, own.weight(0)) + own.weight(1)

        query, key, value = heads("query", tokens), heads("key", context), heads("value", context)
        scores = torch.einsum("bthk,bshk->bhts", query * query.shape[-1] ** -0.5, key)
        shares = functional.dropout(scores.softmax(-1), dropout, self.training)
        mixed, out = torch.einsum("bhts,bshk->bthk", shares, value), self / "output_dense"
        return torch.einsum("bthk,hkd->btd", mixed, out.weight(0)) + out.weight(1)

    def two_layers(self, x: Tensor) -> Tensor:
        return (self / "layers/dense_1").dense((self / "layers/dense").dense(x).relu())


def _encode_categories(s: LayerContext, ids: Tensor) -> Tensor:
    ids, width, mode = ids.long(), s.config["num_tokens"], s.config["output_mode"]
    if mode == "one_hot" and ids.shape[1] > 1:
        return s.as_float(functional.one_hot(ids, width))
    ones = s.as_float(torch.ones_like(ids))
    counts = ones.new_zeros((ids.shape[0], width)).scatter_add(1, ids, ones)
    return counts if mode == "count" else counts.clamp(max=1)


def _embed_numbers(s: LayerContext, x: Tensor) -> Tensor:
    x = s.as_float(x)
    column, mlp = x[..., None], s / "cont_mlp/layers"
    hidden = (mlp / "time_distributed/layer").dense(column).relu()
    smooth = s.drop((mlp / "time_distributed_1/layer").dense(hidden))
    if s.config["use_batch_norm"]:
        smooth = torch.stack([(s / "batch_norm/layer").batch_norm(t) for t in smooth.unbind(1)], 1)
    smooth = smooth + (s / "residual_proj/layer").dense(column)
    low, high, gate, count = s.weight(0), s.weight(1), s.weight(2).sigmoid(), s.config["num_bins"]
    bins = ((x - low) / (high - low + 1e-6) * count).floor().clamp(0, count - 1).long()
    tables = (s / "bin_embeddings" / _numbered("embedding", i) for i in range(x.shape[1]))
    rows = [functional.embedding(bins[:, i], own.weight(0)) for i, own in enumerate(tables)]
    return (gate * smooth + (1 - gate) * torch.stack(rows, 1)).squeeze(1)


def _embed_and_pool(s: LayerContext, x: Tensor) -> Tensor:
    config = {name.removeprefix("global_"): value for name, value in s.config.items()}
    tokens = _embed_numbers(replace(s / "inner_embedding", config=config), x.flatten(1))
    tokens = tokens if tokens.dim() == 3 else tokens[:, None]
    return tokens.amax(1) if config["pooling"] == "max" else tokens.mean(1)


def _gated_residual(s: LayerContext, x: Tensor) -> Tensor:
    hidden = s.drop((s / "linear_dense").dense(functional.elu((s / "elu_dense").dense(x))))
    unit = s / "gated_linear_unit"
    gated = (unit / "linear").dense(hidden) * (unit / "sigmoid").dense(hidden).sigmoid()
    skipped = (s / "project").dense(x) if x.shape[-1] != s.config["units"] else s.as_float(x)
    return (s / "layer_norm").layer_norm(skipped + gated)


def _select(s: LayerContext, xs: list[Tensor]) -> list[Tensor]:
    joint = _gated_residual(s / "grn_concat", torch.cat(xs, -1))
    shares = (s / "softmax").dense(joint).softmax(-1)[..., None]
    networks = (s / "grns" / _numbered("gated_residual_network", i) for i in range(len(xs)))
    return [(shares * torch.stack(list(map(_gated_residual, networks, xs)), 1)).sum(1), shares]


def _transformer(s: LayerContext, x: Tensor) -> Tensor:
    x = s.as_float(x if x.dim() == 3 else x[:, None])
    x = (s / "layer_norm1").layer_norm(x + s.drop((s / "multihead_attention").attend(x, x)))
    return (s / "layer_norm2").layer_norm(
        x + (s / "ff2").dense(s.drop((s / "ff1").dense(x).relu()))
    )


def _tabular_attention(s: LayerContext, x: Tensor) -> Tensor:
    x = (s / "input_projection").dense(x)
    for side in ("feature", "sample"):
        turned = x if side == "feature" else x.mT
        attended = (s / f"{side}_attention").attend(turned, turned)
        attended = attended if side == "feature" else attended.mT
        x = (s / f"{side}_layernorm").layer_norm(x + s.drop(attended))
        x = (s / f"{side}_layernorm2").layer_norm(x + s.drop((s / "ffn").two_layers(x)))
    return x


def _two_resolutions(s: LayerContext, numbers: Tensor, categories: Tensor) -> list[Tensor]:
    def added(attention: str, norm: str, x: Tensor, context: Tensor) -> Tensor:
        attended = (s / attention).attend(x, context, s.config["dropout_rate"])
        return (s / norm).layer_norm(x + s.drop(attended))

    def alone(side: str, x: Tensor) -> Tensor:
        x = (s / f"{side}_projection").dense(x)
        x = added(f"{side}_attention", f"{side}_layernorm1", x, x)
        return (s / f"{side}_layernorm2").layer_norm(x + s.drop((s / f"{side}_ffn").two_layers(x)))

    numbers = alone("numerical", numbers)
    categories = (s / "categorical_output_projection").dense(alone("categorical", categories))
    return [added("cross_attention", "cross_layernorm", numbers, categories), categories]


def _expert(s: LayerContext, x: Tensor) -> Tensor:
    hidden = s / "hidden_layers"
    for index in range(len(s.config["expert_hidden_dims"] or range(2))):
        x = (hidden / _numbered("dense", index)).dense(x)
        if s.config["use_batch_norm"]:
            x = (hidden / _numbered("batch_normalization", index)).batch_norm(x)
        x = s.drop(x.relu())
    return (s / "output_layer").dense(x)


def _experts(s: LayerContext, x: Tensor) -> Tensor:
    config, indexes = s.config, range(s.config["num_experts"])
    if config["routing"] == "learned":
        logits = s.weight(0)
        kept, places = logits.topk(config["sparsity"])
        shares = torch.zeros_like(logits).scatter(1, places, kept.softmax(1))
    else:
        given = (config["predefined_assignments"][name] for name in config["feature_names"])
        rows = (own if isinstance(own, dict) else {str(own): 1} for own in given)
        shares = s.as_float(x).new_tensor([[row.get(str(i), 0) for i in indexes] for row in rows])
    s = replace(s / "experts", training=s.training and not config["freeze_experts"])
    outputs = torch.stack([_expert(s / _numbered("expert_block", i), x) for i in indexes], 2)
    return (outputs * shares[..., None]).sum(2)


def _per_feature(s: LayerContext, x: Tensor) -> Tensor:
    projected = torch.einsum("bfi,fio->bfo", x, s.weight(0)) + s.weight(1)
    return ACTIVATIONS[s.config["activation"]](projected)


def _preserve(s: LayerContext, x: Tensor) -> Tensor:
    wanted = s.config["target_dtype"]
    return s.as_float(x) if wanted == "float32" else x.to(getattr(torch, wanted)) if wanted else x


def _from_batch(s: LayerContext, x: Tensor) -> Tensor:
    """Renumbers a feature's ids, or pads its bag of words, to match what Keras puts out."""
    config = s.config
    if "first_id" in config:
        ids = (x - config["first_id"]).clamp(min=0)
        x = torch.where(x == 1, config["missing"], ids) if "missing" in config else ids
    elif "bag" in config:
        x = functional.pad(x[:, 1:] * s.weight(0) if s.has() else x[:, 1:], (0, config["bag"]))
    x = x if x.dim() == 2 else x[:, None]
    return x.to(getattr(torch, config["dtype"])) if "dtype" in config else x


def _joined(s: LayerContext, xs: list[Tensor]) -> list[Tensor]:
    return list(map(s.as_float, xs)) if len({x.dtype for x in xs}) > 1 else xs


FEATURE = "Feature"
LAYERS: dict[str, Callable[..., Tensor | list[Tensor]]] = {
    FEATURE: _from_batch,
    "Activation": lambda s, x: ACTIVATIONS[s.config["activation"]](x),
    "Add": lambda s, xs: functools.reduce(operator.add, xs),
    "CastToFloat32Layer": LayerContext.as_float,
    "CategoryEncoding": _encode_categories,
    "Concatenate": lambda s, xs: torch.cat(_joined(s, xs), s.config["axis"]),
    "Dense": lambda s, x: ACTIVATIONS[s.config["activation"]](s.dense(x)),
    "Dropout": lambda s, x: functional.dropout(x, s.config["rate"], s.training),
    "Embedding": lambda s, ids: functional.embedding(ids.long(), s.weight(0)),
    "FeatureMoE": _experts,
    "Flatten": lambda s, x: x.flatten(1),
    "GlobalNumericalEmbedding": _embed_and_pool,
    "MultiResolutionTabularAttention": _two_resolutions,
    "Multiply": lambda s, xs: functools.reduce(operator.mul, xs),
    "NumericalEmbedding": _embed_numbers,
    "PadFeatureLayer": lambda s, x: functional.pad(x, (0, max(s.config["width"] - x.shape[1], 0))),
    "PerFeatureDense": _per_feature,
    "PreserveDtypeLayer": _preserve,
    "Reshape": lambda s, x: x.flatten(1).unflatten(1, s.config["target_shape"]),
    "SplitLayer": lambda s, x: list(x.split(s.config["feature_dims"], 1)),
    "StackFeaturesLayer": lambda s, xs: torch.stack(xs, 1),
    "TabularAttention": _tabular_attention,
    "TransformerBlock": _transformer,
    "UnstackLayer": lambda s, x: list(x.unbind(s.config["axis"])),
    "VariableSelection": _select,
}
