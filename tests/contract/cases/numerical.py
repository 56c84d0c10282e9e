from pdp import NumericalFeature, PassthroughFeature
from pdp.features.transforms import TRANSFORMS
from tests.contract.case import ROWS, Case, numbers, with_gaps

X = {"x": with_gaps(numbers())}

CASES = [
    Case(
        "scales",
        {
            str(scale): NumericalFeature(column="x", scale=scale, impute="median", indicator=True)
            for scale in ("standard", "minmax", "robust", "quantile", None)
        },
        X,
    ),
    Case(
        "transforms",
        {
            str(name): NumericalFeature(column="share" if name == "logit" else "x", transform=name)
            for name in (*TRANSFORMS, "auto")
        },
        {**X, "share": with_gaps([x / (1 + x) for x in numbers(1)], 5)},
    ),
    Case("period", {"x": NumericalFeature(period=24, clip=1.5, impute=0)}, X),
    Case(
        "bins",
        {
            "hot": NumericalFeature(column="x", bins=3, binning="uniform", output="one_hot"),
            "x": NumericalFeature(bins=4),
            "given": NumericalFeature(column="x", bins=[1, 2.5]),
        },
        X,
    ),
    Case(
        "passthrough",
        {"id": PassthroughFeature(impute=0), "x": PassthroughFeature(dtype="float32", impute=-1)},
        {**X, "id": with_gaps([2**60 + i for i in range(ROWS)])},
    ),
]
