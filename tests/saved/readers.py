"""Opens each saved file as a user would, and describes what it gives in plain values.

The release that writes the files records these descriptions, and later releases must repeat them.
Only public names are used.
"""

import gzip
import html
import json
import math
import warnings
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import pdp
from tests.saved import cases

KDP_MODELS = ("options", "hashing", "bags", "defaults")
EXPORTS = ("all_kinds.pt2", "all_kinds.pt", "lists.pt2", "model.pt", "learned.pt2")
# The file and the options of each loader whose state is saved.
LOADERS = {
    "parquet": ("first.parquet", {"shuffle": True, "seed": 3}),
    "splits": ("many.parquet", {"shuffle": True, "shuffle_buffer": 100}),
    "repeated": ("second.parquet", {"shuffle": True, "repeat": True, "drop_last": True}),
    "ranks": ("first.parquet", {"shuffle": True, "rank": 1, "world_size": 2}),
    "arrow": ("first.arrow", {"shuffle": True}),
    "memory": (None, {"shuffle": True}),
}


def plain(value):
    """Converts a result to values that JSON keeps. Tensors keep their type and shape."""
    if isinstance(value, pdp.Batch):
        features = {output.name: value[output.name] for output in value.schema}
        return plain({"features": features, "labels": value.labels})
    if isinstance(value, pdp.JaggedTensor):
        return plain([value.values(), value.lengths().long(), value.weights_or_none()])
    if isinstance(value, pdp.KeyedTensor):
        return plain(value.to_dict())
    if isinstance(value, torch.Tensor):
        cells = value.detach().flatten().numpy()
        # NumPy prints a float32 with the fewest digits that identify it.
        values = [float(str(c)) for c in cells] if value.is_floating_point() else cells.tolist()
        return {"dtype": str(value.dtype), "shape": list(value.shape), "values": plain(values)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else repr(float(value))
    return value if value is None or isinstance(value, str | int) else repr(value)


def rows(folder, name):
    """``first`` was fitted, ``second`` is for a further fit, and ``new`` has no labels."""
    return pq.read_table(folder / f"{name}.parquet")


def expected(folder):
    return json.loads(gzip.decompress((folder / "expected.json.gz").read_bytes()))


def describe_fit(pre, folder):
    vocabularies = {}
    for name in [*pre.features, *(label.name for label in pre.schema.labels)]:
        try:
            vocabularies[name] = list(pre.vocabulary(name).items())
        except pdp.PdpError:
            continue
    new = rows(folder, "new")
    batch = pre(new)
    return plain(
        {
            "kinds": [[name, type(feature).__name__] for name, feature in pre.features.items()],
            "schema": pre.schema.to_dict(),
            "vocabularies": vocabularies,
            "statistics": {name: pre.statistics(name) for name in pre.features},
            "batch": batch,
            "one_row": pre(new.to_pylist()[0]),
            "labels": pre(rows(folder, "first")).labels,
            "inverse": pre.inverse_transform(batch),
            "packed": pre.pack(new.slice(0, 2)),
        }
    )


def describe_preprocessor(pre, folder):
    """A further fit shows whether the counts, sums and sketches were saved too."""
    saved = describe_fit(pre, folder)
    with warnings.catch_warnings(action="ignore"):  # Some dates are unreadable on purpose.
        pre.partial_fit(rows(folder, "second"))
    return {"saved": saved, "fitted_further": describe_fit(pre, folder)}


def read_preprocessor(name, folder):
    return describe_preprocessor(pdp.load(folder / f"{name}.pdp"), folder)


def displayed(pre):
    """The text that a notebook shows, which has the reason for each inferred feature."""
    return html.unescape(pre._repr_html_())


def read_inferred(folder):
    pre = pdp.load(folder / "inferred.pdp")
    notes = json.loads((folder / "notes.json").read_text())
    notes = [note for note in notes if note in displayed(pre)]
    return describe_preprocessor(pre, folder) | {"notes": notes}


def read_grown(folder):
    pre = pdp.load(folder / "grown.pdp")
    saved = describe_fit(pre, folder)
    further = describe_fit(pre.partial_fit(rows(folder, "third")), folder)
    return {"saved": saved, "fitted_further": further}


def read_training_rows(folder):
    """A loader recognises the fitted data, and encodes its targets out of fold."""
    pre = pdp.load(folder / "targets.pdp")
    return plain(list(pdp.Loader(folder / "first.parquet", pre, 64)))


def read_model(name, folder):
    model, new = pdp.load(folder / f"{name}.pdp"), rows(folder, "new")
    saved = model(new)
    with warnings.catch_warnings(action="ignore"):
        model.partial_fit(rows(folder, "third"))
    return plain({"saved": saved, "fitted_further": model(new)})


def read_kdp(name, folder):
    model = pdp.load(folder / f"kdp_{name}.pdp")
    data = json.loads((folder / "kdp_rows.json").read_text())
    schema = model.preprocessor.schema.to_dict()
    return plain({"output": model(data), "batch": model.preprocessor(data), "schema": schema})


def read_state(name, folder):
    return torch.load(folder / f"{name}.state", weights_only=True)


def read_preprocessor_state(folder):
    with_features = pdp.Preprocessor(cases.mixed(), label="y")
    without_features = pdp.Preprocessor()
    for pre in (with_features, without_features):
        pre.load_state_dict(read_state("preprocessor", folder))
    return [describe_preprocessor(with_features, folder), describe_fit(without_features, folder)]


def network():
    model = pdp.PreprocessingModel(
        cases.mixed(), label="y", embedding_dim=2, output="tokens", token_dim=4
    )
    return torch.nn.Sequential(model, torch.nn.Linear(4, 1)).eval()


def read_network_state(folder):
    unfitted = network()
    unfitted.load_state_dict(read_state("network", folder))
    return plain(unfitted(rows(folder, "new")))


def read_encoder_state(folder):
    pre = pdp.load(folder / "mixed.pdp").partial_fit(rows(folder, "second"))
    encoder = pdp.nn.Encoder(pre.schema, embedding_dim=2).eval()
    encoder.load_state_dict(read_state("encoder", folder))
    return plain(encoder(pre(rows(folder, "new"))))


def read_batch(folder):
    return plain(read_state("batch", folder))


def read_stream(folder):
    pre = pdp.load(folder / "series.pdp")
    from_file, from_state = pre.stream().load(folder / "stream.pdp"), pre.stream()
    from_state.load_state_dict(read_state("stream", folder))
    later = rows(folder, "second").slice(0, 6)
    return plain([from_file.entities, from_file(later), from_state(later)])


def loader(name, folder):
    file, options = LOADERS[name]
    data = folder / file if file else rows(folder, "first")
    return pdp.Loader(data, pdp.load(folder / "mixed.pdp"), 4, **options)


def next_batches(batches):
    return plain([[b["row"], b["target"]] for _, b in zip(range(6), batches, strict=False)])


def read_loader(name, folder):
    resumed = loader(name, folder)
    resumed.load_state_dict(json.loads((folder / "loaders.json").read_text())[name])
    return next_batches(resumed)


def read_export(name, folder):
    served, new = pdp.load(folder / name), rows(folder, "new")
    if name.startswith("learned"):
        return plain(served(pdp.load(folder / "mixed.pdp")(new)))
    with pytest.raises(pdp.PdpError, match=r"'x'.*row 1.*'cheap'"):
        served([row | {"x": x} for row, x in zip(new.to_pylist(), ["1", "cheap"], strict=False)])
    found = {"batch": served(new), "one_row": served(new.to_pylist()[0])}
    return plain(found | {"columns": served.columns, "format": served.format})


def read_onnx(folder):
    """The learned half runs without pdp, but on the batches that pdp makes."""
    onnxruntime = pytest.importorskip("onnxruntime")
    batch = pdp.load(folder / "mixed.pdp")(rows(folder, "new"))
    lists = batch.jagged
    tensors = {"batch.dense": batch.dense, "batch.ids": batch.ids}
    tensors |= {"batch.extras.row": batch["row"], "batch.jagged.values": lists.values()}
    tensors |= {"batch.jagged.lengths": lists.lengths(), "batch.jagged.weights": lists.weights()}
    session = onnxruntime.InferenceSession(folder / "learned.onnx")
    feed = {i.name: np.ascontiguousarray(tensors[i.name]) for i in session.get_inputs()}
    return plain(torch.from_numpy(session.run(None, feed)[0]))


READERS = {
    **{name: partial(read_preprocessor, name) for name in cases.PREPROCESSORS},
    "inferred": read_inferred,
    "grown": read_grown,
    "training_rows": read_training_rows,
    **{name: partial(read_model, name) for name in ("flat_model", "grown_model")},
    **{f"kdp_{name}": partial(read_kdp, name) for name in KDP_MODELS},
    "preprocessor_state": read_preprocessor_state,
    "network_state": read_network_state,
    "encoder_state": read_encoder_state,
    "batch": read_batch,
    "stream": read_stream,
    **{f"loader_{name}": partial(read_loader, name) for name in LOADERS},
    **{name: partial(read_export, name) for name in EXPORTS},
    "learned.onnx": read_onnx,
}
