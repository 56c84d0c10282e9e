"""Orders the columns that features read into the packed layout, which exported programs take."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from pdp.program.layout import Form, PackedBlock

# The group of the packed layout that holds the keys of joins.
JOIN_KEYS = "join"


class Place(NamedTuple):
    """Where a column goes in the packed layout. By default, each kind has one block per form.

    Attributes:
        group: Groups come in the order of their first features. The default is the feature's kind.
        slot: So do the slots of a group.
        rank: Orders the blocks of a slot.
        last: Whether the column follows the others of its block.
        once: Whether it is left out if its block has it already.
        served: Whether it is packed at all. Otherwise only the fit reads it.
        spare: Whether it is left out if any other feature has it.
    """

    group: str | None = None
    slot: Hashable = None
    rank: int = 0
    last: bool = False
    once: bool = False
    served: bool = True
    spare: bool = False


def packed_blocks(
    features: Sequence[tuple[str, Sequence[tuple[Place, PackedBlock]]]],
) -> list[PackedBlock]:
    """Returns the layout, given each feature's kind and the columns that it has placed."""
    groups: dict[Any, dict[Hashable, dict[tuple[int, Form], list[Any]]]] = {}
    own = [(kind, place, block) for kind, placed in features for place, block in placed]
    taken = {(b.form, column) for _, place, b in own if not place.spare for column in b.columns}
    for kind, place, block in own:
        if place.spare and all((block.form, c) in taken for c in block.columns):
            continue
        slot = groups.setdefault(place.group or kind, {}).setdefault(place.slot, {})
        slot.setdefault((place.rank, block.form), []).extend((place, c) for c in block.columns)
    blocks = []
    for slot in (slot for group in groups.values() for slot in group.values()):
        for (_, form), placed in sorted(slot.items()):
            placed.sort(key=lambda pair: pair[0].last)
            columns = {c if place.once else at: c for at, (place, c) in enumerate(placed)}
            blocks.append(PackedBlock(form, tuple(columns.values())))
    return blocks
