"""pytorch-frame's statistics and converter, which is what ``Dataset.materialize`` runs."""

import numpy as np
import torch
from torch_frame import stype
from torch_frame.data import DataFrameToTensorFrameConverter
from torch_frame.data.stats import StatType, compute_col_stats

from benchmarks.others.measuring import Library, main


class PytorchFrame(Library):
    caveat = "leaves filling, log1p and scaling to NumPy and torch"

    def form(self, table):
        # Its converter orders columns by name, and these names sort as the table has them.
        return table.to_pandas().rename(columns=self.renamed)

    @staticmethod
    def renamed(name):
        return f"{name[0]}{int(name[1:]):02}"

    def fit(self, data):
        numbers = dict.fromkeys(map(self.renamed, self.numbers), stype.numerical)
        categories = dict.fromkeys(map(self.renamed, self.categories), stype.categorical)
        stats = {
            n: compute_col_stats(np.log1p(data[n].fillna(0)), stype.numerical) for n in numbers
        }
        self.mean, self.std = (
            torch.tensor([own[kind] for own in stats.values()], dtype=torch.float32)
            for kind in (StatType.MEAN, StatType.STD)
        )
        stats |= {name: compute_col_stats(data[name], stype.categorical) for name in categories}
        self.converter = DataFrameToTensorFrameConverter(numbers | categories, stats)

    def __call__(self, data):
        tensors = self.converter(data).feat_dict
        dense = (tensors[stype.numerical].nan_to_num().log1p() - self.mean) / self.std
        return dense, tensors[stype.categorical]


if __name__ == "__main__":
    main(PytorchFrame)
