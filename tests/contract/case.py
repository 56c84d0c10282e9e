"""The cases that the contract runs. Each module in cases/ has a list called CASES."""

import importlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import pdp

ROWS = 60


@dataclass(frozen=True)
class Case:
    """Some features, and ROWS rows for them as a dict of lists of plain Python values.

    The rows should hold missing values, and the last third values that the rest lacks.
    """

    name: str
    features: dict
    columns: dict
    label: object = None
    # False if a CSV file cannot hold these columns.
    csv: bool = True

    def __str__(self):
        return self.name

    def part(self, start, stop):
        return {name: values[start:stop] for name, values in self.columns.items()}

    def rows(self):
        return [dict(zip(self.columns, row)) for row in zip(*self.columns.values(), strict=True)]  # noqa: B905

    def unfitted(self):
        return pdp.Preprocessor(self.features, label=self.label)

    def fitted(self):
        return self.unfitted().fit(self.part(0, 2 * ROWS // 3))


def with_gaps(values, every=7):
    return [None if i % every == 3 else value for i, value in enumerate(values)]


def numbers(seed=0):
    return np.random.default_rng(seed).lognormal(1, 1, ROWS).round(3).tolist()


def words(seed=0):
    """Short, long and non-ASCII categories, with new ones at the end."""
    known = [
        "a",
        "café",
        "eleven-byte",
        "twelve-bytes",
        "a key that is longer than thirty-two bytes",
    ]
    picks = np.random.default_rng(seed).choice(known, ROWS - 4).tolist()
    return [*picks, "new", "another new value", "日本", "a"]


def all_cases():
    paths = sorted((Path(__file__).parent / "cases").glob("*.py"))
    modules = [importlib.import_module(f"tests.contract.cases.{path.stem}") for path in paths]
    return [case for module in modules for case in module.CASES]
