"""Model quality: pdp's defaults against standard scaling and gradient boosting.

    python -m benchmarks.quality FOLDER

FOLDER holds adult.data, adult.test, california_housing.csv, bike_sharing_hour.csv and bank.csv.
Both networks have the same layers and the same training; only what comes before them differs.
"""

import argparse
import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from sklearn import metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import pdp

ADULT_COLUMNS = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country y"
)
BATCH_SIZE, MOST_EPOCHS, PATIENCE = 256, 200, 10


@dataclass(frozen=True)
class Task:
    """Rows with their label in the column ``y``, and the publisher's test rows if there are any."""

    rows: pd.DataFrame
    is_binary: bool
    test: pd.DataFrame | None = None

    def split(self, seed: int) -> list[pd.DataFrame]:
        """Training, validation and test rows. The test rows are the same for every seed."""
        rest, test = self.rows, self.test
        if test is None:
            test = rest.sample(frac=0.2, random_state=0)
            rest = rest.drop(test.index)
        validation = rest.sample(frac=0.15, random_state=seed)
        return [
            part.reset_index(drop=True) for part in (rest.drop(validation.index), validation, test)
        ]


def adult(folder: Path) -> Task:
    def read(name: str) -> pd.DataFrame:
        options = {"skipinitialspace": True, "na_values": "?", "comment": "|"}
        rows = pd.read_csv(folder / name, names=ADULT_COLUMNS.split(), **options)
        return rows.assign(y=rows.y.str.startswith(">").astype(float))

    return Task(read("adult.data"), True, read("adult.test"))


def california(folder: Path) -> Task:
    rows = pd.read_csv(folder / "california_housing.csv")
    return Task(rows.rename(columns={"median_house_value": "y"}), False)


def bikes(folder: Path) -> Task:
    rows = pd.read_csv(folder / "bike_sharing_hour.csv", parse_dates=["dteday"])
    # The two counts add up to the label, and instant is the row's number.
    rows = rows.drop(columns=["casual", "registered", "instant"])
    return Task(rows.rename(columns={"cnt": "y"}), False)


def bank(folder: Path) -> Task:
    # The length of a call is known only once its outcome is.
    rows = pd.read_csv(folder / "bank.csv", sep=";").drop(columns="duration")
    return Task(rows.assign(y=(rows.y == "yes").astype(float)), True)


def train_network(
    first: nn.Module, width: int, inputs: list, take: Callable, labels: list, is_binary: bool
) -> np.ndarray:
    """Trains ``first`` and an MLP on part 0, stops on part 1, and predicts part 2."""
    centre, spread = (0.0, 1.0) if is_binary else (labels[0].mean(), labels[0].std())
    targets = [torch.tensor((y.to_numpy() - centre) / spread).float()[:, None] for y in labels]
    loss = F.binary_cross_entropy_with_logits if is_binary else F.mse_loss
    hidden = [nn.Linear(width, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 64), nn.ReLU()]
    model = nn.Sequential(first, *hidden, nn.Linear(64, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, fused=True)
    # Averaged weights take most of the luck out of where training happens to stop.
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.98)).eval()
    best, best_loss, best_epoch = average, float("inf"), 0
    for epoch in range(MOST_EPOCHS):
        for rows in torch.randperm(len(targets[0])).split(BATCH_SIZE):
            optimizer.zero_grad()
            loss(model(take(inputs[0], rows)), targets[0][rows]).backward()
            optimizer.step()
            average.update_parameters(model)
        with torch.no_grad():
            validation_loss = loss(average(inputs[1]), targets[1]).item()
        if validation_loss < best_loss:
            best, best_loss, best_epoch = copy.deepcopy(average), validation_loss, epoch
        elif epoch - best_epoch >= PATIENCE:
            break
    with torch.no_grad():
        outputs = best(inputs[2])[:, 0].double()
    return (outputs.sigmoid() if is_binary else outputs * spread + centre).numpy()


def with_pdp(parts: list[pd.DataFrame], is_binary: bool, seed: int) -> np.ndarray:
    model = pdp.PreprocessingModel(label="y").fit(parts[0])
    batches = [model.preprocessor(part) for part in parts]
    labels = [part.y for part in parts]
    take = pdp.Batch.take_rows
    return train_network(model.encoder, model.output_dim, batches, take, labels, is_binary)


def with_standard_scaling(parts: list[pd.DataFrame], is_binary: bool, seed: int) -> np.ndarray:
    scaler = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    ).fit(plain_columns(parts[0]))
    inputs = [torch.tensor(scaler.transform(plain_columns(part))).float() for part in parts]
    labels, take = [part.y for part in parts], torch.Tensor.__getitem__
    return train_network(nn.Identity(), inputs[0].shape[1], inputs, take, labels, is_binary)


def with_boosting(parts: list[pd.DataFrame], is_binary: bool, seed: int) -> np.ndarray:
    train, validation, test = map(plain_columns, parts)
    kind = HistGradientBoostingClassifier if is_binary else HistGradientBoostingRegressor
    model = kind(
        max_iter=2000,
        early_stopping=True,
        n_iter_no_change=30,
        categorical_features=list(train.select_dtypes(exclude="number")) or None,
        random_state=seed,
    ).fit(train, parts[0].y, X_val=validation, y_val=parts[1].y)
    return model.predict_proba(test)[:, 1] if is_binary else model.predict(test)


def plain_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """The features for scikit-learn, which takes a date as a number."""
    dates = rows.select_dtypes("datetime")
    return rows.drop(columns="y").assign(**{name: dates[name].astype("int64") for name in dates})


def score(labels: pd.Series, predictions: np.ndarray, is_binary: bool) -> dict[str, float]:
    if not is_binary:
        return {"RMSE": metrics.root_mean_squared_error(labels, predictions)}
    return {
        "accuracy": metrics.accuracy_score(labels, predictions > 0.5),
        "AUC": metrics.roc_auc_score(labels, predictions),
        "log loss": metrics.log_loss(labels, predictions),
    }


TASKS = {"adult": adult, "california": california, "bikes": bikes, "bank": bank}
METHODS = {
    "pdp + MLP": with_pdp,
    "Standard scaling + MLP": with_standard_scaling,
    "Gradient boosting": with_boosting,
}


def compare(task: Task, seeds: int, *, validation: bool = False) -> pd.DataFrame:
    """Each method's scores, with one row per method and seed."""
    scores = {}
    for seed in range(seeds):
        parts = task.split(seed)
        if validation:
            parts[2] = parts[1]
        for name, method in METHODS.items():
            torch.manual_seed(seed)
            predictions = method(parts, task.is_binary, seed)
            scores[name, seed] = score(parts[2].y, predictions, task.is_binary)
    return pd.DataFrame.from_dict(scores, orient="index")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="the folder with the data files")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=list(TASKS), nargs="+", default=list(TASKS))
    parser.add_argument(
        "--validation", action="store_true", help="score the validation rows, to choose defaults"
    )
    options = parser.parse_args(arguments)
    try:
        tasks = {name: TASKS[name](options.folder) for name in options.only}
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing. Add it, or choose data sets with --only.")
    # One thread gives the same figures on any number of cores.
    torch.set_num_threads(1)
    print(f"| Data | Measure | {' | '.join(METHODS)} |\n|---|---|{'---|' * len(METHODS)}")
    for name, task in tasks.items():
        scores = compare(task, options.seeds, validation=options.validation)
        for measure, values in scores.items():
            digits = 4 if values.mean() < 10 else 1
            runs = (values[method] for method in METHODS)
            cells = (f"{run.mean():.{digits}f} ± {run.std(ddof=0):.{digits}f}" for run in runs)
            print(f"| {name} | {measure} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
