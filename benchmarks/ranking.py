"""Requests and their candidates, with two side tables and ten expressions.

The table of products has as many rows as the data, and that of users a tenth as many.
"""

import numpy as np
import polars as pl
import torch

import pdp
from benchmarks.harness import Result, race
from benchmarks.ranking_peers import (
    IDS,
    NUMBERS,
    DictRanking,
    DuckDBRanking,
    PolarsRanking,
    SortedPolarsRanking,
)
from benchmarks.tables import orders, with_gaps, zipf
from benchmarks.workload import assert_same_ids, batches, each, each_on_two_threads

CANDIDATES = 500
OF_CANDIDATE = ["product_id", "price", "position"]


def tables(rows: int) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The data, the products and the users. One key in fifty has no match."""
    rng, people = np.random.default_rng(0), rows // 10

    def names(stem: str, size: int, count: int) -> pl.Series:
        return f"{stem}-" + pl.Series(zipf(rng, size, count)).cast(pl.String)

    product_ids, user_ids = (rng.choice(10**8, n + n // 50, replace=False) for n in (rows, people))
    list_price = rng.gamma(2, 30, rows).round(2) + 1
    products = {
        "product_id": product_ids[:rows],
        "brand": names("brand", 20_000, rows),
        "category": names("category", 500, rows),
        "list_price": list_price,
        "cost": (list_price * rng.uniform(0.4, 0.9, rows)).round(2),
        "weight": with_gaps(rng, pl.Series(rng.lognormal(0, 1, rows).round(3) + 0.01), 0.1),
        "rating": with_gaps(rng, pl.Series(rng.uniform(1, 5, rows).round(1)), 0.2),
        "typical_age": rng.normal(40, 10, rows).round(),
        "shop_lat": rng.uniform(36, 60, rows),
        "shop_lon": rng.uniform(-9, 30, rows),
    }
    users = {
        "user_id": user_ids[:people],
        "segment": names("segment", 30, people),
        "country": names("country", 60, people),
        "age": with_gaps(rng, pl.Series(rng.normal(41, 13, people).round()), 0.05),
        "income": with_gaps(rng, pl.Series(rng.lognormal(10.5, 0.8, people).round(2)), 0.1),
    }
    data = {
        "user_id": rng.choice(user_ids, rows),
        "device": names("device", 8, rows),
        "city": names("city", 5000, rows),
        "lat": rng.uniform(36, 60, rows),
        "lon": rng.uniform(-9, 30, rows),
        "budget": rng.gamma(3, 50, rows).round() + 10,
        "product_id": rng.choice(product_ids, rows),
        "price": rng.gamma(2, 30, rows).round(2) + 1,
        "position": rng.integers(0, CANDIDATES, rows),
    }
    return pl.DataFrame(data), pl.DataFrame(products), pl.DataFrame(users)


def unfitted(products, users) -> pdp.Preprocessor:
    c = pdp.col
    expressions = {
        "discount": 1 - c("price") / c("list_price"),
        "markup": (c("price") / c("cost")).log(),
        "margin": (c("list_price") - c("cost")) / c("list_price"),
        "price_per_kg": (c("price") / c("weight")).clip(0, 500),
        "budget_share": c("price") / c("budget"),
        "income_share": (c("budget") / c("income").fill_null(30_000)).sqrt(),
        "distance": pdp.distance(c("lat"), c("lon"), c("shop_lat"), c("shop_lon")),
        "age_gap": (c("age") - c("typical_age")).abs(),
        "is_premium": (c("price") > 50) & (c("rating") >= 4),
        "attention": pdp.when(c("position") < 3).then(1).otherwise(3 / c("position")),
    }
    numbers = {name: pdp.NumericalFeature(column=expressions.get(name)) for name in NUMBERS}
    joins = [pdp.Join(products, "product_id"), pdp.Join(users, "user_id")]
    return pdp.Preprocessor(numbers | dict.fromkeys(IDS, "categorical"), joins=joins)


def check(batch, dense, ids) -> None:
    torch.testing.assert_close(batch.dense, dense.view_as(batch.dense), rtol=1e-4, atol=1e-4)
    for ours, theirs in zip(batch.ids.T, ids.view_as(batch.ids).T, strict=True):
        assert_same_ids(ours, theirs)


def candidates(title: str, pre: pdp.Preprocessor, frame: pl.DataFrame) -> list[Result]:
    """Each request comes with its own context, and both ways are given their input ready made."""
    requests, results = [], []
    for start in range(0, min(len(frame), 100 * CANDIDATES), CANDIDATES):
        own = frame.slice(start, CANDIDATES)
        shared, own = own.drop(OF_CANDIDATE), own.select(OF_CANDIDATE)
        requests.append((own, shared.row(0, named=True), own.hstack(shared[[0] * len(own)])))
    forms = {"Arrow": pl.DataFrame.to_arrow, "lists": lambda own: own.to_dict(as_series=False)}
    for form, convert in forms.items():
        short = [(convert(own), context) for own, context, _ in requests]
        long = [convert(whole) for _, _, whole in requests]
        shared = pre(short[0][0], context=short[0][1])
        check(pre(long[0]), shared.dense, shared.ids)
        contestants = {
            "pdp": each(lambda request: pre(request[0], context=request[1]), short),
            "written out": each(pre, long),
        }
        costs = {name: cost / len(long) for name, cost in race(contestants, rounds=15).items()}
        results.append(Result(f"{title}: {CANDIDATES} candidates in {form}", costs, target=2))
    return results


def searches(frame: pl.DataFrame, products, users) -> list[Result]:
    """The same for requests that also bring a time, a query and the products seen lately."""
    frame = frame.head(100 * CANDIDATES)
    others = orders(np.random.default_rng(0), len(frame)).select("ordered_at", "review", "history")
    features = {"ordered_at": "date", "review": "text", "history": "list"}
    frame, plain = frame.hstack(others), unfitted(products, users)
    joins = [pdp.Join(products, "product_id"), pdp.Join(users, "user_id")]
    pre = pdp.Preprocessor(plain.features | features, joins=joins).fit(frame)
    return candidates("search", pre, frame)


def run(rows: int) -> list[Result]:
    frame, products, users = tables(rows)
    table, sides = frame.to_arrow(), (products.to_arrow(), users.to_arrow())
    pre = unfitted(*sides).fit(table)
    polars, searching = (
        own(frame, products, users) for own in (PolarsRanking, SortedPolarsRanking)
    )
    duck = DuckDBRanking(polars)
    for found in (polars(frame), searching(frame), duck(table)):
        check(pre(table), *found)
    contestants = {
        "pdp": lambda: pre(table),
        "Polars": lambda: polars(frame),
        "Polars, sorted keys": lambda: searching(frame),
        "DuckDB": lambda: duck(table),
    }
    results = [Result("ranking: one call", race(contestants), target=2, rows=rows)]

    slices, parts = batches(frame)[:50], batches(table)[:50]
    contestants = {
        "pdp": each(pre, parts),
        "Polars": each(polars, slices),
        "Polars, sorted keys": each(searching, slices),
        "Polars, sorted, 2 threads": each_on_two_threads(searching, slices),
        "DuckDB": each(duck, parts),
    }
    covered = sum(map(len, parts))
    results.append(Result("ranking: batches of 4096", race(contestants), target=5, rows=covered))

    some, dicts = frame.head(2000).to_dicts(), DictRanking(polars)
    check(pre(some), *map(torch.stack, zip(*map(dicts, some), strict=True)))
    costs = race({"pdp": each(pre, some), "Python dicts": each(dicts, some)}, rounds=9)
    costs = {name: cost / len(some) for name, cost in costs.items()}
    results.append(Result("ranking: one row", costs, target=1))
    del dicts

    costs = race({"pdp": lambda: pre.refresh("product_id", sides[0])}, rounds=3)
    return [
        *results,
        *candidates("ranking", pre, frame),
        *searches(frame, *sides),
        Result("ranking: refresh of the products", costs),
    ]
