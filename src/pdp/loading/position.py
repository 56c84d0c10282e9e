"""A loader's epoch and step, which its process shares with any DataLoader workers."""

from dataclasses import dataclass

from torch.utils.data import get_worker_info

from pdp.errors import OptionError
from pdp.loading.shared import SharedInts

MOST_EPOCHS = 1 << 31


@dataclass
class Cursor:
    """The next step of one consumer. ``lanes`` is the number of workers that take turns."""

    epoch: int
    step: int
    lanes: int


# The slot _CURRENT holds the epoch and who began it. Workers agree without a lock, because each one
# that finds an older pass there writes the same new value, in one store.
_CURRENT, _SAVED_EPOCH, _SAVED_STEP, _SAVED_LANES, _WORKERS = range(5)
_NOBODY, _THIS_PROCESS, _FIRST_TOKEN = range(3)


class Position:
    """Gives each pass its epoch and its first step.

    Attributes:
        is_new: Whether this process has neither begun a pass nor chosen where one starts.
    """

    def __init__(self) -> None:
        self.is_new = True
        self._shared = SharedInts(_WORKERS + 1, 0)
        self._cursor: Cursor | None = None
        self._own_start: Cursor | None = None
        self._passes_in_worker = 0

    def _current(self) -> tuple[int, int]:
        return divmod(int(self._shared.values[_CURRENT]), MOST_EPOCHS)

    def _store(self, owner: int, epoch: int) -> None:
        self.is_new = False
        self._shared.values[_CURRENT] = owner * MOST_EPOCHS + epoch

    def _start(self, epoch: int) -> Cursor:
        saved = Cursor(*self._shared.values[_SAVED_EPOCH:_WORKERS].tolist())
        return saved if saved.epoch == epoch and saved.step else Cursor(epoch, 0, 1)

    @property
    def epoch(self) -> int:
        owner, epoch = self._current()
        # With repeat=True, a pass runs on past the epoch in which it began.
        return self._cursor.epoch if self._cursor and owner == _THIS_PROCESS else epoch

    @property
    def is_restored_mid_epoch(self) -> bool:
        """Whether the next pass continues an epoch."""
        owner, epoch = self._current()
        return owner == _NOBODY and self._start(epoch).step > 0

    def set_epoch(self, epoch: int) -> None:
        self.is_new = False
        # A restored step is kept, because training loops set the epoch that they just restored.
        if self._current() != (_NOBODY, epoch):
            self.move_to(Cursor(epoch, 0, 1))

    def move_to(self, start: Cursor) -> None:
        """Makes the next pass start there."""
        self._shared.values[_SAVED_EPOCH:_WORKERS] = start.epoch, start.step, start.lanes
        self._store(_NOBODY, start.epoch)
        self._cursor = None

    def restore(self, start: Cursor) -> None:
        """As ``move_to``, except that in a worker it is that worker's own position."""
        if get_worker_info() is None:
            self.move_to(start)
        else:
            self._own_start = start

    def begin(self) -> Cursor:
        """Starts a pass. The caller moves the cursor on as it hands out batches."""
        worker = get_worker_info()
        token, lane, lanes = _THIS_PROCESS, 0, 1
        owner, epoch = self._current()
        if worker is None:
            epoch = self.epoch
        else:
            # The workers of one pass share a base seed; persistent ones keep it between passes.
            self._passes_in_worker += 1
            token = _FIRST_TOKEN + (worker.seed - worker.id + self._passes_in_worker) % (1 << 31)
            lane, lanes = worker.id, worker.num_workers
        if owner != _NOBODY and (worker is None or owner != token):
            epoch += 1

        start = self._own_start or self._start(epoch)
        if start.step and start.lanes != lanes:
            raise OptionError(
                f"The loader's position was saved with {_workers(start.lanes)}, but it now runs "
                f"with {_workers(lanes)}, which orders the rows differently. Resume with as many "
                "workers as before, or start a new epoch with set_epoch."
            )
        self._store(token, start.epoch)
        self._shared.values[_WORKERS] = lanes
        self._cursor = Cursor(start.epoch, start.step + (0 if self._own_start else lane), lanes)
        self._own_start = None
        return self._cursor

    def finish(self, cursor: Cursor) -> None:
        if cursor is self._cursor and get_worker_info() is None:
            self.move_to(Cursor(cursor.epoch + 1, 0, 1))

    def next_step(self, batches: int | None) -> Cursor:
        """Returns the step after the first ``batches`` of the latest pass, or after all so far."""
        owner, epoch = self._current()
        if self._cursor is not None and (owner == _THIS_PROCESS or get_worker_info()):
            if batches is not None:
                raise OptionError(
                    "Loader.state_dict: batches is only for a loader that runs in DataLoader "
                    "workers. This one counts its batches itself, so leave it out."
                )
            return self._cursor
        start = self._start(epoch)
        if owner == _NOBODY:
            return start
        if batches is None:
            raise OptionError(
                "The loader runs in DataLoader workers, which work ahead, so it cannot know how "
                "far training has come. Call state_dict(batches=n), where n is the number of "
                "batches that the current loop has taken."
            )
        return Cursor(epoch, start.step + batches, int(self._shared.values[_WORKERS]))


def _workers(lanes: int) -> str:
    return "at most one DataLoader worker" if lanes == 1 else f"{lanes} DataLoader workers"
