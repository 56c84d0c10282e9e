"""``pdp fit``."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pdp
from pdp.inference.specs import Spec
from pdp.preprocessor import Preprocessor, pipeline_of
from pdp.sources.opening import open_data
from pdp.sources.source import Source


def fit(
    source: Source, arguments: dict[str, Any], output: Path, spec: Path | None, address: str | None
) -> None:
    preprocessor, dataset = Preprocessor(**arguments), open_data(source)
    with nullcontext() if address is None else pdp.DataService(address) as service:
        preprocessor.fit(dataset, service=service)
    preprocessor.save(output)
    pipeline = pipeline_of(preprocessor)
    if spec:
        Spec(pipeline.features, pipeline.labels, pipeline.notes).write(spec)
    for layout in dataset.describe(1):
        print(f"Read {layout}")
    print(pipeline.schema)
    print(f"Saved {output}" + (f" and {spec}" if spec else ""))
