"""The windows of the time series that share an order, which one call computes together."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from pdp.features.series import kernel
from pdp.features.series.kernel import WindowKind, WindowOperation
from pdp.features.series.order import Order, join_bytes, split_bytes
from pdp.features.series.plan import Series, build

# What is remembered of each entity, by its key. Both are bytes that the kernels wrote.
Memory = Mapping[bytes, bytes]


class Window:
    """Takes the packed text of any time and of the keys, and then the packed values.

    It returns two float32 matrices: the dense columns, and those of ``output="window"``.

    Attributes:
        columns: The names of the columns that it reads.
        outputs: One for each series.
    """

    def __init__(
        self, order: Order, series: Sequence[Series], columns: list[str], subject: str
    ) -> None:
        self.series, self.columns = series, columns
        self._plan, self.outputs = build(series, order.clock(), unique=order.ties == "raise")
        self._subject = torch.from_numpy(np.frombuffer(bytearray(subject, "utf-8"), np.uint8))

    def __call__(self, *packed: Tensor) -> tuple[Tensor, Tensor]:
        return kernel.window(self._plan, self._subject, *packed)

    def resume(
        self, data: Tensor, lengths: Tensor, values: Tensor, memory: Memory, *, outputs: bool
    ) -> tuple[list[Tensor], dict[bytes, bytes]]:
        """Returns both matrices for rows that follow a memory, and their entities' new memory."""
        clock = self._plan.clock
        entities, times = kernel.place_rows(data, lengths, clock)
        keys = split_bytes(*kernel.series_keys(data, lengths, clock, entities))
        history = join_bytes([memory.get(key, b"") for key in keys], np.int64)
        *matrices, saved, ends = kernel.continue_series(
            (entities, times, values), self._plan, *history, outputs=outputs
        )
        return matrices, dict(zip(keys, split_bytes(saved, ends), strict=True))

    def _operations(self) -> list[WindowOperation]:
        return list(map(WindowOperation._make, self._plan.operations.tolist()))

    def signature(self) -> list[object]:
        """All that decides what is remembered. Scales do not, so a partial fit keeps it."""
        reach = [
            [o.kind, o.series, o.length, o.timed, o.current, o.spacing, o.first]
            for o in self._operations()
        ]
        return [self.columns, self._plan.clock.tolist(), self._plan.series.tolist(), reach]

    def holds(self, histories: Sequence[bytes]) -> bool:
        """Whether the kernel could have written these."""
        carried = 2 * sum(operation.kind == WindowKind.AVERAGE for operation in self._operations())
        tracks = 1 + sum(1 + (series.feature.fill is not None) for series in self.series)
        for history in histories:
            rows, rest = divmod(len(history) // 8 - carried, tracks)
            times = memoryview(history).cast("q")[carried : carried + rows].tolist()
            if rows < 1 or rest or times != sorted(times):
                return False
        return True
