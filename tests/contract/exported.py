"""Run as a new process: opens each case's files, and saves what each way of serving them gives.

It imports no test module, so only the files can tell it about the features.
"""

import json
import sys
from pathlib import Path

import torch

import pdp
import pdp.serving

for folder in sorted(Path(sys.argv[1]).iterdir()):
    if not (folder / "inputs.json").exists():
        continue
    inputs = json.loads((folder / "inputs.json").read_text())
    try:
        program = torch.export.load(folder / "model.pt2").module()
        results = {
            name: list(map(pdp.load(folder / name), inputs)) for name in ("model.pt2", "model.pt")
        }
        pre = pdp.load(folder / "model.pdp")
        results["model.pdp"] = list(map(pre, inputs))
        results["torch.export"] = [program(*pre.pack(rows)) for rows in inputs]
        torch.save(results, folder / "results")
    except Exception as error:
        torch.save(repr(error), folder / "results")
