"""Model quality: ``pdp.train`` against CatBoost and LightGBM, all with their defaults.

    python -m benchmarks.boosting FOLDER [--cache baselines.json]

FOLDER holds NAME.parquet for each table, and index.json, a list with an entry for each:
{"name": NAME, "label": COLUMN, "task": "binary", "multiclass" or "regression"}.
A random fifth of each table is for testing. The loss is log loss, or RMSE for regression.
The exit status is 1 if pdp misses a target.
"""

import argparse
import hashlib
import json
import statistics
import sys
import time
import warnings
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.model_selection import train_test_split

# pdp's loss over CatBoost's: the geometric mean, and the worst table.
MEAN_TARGET, WORST_TARGET = 1.00, 1.15
SECONDS_TARGET, FOR_ROWS = 120, 20_000


@dataclass(frozen=True)
class Task:
    """A table's training and test rows."""

    train: pd.DataFrame
    test: pd.DataFrame
    label: str
    has_classes: bool
    seed: int
    digest: str

    @classmethod
    def read(cls, folder: Path, entry: dict[str, str], seed: int) -> "Task":
        path = folder / f"{entry['name']}.parquet"
        rows = pd.read_parquet(path)
        label, has_classes = entry["label"], entry["task"] != "regression"
        train, test = train_test_split(
            rows, test_size=0.2, random_state=seed, stratify=rows[label] if has_classes else None
        )
        digest = hashlib.sha256(path.read_bytes() + label.encode()).hexdigest()[:12]
        return cls(train, test, label, has_classes, seed, digest)

    def for_trees(self) -> tuple[tuple, tuple, pd.DataFrame]:
        """The inputs and labels to train on and to stop on, and the inputs to test on."""
        rows = pd.concat([self.train, self.test]).drop(columns=self.label)
        for name in rows.select_dtypes(["datetime", "datetimetz"]):
            rows[name] = (rows[name] - rows[name].min()).dt.total_seconds()
        text = rows.select_dtypes(exclude="number").columns
        rows[text] = rows[text].astype("string").fillna("missing").astype("category")
        rows.columns = [f"column{i}" for i in range(rows.shape[1])]  # LightGBM refuses some names.
        labels = self.train[self.label]
        fit_x, stop_x, fit_y, stop_y = train_test_split(
            rows[: len(labels)],
            labels,
            test_size=0.15,
            random_state=self.seed,
            stratify=labels if self.has_classes else None,
        )
        return (fit_x, fit_y), (stop_x, stop_y), rows[len(labels) :]

    def loss(self, model: object, inputs: pd.DataFrame, classes: np.ndarray | None) -> float:
        labels = self.test[self.label]
        if self.has_classes:
            probabilities = model.predict_proba(inputs)[:, np.argsort(classes)]
            return metrics.log_loss(labels, probabilities, labels=np.sort(classes))
        return metrics.root_mean_squared_error(labels, model.predict(inputs))


def with_pdp(task: Task, threads: int) -> float:
    import torch

    import pdp

    torch.set_num_threads(threads)
    predictor = pdp.train(task.train, label=task.label, device="cpu")
    return task.loss(predictor, task.test.drop(columns=task.label), predictor.classes)


def with_catboost(task: Task, threads: int) -> float:
    import catboost

    fit, stop, test = task.for_trees()
    kind = catboost.CatBoostClassifier if task.has_classes else catboost.CatBoostRegressor
    # With rows to stop on, CatBoost grows its 1,000 trees and keeps those up to the best one.
    model = kind(thread_count=threads, verbose=False, allow_writing_files=False)
    model.fit(*fit, cat_features=list(test.select_dtypes("category")), eval_set=stop)
    return task.loss(model, test, model.classes_)


def with_lightgbm(task: Task, threads: int) -> float:
    import lightgbm

    fit, stop, test = task.for_trees()
    kind = lightgbm.LGBMClassifier if task.has_classes else lightgbm.LGBMRegressor
    model = kind(n_estimators=1000, n_jobs=threads, verbose=-1)
    model.fit(*fit, eval_set=[stop], callbacks=[lightgbm.early_stopping(50, verbose=False)])
    return task.loss(model, test, getattr(model, "classes_", None))


METHODS = {"catboost": with_catboost, "lightgbm": with_lightgbm, "pdp": with_pdp}


def measure(method: str, task: Task, threads: int, cache: Path | None) -> dict[str, float]:
    """The test loss and the seconds taken. pdp's result is never taken from the cache."""

    def run() -> dict[str, float]:
        start, used = time.perf_counter(), time.process_time()
        with warnings.catch_warnings(action="ignore"):
            loss = METHODS[method](task, threads)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - used
        return {"loss": loss, "seconds": seconds, "cpu_seconds": cpu_seconds}

    if method == "pdp" or cache is None:
        return run()
    key = f"{method} {version(method)}, table {task.digest}, seed {task.seed}"
    known = json.loads(cache.read_text()) if cache.exists() else {}
    if key not in known:
        known[key] = run()
        cache.write_text(json.dumps(known, indent=1))
    return known[key]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", help="Only these tables.")
    parser.add_argument("--seed", type=int, default=0, help="Of the choice of test rows.")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cache", type=Path, help="A JSON file that keeps the baselines' results.")
    options = parser.parse_args()

    print("| Table | Rows | CatBoost's loss | LightGBM | pdp | pdp, s | pdp, CPU s |")
    print("|---|---|---|---|---|---|---|")
    ratios: dict[str, list[float]] = {method: [] for method in METHODS}
    slowest = 0.0
    for entry in json.loads((options.folder / "index.json").read_text()):
        if options.tables and entry["name"] not in options.tables:
            continue
        task = Task.read(options.folder, entry, options.seed)
        found = {m: measure(m, task, options.threads, options.cache) for m in METHODS}
        for method, own in ratios.items():
            own.append(found[method]["loss"] / found["catboost"]["loss"])
        rows, ours = len(task.train) + len(task.test), found["pdp"]
        slowest = max(slowest, ours["seconds"] * (rows <= FOR_ROWS))
        print(
            f"| {entry['name']} | {rows:,} | {found['catboost']['loss']:.4g} "
            f"| {ratios['lightgbm'][-1]:.3f} | {ratios['pdp'][-1]:.3f} "
            f"| {ours['seconds']:.0f} | {ours['cpu_seconds']:.0f} |",
            flush=True,
        )
    means = {method: statistics.geometric_mean(own) for method, own in ratios.items()}
    print(f"| Geometric mean | | | {means['lightgbm']:.3f} | {means['pdp']:.3f} | | |\n")
    targets = [
        ("Geometric mean", means["pdp"], MEAN_TARGET),
        ("Worst table", max(ratios["pdp"]), WORST_TARGET),
        (f"Most seconds for up to {FOR_ROWS:,} rows", slowest, SECONDS_TARGET),
    ]
    for name, value, most in targets:
        print(f"{name}: {value:.3f} (at most {most}): {'met' if value <= most else 'MISSED'}")
    sys.exit(any(value > most for _, value, most in targets))


if __name__ == "__main__":
    main()
