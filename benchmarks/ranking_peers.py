"""The ranking workload by hand. Each peer prepares its side tables once, as pdp does.

All take their means and spreads from ``scales``, which Polars has computed.
"""

import math

import duckdb
import numpy as np
import polars as pl
import torch

from benchmarks.peers import enum_lookup, selected, stacked

NUMBERS = [
    "discount",
    "markup",
    "margin",
    "price_per_kg",
    "budget_share",
    "income_share",
    "distance",
    "age_gap",
    "is_premium",
    "attention",
    "rating",
    "age",
    "budget",
]
IDS = ["brand", "category", "segment", "country", "device", "city"]
EARTH_KM = 6371.0088


def encoded(frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """The frame with each of these columns as ids, where 0 is missing."""
    return frame.with_columns(
        enum_lookup(pl.col(name), frame[name].drop_nulls().unique()).cast(pl.Int32)
        for name in names
    )


class PolarsRanking:
    def __init__(self, rows, products, users):
        self.products = encoded(products, IDS[:2]).sort("product_id").rechunk()
        self.users = encoded(users, IDS[2:4]).sort("user_id").rechunk()
        self.vocabularies = {name: rows[name].drop_nulls().unique() for name in IDS[4:]}
        c = pl.col
        lat, shop_lat = c("lat").radians(), c("shop_lat").radians()
        across = ((c("shop_lon") - c("lon")).radians() / 2).sin() ** 2 * lat.cos() * shop_lat.cos()
        raw = {
            "discount": 1 - c("price") / c("list_price"),
            "markup": (c("price") / c("cost")).log(),
            "margin": (c("list_price") - c("cost")) / c("list_price"),
            "price_per_kg": (c("price") / c("weight")).clip(0, 500),
            "budget_share": c("price") / c("budget"),
            "income_share": (c("budget") / c("income").fill_null(30_000)).sqrt(),
            "distance": 2 * EARTH_KM * (((shop_lat - lat) / 2).sin() ** 2 + across).sqrt().arcsin(),
            "age_gap": (c("age") - c("typical_age")).abs(),
            "is_premium": ((c("price") > 50) & (c("rating") >= 4)).cast(pl.Float64),
            "attention": pl.when(c("position") < 3).then(1.0).otherwise(3 / c("position")),
        } | {name: c(name) for name in NUMBERS[10:]}
        found = self.joined(rows).select(**raw).collect()
        self.scales = {name: (found[name].mean(), found[name].std(ddof=0)) for name in NUMBERS}
        self.numbers = [
            ((raw[name] - mean) / std).fill_null(0).cast(pl.Float32).alias(name)
            for name, (mean, std) in self.scales.items()
        ]
        own = [enum_lookup(c(name), values) for name, values in self.vocabularies.items()]
        self.ids = [own.cast(pl.Int64) for own in [c(name).fill_null(0) for name in IDS[:4]] + own]

    def joined(self, rows):
        rows = rows.lazy().join(self.products.lazy(), "product_id", "left", maintain_order="left")
        return rows.join(self.users.lazy(), "user_id", "left", maintain_order="left")

    def __call__(self, rows):
        found = self.joined(rows).select(*self.numbers, *self.ids).collect()
        return selected(found, NUMBERS, np.float32), selected(found, IDS, np.int64)


class SortedPolarsRanking(PolarsRanking):
    """A join builds its hash table in every call. A binary search of sorted keys builds nothing."""

    def joined(self, rows):
        for table, key in ((self.products, "product_id"), (self.users, "user_id")):
            at = table[key].search_sorted(rows[key]).clip(0, len(table) - 1)
            at = pl.select(pl.when(table[key].gather(at) == rows[key]).then(at)).to_series()
            rows = rows.hstack(table.drop(key).select(pl.all().gather(at)))
        return rows.lazy()


class DuckDBRanking:
    def __init__(self, prepared: PolarsRanking):
        self.connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        tables = {"products": prepared.products, "users": prepared.users} | {
            f"{name}_ids": values.to_frame().with_row_index("id", 1)
            for name, values in prepared.vocabularies.items()
        }
        for name, frame in tables.items():
            self.connection.from_arrow(frame.to_arrow()).create(name)
        along = "sin(radians(shop_lat - lat) / 2) ^ 2"
        across = "sin(radians(shop_lon - lon) / 2) ^ 2 * cos(radians(lat)) * cos(radians(shop_lat))"
        raw = {
            "discount": "1 - price / list_price",
            "markup": "ln(price / cost)",
            "margin": "(list_price - cost) / list_price",
            "price_per_kg": "case when price / weight > 500 then 500 else price / weight end",
            "budget_share": "price / budget",
            "income_share": "sqrt(budget / coalesce(income, 30000))",
            "distance": f"2 * {EARTH_KM} * asin(sqrt({along} + {across}))",
            "age_gap": "abs(age - typical_age)",
            "is_premium": "(price > 50 and rating >= 4)::double",
            "attention": "case when position < 3 then 1 else 3 / position end",
        }
        numbers = [
            f"coalesce((({raw.get(n, n)}) - {mean!r}::double) / {std!r}::double, 0)::float {n}"
            for n, (mean, std) in prepared.scales.items()
        ]
        ids = [f"coalesce({n if n in IDS[:4] else n + '_ids.id'}, 0)::bigint {n}" for n in IDS]
        self.query = f"""
            select {", ".join(numbers + ids)} from given
            left join products using (product_id) left join users using (user_id)
            left join device_ids using (device) left join city_ids using (city) order by row"""

    def __call__(self, table):
        self.connection.register("given", table.append_column("row", [np.arange(len(table))]))
        found = self.connection.execute(self.query).fetchnumpy()
        return stacked(map(found.get, NUMBERS), np.float32), stacked(map(found.get, IDS), np.int64)


class DictRanking:
    def __init__(self, prepared: PolarsRanking):
        # NaN stands for a missing number, so that arithmetic needs no checks.
        products, users = (
            frame.with_columns(pl.col(pl.Float64).fill_null(math.nan))
            for frame in (prepared.products, prepared.users)
        )
        self.products = products.rows_by_key("product_id", unique=True)
        self.users = users.rows_by_key("user_id", unique=True)
        self.no_product, self.no_user = (0, 0, *[math.nan] * 7), (0, 0, math.nan, math.nan)
        self.devices, self.cities = (
            {value: at for at, value in enumerate(values, 1)}
            for values in prepared.vocabularies.values()
        )
        self.scales = list(prepared.scales.values())

    def __call__(self, row):
        product = self.products.get(row["product_id"], self.no_product)
        brand, category, list_price, cost, weight, rating, typical_age, shop_lat, shop_lon = product
        segment, country, age, income = self.users.get(row["user_id"], self.no_user)
        price, budget, position = row["price"], row["budget"], row["position"]
        lat, shop_lat = math.radians(row["lat"]), math.radians(shop_lat)
        across = math.sin(math.radians(shop_lon - row["lon"]) / 2) ** 2
        arc = math.sin((shop_lat - lat) / 2) ** 2 + across * math.cos(lat) * math.cos(shop_lat)
        raw = (
            1 - price / list_price,
            math.log(price / cost),
            (list_price - cost) / list_price,
            min(price / weight, 500),
            price / budget,
            math.sqrt(budget / (income if income == income else 30_000)),
            2 * EARTH_KM * math.asin(math.sqrt(arc)),
            abs(age - typical_age),
            price > 50 and (rating >= 4 if rating == rating else rating),
            1 if position < 3 else 3 / position,
            rating,
            age,
            budget,
        )
        numbers = [
            (x - m) / s if x == x else 0.0 for x, (m, s) in zip(raw, self.scales, strict=True)
        ]
        own = self.devices.get(row["device"], 0), self.cities.get(row["city"], 0)
        return (
            torch.from_numpy(np.array(numbers, np.float32)),
            torch.from_numpy(np.array((brand, category, segment, country, *own), np.int64)),
        )
