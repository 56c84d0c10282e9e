"""Opens saved files."""

import os
from typing import Any

from pdp import file_format
from pdp.errors import SavedFileError
from pdp.ops.threads import safe_after_fork
from pdp.preprocessor import Preprocessor
from pdp.serving.files import is_exported, load_exported
from pdp.writing import FilePath


def load(path: FilePath) -> Any:
    """Loads a saved ``Preprocessor``, ``PreprocessingModel`` or ``Predictor``, or an export.

    A saved file runs no pickle. The result does not depend on the file, which may then change.

    An exported file gives an ``ExportedModel``. It is a program, so load only those that you
    trust. No file is taken for one unless its name ends in ``.pt2``, ``.pt`` or ``.ts``.

    Raises:
        PdpError: If the file is missing, cut short, altered, or of a newer format.
    """
    with file_format.loading(os.fspath(path)), safe_after_fork():
        if is_exported(path):
            return load_exported(path)
        saved = file_format.read(path)
        if saved.kind == "Preprocessor":
            return Preprocessor._from_saved(saved)
        if saved.kind == "PreprocessingModel":
            from pdp.model import PreprocessingModel

            with file_format.refusing_damage():
                return PreprocessingModel._from_saved(saved)
        if saved.kind == "Predictor":
            from pdp.training.predictor import Predictor

            with file_format.refusing_damage():
                return Predictor._from_saved(saved)
        if saved.kind == "ConvertedKdpModel":
            from pdp.integrations.kdp.model import ConvertedModel

            with file_format.refusing_damage():
                return ConvertedModel._from_saved(saved)
        if saved.kind == "Stream":
            raise SavedFileError("it holds a stream. Open it with preprocessor.stream().load(path)")
        raise SavedFileError(
            f"it holds a {saved.kind!r}, which this pdp does not know. Upgrade pdp"
        )
