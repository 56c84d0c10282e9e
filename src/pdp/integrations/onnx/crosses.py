"""Keys of several columns, and target encodings."""

from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import Any

from pdp.features.cross import CrossStage
from pdp.features.joint_keys import JointKeys
from pdp.features.target_encoded import TargetStage
from pdp.integrations.onnx.graph import MISSING_TEXT, STRING, Graph
from pdp.integrations.onnx.lists import as_output
from pdp.integrations.onnx.lookups import as_text, ids_of, keys_of, numbered, respelled
from pdp.integrations.onnx.numbers import bin_ids
from pdp.ops.cross import split_key
from pdp.schema import MISSING_ID, UNKNOWN_ID


def _parts(g: Graph, joint: JointKeys, table: int) -> Iterator[str]:
    """The text of each part of a table's keys. A bin is its index from 0."""
    respell = islice(joint._respell, sum(owner < table for owner in joint._owners), None)
    for part in joint._keys[table]:
        if isinstance(part, str):
            assert joint._bins is not None
            ids = bin_ids(g, joint._bins, part)
            index = g.cast(g("Sub", ids, UNKNOWN_ID + 1), STRING)
            yield g("Where", g("Equal", ids, MISSING_ID), MISSING_TEXT.encode(), index)
        else:
            text = g.cells(part, STRING)
            yield respelled(g, text) if next(respell) else text


def _ids(g: Graph, joint: JointKeys, table: int, feature: str) -> str:
    parts = list(_parts(g, joint, table))
    if len(parts) == 1:
        return ids_of(g, parts[0], feature, joint.vocabularies, table)
    # ONNX cannot escape a separator, so each part is numbered first, and the numbers are joined.
    keys = [split_key(key) for key in keys_of(feature, joint.vocabularies, table)]
    texts, codes = [], []
    for index, part in enumerate(parts):
        values = sorted({value for key in keys if (value := key[index]) is not None})
        texts.append(g.cast(numbered(g, part, as_text(feature, values)), STRING))
        codes.append({None: MISSING_ID} | {v: i for i, v in enumerate(values, UNKNOWN_ID + 1)})
    joined = reduce(lambda a, b: g("StringConcat", g("StringConcat", a, b" "), b), texts)
    spelled = [" ".join(str(own[v]) for own, v in zip(codes, key, strict=True)) for key in keys]
    return numbered(g, joined, spelled)


def lower_crosses(g: Graph, stage: CrossStage) -> dict[str, Any]:
    return {
        output.name: as_output(g, _ids(g, stage._keys, table, output.name), output)
        for table, output in enumerate(stage.outputs())
    }


def lower_targets(g: Graph, stage: TargetStage) -> dict[str, Any]:
    # The last slot of each id is for rows that belong to no fold.
    return {
        name: g("Gather", stage._encodings(name)[:, -1].numpy(), _ids(g, stage._keys, table, name))
        for table, name in enumerate(stage.features)
    }
