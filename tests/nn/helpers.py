"""Hand-made schemas and batches, and a training loop, for the tests of the learned half."""

import itertools

import torch
from torch import nn

import pdp
from pdp.schema import Output, Schema

KNOTS = (-2.0, -1.0, -0.25, 0.0, 0.5, 2.0)


def number(name, knots=KNOTS, **fields):
    return Output(name=name, kind="dense", columns=(name,), knots=(knots,), **fields)


def plain(name, width, **fields):
    columns = tuple(f"{name}={i}" for i in range(width))
    return Output(name=name, kind="dense", width=width, columns=columns, **fields)


def category(name, cardinality, table=None, **fields):
    return Output(name=name, kind="id", cardinality=cardinality, table=table or name, **fields)


def id_list(name, cardinality, table=None, **fields):
    table = table or name
    return Output(name=name, kind="jagged", width=0, cardinality=cardinality, table=table, **fields)


EVERY_KIND = Schema(
    [
        category("city", 7),
        number("price"),
        id_list("history", 90, "items"),
        plain("colour", 3),
        category("item", 90, "items"),
        Output(name="row", kind="tensor", passthrough=True),
        Output(name="age", kind="dense", width=2, columns=("age", "gone"), knots=(KNOTS, ())),
        id_list("tags", 9, weighted=True),
        Output(name="words", kind="tensor", width=4, cardinality=20, table="words"),
        Output(name="window", kind="tensor", width=6),
        Output(name="amounts", kind="sequence", width=0),
        category("shop", 40, oov_buckets=3),
    ]
)


def random_batch(schema, rows, seed=0):
    """Known ids only, and lists of 0 to 3 values."""
    generator = torch.Generator().manual_seed(seed)

    def ids(output, *shape):
        return torch.randint(2 + output.oov_buckets, output.cardinality, shape, generator=generator)

    def lengths():
        return torch.randint(4, (rows,), generator=generator, dtype=torch.int32)

    dense = torch.randn(rows, len(schema.dense_columns), generator=generator)
    columns = [ids(output, rows, 1) for output in schema.of_kind("id")]
    jagged = None
    if lists := schema.of_kind("jagged"):
        counts = [lengths() for _ in lists]
        values = torch.cat([ids(o, int(n.sum())) for o, n in zip(lists, counts, strict=True)])
        weights = torch.rand(len(values), generator=generator) + 0.5
        jagged = pdp.KeyedJaggedTensor(
            keys=list(schema.jagged_keys),
            values=values,
            lengths=torch.cat(counts),
            weights=weights if any(output.weighted for output in lists) else None,
        )
    extras = {}
    for output in schema.of_kind("tensor"):
        if output.cardinality:
            kept = torch.arange(output.width) < lengths().unsqueeze(1)
            extras[output.name] = ids(output, rows, output.width) * kept
        else:
            extras[output.name] = torch.randn(rows, output.width, generator=generator)
    for output in schema.of_kind("sequence"):
        counts = lengths()
        values = torch.randn(int(counts.sum()), generator=generator)
        extras[output.name] = pdp.JaggedTensor(values=values, lengths=counts)
    no_ids = torch.empty(rows, 0, dtype=torch.int64)
    return pdp.Batch(schema, dense, torch.cat([no_ids, *columns], 1), jagged, extras)


def batch_of(schema, dense=None, ids=None, jagged=None, **extras):
    rows = len(next((x for x in (dense, ids) if x is not None), ())) or jagged.stride()
    dense = torch.empty(rows, 0) if dense is None else torch.as_tensor(dense).float()
    ids = torch.empty(rows, 0) if ids is None else torch.as_tensor(ids)
    return pdp.Batch(schema, dense, ids.long(), jagged, extras)


def keyed_lists(weights=None, **lists):
    rows = list(itertools.chain(*lists.values()))
    return pdp.KeyedJaggedTensor(
        keys=list(lists),
        values=torch.tensor(list(itertools.chain(*rows)), dtype=torch.int64),
        lengths=torch.tensor([len(row) for row in rows], dtype=torch.int32),
        weights=None if weights is None else torch.tensor(weights),
    )


def every_block():
    return [
        pdp.nn.Group("id", [pdp.nn.GatedLinearUnit(), pdp.nn.TabularAttention(heads=2)]),
        pdp.nn.GatedResidualNetwork(),
        pdp.nn.VariableSelection(),
        pdp.nn.MixtureOfExperts(),
        pdp.nn.MultiResolutionAttention(heads=2),
        pdp.nn.TransformerBlock(heads=2),
    ]


def full_encoder(schema=EVERY_KIND, **options):
    """Every block, number embedding and way to pool at once."""
    mixed = [pdp.nn.PiecewiseLinearEmbedding(), pdp.nn.PeriodicEmbedding(frequencies=4)]
    encoder = pdp.nn.Encoder(
        schema,
        numbers={"price": pdp.nn.CombinedEmbedding(mixed), "age": pdp.nn.GlobalEmbedding()},
        pooling={"history": "attention", "tags": "sum"},
        embedding_dim={"tags": 3},
        blocks=every_block(),
        token_dim=8,
        **options,
    )
    return shake(encoder)


def shake(module):
    """Moves every weight, so that none hides a fault by starting at zero."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.1)
    return module


def with_head(encoder, outputs=1):
    return nn.Sequential(encoder, nn.Linear(encoder.output_dim, outputs))


def train(parameters, loss, steps, lr=0.02):
    optimizer = torch.optim.Adam(parameters, lr=lr)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
