"""Loads and uses altered saved files. fuzz/run runs this against instrumented libraries.

    saved_file.py FOLDER SECONDS SEED

The files are fresh ones and those of format 1 in tests/saved. Most get a right checksum, so that
they reach the checks behind it. Each must work, or be refused with a PdpError. The file in hand is
FOLDER/saved_file.pdp.
"""

import json
import random
import sys
import time
import traceback
import warnings
from importlib.machinery import PathFinder
from pathlib import Path

FOLDER = Path(sys.argv[1]).resolve()
sys.path[:0] = [str(FOLDER), str(Path(__file__).resolve().parents[1])]
# An editable install has a finder that would come before the path.
sys.meta_path.insert(0, PathFinder)

import pyarrow.parquet as pq  # noqa: E402
import torch  # noqa: E402

import pdp  # noqa: E402
from pdp import file_format  # noqa: E402
from pdp.ops import library  # noqa: E402
from tests.contract.case import Case, all_cases  # noqa: E402
from tests.saved import cases  # noqa: E402

for loaded in (library.PATH, library.native.__file__):
    assert Path(loaded).is_relative_to(FOLDER), f"{loaded} is not the instrumented library"

FORMAT_1 = Path(cases.__file__).parent / "v1/cases"

INTEGERS = [0, 1, -1, 2, 3, 7, 255, 2**31 - 1, -(2**31), 2**62, 2**63 - 1, -(2**63)]
VALUES = [None, True, 0, 1, -1, 2, 1000, 2**62, 0.5, float("nan"), "", "x", [], [0], {}]


def altered_json(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(VALUES)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = altered_json(value[key], rng)
    return value


def altered_tensor(tensor, rng):
    flat = tensor.flatten().clone()
    if not len(flat) or rng.random() < 0.2:
        shapes = [
            flat[:-1],
            flat[:0],
            torch.cat([flat, flat]),
            tensor[None],
            flat.double(),
            flat.int(),
        ]
        return rng.choice([*shapes, torch.zeros_like(tensor), torch.ones_like(tensor)])
    # Most slots of a hash table are empty, and its sizes come first.
    used = flat.nonzero().flatten().tolist() or [0]
    at = rng.choice([rng.choice(used), rng.randrange(len(flat)), rng.randrange(min(8, len(flat)))])
    if rng.random() < 0.4:
        byte = at * flat.element_size() + rng.randrange(flat.element_size())
        flat.view(torch.uint8)[byte] ^= 1 << rng.randrange(8)
    elif flat.is_floating_point():
        flat[at] = rng.choice([float("nan"), float("inf"), -1e30, 0.0])
    else:
        flat[at] = torch.tensor(rng.choice(INTEGERS)).to(flat.dtype)
    return flat.view(tensor.shape)


def write_altered(path, saved, rng):
    tensors, config = dict(saved.tensors), saved.config
    name, choice = rng.choice(sorted(tensors)), rng.random()
    if choice < 0.2:
        tensors["spec"] = file_format.json_tensor(
            altered_json(file_format.tensor_json(tensors["spec"]), rng)
        )
    elif choice < 0.23:
        config = {key: altered_json(value, rng) for key, value in config.items()}
    elif choice < 0.26:
        del tensors[name]
    elif choice < 0.95:
        tensors[name] = altered_tensor(tensors[name], rng)
    file_format.write(path, file_format.Saved(saved.kind, config, tensors))
    if choice >= 0.95:
        data = bytearray(path.read_bytes())
        data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data[: rng.choice([len(data), rng.randrange(len(data))])])
    return json.dumps({"tensor": name, "choice": round(choice, 2)})


def use(path, case):
    pre = pdp.load(path)
    batch = pre(case.columns)
    pre(case.rows()[-1])
    for step in (lambda: pre.inverse_transform(batch), lambda: pre.partial_fit(case.columns)):
        try:
            step()
        except pdp.PdpError:
            continue


def main(seconds, seed):
    warnings.simplefilter("ignore")
    rng, path, originals = random.Random(seed), FOLDER / "saved_file.pdp", []
    for case in all_cases():
        try:
            case.fitted().save(path)
            use(path, case)
        except pdp.PdpError as error:  # Such as a kind that holds a function.
            print(f"Left out {case}: {error}")
        else:
            originals.append((case, file_format.read(path)))
    columns = pq.read_table(FORMAT_1 / "first.parquet").to_pydict()
    for name in cases.PREPROCESSORS:
        case, old = Case(f"{name} in format 1", {}, columns), FORMAT_1 / f"{name}.pdp"
        use(old, case)
        originals.append((case, file_format.read(old)))
    end, runs, used, faults = time.monotonic() + seconds, 0, 0, set()
    while time.monotonic() < end:
        case, saved = rng.choice(originals)
        change = write_altered(path, saved, rng)
        runs += 1
        try:
            use(path, case)
            used += 1
        except pdp.PdpError:
            continue
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = [frame for frame in frames if frame.filename.startswith(str(FOLDER))][-1]
            if (place := f"{frame.filename}:{frame.lineno}") not in faults:
                faults.add(place)
                kept = path.rename(path.with_suffix(f".{len(faults)}.crash"))
                print(
                    f"{place}: {error!r:.200}\n  from {case} {change}, saved as {kept}", flush=True
                )
    print(f"saved_file: {runs} files, {used} accepted, {len(faults) or 'no'} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[2]), int(sys.argv[3])))
