"""The data and the features that the saved files are made from. Only public names are used."""

import datetime as dt

import pyarrow as pa
import torch

import pdp

TRANSFORMS = (
    *("log", "log1p", "sqrt", "cbrt", "arcsinh", "logit"),
    *("box_cox", "yeo_johnson", "quantile_normal", "auto"),
)
DATE_PARTS = (
    *("year", "timestamp", "month", "day", "quarter", "day_of_year", "week_of_year", "weekday"),
    *("hour", "minute", "second", "season", "is_weekend", "is_month_start", "is_quarter_start"),
    *("is_year_start", "is_month_end", "is_quarter_end", "is_year_end"),
)
WINDOW_STATISTICS = (
    *("mean", "min", "max", "sum", "count", "median", "quantile_25", "iqr", "std", "var"),
    *("skewness", "kurtosis", "energy", "abs_mean", "count_above_mean", "count_below_mean"),
    *("peak_count", "valley_count", "first_location_of_max", "first_location_of_min", "slope"),
    *("intercept", "autocorrelation_lag_1"),
)


class Distance(pdp.CustomFeature, kind="saved_distance"):
    """A custom kind with a fitted state and a dense output."""

    x: str
    y: str
    unit: float = 1.0

    def reads(self, column):
        return {self.x: "number", self.y: "number"}

    def summarize(self, x, y):
        points = torch.stack([x, y], 1)
        points = points[points.isfinite().all(1)]
        return {"sum": points.sum(0), "count": torch.tensor(len(points))}

    def finish(self, statistic):
        return {"centre": statistic["sum"] / statistic["count"]}

    def transform(self, state, x, y):
        return (torch.stack([x, y], 1) - state["centre"]).norm(dim=1) / self.unit


class Length(pdp.CustomFeature, kind="saved_length"):
    """A custom kind that reads text, has nothing to fit and gives ids."""

    most: int = 10

    def reads(self, column):
        return {column: "text"}

    def cardinality(self, state):
        return self.most + 3

    def transform(self, state, data, lengths):
        return lengths.clamp(max=self.most) + 2


pdp.TextFeature.register("saved_tokenizer", str.split)
pdp.TextFeature.register("saved_encoder", lambda texts: [[len(t), t.count("o")] for t in texts])


def table(start, stop, *, labels=True):
    """Some rows of an endless table. Later rows are later in time and bring new values."""
    rows = range(start, stop)

    def column(cell, missing_every=None):
        return [None if missing_every and i % missing_every == 3 else cell(i) for i in rows]

    def word(i):
        words = ["café", "a", "a key that is longer than a slot", "007", "7"]
        return f"rare {i // 20}" if i % 16 == 5 else words[i * i % 11 % 5]

    def items(i):
        return ["a", "café", f"item {i // 15}", "a", None][i % 2 : i % 6]

    def review(i):
        texts = ["Très bon, très BON!", "Don't pay $5 for the box", "not good, not bad", "Дом 東京"]
        return texts[i % 4] + f" word{i // 12}" * (i % 3)

    def time(i):
        return dt.datetime(2020, 12, 28) + dt.timedelta(days=9 * i, hours=7 * i, seconds=61 * i)

    def instant(i):
        return time(i).replace(tzinfo=dt.UTC)

    columns = {
        "row": column(int),
        "x": column(lambda i: 0.5 + (i * 7 % 41) ** 2 / 4 + i, 7),
        "signed": column(lambda i: (i * 13 % 29 - 11) ** 3 / 50, 8),
        "share": column(lambda i: i * 5 % 17 / 16, 9),
        "wait": column(lambda i: dt.timedelta(minutes=i * i, milliseconds=250), 10),
        "flag": column(lambda i: i % 3 == 0, 11),
        "word": column(word, 6),
        "shop": column(lambda i: 9 if i % 30 == 29 else i % 3 * 5),
        "size": column(lambda i: [0.5, 2.0, -1.25][i % 3], 12),
        "id": column(lambda i: 2**60 + i % 25),
        "items": column(items, 13),
        "weights": column(lambda i: [0.5 + at for at in range(len(items(i)))], 13),
        "codes": column(lambda i: [i % 4, 10, i // 10][: i % 4]),
        "joined": column(lambda i: " | ".join(filter(None, items(i))) or None),
        "vector": column(lambda i: [i / 8, -1.5], 14),
        "vector_text": column(lambda i: f"{i};0.25;-3"),
        "review": column(review, 5),
        "time": column(time),
        "instant": column(instant, 9),
        "day": column(lambda i: time(i // 9 * 9).date(), 15),
        "iso": column(lambda i: f"{time(i).isoformat()}+02:00", 8),
        "day_first": column(lambda i: f"{time(i):%d/%m/%Y %H:%M}", 7),
        "month_first": column(lambda i: f"{time(i):%m-%d-%y}", 6),
        "named_month": column(lambda i: "soon" if i % 10 == 2 else f"{time(i):%d %b %Y}"),
        "epoch": column(lambda i: int(instant(i).timestamp())),
        "hour": column(lambda i: dt.datetime(2021, 3, 1) + dt.timedelta(hours=i + i // 10)),
    }
    if labels:
        columns |= {
            "fold": column(lambda i: i % 3),
            "y": column(lambda i: i * 3 % 7 / 4 + i // 40),
            "bought": column(lambda i: "yes" if i % 5 < 2 else "no"),
            "grade": column(
                lambda i: "extra" if i == 45 else ["low", "mid", "high"][i * i % 5 % 3]
            ),
            "digit": column(lambda i: [10, 2, 7][i % 4 % 3]),
            "tags": column(lambda i: ["u", "v", "w"][i % 2 : i % 4]),
        }
    return pa.table(columns)


def numbers():
    number = pdp.NumericalFeature
    inputs = {"logit": "share", "log": "x", "sqrt": "x", "box_cox": "x", "auto": "x"}
    return {
        **{name: number(column=inputs.get(name, "signed"), transform=name) for name in TRANSFORMS},
        **{
            f"scale_{scale}": number(column="x", scale=scale)
            for scale in ("standard", "minmax", "robust", "quantile", None)
        },
        "median": number(column="signed", impute="median", indicator=True, clip=1.5),
        "constant": number(column="x", impute=2, transform="log", clip=(-1, 0.5), period=12),
        "wait": number(),
        "flag": number(scale=None),
        "quantile_bins": number(column="x", bins=4),
        "uniform_bins": number(column="signed", bins=3, binning="uniform", output="one_hot"),
        "given_bins": number(column="share", bins=[0.25, 0.5]),
        "vector": pdp.VectorFeature(),
        "vector_text": pdp.VectorFeature(size=3, separator=";"),
        "id": pdp.PassthroughFeature(impute=0),
        "as_float64": pdp.PassthroughFeature(column="x", impute=-1),
        "as_float32": pdp.PassthroughFeature(column="row", dtype="float32", impute=None),
        "as_bool": pdp.PassthroughFeature(column="flag", impute=0),
    }


def categories():
    category, lists = pdp.CategoricalFeature, pdp.ListFeature
    return {
        "word": category(min_count=3, oov_buckets=3, hash_seed=5),
        "largest": category(column="word", max_size=2),
        "hashed": category(column="word", hash_buckets=11, hash_seed=7),
        "hashed_id": category(column="id", hash_buckets=1000),
        "given": category(column="word", vocabulary=["7", "never seen", "café"]),
        "shop": category(output="one_hot"),
        "hashed_one_hot": category(column="size", hash_buckets=3, output="one_hot"),
        "id": category(),
        "size": category(),
        "flag": category(),
        "day": category(),
        "items": lists(shared="word"),
        "weighted": lists(column="items", weights="weights", max_length=2, keep="last"),
        "joined": lists(separator="|", max_length=2, shared="things"),
        "thing": category(column="word", shared="things"),
        "codes": lists(output="multi_hot"),
        "weighted_hot": lists(column="items", weights="weights", output="multi_hot"),
        "hashed_items": lists(column="items", hash_buckets=13),
        "sequence": lists(column="weights", numeric=True, max_length=3),
    }


def text():
    def review(**options):
        return pdp.TextFeature(column="review", **options)

    return {
        "ids": review(min_count=5, oov_buckets=2),
        "padded": review(output="padded", max_length=4, keep="last", shared="ids"),
        "multi_hot": review(output="multi_hot", max_size=5, lowercase=False, punctuation="keep"),
        "counts": review(output="counts", strip_accents=True, stop_words="english", max_size=6),
        "tfidf": review(output="tfidf", punctuation="remove", min_word_length=2),
        "sparse": review(
            output="tfidf", sparse=True, ngrams=2, sublinear_tf=True, smooth_idf=False, norm="l1"
        ),
        "hashed_tfidf": review(output="tfidf", hash_buckets=7, norm=None, punctuation="tokens"),
        "characters": review(analyzer="char", ngrams=(2, 3), hash_buckets=50, max_length=6),
        "in_words": review(analyzer="char_wb", ngrams=(3, 3), max_size=8, max_length=5),
        "given": review(vocabulary=["not", "bon"], ascii_only=True, stop_words=["good"]),
    }


def dates():
    date = pdp.DateFeature
    return {
        "time": date(parts=DATE_PARTS, output="plain", scale=None),
        "instant": date(timezone="America/New_York", indicator=True),
        "day": date(parts=["year", "month", "season:one_hot"], output="plain", scale="minmax"),
        "iso": date(parts=["hour"], output="id", timezone="+05:30"),
        "day_first": date(source_timezone="Europe/Oslo", timezone="Asia/Tokyo", output="plain"),
        "month_first": date(parts=["timestamp", "day"], format="%m-%d-%y"),
        "named_month": date(parts=["weekday"], output="one_hot", errors="missing"),
        "epoch": date(parts=["year", "hour"]),
        "age": date(column="iso", parts=[], since="day", indicator=True),
    }


def crosses():
    cross = pdp.CrossFeature
    return {
        "band": pdp.NumericalFeature(column="x", bins=3),
        "word": pdp.CategoricalFeature(max_size=2),
        "pair": cross(columns=["word", "shop"], min_count=2, oov_buckets=2),
        "with_bins": cross(columns=["band", "flag"], output="one_hot"),
        "hashed": cross(columns=["word", "band", "size"], hash_buckets=101, hash_seed=3),
        "pair_count": pdp.TargetEncodedFeature(column="pair", output="count"),
        "log_count": pdp.TargetEncodedFeature(column="word", output="log_count"),
        "frequency": pdp.TargetEncodedFeature(columns=["shop", "band"], output="frequency"),
    }


def targets():
    target = pdp.TargetEncodedFeature
    return {
        "of_number": target(column="word", label="y", smoothing=2, scale="standard", seed=4),
        "of_two_classes": target(columns=["shop", "flag"], label="bought", folds=3),
        "of_classes": target(column="shop", label="grade", folds=3, fold_column="fold"),
        "of_digits": target(column="size", label="digit", folds=2),
        "of_lists": target(column="word", label="tags", folds=2),
    }


def series():
    def by_shop(**options):
        return pdp.TimeSeriesFeature(column="x", sort_by="hour", group_by="shop", **options)

    return {
        "lags": by_shop(lags=[1, "3h"], differences=[1, "3h"], fill="forward"),
        "statistics": by_shop(rolling_stats=WINDOW_STATISTICS, window=5, indicator=False),
        "durations": by_shop(rolling_stats=["mean", "sum", "max"], window="9h", scale="robust"),
        "averages": by_shop(
            moving_averages=[2, "7h"],
            exponential_averages=[3, "6h"],
            include_current=True,
            fill="rolling_mean",
            impute="median",
            scale="minmax",
        ),
        "spectrum": by_shop(fft="amplitude", fft_count=2, fft_taper="hann", window=8),
        "wavelet": by_shop(wavelet="db2", wavelet_levels=1, window="18h", step="3h"),
        "seasons": by_shop(decompose="additive", period=2, window=4, fill="seasonal"),
        "window": by_shop(output="window", window=3),
        "chosen": pdp.TimeSeriesFeature(column="signed", sort_by="row", lags="auto", max_lag=6),
        "unsorted": pdp.TimeSeriesFeature(column="share", group_by=["shop", "flag"], scale=None),
    }


def custom():
    return {"far": Distance(x="x", y="signed", unit=2.0), "word": Length(most=4)}


def functions():
    return {
        "tokens": pdp.TextFeature(column="review", tokenizer="saved_tokenizer"),
        "encoded": pdp.TextFeature(column="review", encoder="saved_encoder"),
    }


def mixed():
    """A few features of each sort of output, for models and loaders."""
    return {
        "x": pdp.NumericalFeature(transform="log1p", indicator=True),
        "band": pdp.NumericalFeature(column="x", bins=3),
        "word": pdp.CategoricalFeature(),
        "items": pdp.ListFeature(shared="word", weights="weights"),
        "codes": pdp.ListFeature(),
        "vector": pdp.VectorFeature(),
        "pair": pdp.CrossFeature(columns=["word", "band"]),
        "target": pdp.TargetEncodedFeature(column="shop", folds=2),
        "row": pdp.PassthroughFeature(),
    }


TASKS = {"y": "number", "bought": "class", "grade": "class", "digit": "class", "tags": "classes"}
# The features and the labels of each saved preprocessor.
PREPROCESSORS = {
    "numbers": (numbers, "y"),
    "categories": (categories, "grade"),
    "text": (text, "tags"),
    "dates": (dates, None),
    "crosses": (crosses, None),
    "targets": (targets, TASKS),
    "series": (series, None),
    "custom": (custom, None),
    "functions": (functions, None),
    "mixed": (mixed, "y"),
}


class ListOperations(torch.nn.Module):
    """A user's module that calls each operation on jagged and keyed tensors."""

    def __init__(self, preprocessor):
        super().__init__()
        self.preprocessor = preprocessor

    def forward(self, rows):
        batch = self.preprocessor(rows)
        lists = batch["items"]
        padded = lists.to_padded_dense(5, 9)
        backward = batch.take_rows(torch.arange(batch.dense.shape[0]).flip(0))
        twice = pdp.KeyedJaggedTensor.cat_rows([batch.jagged, backward.jagged])
        keyed = pdp.KeyedTensor(["a", "b"], [1, batch.dense.shape[1] - 1], batch.dense)
        return {
            "sum": lists.sum(weighted=True),
            "max": lists.max(),
            "padded": padded,
            "unpadded": pdp.JaggedTensor.from_dense_lengths(padded, lists.lengths()).values(),
            "backward": backward.ids,
            "twice": twice.values(),
            "regrouped": pdp.KeyedTensor.regroup([keyed], [["b", "a"]])[0],
        }
