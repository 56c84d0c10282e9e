"""What a stage asks the packer for."""

from dataclasses import dataclass

from pdp.ops.pack import TENSORS, Form

__all__ = ["Column", "Form", "Input"]


@dataclass(frozen=True)
class Column:
    """A raw column.

    Attributes:
        name: Its name in the data.
        feature: The feature or label that reads it, for messages.
        separator: In a list form, what delimits the items of a text cell.
        optional: Whether the data may lack it, in which case every cell is missing.
        verbatim: Whether a file's text must arrive as written even if it looks like a number
            with a decimal comma. Lists always do.
    """

    name: str
    feature: str
    separator: str | None = None
    optional: bool = False
    verbatim: bool = False


@dataclass(frozen=True)
class Input:
    """Columns that are packed together, in one form."""

    form: Form
    columns: tuple[Column, ...] = ()

    @property
    def tensor_count(self) -> int:
        return len(TENSORS[self.form])
