"""A click model in the style of TorchRec's DLRM, on made-up impressions.

    python examples/click_model.py               # pdp.nn.Encoder holds the tables
    python examples/click_model.py --torchrec    # TorchRec's EmbeddingBagCollection does

People click on items of the genre that fills their history. Neither column says so alone: the
model has to find it in the product of their embeddings, which come from one shared table.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pdp

DIM, GENRES, ITEMS_PER_GENRE = 16, 6, 30

FEATURES = {
    "price": pdp.NumericalFeature(transform="log1p"),
    "position": pdp.NumericalFeature(),
    "device": pdp.CategoricalFeature(),
    "site": pdp.CategoricalFeature(hash_buckets=64),
    "item": pdp.CategoricalFeature(shared="items"),
    "history": pdp.ListFeature(shared="items", max_length=10, keep="last"),
}


def make_impressions(rows: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    taste = rng.integers(GENRES, size=rows)
    genre = np.where(rng.random(rows) < 0.3, taste, rng.integers(GENRES, size=rows))

    def items_of(genres: np.ndarray) -> np.ndarray:
        return genres * ITEMS_PER_GENRE + rng.integers(ITEMS_PER_GENRE, size=len(genres))

    lengths, position = rng.integers(15, size=rows), rng.integers(1, 11, size=rows)
    odds = np.exp(3.5 * (genre == taste) - 0.1 * position - 2)
    history = pa.LargeListArray.from_arrays([0, *lengths.cumsum()], items_of(taste.repeat(lengths)))
    return pa.table(
        {
            "price": rng.lognormal(3, 1, rows),
            "position": position,
            "device": rng.choice(["phone", "tablet", "desktop"], rows),
            "site": rng.integers(10**6, size=rows),
            "item": items_of(genre),
            "history": history,
            "clicked": (rng.random(rows) < odds / (1 + odds)).astype(np.float32),
        }
    )


class ClickModel(nn.Module):
    """One vector for the numbers and one per id feature; their dot products feed an MLP."""

    def __init__(self, schema: pdp.Schema, *, use_torchrec: bool) -> None:
        super().__init__()
        self.use_torchrec = use_torchrec
        self.sparse_names = [*schema.id_columns, *schema.jagged_keys]
        if use_torchrec:
            import torchrec

            tables = schema.torchrec_tables(DIM, pooling="mean", ids=True)
            self.tables = torchrec.EmbeddingBagCollection(tables)
        else:
            self.tables = pdp.nn.Encoder(schema, output="keyed", numbers=None, embedding_dim=DIM)
        self.bottom = nn.Sequential(nn.Linear(len(schema.dense_columns), DIM), nn.ReLU())
        vectors = 1 + len(self.sparse_names)
        self.register_buffer("pairs", torch.triu_indices(vectors, vectors, 1), persistent=False)
        self.top = nn.Sequential(
            nn.Linear(DIM + self.pairs.shape[1], 32), nn.ReLU(), nn.Linear(32, 1)
        )

    def forward(self, batch: pdp.Batch) -> Tensor:
        # Either way the result is a KeyedTensor, with one entry per feature.
        pooled = self.tables(batch.to_torchrec(ids=True) if self.use_torchrec else batch)
        numbers = self.bottom(batch.dense)
        vectors = torch.stack([numbers, *(pooled[name] for name in self.sparse_names)], 1)
        products = (vectors @ vectors.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([numbers, products], 1)).squeeze(1)


def auc(scores: Tensor, labels: Tensor) -> float:
    """The chance that a click scores higher than an impression without one."""
    misses = scores[labels == 0].sort().values
    return torch.searchsorted(misses, scores[labels == 1]).double().mean().item() / len(misses)


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description="Trains a click model on made-up impressions.")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--torchrec", action="store_true", help="keep the tables in TorchRec")
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "impressions.parquet")
        pq.write_table(make_impressions(options.rows, seed=0), path)
        pre = pdp.Preprocessor(FEATURES, label="clicked").fit(path)
        held_out = pre(make_impressions(10_000, seed=1))
        model = ClickModel(pre.schema, use_torchrec=options.torchrec)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        loader = pdp.Loader(path, pre, batch_size=512, shuffle=True)
        for epoch in range(options.epochs):
            loader.set_epoch(epoch)
            model.train()
            for batch in loader:
                optimizer.zero_grad()
                F.binary_cross_entropy_with_logits(model(batch), batch.labels).backward()
                optimizer.step()
            with torch.no_grad():
                score = auc(model.eval()(held_out), held_out.labels)
            print(f"epoch {epoch + 1}: held-out AUC {score:.3f}")
    return score


if __name__ == "__main__":
    main()
