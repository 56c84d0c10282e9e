"""Declares the commands. The function of the same name in ``pdp.cli.commands`` runs each."""

from enum import StrEnum
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Annotated, Any

import typer

from _pdp_command.reading_flags import with_reading_flags

app = typer.Typer(
    help="From a raw table to PyTorch tensors, the same way in training and in serving.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Topic(StrEnum):
    """What a report can warn of."""

    DRIFT = "drift"
    LEAK = "leak"
    LABEL = "label"
    VALUES = "values"
    READING = "reading"


def _option(*names: str, text: str, metavar: str = "FILE") -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


_Data = Annotated[list[str], typer.Argument(metavar="DATA", help="Files, folders, globs or URLs.")]
_Label = Annotated[
    list[str] | None,
    _option(text="The column to predict, or NAME:TASK. Repeat it for several.", metavar="NAME"),
]
_Features = Annotated[
    Path | None, _option(text="A TOML or Python spec. Without one, features are inferred.")
]
_InferRest = Annotated[
    bool, typer.Option("--infer-rest", help="Also infer the columns that the spec leaves out.")
]
_Derive = Annotated[
    list[str] | None,
    _option(
        text="A feature, or a --label, to compute: 'price=sales / quantity'. Repeatable.",
        metavar="NAME[:KIND]=EXPRESSION",
    ),
]
_Exclude = Annotated[
    list[str] | None,
    _option(text="A column for inference to leave out. Repeat it for several.", metavar="NAME"),
]
_Spec = Annotated[
    Path | None, _option("--save-spec", text="Write the features as a spec to edit: .toml or .py.")
]
_Service = Annotated[
    str | None, _option(text="The address of a Ray cluster to work on.", metavar="ADDRESS")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pdp {installed_version('pytorch-data-processor')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None: ...


@app.command()
@with_reading_flags
def fit(
    data: _Data,
    output: Annotated[Path, _option("--output", "-o", text="Where to save the fit.")] = Path(
        "model.pdp"
    ),
    label: _Label = None,
    features: _Features = None,
    infer_rest: _InferRest = False,
    exclude: _Exclude = None,
    derive: _Derive = None,
    spec: _Spec = None,
    service: _Service = None,
) -> None:
    """Fit a preprocessor and save it, by default as model.pdp."""


@app.command()
@with_reading_flags
def transform(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="What `pdp fit` saved.")],
    data: _Data,
    output: Annotated[Path, _option("--output", "-o", text="A .parquet, .arrow or .csv file.")],
    out_of_fold: Annotated[
        bool,
        typer.Option("--out-of-fold", help="Encode every row's targets out of fold."),
    ] = False,
    service: _Service = None,
) -> None:
    """Transform data with a saved fit, and write a column for each feature and label."""


@app.command()
@with_reading_flags
def train(
    data: _Data,
    output: Annotated[Path, _option("--output", "-o", text="Where to save the model.")] = Path(
        "model.pdp"
    ),
    label: Annotated[
        list[str] | None, _option(text="The column to predict, or NAME:TASK.", metavar="NAME")
    ] = None,
    features: _Features = None,
    infer_rest: _InferRest = False,
    exclude: _Exclude = None,
    derive: _Derive = None,
    validation: Annotated[
        str | None, _option(text="The data to stop on, or a share of DATA.", metavar="PATH|SHARE")
    ] = None,
    by: Annotated[
        list[str] | None, _option(text="Hold out whole groups of this column.", metavar="NAME")
    ] = None,
    time: Annotated[
        str | None, _option(text="Hold out the latest rows by this column.", metavar="NAME")
    ] = None,
    time_limit: Annotated[
        float | None, _option(text="Stop training after this long.", metavar="SECONDS")
    ] = None,
    seed: Annotated[int, _option(text="Fixes every random choice.", metavar="N")] = 0,
    device: Annotated[
        str | None, _option(text="Where to train. CUDA if there is one.", metavar="NAME")
    ] = None,
) -> None:
    """Train a model that predicts one column, and save it, by default as model.pdp."""


@app.command()
@with_reading_flags
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="What `pdp train` saved.")],
    data: _Data,
    output: Annotated[Path, _option("--output", "-o", text="A .parquet, .arrow or .csv file.")],
    keep: Annotated[
        list[str] | None,
        _option(text="A column to copy to the output. Repeat it for several.", metavar="NAME"),
    ] = None,
) -> None:
    """Write a prediction for each row, and the probability of each class."""


@app.command()
@with_reading_flags
def inspect(
    data: _Data,
    label: _Label = None,
    features: _Features = None,
    infer_rest: _InferRest = False,
    exclude: _Exclude = None,
    derive: _Derive = None,
    against: Annotated[
        Path | None, _option(text="A saved fit. Shows how DATA has drifted from it.")
    ] = None,
    fail_on: Annotated[
        list[Topic] | None,
        typer.Option(help="Exit with status 1 on a warning of this topic.", show_default=False),
    ] = None,
    html: Annotated[Path | None, _option(text="Also write the report as one page.")] = None,
    spec: _Spec = None,
) -> None:
    """Show what each column holds, which feature it would get and why, and what looks wrong."""
