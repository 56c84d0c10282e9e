"""Blocks map one token per feature, ``[B, F, dim]``, to the same shape, so they stack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor, nn

from pdp.errors import DataError, OptionError, suggest
from pdp.nn.layer import Layer, check_optional_sizes, is_tracing

# Some features: a kind of output ("dense", "id" or "jagged"), or a list of names or positions.
Selection = str | Sequence[str | int]

_KINDS = ("dense", "id", "jagged")


@dataclass(frozen=True)
class Tokens:
    """What the tokens that reach a block are."""

    dim: int
    names: tuple[str, ...]
    kinds: tuple[str, ...]

    @classmethod
    def unnamed(cls, dim: int, count: int) -> Self:
        """Tokens that are known only by their positions."""
        return cls(dim, tuple(map(str, range(count))), ("",) * count)

    def position(self, owner: object, feature: str | int) -> int:
        """Where a feature, given by name or position, lies."""
        if isinstance(feature, int) and 0 <= feature < len(self.names):
            return feature
        if feature not in self.names:
            raise OptionError(
                f"{type(owner).__name__}: there is no feature {feature!r} here. "
                f"{suggest(feature, self.names)}"
            )
        return self.names.index(feature)

    def select(self, owner: object, features: Selection) -> list[int]:
        """The positions of some features, in the order of the tokens."""
        if not isinstance(features, str):
            chosen = sorted({self.position(owner, feature) for feature in features})
        elif features in _KINDS:
            chosen = [i for i, kind in enumerate(self.kinds) if kind == features]
        else:
            raise OptionError(
                f"{type(owner).__name__}: {features!r} is not one of the kinds 'dense', 'id' and "
                f"'jagged'. Give features in a list: [{features!r}]."
            )
        if not chosen:
            raise OptionError(
                f"{type(owner).__name__}: {features!r} selects none of the features. "
                f"Choose among {list(self.names)}."
            )
        return chosen

    def subset(self, positions: list[int]) -> "Tokens":
        """Only the tokens at these positions."""
        names, kinds = (tuple(each[i] for i in positions) for each in (self.names, self.kinds))
        return Tokens(self.dim, names, kinds)


class Block(Layer):
    """Base of the blocks. A subclass's constructor ends with `_size_if_known`.

    Attributes:
        feature_names: The names of the tokens that it works on.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(**options)
        self.dim: int | None = options.get("dim")
        self.num_features: int | None = options.get("num_features")
        self.feature_names: tuple[str, ...] = ()
        check_optional_sizes(self, dim=self.dim, num_features=self.num_features)

    def _build(self, tokens: Tokens) -> None:
        """Makes the weights."""
        raise NotImplementedError

    def _size(self, tokens: Tokens) -> None:
        self._build(tokens)
        self.dim, self.feature_names, self.is_sized = tokens.dim, tokens.names, True
        if "num_features" in self.options:
            self.num_features = len(tokens.names)

    def _size_if_known(self) -> None:
        if self.dim and (self.num_features or "num_features" not in self.options):
            self._size(Tokens.unnamed(self.dim, self.num_features or 0))

    def _sized_for(self, tokens: Tokens) -> Self:
        """This block if it has weights, or else a copy with weights for these tokens."""
        for name, size in (("dim", tokens.dim), ("num_features", len(tokens.names))):
            if getattr(self, name) not in (None, size):
                raise OptionError(
                    f"{type(self).__name__} has {name}={getattr(self, name)}, but the encoder's "
                    f"tokens have {size}. Leave {name} out; the encoder's token_dim sets the width."
                )
        if self.is_sized:
            self.feature_names = tokens.names
            return self
        block = self._twin()
        block._size(tokens)
        return block

    def _check(self, tokens: Tensor) -> None:
        self._require_sized("dim and num_features" if "num_features" in self.options else "dim")
        if is_tracing():
            return
        shape = tokens.shape
        if len(shape) != 3 or shape[2] != self.dim or self.num_features not in (None, shape[1]):
            raise DataError(
                f"{type(self).__name__} takes tokens of shape "
                f"[B, {self.num_features or 'F'}, {self.dim}], got {list(shape)}."
            )


class Group(Block):
    """Runs blocks on some features of an encoder, and leaves the others as they are.

    Args:
        features: A list of names, or a kind: ``"dense"`` for numbers, dates and vectors, ``"id"``
            for categories, or ``"jagged"`` for lists and text.
        blocks: The blocks, in order.
    """

    chosen: Tensor

    def __init__(self, features: Selection, blocks: Sequence[nn.Module]) -> None:
        features = features if isinstance(features, str) else list(features)
        super().__init__({"features": features, "blocks": check_blocks(self, blocks)})

    def _build(self, tokens: Tokens) -> None:
        chosen = tokens.select(self, self.options["features"])
        self._hold("chosen", chosen)
        self.blocks = size_blocks(self.options["blocks"], tokens.subset(chosen))

    def forward(self, tokens: Tensor) -> Tensor:
        self._require_sized("an encoder")
        changed = self.blocks(tokens.index_select(1, self.chosen))
        return put_tokens(tokens, self.chosen, changed)


def put_tokens(tokens: Tensor, positions: Tensor, changed: Tensor) -> Tensor:
    """A copy of ``tokens`` with those at ``positions`` replaced."""
    return tokens.scatter(1, positions.view(1, -1, 1).expand_as(changed), changed.to(tokens.dtype))


def check_blocks(owner: object, blocks: object) -> list[nn.Module]:
    """The blocks as a list; anything else is refused."""
    if not isinstance(blocks, list | tuple) or not all(isinstance(b, nn.Module) for b in blocks):
        name = owner if isinstance(owner, str) else type(owner).__name__
        raise OptionError(
            f"{name}: blocks must be a list of modules, such as [pdp.nn.TransformerBlock()], "
            f"got {blocks!r}."
        )
    return list(blocks)


def size_blocks(blocks: Sequence[nn.Module], tokens: Tokens) -> nn.Sequential:
    """A stack of the blocks, sized for these tokens. Other modules are used as they are."""
    return nn.Sequential(*(b._sized_for(tokens) if isinstance(b, Block) else b for b in blocks))
