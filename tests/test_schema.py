import pytest

import pdp
from pdp.schema import Output, Schema


def test_columns_follow_the_declared_order():
    schema = Schema(
        [
            Output(name="zone", kind="id", cardinality=53),
            Output(name="when", kind="dense", width=2, columns=("when.sin", "when.cos")),
            Output(name="aisle", kind="id", cardinality=5),
            Output(name="age", kind="dense", columns=("age",)),
        ]
    )
    assert schema.id_columns == ("zone", "aisle")
    assert schema.dense_columns == ("when.sin", "when.cos", "age")
    assert [schema.start(name) for name in ("zone", "aisle", "when", "age")] == [0, 1, 0, 2]
    with pytest.raises(pdp.PdpError, match="Did you mean 'zone'"):
        schema["zones"]
