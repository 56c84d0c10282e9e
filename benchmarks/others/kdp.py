"""KDP, cut before its embeddings and compiled with tf.function."""

import keras
import numpy as np
import tensorflow as tf
from kdp import FeatureType, PreprocessingModel
from kdp.features import CategoricalFeature
from loguru import logger

from benchmarks.others.measuring import Library, main


class Kdp(Library):
    caveat = "fits only from a CSV file, which is written beforehand with log1p applied"

    def __init__(self, table, scratch):
        super().__init__(table, scratch)
        frame = table.to_pandas()
        frame[self.numbers] = np.log1p(frame[self.numbers].fillna(0)).astype(np.float32)
        frame.to_csv(scratch / "clicks.csv", index=False)

    def form(self, table):
        numbers = {name: table[name].to_numpy().astype(np.float32) for name in self.numbers}
        texts = {name: table[name].fill_null("").to_numpy() for name in self.categories}
        return {name: tf.constant(cells[:, None]) for name, cells in (numbers | texts).items()}

    def fit(self, data):
        specs = dict.fromkeys(self.numbers, FeatureType.FLOAT_NORMALIZED)
        for name in self.categories:
            # The narrowest tables, since they are made and never used.
            specs[name] = CategoricalFeature(name, FeatureType.STRING_CATEGORICAL, embedding_size=1)
        built = PreprocessingModel(
            path_data=str(self.scratch / "clicks.csv"),
            features_specs=specs,
            features_stats_path=str(self.scratch / "stats.json"),
            overwrite_stats=True,
        ).build_preprocessor()
        layer = built["model"].get_layer
        dense = keras.ops.concatenate([layer(f"norm_{n}").output for n in self.numbers], 1)
        ids = keras.ops.concatenate([layer(f"lookup_{n}").output for n in self.categories], 1)
        model = keras.Model(built["inputs"], [dense, ids])

        @tf.function(input_signature=[built["signature"]])
        def compiled(columns):
            filled = {
                n: tf.where(tf.math.is_nan(columns[n]), 0.0, columns[n]) for n in self.numbers
            }
            return model(columns | {name: tf.math.log1p(x) for name, x in filled.items()})

        self.compiled = compiled

    def __call__(self, data):
        return tuple(np.asarray(part) for part in self.compiled(data))


if __name__ == "__main__":
    logger.remove()
    main(Kdp)
