"""Opens saved files."""

import os
from typing import Any

from pdp import saving
from pdp.errors import SavedFileError
from pdp.preprocessor import Preprocessor


def load(path: saving.FilePath) -> Any:
    """Loads what ``Preprocessor.save`` or ``PreprocessingModel.save`` wrote. It runs no pickle.

    Tensors of 8 MiB or more are mapped from the file, so replace a file that is in use by
    renaming another over it, as ``save`` does, and never write into it.

    Raises:
        PdpError: If the file is missing, cut short, altered, or of a newer format.
    """
    with saving.loading(os.fspath(path)):
        saved = saving.read(path)
        if saved.kind == "Preprocessor":
            return Preprocessor._from_saved(saved)
        if saved.kind == "PreprocessingModel":
            from pdp.model import PreprocessingModel

            with saving.refusing_damage():
                return PreprocessingModel._from_saved(saved)
        raise SavedFileError(
            f"it holds a {saved.kind!r}, which this pdp does not know. Upgrade pdp"
        )
