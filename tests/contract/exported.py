"""Run as a new process: opens each case's files, and saves what each way of serving them gives.

Its arguments are the folder of the cases, and the modules that define their kinds.
"""

import importlib
import json
import sys
from pathlib import Path

import torch

import pdp

root, *modules = sys.argv[1:]
cases = {path.parent: json.loads(path.read_text()) for path in Path(root).glob("*/inputs.json")}
results = {
    folder: {name: list(map(pdp.load(folder / name), inputs)) for name in ("model.pt2", "model.pt")}
    for folder, inputs in cases.items()
}
# The exported files ran without the code of any kind. A saved file needs that of a user's own.
for module in modules:
    importlib.import_module(module)
for folder, inputs in cases.items():
    pre, program = pdp.load(folder / "model.pdp"), torch.export.load(folder / "model.pt2").module()
    results[folder]["model.pdp"] = list(map(pre, inputs))
    results[folder]["torch.export"] = [program(*pre.pack(rows)) for rows in inputs]
    torch.save(results[folder], folder / "results")
