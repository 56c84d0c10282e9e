"""The feature kinds: for each, its options and how it lowers to steps and analyzers."""

# The module that registers each kind, imported when the kind is first named. A higher layer with
# kinds of its own adds them, so that its saved files load in a new process.
HOMES = {
    kind: f"{__name__}.{kind}"
    for kind in (
        "numerical",
        "categorical",
        "list",
        "vector",
        "text",
        "date",
        "cross",
        "target_encoded",
        "time_series",
        "passthrough",
    )
}
