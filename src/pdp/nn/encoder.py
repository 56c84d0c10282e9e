"""The encoder, which turns a batch into the input of a model."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar

import torch
from torch import Tensor, nn

from pdp import extra_state, file_format
from pdp.errors import DataError, OptionError, SavedFileError
from pdp.nn import optimizers, schemas
from pdp.nn.dense import DEFAULT_NUMBERS, DenseInputs, NumberEmbeddings, warn_of_new_columns
from pdp.nn.experts import MixtureOfExperts
from pdp.nn.gating import VariableSelection
from pdp.nn.numbers import NumberEmbedding
from pdp.nn.options import check_choice, check_options
from pdp.nn.placement import Constant, PlacedModule, is_sharded
from pdp.nn.projection import Projection
from pdp.nn.resizing import Moved, reshape_like, weight_shapes
from pdp.nn.sequences import by_position
from pdp.nn.tables import IdInputs, Pooling
from pdp.nn.tokens import TokenLayout, check_blocks, size_blocks
from pdp.schema import Output, Schema
from pdp.tensors.batch import Batch
from pdp.tensors.keyed import KeyedFields, KeyedTensor

OutputForm = Literal["flat", "tokens", "keyed"]

_TOKEN_DIM = 32
_OTHER_FIT = (
    "This batch is not from the fit that the encoder was made for: {}. After partial_fit, call "
    "encoder.grow(preprocessor.schema); otherwise make a new one."
)
_OTHER_ENCODER = (
    "it is from another encoder: {}. Make this one from the schema of the preprocessor that the "
    "state was trained with"
)
_Weighing = TypeVar("_Weighing", VariableSelection, MixtureOfExperts)


class Encoder(PlacedModule):
    """The learned half: embeds a `Batch`, feature by feature, in the order of its schema.

    Numbers get embeddings, ids and lists get tables, and other dense columns pass as they are.
    Passthrough features are left out.

    Args:
        schema: A fitted preprocessor's ``schema``.
        output: ``"flat"`` for ``[B, output_dim]``, ``"tokens"`` for ``[B, F, output_dim]``, or
            ``"keyed"`` for the flat tensor as a `KeyedTensor`.
        numbers: The embedding of numbers, None to pass them as they are, or a mapping of those by
            feature. Piecewise-linear by default.
        embedding_dim: The width of all tables, or a mapping by feature or shared table. By default
            it follows the cardinality.
        pooling: How lists and text become one vector: ``"mean"``, ``"sum"`` or ``"attention"``, or
            a mapping of those by feature.
        blocks: Modules that map tokens, ``[B, F, token_dim]``, to the same shape, run in order.
        token_dim: The width to which every feature is projected. By default 32 with blocks or
            ``output="tokens"``; otherwise features keep their own widths.
        id_dropout: In training mode, the share of ids that are replaced by the unknown or missing
            id, so that those rows are trained even if the data has no such value.
        sparse: Whether tables get sparse gradients.

    Attributes:
        output_dim: The size of the output's last axis.
        widths: Each encoded feature's width in the output, in order.
        schema: The schema of the batches that it takes.
        blocks: The sized blocks.
    """

    def __init__(
        self,
        schema: Schema,
        *,
        output: OutputForm = "flat",
        numbers: NumberEmbeddings = DEFAULT_NUMBERS,
        embedding_dim: int | Mapping[str, int] | None = None,
        pooling: Pooling | Mapping[str, Pooling] = "mean",
        blocks: Sequence[nn.Module] = (),
        token_dim: int | None = None,
        id_dropout: float = 0.01,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(schema, Schema):
            raise OptionError(
                f"Encoder takes a fitted preprocessor's schema, got {type(schema).__name__}. "
                "Write Encoder(preprocessor.schema)."
            )
        self.options = check_encoder_options(
            "Encoder",
            output=output,
            numbers=numbers,
            embedding_dim=embedding_dim,
            pooling=pooling,
            blocks=blocks,
            token_dim=token_dim,
            id_dropout=id_dropout,
            sparse=sparse,
        )
        self._origin = self._accepted = self.schema = schema
        self.dense = DenseInputs(schema, numbers)
        self.ids = IdInputs(schema, embedding_dim, pooling, sparse=sparse, id_dropout=id_dropout)
        self._order_features()

        self.projection: Projection | None = None
        self.blocks = nn.Sequential()
        dim = token_dim or _TOKEN_DIM
        if token_dim or blocks or output == "tokens":
            self.projection = Projection(self._embedded_widths, dim)
            self.widths: dict[str, int] = dict.fromkeys(self.widths, dim)
            self.blocks = size_blocks(blocks, self._token_layout(dim))
        self.output_dim: int = dim if output == "tokens" else sum(self.widths.values())

    def _order_features(self) -> None:
        """Plans how to split the embedded tensors, and join the pieces in the schema's order."""
        runs = [*self.dense.runs, *self.ids.runs]
        self._splits = [[width for _, width in part] for part in runs]
        pieces = [run for part in runs for run in part]
        rank: dict[str, float] = {output.name: i for i, output in enumerate(self.schema)}
        rank |= {name: rank[members[0]] - 0.5 for name, members in self.dense.pooled.items()}
        ranked = sorted((rank[name], i, name) for i, (name, _) in enumerate(pieces) if name)
        if not ranked:
            raise OptionError(
                "Encoder: the schema has no feature to encode, only passthrough ones."
            )
        owned: dict[str, list[int]] = {}
        for _, i, name in ranked:
            owned.setdefault(name, []).append(i)
        self._pieces_by_feature = list(owned.values())
        self.widths = {name: sum(pieces[i][1] for i in own) for name, own in owned.items()}
        self._embedded_widths = list(self.widths.values())

    def _token_layout(self, dim: int) -> TokenLayout:
        kinds = (
            _kind(self.schema[name]) if name in self.schema else "dense" for name in self.widths
        )
        return TokenLayout(dim, tuple(self.widths), tuple(kinds))

    def forward(self, batch: Batch) -> Any:
        """Encodes a batch that lies on the encoder's device."""
        encoded = self._mix(self._embed(batch))
        form, sharded = self.options["output"], is_sharded(self)
        if form != "tokens":
            encoded = encoded.flatten(1)
        if sharded:
            # FSDP hooks the output to reduce gradients. Writing to a view would drop that hook.
            encoded = encoded.clone()
        if form != "keyed":
            return encoded
        keys, widths = tuple(self.widths), tuple(self.widths.values())
        return (KeyedFields if sharded else KeyedTensor)(keys, widths, encoded, 1)

    def _embed(self, batch: Batch) -> list[Tensor]:
        """Embeds each feature on its own, as ``[B, width]``."""
        self._check(batch)
        pieces: list[Tensor] = []
        dtype = self._forward_dtype()
        for part, widths in zip(self.dense(batch) + self.ids(batch), self._splits, strict=True):
            if widths:
                pieces += part.to(dtype).split(widths, 1)
        return [
            pieces[own[0]] if len(own) == 1 else torch.cat([pieces[i] for i in own], 1)
            for own in self._pieces_by_feature
        ]

    def _mix(self, features: Sequence[Tensor]) -> Tensor:
        if self.projection is None:
            return torch.cat(list(features), 1)
        return self.blocks(self.projection(features))

    def sequence(self, batch: Batch, name: str) -> tuple[Tensor, Tensor]:
        """Embeds each position of a list, a text or a history, for a sequence model.

        Args:
            batch: A batch on the encoder's device.
            name: The feature.

        Returns:
            The embeddings, ``[B, L, D]``, and a mask, ``[B, L]``, that is True where there is a
            value. Values come first, and zeros after them. ``L`` is the feature's ``max_length``,
            or else the length of the batch's longest list. Numbers pass as they are, with ``D`` 1,
            and an id that has a weight is multiplied by it.
        """
        self._check(batch)
        output = self.schema[name]
        if name not in (known := [*self.ids.poolings, *self.dense.sequences]):
            raise OptionError(f"Feature {name!r} is not a list. These are: {known}.")
        values, mask, weights = by_position(batch[name], output.max_length)
        embedded = self.ids.embed(output, values) if output.cardinality else values.unsqueeze(2)
        return (embedded * weights.unsqueeze(2)).to(self._forward_dtype()), mask

    def _check(self, batch: Batch) -> None:
        if torch.compiler.is_compiling():
            # The compiler guards on the two texts, so it traces again when a fit has changed.
            own, given = self.schema._digests, batch.schema._digests
            if own and given and own != given:
                raise DataError(_OTHER_FIT.format("its ids stand for other values"))
            return
        if not isinstance(batch, Batch):
            raise DataError(
                f"Encoder takes a Batch, got {type(batch).__name__}. Pass raw data through the "
                "preprocessor first, or use PreprocessingModel."
            )
        if batch.schema is self._accepted:
            return
        if how := schemas.other_fit(self.schema, batch.schema):
            raise DataError(_OTHER_FIT.format(how))
        self.schema, self._accepted = schemas.identified(self.schema, batch.schema), batch.schema

    def grow(self, schema: Schema, optimizer: optimizers.Optimizers = None) -> Self:
        """Follows a preprocessor's ``partial_fit``, keeping what was learned and ``output_dim``.

        The row of a new value starts as a copy of the unknown row, also where it reuses the id of
        an evicted one. Numbers are mapped back to the units of the first fit. Wrap for DDP again.

        Args:
            schema: The preprocessor's new schema.
            optimizer: An optimizer, or a list of them, to go on training with. It keeps its state
                for the rows that stay, and starts afresh for those of new values.
        """
        following = optimizers.checked(optimizer)
        if how := schemas.not_a_later_fit(self.schema, schema):
            raise OptionError(
                f"The encoder cannot grow to this schema: {how}. Only partial_fit of the same "
                "preprocessor can be followed; otherwise make a new encoder."
            )
        reused = schemas.reused_ids(self.schema, schema)
        if self._is_sharded():
            self._refuse_change(self._variant(self._origin, schema, "meta"), "grow", bool(reused))
        warn_of_new_columns(self.schema, schema)
        shapes: dict[Tensor, torch.Size] = {weight: weight.shape for weight in self.parameters()}
        moved = self._follow(schema, reused)
        for each in following:
            optimizers.follow(each, shapes, moved)
        return self

    def _follow(self, schema: Schema, reused: Mapping[str, Tensor] = {}) -> Moved:
        self.dense.grow(schema)
        moved = self.ids.grow(schema, reused)
        self._accepted = self.schema = schema
        self._place_constants()
        return moved

    def _place_constants(self) -> None:
        for module in self.modules():
            if isinstance(module, Constant):
                module.on(self._placement.device)

    def get_extra_state(self) -> Tensor:
        """The schemas that give the weights their sizes and meaning, as a tensor of bytes."""
        return schemas.pack_schemas(self._origin, self.schema)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        # Within a larger module, the same state may bring the fit that these weights belong to.
        if not prefix and extra_state.KEY in state_dict:
            with file_format.loading("the encoder's state"):
                saved = schemas.unpack_schemas(state_dict[extra_state.KEY])[1]
                how = schemas.not_a_later_fit(self.schema, saved)
                if how and schemas.not_a_later_fit(saved, self.schema):
                    raise SavedFileError(_OTHER_ENCODER.format(how))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def set_extra_state(self, state: Tensor) -> None:
        """Takes the sizes and knots of the weights that are about to be loaded."""
        with file_format.loading("the encoder's state"):
            origin, current = schemas.unpack_schemas(state)
            how = schemas.other_features(self.schema, origin)
            if how := how or schemas.shrunk(origin, current):
                raise SavedFileError(_OTHER_ENCODER.format(how))
        origin, current = (schemas.identified(saved, self.schema) for saved in (origin, current))
        if (origin, current) == (self._origin, self.schema):
            return
        saved = self._variant(origin, current, "meta")
        if self._is_sharded():
            self._refuse_change(saved, "load this state")
        elif weight_shapes(saved) != weight_shapes(self):
            saved = self._variant(origin, current, self._placement.device).to(self._placement.dtype)
        reshape_like(self, saved)
        self._place_constants()

    def _variant(self, origin: Schema, current: Schema, device: torch.device | str) -> "Encoder":
        """A new encoder with these options, which was made for one schema and grew to another."""
        with torch.device(device):
            variant = Encoder(origin, **self.options).train(self.training)
            variant._follow(current)
        if list(variant.widths) == list(self.widths):
            variant.blocks = self.blocks  # The user may have wrapped or replaced some.
        return variant

    def _is_sharded(self) -> bool:
        return any(map(is_sharded, self.modules()))

    def _refuse_change(self, other: "Encoder", action: str, resets: bool = False) -> None:
        if resets or weight_shapes(other) != weight_shapes(self):
            change = "have rows reset" if resets else "change shape"
            raise OptionError(
                f"The encoder cannot {action}, because its weights would {change} and FSDP has "
                "sharded them. Do it before fully_shard."
            )

    def table(self, name: str) -> Tensor:
        """A view of a feature's table, ``[cardinality, width]``, with row ``i`` for id ``i``."""
        if name not in self.ids.methods:
            raise OptionError(
                f"Feature {self.schema[name].name!r} has no table. "
                f"These have: {list(self.ids.methods)}."
            )
        return self.ids.table(self.schema[name])

    def sparse_parameters(self) -> list[Tensor]:
        """The weights that get sparse gradients, for an optimizer such as ``SparseAdam``."""
        return [m.weight for m in self.modules() if isinstance(m, nn.Embedding) and m.sparse]

    def dense_parameters(self) -> list[Tensor]:
        """All other weights."""
        sparse = set(self.sparse_parameters())
        return [parameter for parameter in self.parameters() if parameter not in sparse]

    def balance_loss(self) -> Tensor:
        """The sum of `MixtureOfExperts.balance_loss` over the blocks, for the last call."""
        losses = (
            b.balance_loss() for b in self.blocks.modules() if isinstance(b, MixtureOfExperts)
        )
        return sum(losses, torch.zeros_like(self._placement))

    def feature_importances(self, data: Batch | Iterable[Batch]) -> dict[str, float]:
        """The mean `VariableSelection` weight of each feature that such a block sees. Sums to 1.

        Args:
            data: A batch, or several, such as a `Loader`.
        """
        scales: dict[str, float] = {}
        for names, weights in self._mean_weights(VariableSelection, data):
            for name, weight in zip(names, weights.tolist(), strict=True):
                scales[name] = scales.get(name, 1.0) * weight * len(names)
        total = sum(scales.values())
        return {name: scales[name] / total for name in self.widths if name in scales}

    def expert_assignments(self, data: Batch | Iterable[Batch]) -> dict[str, list[float]]:
        """For each feature, the mean share of each expert, in the first mixture that it meets.

        Args:
            data: A batch, or several, such as a `Loader`.
        """
        shares: dict[str, list[float]] = {}
        for names, weights in self._mean_weights(MixtureOfExperts, data):
            shares = dict(zip(names, weights.tolist(), strict=True)) | shares
        return {name: shares[name] for name in self.widths if name in shares}

    @torch.no_grad()
    def _mean_weights(
        self, kind: type[_Weighing], data: Batch | Iterable[Batch]
    ) -> list[tuple[tuple[str, ...], Tensor]]:
        sums: dict[_Weighing, Any] = {b: 0 for b in self.blocks.modules() if isinstance(b, kind)}
        if not sums:
            raise OptionError(
                f"This encoder has no {kind.__name__} to ask. Make it with "
                f"blocks=[pdp.nn.{kind.__name__}()] and train it."
            )

        def record(block: Any, inputs: tuple[Tensor]) -> None:
            sums[block] += block.weights(inputs[0]).float().sum(0).cpu().double()

        rows = 0
        with contextlib.ExitStack() as stack:
            stack.enter_context(evaluating(self))
            for block in sums:
                stack.callback(block.register_forward_pre_hook(record).remove)
            for batch in [data] if isinstance(data, Batch) else data:
                self._check(batch)
                self(batch.to(self._placement.device))
                rows += len(batch)
        if not rows:
            raise DataError("There are no rows to average the weights over. Pass some data.")
        return [(block.feature_names, total / rows) for block, total in sums.items()]


def check_encoder_options(owner: str, **options: Any) -> dict[str, Any]:
    """Checks what can be checked of an encoder's options without a schema."""

    def each(name: str) -> Iterable[Any]:
        return options[name].values() if isinstance(options[name], Mapping) else [options[name]]

    check_choice(owner, "output", options["output"], ["flat", "tokens", "keyed"])
    check_options(owner, {n: options[n] for n in options if n != "embedding_dim"}, ["token_dim"])
    for pooling in each("pooling"):
        check_choice(owner, "pooling", pooling, ["mean", "sum", "attention"])
    for width in [] if options["embedding_dim"] is None else each("embedding_dim"):
        check_options(owner, {"embedding_dim": width})
    for embedding in each("numbers"):
        if embedding is not None and not isinstance(embedding, NumberEmbedding):
            raise OptionError(
                f"{owner}: numbers must be None or an embedding, such as "
                f"pdp.nn.PeriodicEmbedding(), got {embedding!r}."
            )
    return {**options, "blocks": check_blocks(owner, options["blocks"])}


def _kind(output: Output) -> str:
    """The kind by which a block such as `Group` can select this output."""
    if output.cardinality is None:
        return "dense"
    return "id" if output.kind == "id" else "jagged"


@contextlib.contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for each, mode in modes.items():
            each.training = mode
