"""The feature kinds: for each, its options and how it lowers to steps and analyzers.

The kind ``"x"`` lives in the module ``x``, which is imported when the kind is first named.
"""

# A higher layer with kinds of its own lists their modules here, so that its saved files load in a
# new process.
HOMES: dict[str, str] = {}
