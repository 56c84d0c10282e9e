"""A user's own tokenizers and sentence encoders, which run in Python and are saved by name."""

from collections.abc import Callable
from itertools import chain
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pdp.backends.packing import pack_values
from pdp.errors import DataError, OptionError, PdpError
from pdp.file_format.state import State
from pdp.ops.faults import CellError
from pdp.program.layout import Form

# What a function makes of this is saved, to notice another function under the same name.
_PROBE = "Hello, World! The café's 12 well-known tokenizers weren't running."
_TEXTS_PER_CALL = 256
_REGISTERED: dict[str, Callable[..., Any]] = {}


def register(name: str, function: Callable[..., Any]) -> None:
    if not (isinstance(name, str) and name and callable(function)):
        raise OptionError(
            f"TextFeature.register takes a name and a function, got {name!r:.40} and "
            f"{function!r:.40}."
        )
    _REGISTERED[name] = function


def name_of(function: Callable[..., Any] | str | None) -> str | None:
    """What a saved file calls a function."""
    if function is None or isinstance(function, str):
        return function
    return getattr(function, "__qualname__", type(function).__qualname__)


class UserFunction:
    """The tokenizer or the encoder of a feature."""

    def __init__(self, feature: str, option: str, given: Callable[..., Any] | str) -> None:
        self._feature, self._option, self._name = feature, option, name_of(given)
        if isinstance(given, str) and given not in _REGISTERED:
            raise OptionError(
                f"Feature {feature!r} needs the {option} {given!r}, which is not registered. Call "
                f"pdp.TextFeature.register({given!r}, function) first."
            )
        self._function = _REGISTERED[given] if isinstance(given, str) else given

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _texts(self, data: Tensor, lengths: Tensor) -> list[str | None]:
        if torch.compiler.is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined]
            raise PdpError(
                f"Feature {self._feature!r} cannot be exported, because its {self._option} runs in "
                "Python. Use the built-in tokenizer, or apply yours beforehand and read its result "
                "with a ListFeature or a VectorFeature."
            )
        raw, start = data.numpy().tobytes(), 0
        texts: list[str | None] = []
        for length in lengths[0].tolist():
            texts.append(
                None if length < 0 else raw[start : start + length].decode(errors="replace")
            )
            start += max(length, 0)
        return texts

    def _wrong(self, found: object, wanted: str) -> DataError:
        return DataError(
            f"Feature {self._feature!r}: its {self._option} must return {wanted}, but gave "
            f"{found!r:.80}."
        )

    def _require_same(self, same: bool, state: State) -> None:
        problem = (
            f"shows that feature {self._feature!r} was saved with another {self._option} than the "
            f"one now called {self._name!r}. Register the one that it was fitted with"
        )
        state.require(same, "probe", problem)


class Tokenizer(UserFunction):
    def _tokens(self, text: str) -> list[str]:
        found = self._function(text)
        tokens = found.tolist() if hasattr(found, "tolist") else found
        listed = isinstance(tokens, list | tuple)
        if not (listed and all(isinstance(token, str | Integral) for token in tokens)):
            raise self._wrong(found, "a list of strings or integers")
        return list(map(str, tokens))

    def __call__(self, data: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The tokens of one packed column, as packed lists."""
        rows = [[] if text is None else self._tokens(text) for text in self._texts(data, lengths)]
        items = pack_values(list(chain.from_iterable(rows)), Form.TEXT, self._feature)
        data, lengths = map(torch.from_numpy, items)
        return lengths.new_tensor([list(map(len, rows))]), data, lengths

    def signature(self) -> dict[str, Any]:
        return {"probe": self._tokens(_PROBE)}

    def check(self, saved: State) -> None:
        self._require_same(saved.value("probe", list) == self._tokens(_PROBE), saved)


class SentenceEncoder(UserFunction):
    def __init__(self, feature: str, option: str, given: Callable[..., Any] | str) -> None:
        super().__init__(feature, option, given)
        self.probe = self._vectors([_PROBE], None)[0].clone()

    def _vectors(self, texts: list[str], width: int | None) -> Tensor:
        with torch.no_grad():
            found = self._function(texts)
        wanted = f"numbers of shape [{len(texts)}, {width or 'width'}] for {len(texts)} text(s)"
        try:
            vectors = torch.as_tensor(found).to("cpu", torch.float32)
        except (RuntimeError, TypeError, ValueError):
            raise self._wrong(found, wanted) from None
        if vectors.dim() != 2 or vectors.shape != (len(texts), width or vectors.shape[1] or 1):
            raise self._wrong(list(vectors.shape), wanted)
        return vectors

    def __call__(self, data: Tensor, lengths: Tensor) -> tuple[Tensor]:
        """A vector per row of one packed column; zeros where the text is missing."""
        texts = self._texts(data, lengths)
        out = self.probe.new_zeros((len(texts), len(self.probe)))
        present = [(row, text) for row, text in enumerate(texts) if text is not None]
        for start in range(0, len(present), _TEXTS_PER_CALL):
            rows, own = zip(*present[start : start + _TEXTS_PER_CALL], strict=True)
            out[list(rows)] = self._vectors(list(own), len(self.probe))
        for row in (~out.isfinite()).any(1).nonzero()[:1]:
            problem = (
                f"the encoder gave NaN or infinity for {texts[row]!r:.60}. Correct the encoder."
            )
            raise CellError(int(row), problem)
        return (out,)

    def signature(self) -> dict[str, Any]:
        return {"probe": self.probe.numpy()}

    def check(self, state: State) -> None:
        saved = torch.from_numpy(state.array("probe", np.float32, None))
        # Other hardware, or half precision, rounds differently.
        same = saved.shape == self.probe.shape and (saved - self.probe).norm() <= saved.norm() / 20
        self._require_same(bool(same), state)
