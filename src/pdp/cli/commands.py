"""The commands and their arguments."""

from pathlib import Path
from typing import Annotated, Any

import typer

import pdp
from pdp.cli.flags import reads_data
from pdp.errors import OptionError

app = typer.Typer(
    help="From a raw table to PyTorch tensors, the same way in training and in serving.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(*names: str, text: str, metavar: str = "FILE") -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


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
_Spec = Annotated[
    Path | None, _option("--save-spec", text="Write the features as a spec to edit: .toml or .py.")
]
_Service = Annotated[
    str | None, _option(text="The address of a Ray cluster to work on.", metavar="ADDRESS")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pdp {pdp.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None: ...


def _arguments(features: Path | None, label: list[str] | None, infer_rest: bool) -> dict[str, Any]:
    """What ``Preprocessor`` and ``inspect`` take. The flags go before the spec."""
    from pdp.inference import read_spec

    arguments = read_spec(features) if features else {}
    if label:
        tasks = {}
        for given in label:
            name, _, task = given.rpartition(":")
            known = name and task in ("number", "class", "classes")
            tasks[name if known else given] = task if known else "auto"
        arguments["label"] = tasks
    return arguments | ({"infer_rest": True} if infer_rest else {})


def _check_outputs(outputs: list[Path | None], data: Any, *inputs: Path | None) -> None:
    """Refuses, before any work, to write where it is impossible or would destroy an input."""
    paths = [data.path] if isinstance(data.path, str) else list(data.path)
    taken = {Path(path).expanduser().resolve() for path in (*paths, *inputs) if path}
    for output in filter(None, outputs):
        place = output.expanduser().resolve()
        if place in taken:
            raise OptionError(f"{output} is already used by this command. Name another output.")
        if place.is_dir() or not place.parent.is_dir():
            problem = "it is a folder" if place.is_dir() else "its folder does not exist"
            raise OptionError(f"Cannot write {output}: {problem}. Name another file.")
        taken.add(place)


@app.command()
@reads_data
def fit(
    data: Any,
    output: Annotated[Path, _option("--output", "-o", text="Where to save the fit.")] = Path(
        "model.pdp"
    ),
    label: _Label = None,
    features: _Features = None,
    infer_rest: _InferRest = False,
    spec: _Spec = None,
    service: _Service = None,
) -> None:
    """Fit a preprocessor and save it, by default as model.pdp."""
    from pdp.cli import fitting

    _check_outputs([output, spec], data, features)
    fitting.fit(data, _arguments(features, label, infer_rest), output, spec, service)


@app.command()
@reads_data
def transform(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="What `pdp fit` saved.")],
    data: Any,
    output: Annotated[Path, _option("--output", "-o", text="A .parquet, .arrow or .csv file.")],
    out_of_fold: Annotated[
        bool,
        typer.Option("--out-of-fold", help="DATA is the fitted data: encode targets out of fold."),
    ] = False,
    service: _Service = None,
) -> None:
    """Transform data with a saved fit, and write a column for each feature and label."""
    from pdp.cli import transforming

    _check_outputs([output], data, model)
    transforming.transform(model, data, output, service, out_of_fold=out_of_fold)


@app.command()
@reads_data
def inspect(
    data: Any,
    label: _Label = None,
    features: _Features = None,
    infer_rest: _InferRest = False,
    against: Annotated[
        Path | None, _option(text="A saved fit. Shows how DATA has drifted from it.")
    ] = None,
    html: Annotated[Path | None, _option(text="Also write the report as one page.")] = None,
    spec: _Spec = None,
) -> None:
    """Show what each column holds, which feature it would get and why, and what looks wrong."""
    if against and (label or features or infer_rest or spec):
        raise OptionError(
            "--against brings its own features and labels. Leave out --label, --features, "
            "--infer-rest and --save-spec."
        )
    from pdp.cli import inspecting

    _check_outputs([html, spec], data, features, against)
    arguments = {"against": against} if against else _arguments(features, label, infer_rest)
    inspecting.inspect(data, arguments, html, spec)
