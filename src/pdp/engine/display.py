"""Shows a fitted preprocessor as an HTML table."""

from itertools import starmap
from typing import Any

from pdp.engine.pipeline import Pipeline
from pdp.printing import escaped, fragment, printable, table_html


def _fact(name: str, value: Any) -> str:
    if isinstance(value, float):
        value = f"{value:.4g}"
    elif type(value) is int and not name.endswith("year"):
        value = f"{value:,}"
    return f"{name.replace('_', ' ')} {printable(str(value), 60)}"


def pipeline_html(pipeline: Pipeline) -> str:
    """What a fitted preprocessor puts out, what it found, and why each feature was chosen."""
    rows = []
    for output in pipeline.schema:
        name = output.name
        size = (
            f"{output.cardinality:,}&nbsp;ids"
            if output.cardinality
            else f"width&nbsp;{output.width}"
        )
        facts = pipeline.lowered(name).facts()
        shown = (_fact(k, v) for k, v in facts.items() if v is not None and k != "reason")
        note = facts.get("reason") or pipeline.notes.get(name, "")
        spec = escaped(repr(pipeline.features[name]), 200)
        rows.append(
            (
                escaped(name),
                f"<code>{spec}</code><small>{escaped(str(note))}</small>",
                output.kind + f"<small>{size}</small>" * bool(output.cardinality or output.width),
                f"<small>{escaped(', '.join(shown))}</small>",
            )
        )
    for output in pipeline.schema.labels:
        size = f"<small>{output.cardinality:,} classes</small>" if output.cardinality else ""
        task = pipeline.labels[output.name].task
        rows.append((escaped(output.name), f"label: {task}", f"labels{size}", ""))
    for name, side in pipeline.fitted.tables.items():
        found = escaped(", ".join(starmap(_fact, pipeline.join_facts(name).items())))
        spec = f"<code>{escaped(repr(side.join), 200)}</code>"
        rows.append((escaped(name), spec, "", f"<small>{found}</small>"))
    for name, note in pipeline.notes.items():
        if str(note).startswith("dropped"):
            rows.append((escaped(name), f"<small>{escaped(note)}</small>", "", ""))
    table = table_html(("Name", "Feature", "Output", "Fitted"), rows)
    return fragment(f"<p><b>Preprocessor</b></p>\n{table}")
